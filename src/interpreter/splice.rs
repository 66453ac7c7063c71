//! Putting interpreted frames in the place of the native frames that run them.

use std::sync::Arc;

use super::{Activation, Chain};
use crate::model::{Place, StackEnd};
use crate::unwind::{Backtrace, Frame, FrameKind};

#[derive(Clone, Copy)]
pub enum Spliced<'a> {
    Native(&'a Frame),
    Interpreted(&'a Arc<Place>),
}

/// `evaluates` tells a frame of the interpreter's loop by its code.
pub fn splice<'a>(
    backtrace: &'a Backtrace,
    chain: &'a Chain,
    evaluates: impl Fn(&Frame) -> bool,
) -> Vec<Spliced<'a>> {
    let interpreted = |activation: &Activation| {
        chain.places[activation.places.clone()].iter().map(Spliced::Interpreted)
    };
    let mut spliced = Vec::with_capacity(backtrace.frames.len() + chain.places.len());
    let loops = backtrace.frames.iter().filter(|frame| evaluates(frame));
    let are_foreign = chain.doubtful > 0 && loops.count() < chain.activations.len();
    let own = &chain.activations[if are_foreign { chain.doubtful } else { 0 }..];
    let (mut activations, mut bottom) = (own.iter().peekable(), None);
    for frame in &backtrace.frames {
        let runs = |activation: &&Activation| match (activation.stack_address, bottom, frame.cfa) {
            _ if frame.kind != FrameKind::Native => false,
            (Some(address), Some(bottom), Some(top)) => (bottom..top).contains(&address),
            (Some(address), None, Some(top)) => address < top && evaluates(frame),
            _ => evaluates(frame),
        };
        let activation = activations.next_if(runs).filter(|found| !found.places.is_empty());
        // A frame that was probed or interrupted tells more than that it runs the others.
        if activation.is_none() || !frame.pc.is_return() {
            spliced.push(Spliced::Native(frame));
        }
        spliced.extend(activation.into_iter().flat_map(interpreted));
        bottom = frame.cfa;
    }
    // The outer ones called all the same, though the native frames between them are unknown.
    if backtrace.end != StackEnd::MaxStack {
        spliced.extend(activations.flat_map(interpreted));
    }
    spliced
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unwind::Pc;

    const LOOP: u64 = 7;

    /// Native frames are numbers, each 16 bytes long, and interpreted ones are letters.
    fn spliced(native: &[u64], end: StackEnd, activations: &[(&str, Option<u64>)]) -> String {
        let frame = |(&address, index): (&u64, u64)| Frame {
            pc: if index == 1 { Pc::Instruction(address) } else { Pc::Return(address) },
            cfa: Some(16 * index),
            kind: FrameKind::Native,
        };
        let backtrace = Backtrace { frames: native.iter().zip(1..).map(frame).collect(), end };
        let mut chain = Chain::default();
        for (names, stack_address) in activations {
            let place = |name| Arc::new(Place { symbol: Some(vec![name]), ..Place::default() });
            chain.places.extend(names.bytes().map(place));
            chain.end_activation(*stack_address);
        }
        let shown = |entry: Spliced<'_>| match entry {
            Spliced::Native(frame) => char::from(b'0' + frame.pc.address() as u8),
            Spliced::Interpreted(place) => char::from(place.symbol.as_ref().unwrap()[0]),
        };
        let entries = splice(&backtrace, &chain, |frame| frame.pc.address() == LOOP);
        entries.into_iter().map(shown).collect()
    }

    #[test]
    fn activations_replace_the_loops_frames_in_order() {
        let activations = [("ab", None), ("c", None)];
        assert_eq!(spliced(&[1, LOOP, 2, LOOP, 3], StackEnd::Complete, &activations), "1ab2c3");
        assert_eq!(spliced(&[LOOP, 2, LOOP], StackEnd::Complete, &activations), "7ab2c");
    }

    #[test]
    fn a_stack_address_passes_over_a_loop_that_runs_nothing_yet() {
        assert_eq!(spliced(&[1, LOOP, 2, LOOP], StackEnd::Complete, &[("a", Some(50))]), "172a");
    }

    #[test]
    fn outer_activations_follow_an_early_end_but_not_the_limit() {
        let activations = [("a", None), ("bc", None)];
        assert_eq!(spliced(&[1, LOOP, 2], StackEnd::Truncated, &activations), "1a2bc");
        assert_eq!(spliced(&[1, LOOP, 2], StackEnd::MaxStack, &activations), "1a2");
    }
}
