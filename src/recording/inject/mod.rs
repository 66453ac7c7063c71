//! Copying a recording, with additions that let perf name more of its frames.

mod builds;
pub mod elf;
mod jitted;

use std::path::PathBuf;

use anyhow::Result;
use perf_event_open_sys::bindings as perf;

use super::decode::Layouts;
use super::input::Stored;
use super::order::{Order, Release};
use super::output::{Output, RecordingFile};
use super::sorter::damage;
use super::{Catalog, Input, header, kinds};
use crate::capture::wire;

const FLUSH_SIZE: usize = 1 << 20;

pub struct Injection {
    /// The folder for the ELF files of JIT code, if those are wanted.
    pub jit_folder: Option<PathBuf>,
    pub build_ids: bool,
}

/// Every record is kept, in its place. `progress` is told how far the input has been read.
/// Returns what the user should know.
pub fn inject(
    mut input: Input,
    destination: RecordingFile,
    injection: Injection,
    progress: impl Fn(u64),
) -> Result<Vec<String>> {
    let catalog = Catalog::read(&mut input)?;
    let (layouts, name) = (Layouts::new(&input), input.name.clone());
    let mut builds = builds::Builds::new(&input, injection.build_ids);
    let mut jitted = injection.jit_folder.map(|folder| jitted::Jitted::new(folder, catalog.clock));
    // Records come out unpacked, and at other offsets.
    let mut header = input.header.clone();
    header
        .features
        .retain(|feature, _| ![header::COMPRESSION, header::AUXTRACE_INDEX].contains(feature));
    let mut output = Output::new(destination, (!input.is_stream).then_some(&header));
    // Follows what perf's own sorting will hold back, so that each addition is in time for it.
    let mut order = Order::default();
    let mut release = |order: &mut Order, how, out: &mut Vec<u8>| {
        order.release(how, |_, record| {
            jitted.as_mut().map_or(Ok(()), |found| found.follow(&layouts, record, out))
        })
    };
    let mut copy = || {
        while !output.has_failed()
            && let Some(Stored { offset, bytes }) = input.next()?
        {
            let stamp =
                layouts.stamp(bytes).map_err(|fault| damage(&name, offset, bytes, &fault))?;
            if let Some(stamp) = stamp {
                order.push(stamp.time, offset, bytes);
            }
            match wire::kind(bytes) {
                kinds::FINISHED_ROUND => release(&mut order, Release::Round, &mut output.buffer)?,
                perf::PERF_RECORD_MMAP | perf::PERF_RECORD_MMAP2 => {
                    if let Some(added) = builds.add(&layouts, bytes)
                        && output.is_stream()
                    {
                        output.buffer.extend(added);
                    }
                }
                _ => {}
            }
            output.buffer.extend_from_slice(bytes);
            if order.is_full() {
                release(&mut order, Release::Half, &mut output.buffer)?;
            }
            if output.buffer.len() >= FLUSH_SIZE {
                output.flush();
                progress(offset);
            }
        }
        Ok(())
    };
    let copied: Result<()> = copy();
    let released = release(&mut order, Release::All, &mut output.buffer);
    output.finish(&builds.records)?;
    copied.and(released)?;
    let said = jitted.into_iter().flat_map(jitted::Jitted::finish);
    Ok(input.warning.into_iter().chain(builds.warnings).chain(said).collect())
}
