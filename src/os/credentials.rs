//! A thread's credentials from /proc, in the form that the BPF program gives them.

use bytemuck::Zeroable;

use super::kernel::page_size;
use super::{procfs, status};
use crate::model::{Credentials, IdMap, Tid};

/// What we may not read of its root and its namespaces stays zero.
pub fn read(tid: Tid) -> Option<Credentials> {
    let text = procfs::read(format!("/proc/{tid}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let numbers = |key| -> Vec<u32> {
        let words = procfs::value_in(&text, key).unwrap_or_default().split_whitespace();
        words.filter_map(|word| word.parse().ok()).collect()
    };
    let capabilities = |key| u64::from_str_radix(procfs::value_in(&text, key)?, 16).ok();
    let [uid, effective_uid, _, file_uid] = numbers("Uid").try_into().ok()?;
    let [gid, _, _, file_gid] = numbers("Gid").try_into().ok()?;
    let (groups, root) = (numbers("Groups"), status::of(format!("/proc/{tid}/root")).ok());
    let namespace = |kind| procfs::namespace(tid, kind).unwrap_or(0);
    let mut found = Credentials {
        effective_capabilities: capabilities("CapEff")?,
        permitted_capabilities: capabilities("CapPrm")?,
        mapped_pages: u64::from(*numbers("VmSize").first()?) * 1024 / page_size() as u64,
        root_inode: root.map_or(0, |root| root.stx_ino),
        root_mount: root.map_or(0, |root| root.stx_mnt_id as u32),
        uid,
        gid,
        effective_uid,
        file_uid,
        file_gid,
        user_namespace: namespace("user"),
        net_namespace: namespace("net"),
        mount_namespace: namespace("mnt"),
        descriptor_room: *numbers("FDSize").first()?,
        group_count: groups.len() as u32,
        uid_map: id_map(tid, "uid_map"),
        gid_map: id_map(tid, "gid_map"),
        ..Credentials::zeroed()
    };
    for (place, group) in found.groups.iter_mut().zip(groups) {
        *place = group;
    }
    let limits = String::from_utf8(procfs::read(format!("/proc/{tid}/limits")).ok()?).ok()?;
    for (place, line) in found.limits.iter_mut().zip(limits.lines().skip(1)) {
        let soft = line.split_whitespace().find_map(|word| match word {
            "unlimited" => Some(u64::MAX),
            _ => word.parse().ok(),
        });
        *place = soft?;
    }
    Some(found)
}

fn id_map(tid: Tid, file: &str) -> IdMap {
    let text = std::fs::read_to_string(format!("/proc/{tid}/{file}")).unwrap_or_default();
    let mut map = IdMap { count: text.lines().count() as u32, ..IdMap::zeroed() };
    for (place, word) in map.ranges.iter_mut().zip(text.split_whitespace()) {
        *place = word.parse().unwrap_or(0);
    }
    map
}
