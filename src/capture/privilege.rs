//! Saying which privilege is missing, before the kernel says only "not permitted".

use anyhow::{Result, bail};
use linux_raw_sys::general::{CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN};

use crate::model::Tid;
use crate::target::procfs;

pub fn check() -> Result<()> {
    let status = std::fs::read_link("/proc/self")
        .ok()
        .and_then(|own| procfs::property(Tid(own.to_str()?.parse().ok()?), "status", "CapEff"));
    let Some(held) = status.and_then(|bits| u64::from_str_radix(&bits, 16).ok()) else {
        return Ok(());
    };
    let has = |capability: u32| held >> capability & 1 == 1;
    if has(CAP_SYS_ADMIN) || (has(CAP_BPF) && has(CAP_PERFMON)) {
        return Ok(());
    }
    bail!(
        "cannot trace without the capabilities CAP_BPF and CAP_PERFMON; run rtrace as root, for example with sudo"
    )
}
