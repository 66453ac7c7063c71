//! From the frames that unwinding found to the ones that are shown.

use std::rc::Rc;
use std::sync::Arc;

use super::Module;
use crate::interpreter::Spliced;
use crate::model::{FileOffset, Frame, Place, ProcessAddress, Stack, StackEnd};
use crate::unwind::{self, FrameKind};

/// The modules of one process at one time.
pub trait ModuleMap {
    fn find(&self, address: u64) -> Option<(Rc<Module>, FileOffset)>;
}

/// Each inlined function becomes a frame of its own, and counts towards `max_frames`. In a recorded
/// call chain, the frames also say how far past their places they are.
pub fn name_frames<'a>(
    map: &impl ModuleMap,
    (found, end): (impl ExactSizeIterator<Item = Spliced<'a>>, StackEnd),
    max_frames: usize,
    is_chain: bool,
) -> Stack {
    let mut frames = Vec::with_capacity(found.len());
    for frame in found {
        if frames.len() == max_frames {
            return Stack::new(frames, StackEnd::MaxStack);
        }
        match frame {
            Spliced::Native(frame) => {
                let (places, past) = places_of(map, frame);
                let (address, past) =
                    (ProcessAddress(frame.pc.address()), if is_chain { past } else { 0 });
                for place in places.iter() {
                    frames.push(Frame { address, place: place.clone(), past });
                }
            }
            Spliced::Interpreted(place) => {
                frames.push(Frame { address: ProcessAddress(0), place: place.clone(), past: 0 })
            }
        }
        if frames.len() > max_frames {
            frames.truncate(max_frames);
            return Stack::new(frames, StackEnd::MaxStack);
        }
    }
    // A stack that is as long as was asked for was not cut short by anything else.
    let is_full = frames.len() == max_frames && end != StackEnd::Complete;
    Stack::new(frames, if is_full { StackEnd::MaxStack } else { end })
}

/// Also says how far past them the frame's address lies.
fn places_of(map: &impl ModuleMap, frame: &unwind::Frame) -> (Rc<[Arc<Place>]>, u8) {
    let (address, executing) = (frame.pc.address(), frame.pc.executing());
    let found = if frame.kind == FrameKind::Unmapped { None } else { map.find(executing) };
    let Some((module, offset)) = found else {
        let unnamed = Place { file_offset: FileOffset(address), ..Place::default() };
        return ([Arc::new(unnamed)].into(), 0);
    };
    // A handler returns to the very start of the signal trampoline.
    if frame.kind == FrameKind::Signal && frame.pc.is_return() {
        return (module.places(FileOffset(offset.0.wrapping_add(1))), 0);
    }
    (module.places(offset), address.wrapping_sub(executing) as u8)
}
