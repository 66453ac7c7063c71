// The layouts shared with user space: settings.rs, plan.rs and wire.rs mirror them.
#pragma once
#include "kernel.h"

enum scope { SCOPE_LAUNCHED, SCOPE_LISTED, SCOPE_SYSTEM };

struct settings {
    u64 cgroup;       // 0 for any
    u32 cgroup_level;
    u32 uid;          // MISSING for any
    u32 scope;
    u32 inherit;
    u32 pid_namespace; // the inode of ours; 0 for the first one
    u32 ring_count;
    u32 wake_shift;   // the reader is woken each 2^wake_shift unread bytes
    u32 capacity;     // no segment starts past this offset in a record
    u32 longest_copy;
    u32 string_limit;
    u32 item_limit;
    u32 describe_paths;
    u32 filter_cpus;
    u32 copy_stacks;
    u8 cpus[1024];    // a bit per traced CPU
};

struct status {
    u64 lost;
    u64 live_threads;
    u64 untracked_threads;
    u64 launched_pid; // cleared once that process is tracked
};

// Keys of the `listed` map: an id in our namespace with one of these.
#define LISTED_PROCESS (1ull << 32)
#define LISTED_THREAD (2ull << 32)
#define EXCLUDED_PROCESS (3ull << 32)

enum step_kind {
    COPY_BYTES = 1,
    COPY_DATA,
    COPY_STRING,
    COPY_STRINGS,
    COPY_POINTERS,
    COPY_VECTOR,
    COPY_MESSAGE,
    COPY_MESSAGES,
    COPY_INDIRECT,
    COPY_NEW_IMAGE,
    COPY_SIGNAL_MASK,
    DETECT_NETLINK,
    DESCRIBE_FD,
    DESCRIBE_FDS,
};
enum count_source { COUNT_FIXED, COUNT_ARGUMENT, COUNT_RESULT, COUNT_POINTED, COUNT_BITS };
enum moment { AT_ENTRY = 1, AT_SUCCESS = 2, AT_FAILURE = 4, AT_RETRY = 8 };
enum { RESULT_SOURCE = 6, CWD_SOURCE = 7 };

struct step {
    u8 kind;
    u8 moments;
    u8 source; // which argument holds the address
    u8 count_source;
    u16 count_argument; // for COPY_INDIRECT, the offset of the inner pointer
    u16 unit;
    u32 limit;
};

enum { STACK_NONE, STACK_COPY, STACK_FRAME_POINTERS };
enum { MAX_STEPS = 10, NUMBERS = 640 };

struct plan {
    u8 selected;
    u8 stack_mode;
    u8 moments; // all those of its steps
    u8 command_source;
    u32 command_mask; // not 0 where the steps depend on a command
    u32 stack_size;
    u32 starts_program;
    struct step steps[MAX_STEPS];
};

enum record_kind { ENTRY = 1, EXIT, SIGNAL, EXEC, DEATH, OPERANDS, STACK_PAGE };
enum record_flag { COMPAT = 1, KILLED = 2, ENTERED_EARLIER = 4, IN_CALL = 8, LAST_THREAD = 16 };

struct header {
    u8 kind;
    u8 flags;
    u16 cpu;
    u32 number; // of the call, the signal, the thread before exec, or the wait status
    u32 pid;
    u32 tid;
    u64 time;
};

struct entry_record {
    struct header header;
    char comm[16];
    u64 args[6];
    u64 stack_pointer;
};

struct exit_record {
    struct header header;
    s64 result;
};

struct siginfo {
    s32 number, error, code, padding;
    u64 fields[4];
};

struct task_record {
    struct header header;
    char comm[16];
    union {
        struct siginfo info;
        u32 process_status;
    };
};

enum segment_kind {
    MEMORY,
    RETRIED,
    STACK,
    REGISTERS,
    DESCRIPTOR,
    NEW_ARGUMENTS,
    NEW_PATH,
    SIGNAL_MASK,
};

// Segments follow an entry or exit record, each padded to 8 bytes.
struct segment {
    u64 address;
    u32 size;
    u32 kind;
};

enum descriptor_flag { WHOLE_PATH = 1, DELETED = 2, UNMOUNTED = 4 };

// Followed by the path's components, last one first, or by a Unix socket's name.
struct descriptor {
    u64 inode;
    u64 peer_inode;
    u32 filesystem;
    u32 device;
    u16 mode, flags;
    u16 family, type, protocol;
    u16 local_port, remote_port, padding;
    u8 local_address[16], remote_address[16];
};
