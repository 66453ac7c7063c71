//! Running programs on made-up memory, for the unit tests.

use super::{Code, Executor, INPUTS, Inputs, Limits, Memory, Program};
use crate::model::Pid;

pub const PAGE: usize = 4096;

/// Whole pages, each with its address. Nothing else can be read.
#[derive(Default)]
pub struct Pages(pub Vec<(u64, [u8; PAGE])>);

impl Pages {
    /// Adds the pages that `bytes` need.
    pub fn with(mut self, address: u64, bytes: &[u8]) -> Self {
        for (address, &byte) in (address..).zip(bytes) {
            let start = address - address % PAGE as u64;
            let index = self.0.iter().position(|(known, _)| *known == start);
            let index = index.unwrap_or_else(|| {
                self.0.push((start, [0; PAGE]));
                self.0.len() - 1
            });
            self.0[index].1[address as usize % PAGE] = byte;
        }
        self
    }

    pub fn with_words(self, address: u64, words: &[u64]) -> Self {
        self.with(address, bytemuck::cast_slice(words))
    }
}

impl Memory for Pages {
    fn read_exact(&self, mut address: u64, mut buffer: &mut [u8]) -> bool {
        while !buffer.is_empty() {
            let offset = address as usize % PAGE;
            let found = self.0.iter().find(|(start, _)| *start == address - offset as u64);
            let Some((_, page)) = found else { return false };
            let (now, rest) = buffer.split_at_mut(buffer.len().min(PAGE - offset));
            now.copy_from_slice(&page[offset..offset + now.len()]);
            (address, buffer) = (address + now.len() as u64, rest);
        }
        true
    }

    fn describe(&self, _: i32) -> Option<Vec<u8>> {
        None
    }

    fn is_netlink(&self, _: i32) -> bool {
        false
    }
}

/// The first inputs are `known`, and the others are not.
pub fn inputs(known: &[u64]) -> Inputs {
    let mut inputs = [None; INPUTS as usize];
    inputs.iter_mut().zip(known).for_each(|(input, value)| *input = Some(*value));
    inputs
}

pub fn run_on(
    executor: &mut Executor,
    program: &Program,
    known: &[u64],
    pages: &Pages,
) -> Option<Vec<u8>> {
    let mut code = Code::default();
    let start = code.add(program);
    executor.run(&code, start, &inputs(known), Pid(1), pages)
}

/// With the limits that a probe with this program alone would have.
pub fn run(program: &Program, known: &[u64], pages: &Pages) -> Option<Vec<u8>> {
    run_on(&mut Executor::new(Limits::for_programs([program])), program, known, pages)
}
