//! Which files and descriptors a call works on, for `-P` and `-e trace-fds=`.

use super::arguments::LONGEST_PATH;
use super::descriptor::{descriptors, path_of, touched_paths};
use super::memory::Memory;
use super::{Address, Invocation};
use crate::abi::{Member, Style, Type};
use crate::model::Value;
use crate::spec::DescriptorSet;

/// A call passes if it works on any of the paths or any of the descriptors.
#[derive(Clone, Debug, Default)]
pub struct SubjectFilter {
    pub paths: Vec<Vec<u8>>,
    pub descriptors: Option<DescriptorSet>,
    /// A path must be spelled as the call spells it, as in strace.
    pub is_literal: bool,
}

impl SubjectFilter {
    pub fn passes(&self, invocation: &Invocation<'_>) -> bool {
        if self.paths.is_empty() && self.descriptors.is_none() {
            return true;
        }
        let uses =
            |wanted: &DescriptorSet| used_descriptors(invocation).any(|fd| wanted.contains(fd));
        if self.descriptors.as_ref().is_some_and(uses) {
            return true;
        }
        if self.is_literal {
            return named_paths(invocation).any(|path| self.paths.contains(&path));
        }
        let is_wanted = |path: Vec<u8>| {
            self.paths.iter().any(|wanted| components(wanted).eq(components(&path)))
        };
        touched_paths(invocation).into_iter().chain(socket_path(invocation)).any(is_wanted)
    }
}

/// Each with its register.
fn arguments(
    Invocation { entry, row, .. }: &Invocation<'_>,
) -> impl Iterator<Item = (u64, &'static Member)> {
    let signature = row.map(|row| row.signature(&entry.registers));
    let all = signature.into_iter().flat_map(|signature| signature.args(entry.abi));
    all.filter_map(|(position, member)| Some((*entry.registers.get(position)?, member)))
}

/// Those in its registers, open or not, and those that were found in its lists.
fn used_descriptors(invocation: &Invocation<'_>) -> impl Iterator<Item = i32> {
    let given = arguments(invocation)
        .filter(|(_, member)| matches!(member.kind, Type::Int(_, Style::Fd | Style::DirFd)));
    given
        .map(|(bits, _)| bits as i32)
        .chain(descriptors(invocation.entry.copied).map(|(fd, ..)| fd))
}

fn named_paths(invocation: &Invocation<'_>) -> impl Iterator<Item = Vec<u8>> {
    let memory = Memory::new(invocation.entry.copied, Default::default());
    // The text of a new symbolic link is no file that the call works on.
    let is_link = invocation.row.is_some_and(|row| row.name.starts_with("symlink"));
    let paths = arguments(invocation).filter(|(_, member)| matches!(member.kind, Type::Path));
    let paths = paths.skip(is_link.into());
    let paths = paths.filter_map(move |(address, _)| match memory.string(address, LONGEST_PATH) {
        Value::Bytes(path) => Some(path.data),
        _ => None,
    });
    let open = descriptors(invocation.entry.copied).filter(|(fd, ..)| *fd >= 0);
    paths.chain(open.filter_map(|(_, file, tail)| path_of(&file, tail)))
}

/// The path of the UNIX socket that `bind` or `connect` names.
fn socket_path(invocation: &Invocation<'_>) -> Option<Vec<u8>> {
    let Address::Path(path) = invocation.address()? else { return None };
    Some(path.into_os_string().into_encoded_bytes())
}

/// Without the `.` parts and the doubled or trailing slashes, which change nothing.
fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let root = path.starts_with(b"/").then_some(&b"/"[..]);
    root.into_iter()
        .chain(path.split(|&byte| byte == b'/').filter(|part| !matches!(part, [] | [b'.'])))
}
