//! Whether a thread may read, write or search a file, by the rules of acl(5) and capabilities(7).

use linux_raw_sys::general::{CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER};

use super::Failure;
use super::tree::{Node, Tree};
use crate::model::{Credentials, MOST_GROUPS, little_endian};

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const RUN: u32 = 1;

/// The tags of an ACL's entries.
const USER: u64 = 2;
const OWNING_GROUP: u64 = 4;
const GROUP: u64 = 8;
const MASK: u64 = 0x10;

pub enum Denial {
    ByMode,
    ByAcl,
}

/// The thread as file systems see it. Each of its answers is None where it cannot be known.
pub struct User<'a> {
    pub uid: u32,
    gid: u32,
    capabilities: u64,
    failure: &'a Failure<'a>,
}

impl<'a> User<'a> {
    pub fn new(failure: &'a Failure<'a>) -> Self {
        let Credentials { file_uid, file_gid, effective_capabilities, .. } = failure.credentials;
        Self { uid: file_uid, gid: file_gid, capabilities: effective_capabilities, failure }
    }

    /// As `access` sees it.
    pub fn real(failure: &'a Failure<'a>) -> Self {
        let Credentials { uid, gid, permitted_capabilities, .. } = failure.credentials;
        let may_be_root = uid == 0 || failure.has_own_users();
        Self {
            uid,
            gid,
            capabilities: if may_be_root { permitted_capabilities } else { 0 },
            failure,
        }
    }

    fn is_in(&self, group: u32) -> Option<bool> {
        let credentials = &self.failure.credentials;
        let is_listed = group == self.gid || credentials.groups().contains(&group);
        (is_listed || credentials.group_count as usize <= MOST_GROUPS).then_some(is_listed)
    }

    /// In a user namespace, a capability reaches only the files whose ids are mapped there.
    pub fn has_over(&self, capability: u32, node: &Node) -> Option<bool> {
        let is_held = self.capabilities >> capability & 1 == 1;
        if !is_held || !self.failure.has_own_users() {
            return Some(is_held);
        }
        let Credentials { uid_map, gid_map, .. } = &self.failure.credentials;
        Some(uid_map.has(node.status.stx_uid)? && gid_map.has(node.status.stx_gid)?)
    }

    pub fn acts_as_owner(&self, node: &Node) -> Option<bool> {
        Some(self.uid == node.status.stx_uid || self.has_over(CAP_FOWNER, node)?)
    }

    /// Ok where it may.
    pub fn may(&self, wanted: u32, node: &Node, tree: &Tree) -> Option<Result<(), Denial>> {
        let verdict = self.by_owner(wanted, node, tree)?;
        if verdict.is_ok() {
            return Some(verdict);
        }
        let is_folder = node.is(libc::S_IFDIR);
        let only_reads = if is_folder { wanted & WRITE == 0 } else { wanted == READ };
        // Not even root runs a file that has no x bit.
        let can_be_overridden = is_folder || wanted & RUN == 0 || node.status.stx_mode & 0o111 != 0;
        let overrides = (only_reads && self.has_over(CAP_DAC_READ_SEARCH, node)?)
            || (can_be_overridden && self.has_over(CAP_DAC_OVERRIDE, node)?);
        Some(if overrides { Ok(()) } else { verdict })
    }

    fn by_owner(&self, wanted: u32, node: &Node, tree: &Tree) -> Option<Result<(), Denial>> {
        let mode = u32::from(node.status.stx_mode);
        let judge =
            |bits: u32, denial| Some(if bits & wanted == wanted { Ok(()) } else { Err(denial) });
        if self.uid == node.status.stx_uid {
            return judge(mode >> 6, Denial::ByMode);
        }
        // With no bits for the group, the kernel does not read the ACL.
        let acl = if mode & 0o070 == 0 { &[] } else { tree.acl(node) };
        let Some(entries) = acl.get(4..) else {
            return judge(
                if self.is_in(node.status.stx_gid)? { mode >> 3 } else { mode },
                Denial::ByMode,
            );
        };
        let entries = entries.chunks_exact(8).map(|entry| {
            (
                little_endian(&entry[..2]),
                little_endian(&entry[2..4]) as u32,
                little_endian(&entry[4..]) as u32,
            )
        });
        let mask = entries.clone().find(|(tag, ..)| *tag == MASK).map_or(7, |(_, bits, _)| bits);
        let mut is_in_a_group = false;
        for (tag, bits, id) in entries {
            let is_member = match tag {
                USER if id == self.uid => return judge(bits & mask, Denial::ByAcl),
                OWNING_GROUP => self.is_in(node.status.stx_gid)?,
                GROUP => self.is_in(id)?,
                _ => false,
            };
            if is_member && bits & wanted == wanted {
                return judge(mask, Denial::ByAcl);
            }
            is_in_a_group |= is_member;
        }
        if is_in_a_group { Some(Err(Denial::ByAcl)) } else { judge(mode, Denial::ByMode) }
    }
}
