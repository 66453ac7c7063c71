//! The commands of bpf, each with its own case of `union bpf_attr`.

use super::control::at;
use crate::abi::Commands;
use crate::abi::constants::bpf::*;
use crate::abi::layouts::{BPF_INSTRUCTION, INTERFACE};
use crate::abi::short::*;

/// The attributes, as the second and third argument.
macro_rules! attr {
    ($direction:ident; $($fields:tt)*) => {
        Extensible($direction, &Struct(fields!(hidden: grows(1, Rest::ExtraData), hidden: Since(0), $($fields)*)), Count::Argument(2))
    };
    ($($fields:tt)*) => { attr!(In; $($fields)*) };
}

/// A structure within them, whose first version is always whole.
macro_rules! group {
    ($($fields:tt)*) => { Struct(fields!(hidden: Since(0), $($fields)*)) };
}

/// A case of a union that has just this field.
macro_rules! named {
    ($name:ident: $kind:expr) => { Struct(fields!($name: $kind)) };
}

macro_rules! list {
    ($direction:expr, $item:expr, $count:literal) => {
        Wide(&List($direction, &$item, Count::Field($count)))
    };
}

const POINTER: Type = ADDRESS64;
const NAME: Type = Chars(16);
const DEVICE: Type = Type::Int(Width::Quad, Style::Device);
const ATTACHMENT: Type = one_of(&ATTACH_TYPE);
const ATTACH_OPTIONS: Type = flags(&ATTACH_FLAGS);
const EXTRA: Type = Type::Int(Width::Quad, Style::NamedOrUnsigned(&LARGEST));
const NODE: Type = Choice(
    Selector::Field("numa_node", LOW),
    &[(LOW, Type::Int(Width::Int, Style::Noted(&Style::Unsigned, &ANY_NODE)))],
    &UINT,
);
const HASH: Type = Either(
    Selector::Field("excl_prog_hash_size", LOW),
    &in_strace(&POINTER, &Wide(&Buffer(In, Count::Field("excl_prog_hash_size"), Content::Binary))),
    &POINTER,
);
/// This was padding in the version that ended with `fd_array`.
const RELOCATION_COUNT: Type =
    Choice(Selector::Argument(2, LOW), &[(124, Unused), (128, Unused)], &UINT);
const REPLACES: u64 = 4;
const BY_ID: u64 = 0x20;
const INTERFACE_TARGET: Type = named!(target_ifindex: INTERFACE);
/// XDP, TCX and netkit attach to an interface.
const TARGET: Type = Switch(
    "attach_type",
    &[
        (37, INTERFACE_TARGET),
        (46, INTERFACE_TARGET),
        (47, INTERFACE_TARGET),
        (54, INTERFACE_TARGET),
        (55, INTERFACE_TARGET),
    ],
    &FD,
);

structs! {
    MAP_INFO {
        hidden: grows(1, Rest::Ignored), r#type: one_of(&MAP_TYPE), id: UINT, key_size: UINT,
        value_size: UINT, max_entries: UINT, map_flags: flags(&MAP_FLAGS), hidden: Since(24), name: NAME,
        hidden: Since(40), ifindex: INTERFACE, btf_vmlinux_value_type_id: UINT, netns_dev: DEVICE, netns_ino: U64,
        hidden: Since(64), btf_id: UINT, btf_key_type_id: UINT, btf_value_type_id: UINT,
        hidden: Since(76), btf_vmlinux_id: UINT, hidden: Since(80), map_extra: EXTRA,
        hidden: Since(88), hash: HEX64, hash_size: UINT,
    }
    PROGRAM_INFO {
        hidden: grows(1, Rest::Ignored), r#type: one_of(&PROGRAM_TYPE), id: UINT, tag: Custom(Shape::Binary, 8, 8),
        jited_prog_len: Changing(&UINT), xlated_prog_len: Changing(&UINT), jited_prog_insns: POINTER,
        xlated_prog_insns: Wide(&Buffer(Out, Count::Field("xlated_prog_len"), Content::Instructions)),
        hidden: Since(40), load_time: U64, created_by_uid: ID, nr_map_ids: Changing(&UINT),
        map_ids: list!(Out, UINT, "nr_map_ids"), name: NAME,
        hidden: Since(80), ifindex: INTERFACE, licence: Bits(Width::Int, &[("gpl_compatible", 1, Style::Unsigned)]),
        netns_dev: DEVICE, netns_ino: U64,
        hidden: Since(104), nr_jited_ksyms: Changing(&UINT), nr_jited_func_lens: Changing(&UINT),
        jited_ksyms: POINTER, jited_func_lens: POINTER,
        hidden: Since(128), btf_id: UINT, func_info_rec_size: Changing(&UINT), func_info: POINTER,
        nr_func_info: Changing(&UINT), nr_line_info: Changing(&UINT), line_info: POINTER,
        jited_line_info: POINTER, nr_jited_line_info: Changing(&UINT), line_info_rec_size: Changing(&UINT),
        jited_line_info_rec_size: Changing(&UINT), nr_prog_tags: Changing(&UINT), prog_tags: POINTER,
        hidden: Since(192), run_time_ns: U64, run_cnt: U64, hidden: Since(208), recursion_misses: U64,
        hidden: Since(216), verified_insns: UINT, hidden: Since(220), attach_btf_obj_id: UINT, attach_btf_id: UINT,
    }
}

const PROGRAM_ORDER: &[&str] = &["type", "id", "tag", "jited_prog_len", "jited_prog_insns"];

/// What the information is about shows only in the descriptor.
const INFO: Type = Either(
    Selector::Unabridged,
    &Either(
        Selector::Success,
        &Either(
            Selector::Inode("bpf_fd", "bpf-map"),
            &Wide(&Extensible(Out, &MAP_INFO, Count::Field("info_len"))),
            &Either(
                Selector::Inode("bpf_fd", "bpf-prog"),
                &Wide(&Extensible(
                    Completed,
                    &Ordered(&PROGRAM_INFO, PROGRAM_ORDER),
                    Count::Field("info_len"),
                )),
                &POINTER,
            ),
        ),
        &POINTER,
    ),
    &POINTER,
);

const BTF_TARGET: Type = Struct(fields!(target_btf_id: IfSet(&UINT)));
const TRACING: Type = named!(tracing: group!(target_btf_id: UINT, hidden: UINT, cookie: HEX64));
const TRACING_MANY: Type = named!(tracing_multi: group!(ids: list!(In, UINT, "cnt"), cookies: list!(In, HEX64, "cnt"), cnt: UINT));
const ITERATOR: Type = Struct(fields! {
    iter_info: list!(In, named!(map: named!(map_fd: FD)), "iter_info_len"), iter_info_len: UINT,
});
const KPROBES: Type = named!(kprobe_multi: group! {
    flags: flags(&KPROBE_FLAGS), cnt: UINT, syms: list!(In, Text, "cnt"),
    addrs: list!(In, HEX_LONG, "cnt"), cookies: list!(In, HEX64, "cnt"),
});
const UPROBES: Type = named!(uprobe_multi: group! {
    path: Wide(&Label), offsets: list!(In, HEX64, "cnt"), ref_ctr_offsets: list!(In, HEX64, "cnt"),
    cookies: list!(In, HEX64, "cnt"), cnt: UINT, flags: flags(&UPROBE_FLAGS), pid: INT,
    hidden: Since(44), path_fd: FD,
});
const NETFILTER: Type = named!(netfilter: group!(pf: UINT, hooknum: UINT, priority: INT, flags: flags(&NETFILTER_FLAGS)));

/// A place among other programs, next to one that is given by its descriptor or its id.
macro_rules! relative {
    ($name:ident) => {
        Either(
            Selector::Field("flags", BY_ID),
            &named!($name: group!(relative_id: UINT, hidden: UINT, expected_revision: HEX64)),
            &named!($name: group!(relative_fd: FD, hidden: UINT, expected_revision: HEX64)),
        )
    };
}

/// `BPF_F_BEFORE` and `BPF_F_AFTER` place it among a cgroup's other programs.
const CGROUP_PLACE: Type = Either(Selector::Field("flags", 0x18), &relative!(cgroup), &BTF_TARGET);

macro_rules! link_details {
    ($($($kind:literal)+ => $details:expr;)*) => { &[$($(($kind, $details),)+)*] };
}

/// By the value of `enum bpf_attach_type`.
const LINK_DETAILS: &[(u64, Type)] = link_details! {
    0 1 2 3 6 8 9 10 11 12 13 14 15 18 19 20 21 22 29 30 31 32 34 49 50 51 52 53 => CGROUP_PLACE;
    24 25 26 27 58 => TRACING;
    28 => ITERATOR;
    41 => named!(perf_event: group!(bpf_cookie: HEX64));
    42 => KPROBES;
    45 => NETFILTER;
    46 47 => relative!(tcx);
    48 => UPROBES;
    54 55 => relative!(netkit);
    59 60 61 => TRACING_MANY;
};

macro_rules! batch {
    ($flags:expr, $($fields:tt)*) => {
        ChangesApart(&attr!(batch: group!($($fields)*, count: Changing(&UINT), map_fd: FD, elem_flags: flags64(&$flags), flags: HEX64)))
    };
}

pub static BPF: Commands = at(
    0,
    commands! {
        BPF_MAP_CREATE (attr: attr! {
            map_type: one_of(&MAP_TYPE), key_size: UINT, value_size: UINT, max_entries: UINT,
            hidden: Since(16), map_flags: flags(&MAP_FLAGS), hidden: Since(20), inner_map_fd: FD,
            hidden: Since(24), numa_node: if_bits("map_flags", 4, &NODE), hidden: Since(28), map_name: NAME,
            hidden: Since(44), map_ifindex: INTERFACE,
            hidden: Since(48), btf_fd: FD, btf_key_type_id: UINT, btf_value_type_id: UINT,
            hidden: Since(60), btf_vmlinux_value_type_id: UINT, hidden: Since(64), map_extra: EXTRA,
            hidden: Since(72), value_type_btf_obj_fd: FD, hidden: Since(76), map_token_fd: FD,
            hidden: Since(80), excl_prog_hash: HASH,
            excl_prog_hash_size: UINT,
        }, size: UINT) -> NEW_FD;
        BPF_MAP_LOOKUP_ELEM | BPF_MAP_LOOKUP_AND_DELETE_ELEM (attr: attr! {
            map_fd: FD, hidden: UINT, key: POINTER, value: POINTER, hidden: Since(24), flags: flags64(&LOOKUP_FLAGS),
        }, size: UINT);
        BPF_MAP_UPDATE_ELEM (attr: attr!(map_fd: FD, hidden: UINT, key: POINTER, value: POINTER, flags: flags64(&UPDATE_FLAGS)), size: UINT);
        BPF_MAP_DELETE_ELEM (attr: attr!(map_fd: FD, hidden: UINT, key: POINTER), size: UINT);
        BPF_MAP_GET_NEXT_KEY (attr: attr!(map_fd: FD, hidden: UINT, key: POINTER, next_key: POINTER), size: UINT);
        BPF_MAP_FREEZE (attr: attr!(map_fd: FD), size: UINT);
        BPF_MAP_LOOKUP_BATCH | BPF_MAP_LOOKUP_AND_DELETE_BATCH
            (attr: batch!(LOOKUP_FLAGS, in_batch: POINTER, out_batch: POINTER, keys: POINTER, values: POINTER), size: UINT);
        BPF_MAP_UPDATE_BATCH (attr: batch!(UPDATE_FLAGS, hidden: Array(&U64, 2), keys: POINTER, values: POINTER), size: UINT);
        BPF_MAP_DELETE_BATCH (attr: batch!(LOOKUP_FLAGS, hidden: Array(&U64, 2), keys: POINTER, hidden: U64), size: UINT);
        BPF_PROG_LOAD (attr: attr! {
            Left;
            prog_type: one_of(&PROGRAM_TYPE), insn_cnt: UINT,
            insns: Either(Selector::Unabridged, &list!(In, BPF_INSTRUCTION, "insn_cnt"), &POINTER), license: Wide(&Text),
            hidden: Since(24), log_level: UINT, log_size: UINT,
            log_buf: Wide(&Buffer(Left, Count::Field("log_size"), Content::Terminated)),
            hidden: Since(40), kern_version: special(Width::Int, Notation::KernelVersion),
            hidden: Since(44), prog_flags: flags(&PROGRAM_FLAGS), hidden: Since(48), prog_name: NAME,
            hidden: Since(64), prog_ifindex: INTERFACE, hidden: Since(68), expected_attach_type: ATTACHMENT,
            hidden: Since(72), prog_btf_fd: FD, func_info_rec_size: UINT, func_info: POINTER, func_info_cnt: UINT,
            line_info_rec_size: UINT, line_info: POINTER, line_info_cnt: UINT,
            hidden: Since(108), attach_btf_id: UINT, hidden: Since(112), attach_prog_fd: FD,
            hidden: Since(120), core_relo_cnt: RELOCATION_COUNT, fd_array: POINTER,
            hidden: Since(128), core_relos: POINTER, core_relo_rec_size: UINT, hidden: Since(140), log_true_size: UINT,
            hidden: Since(144), prog_token_fd: FD, hidden: Since(148), fd_array_cnt: UINT,
            hidden: Since(152), signature: Wide(&Buffer(In, Count::Field("signature_size"), Content::Binary)),
            signature_size: UINT, keyring_id: INT,
        }, size: UINT) -> NEW_FD;
        BPF_OBJ_PIN (attr: OBJECT, size: UINT);
        BPF_OBJ_GET (attr: OBJECT, size: UINT) -> NEW_FD;
        BPF_PROG_ATTACH | BPF_PROG_DETACH (attr: attr! {
            target_fd: TARGET, attach_bpf_fd: FD, attach_type: ATTACHMENT, attach_flags: ATTACH_OPTIONS,
            hidden: Since(16), replace_bpf_fd: FD, hidden: Since(20),
            relative_fd: Either(Selector::Field("attach_flags", BY_ID), &named!(relative_id: UINT), &FD),
            expected_revision: U64,
        }, size: UINT);
        BPF_PROG_TEST_RUN (attr: attr!(test: group! {
            prog_fd: FD, retval: UINT, data_size_in: UINT, data_size_out: UINT, data_in: POINTER, data_out: POINTER,
            repeat: UINT, duration: UINT,
            hidden: Since(40), ctx_size_in: UINT, ctx_size_out: UINT, ctx_in: POINTER, ctx_out: POINTER,
            hidden: Since(64), flags: flags(&TEST_FLAGS), cpu: UINT, hidden: Since(72), batch_size: UINT,
        }), size: UINT);
        BPF_PROG_GET_NEXT_ID | BPF_MAP_GET_NEXT_ID | BPF_BTF_GET_NEXT_ID | BPF_LINK_GET_NEXT_ID
            (attr: attr!(Completed; start_id: UINT, next_id: UINT), size: UINT);
        BPF_PROG_GET_FD_BY_ID (attr: attr!(prog_id: UINT), size: UINT) -> NEW_FD;
        BPF_LINK_GET_FD_BY_ID (attr: attr!(link_id: UINT), size: UINT) -> NEW_FD;
        BPF_MAP_GET_FD_BY_ID (attr: attr!(map_id: UINT, hidden: UINT, hidden: Since(8), open_flags: flags(&ACCESS_FLAGS)), size: UINT) -> NEW_FD;
        BPF_BTF_GET_FD_BY_ID (attr: attr! {
            btf_id: UINT, hidden: UINT, hidden: Since(8), open_flags: flags(&ACCESS_FLAGS), fd_by_id_token_fd: FD,
        }, size: UINT) -> NEW_FD;
        BPF_OBJ_GET_INFO_BY_FD (attr: attr!(info: group!(bpf_fd: FD, info_len: Changing(&UINT), info: INFO)), size: UINT);
        BPF_PROG_QUERY (attr: attr!(query: group! {
            target_fd: TARGET, attach_type: ATTACHMENT, query_flags: flags(&QUERY_FLAGS), attach_flags: ATTACH_OPTIONS,
            prog_ids: list!(Out, UINT, "prog_cnt"), prog_cnt: Changing(&UINT), hidden: UINT,
            hidden: Since(32), prog_attach_flags: list!(Out, ATTACH_OPTIONS, "prog_cnt"),
            hidden: Since(40), link_ids: list!(Out, UINT, "prog_cnt"),
            link_attach_flags: list!(Out, ATTACH_OPTIONS, "prog_cnt"), revision: Changing(&HEX64),
        }), size: UINT);
        BPF_RAW_TRACEPOINT_OPEN (attr: attr!(raw_tracepoint: group! {
            name: Wide(&Text), prog_fd: FD, hidden: UINT, hidden: Since(23), cookie: HEX64,
        }), size: UINT);
        BPF_BTF_LOAD (attr: attr! {
            Left;
            btf: Wide(&Buffer(In, Count::Field("btf_size"), Content::Data)), btf_log_buf: POINTER, btf_size: UINT,
            btf_log_size: UINT, btf_log_level: UINT, hidden: Since(28), btf_log_true_size: UINT,
            hidden: Since(32), btf_flags: flags(&FILE_FLAGS), btf_token_fd: FD,
        }, size: UINT) -> NEW_FD;
        BPF_TASK_FD_QUERY (attr: attr!(Completed; task_fd_query: group! {
            pid: INT, fd: INT, flags: UINT, buf_len: Changing(&UINT),
            buf: Wide(&Buffer(Completed, Count::Field("buf_len"), Content::Terminated)), prog_id: UINT,
            fd_type: one_of(&PROBE_TYPE), probe_offset: HEX64, probe_addr: HEX64,
        }), size: UINT);
        BPF_LINK_CREATE (attr: attr!(link_create: group! {
            prog_fd: FD, target_fd: TARGET, attach_type: ATTACHMENT, flags: ATTACH_OPTIONS,
            hidden: Since(16), details: Switch("attach_type", LINK_DETAILS, &Unused),
        }), size: UINT) -> NEW_FD;
        BPF_LINK_UPDATE (attr: attr!(link_update: group! {
            link_fd: FD, new_prog_fd: FD, flags: ATTACH_OPTIONS,
            old_prog_fd: Either(Selector::Field("flags", REPLACES), &FD, &named!(hidden: UINT)),
        }), size: UINT);
        BPF_LINK_DETACH (attr: attr!(link_detach: group!(link_fd: FD)), size: UINT);
        BPF_ENABLE_STATS (attr: attr!(enable_stats: group!(r#type: one_of(&STATISTICS))), size: UINT) -> NEW_FD;
        BPF_ITER_CREATE (attr: attr!(iter_create: group!(link_fd: FD, flags: HEX)), size: UINT) -> NEW_FD;
        BPF_PROG_BIND_MAP (attr: attr!(prog_bind_map: group!(prog_fd: FD, map_fd: FD, flags: HEX)), size: UINT);
        BPF_TOKEN_CREATE (attr: attr!(token_create: group!(flags: HEX, bpffs_fd: FD)), size: UINT) -> NEW_FD;
        BPF_PROG_STREAM_READ_BY_FD (attr: attr!(prog_stream_read: group! {
            stream_buf: Wide(&Buffer(Completed, Count::Field("stream_buf_len"), Content::Data)), stream_buf_len: UINT,
            stream_id: UINT, prog_fd: FD,
        }), size: UINT);
        BPF_PROG_ASSOC_STRUCT_OPS (attr: attr!(prog_assoc_struct_ops: group!(map_fd: FD, prog_fd: FD, flags: HEX)), size: UINT);
    },
);

const OBJECT: Type = attr! {
    pathname: Wide(&Path), bpf_fd: FD, hidden: Since(12), file_flags: flags(&FILE_FLAGS),
    hidden: Since(16), path_fd: DIRFD,
};
