//! The attributes of each kind of event that we open, and how `-vv` prints them.

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};

use crate::arch;
use crate::capture::Request;
use crate::os::procfs;
use crate::probe::{Feed, PerfSource};
use crate::spec::Sampling;
use crate::target::Scope;

/// Every record ends with, and every sample starts with, these fields.
pub const IDENTITY: u32 = perf::PERF_SAMPLE_IDENTIFIER
    | perf::PERF_SAMPLE_TID
    | perf::PERF_SAMPLE_TIME
    | perf::PERF_SAMPLE_CPU;

/// One that is never enabled.
pub fn idle(kind: u32, config: u32) -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: kind,
        size: perf::PERF_ATTR_SIZE_VER7,
        config: config.into(),
        read_format: perf::PERF_FORMAT_LOST.into(),
        ..perf_event_attr::default()
    };
    attr.set_disabled(1);
    attr
}

fn dummy(request: &Request<'_>) -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: perf::PERF_TYPE_SOFTWARE,
        size: perf::PERF_ATTR_SIZE_VER7,
        config: perf::PERF_COUNT_SW_DUMMY.into(),
        clockid: request.clock.id,
        ..perf_event_attr::default()
    };
    attr.set_use_clockid(1);
    attr.set_disabled(1);
    attr
}

fn on_target(request: &Request<'_>) -> perf_event_attr {
    let mut attr = perf_event_attr { sample_type: IDENTITY.into(), ..dummy(request) };
    attr.set_sample_id_all(1);
    attr.set_inherit((request.inherit && !matches!(request.scope, Scope::System { .. })).into());
    attr.set_enable_on_exec(matches!(request.scope, Scope::Launched(_)).into());
    attr
}

/// A ring belongs to an event of our own thread, so that it outlives any thread of the target.
pub fn ring_owner(request: &Request<'_>, wake_after: usize) -> perf_event_attr {
    let mut attr = dummy(request);
    attr.set_exclude_kernel(1);
    attr.set_watermark(1);
    attr.__bindgen_anon_2.wakeup_watermark = wake_after as u32;
    attr
}

pub fn watcher(request: &Request<'_>) -> perf_event_attr {
    let mut attr =
        perf_event_attr { read_format: perf::PERF_FORMAT_LOST.into(), ..on_target(request) };
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    if request.needs_mappings {
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_build_id(1);
    }
    attr
}

pub fn swap_stopper(request: &Request<'_>) -> perf_event_attr {
    perf_event_attr {
        sample_type: (perf::PERF_SAMPLE_READ | perf::PERF_SAMPLE_TID).into(),
        ..on_target(request)
    }
}

/// Decides which processes have a uprobe's breakpoints. Its program lets it take no sample.
pub fn hook(request: &Request<'_>, id: u64) -> perf_event_attr {
    let mut attr =
        perf_event_attr { type_: perf::PERF_TYPE_TRACEPOINT, config: id, ..on_target(request) };
    attr.__bindgen_anon_1.sample_period = 1;
    attr
}

/// The same event, for one thread alone and never enabled.
pub fn pin(sampler: &perf_event_attr) -> perf_event_attr {
    let mut attr = *sampler;
    attr.set_inherit(0);
    attr.set_enable_on_exec(0);
    attr
}

pub fn sampler(request: &Request<'_>, source: &PerfSource) -> perf_event_attr {
    /// Enough for the frames of a C library's wrappers, which seldom keep a frame pointer.
    const LEAF_FRAMES: u32 = 512;
    let mut attr =
        perf_event_attr { read_format: perf::PERF_FORMAT_LOST.into(), ..on_target(request) };
    let mut parts = IDENTITY | perf::PERF_SAMPLE_IP;
    match &source.feed {
        Feed::Counter(counter) => {
            attr.type_ = if counter.is_hardware {
                perf::PERF_TYPE_HARDWARE
            } else {
                perf::PERF_TYPE_SOFTWARE
            };
            attr.config = counter.config.into();
            parts |= if counter.has_address { perf::PERF_SAMPLE_ADDR } else { 0 };
        }
        Feed::Defined(format) => {
            (attr.type_, attr.config) = (perf::PERF_TYPE_TRACEPOINT, format.id);
            parts |= perf::PERF_SAMPLE_RAW;
        }
    }
    attr.__bindgen_anon_1.sample_period = source.sampling.count();
    attr.set_freq(matches!(source.sampling, Sampling::Frequency(_)).into());
    // With this, each hit is one sample whatever the period. Without it, a tracepoint that counts
    // for many, such as sched_stat_runtime, is repeated.
    if attr.freq() == 1
        || (source.sampling == Sampling::Period(1) && matches!(source.feed, Feed::Defined(_)))
    {
        parts |= perf::PERF_SAMPLE_PERIOD;
    }
    if let Some(graph) = source.call_graph {
        parts |= perf::PERF_SAMPLE_CALLCHAIN | perf::PERF_SAMPLE_REGS_USER;
        attr.sample_regs_user = arch::PERF_REGISTER_MASK;
        // The kernel's count includes an entry that we may drop.
        attr.sample_max_stack = (graph.max_frames + usize::from(graph.frame_pointers))
            .min(procfs::longest_call_chain()) as u16;
        attr.set_exclude_callchain_user((!graph.frame_pointers).into());
        parts |= perf::PERF_SAMPLE_STACK_USER;
        attr.sample_stack_user = if graph.frame_pointers { LEAF_FRAMES } else { graph.stack_size };
    }
    perf_event_attr { sample_type: parts.into(), ..attr }
}

/// One line for each field that is not zero, with perf's names.
pub fn describe(attr: &perf_event_attr) -> String {
    const SAMPLE_BITS: [&str; 17] = [
        "IP",
        "TID",
        "TIME",
        "ADDR",
        "READ",
        "CALLCHAIN",
        "ID",
        "CPU",
        "PERIOD",
        "STREAM_ID",
        "RAW",
        "BRANCH_STACK",
        "REGS_USER",
        "STACK_USER",
        "WEIGHT",
        "DATA_SRC",
        "IDENTIFIER",
    ];
    const READ_BITS: [&str; 5] =
        ["TOTAL_TIME_ENABLED", "TOTAL_TIME_RUNNING", "ID", "GROUP", "LOST"];
    let named = |bits: u64, names: &[&str]| {
        let set = names.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
        set.map(|(_, name)| *name).collect::<Vec<_>>().join("|")
    };
    // SAFETY: both members of each union are plain integers of one size.
    let (period, watermark) =
        unsafe { (attr.__bindgen_anon_1.sample_period, attr.__bindgen_anon_2.wakeup_watermark) };
    macro_rules! bits {
        ($($name:ident),*) => { [$((stringify!($name), attr.$name().to_string())),*] };
    }
    let leading = [
        ("type", attr.type_.to_string()),
        ("size", attr.size.to_string()),
        ("config", format!("{:#x}", attr.config)),
        (if attr.freq() == 1 { "sample_freq" } else { "sample_period" }, period.to_string()),
        ("sample_type", named(attr.sample_type, &SAMPLE_BITS)),
        ("read_format", named(attr.read_format, &READ_BITS)),
    ];
    let flags = bits![
        disabled,
        inherit,
        exclude_kernel,
        mmap,
        comm,
        freq,
        enable_on_exec,
        task,
        watermark,
        sample_id_all,
        exclude_callchain_user,
        mmap2,
        comm_exec,
        use_clockid,
        build_id
    ];
    let trailing = [
        ("wakeup_watermark", watermark.to_string()),
        ("sample_regs_user", format!("{:#x}", attr.sample_regs_user)),
        ("sample_stack_user", attr.sample_stack_user.to_string()),
        ("clockid", attr.clockid.to_string()),
        ("sample_max_stack", attr.sample_max_stack.to_string()),
    ];
    let shown = leading
        .into_iter()
        .chain(flags)
        .chain(trailing)
        .filter(|(_, value)| !["", "0", "0x0"].contains(&value.as_str()));
    shown.map(|(name, value)| format!("\n  {name:<24} {value}")).collect()
}
