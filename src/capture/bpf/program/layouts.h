// Made by ../header_test.rs from the Rust types, where the comments are.
#pragma once
#include "kernel.h"

enum {
    VARIABLES = 64,
    INPUTS = 40,
    PROBED_ADDRESS = 39,
    THREAD_POINTER = 37,
    RESULT_TAG = 36,
    LONGEST_TRAFFIC_COPY = 262144,
    ZERO = 63,
    MOST_STEPS = 524288,
    NUMBERS = 640,
    DEFAULT_STACK_SIZE = 32768,
    THREAD_STACK_SIZE = 131072,
    LARGEST_THREAD_STACK = 8388608,
    LEAF_FRAMES = 1024,
    MOST_FRAME_RECORDS = 1024,
    LARGEST_SIGNAL_FRAME = 16384,
    MINUS_ROOT_FD = 101,
    RESOURCES = 16,
    SEAT_BITS = 10,
    DURATION_BITS = 8,
    SCRATCH_FIELDS = 1024,
    WINDOWS_SIZE = 37888,
    PATH_HASH_FACTOR = 1099511628211,
    CACHE_LINE = 64,
    PATH_PREFIX = 14,
    ERRAND_WAIT_NS = 1000000000,
    DISABLE_PREEMPTION = 1879048193,
    ENABLE_PREEMPTION = 1879048194,
};

enum {
    SLOT_KIND_MEMORY = 0,
    SLOT_KIND_RETRIED = 1,
    SLOT_KIND_STACK = 2,
    SLOT_KIND_REGISTERS = 3,
    SLOT_KIND_DESCRIPTOR = 4,
    SLOT_KIND_NEW_ARGUMENTS = 5,
    SLOT_KIND_NEW_PATH = 6,
    SLOT_KIND_SIGNAL_MASK = 7,
    SLOT_KIND_VALUE = 8,
    SLOT_KIND_OVERFLOW = 9,
    SLOT_KIND_KERNEL_CHAIN = 10,
    SLOT_KIND_INTERPRETER = 11,
    SLOT_KIND_INTERRUPTED_STACK = 12,
    SLOT_KIND_PLACE = 13,
    SLOT_KIND_WALK = 14,
    SLOT_KIND_ITEM = 15,
    SLOT_KIND_WALK_END = 16,
    SLOT_KIND_WHEREABOUTS = 17,
    SLOT_KIND_CREDENTIALS = 18,
    SLOT_KIND_ENVIRONMENT = 19,
    SLOT_KIND_SLEEP = 20,
    SLOT_KIND_RESUMPTION = 21,
    SLOT_KIND_WAKING = 22,
    SLOT_KIND_TRAFFIC = 23,
    SLOT_KIND_CHAIN = 64,
    SLOT_KIND_FRAMES = 65,
    SLOT_KIND_SHARED = 66,
};

enum {
    SLOT_STATUS_READ = 0,
    SLOT_STATUS_CUT = 1,
    SLOT_STATUS_UNREADABLE = 2,
    SLOT_STATUS_NO_ROOM = 3,
};

struct slot_header {
    u64 address;
    u32 size;
    u8 kind;
    u8 status;
    u16 tag;
};

enum {
    DESCRIPTOR_FLAG_WHOLE_PATH = 1,
    DESCRIPTOR_FLAG_DELETED = 2,
    DESCRIPTOR_FLAG_UNMOUNTED = 4,
};

struct descriptor {
    u64 inode;
    u64 peer_inode;
    u32 filesystem;
    u32 device;
    u16 mode;
    u16 flags;
    u16 family;
    u16 socket_type;
    u16 protocol;
    u16 local_port;
    u16 remote_port;
    u16 padding;
    u8 local_address[16];
    u8 remote_address[16];
};

enum {
    OP_END = 0,
    OP_ADD = 1,
    OP_SUBTRACT = 2,
    OP_MULTIPLY = 3,
    OP_AND = 4,
    OP_SMALLER = 5,
    OP_SHIFT_RIGHT = 6,
    OP_LOAD = 7,
    OP_IF_NETLINK = 8,
    OP_RECALL = 9,
    OP_VALUE = 10,
    OP_BYTES = 11,
    OP_STRING = 12,
    OP_DESCRIBE = 13,
    OP_JUMP_IF_EQUAL = 14,
    OP_JUMP_IF_DIFFERENT = 15,
    OP_JUMP_IF_BELOW = 16,
    OP_JUMP_IF_NOT_BELOW = 17,
    OP_JUMP_IF_UNKNOWN = 18,
    OP_FRAME = 19,
    OP_KEEP = 20,
    OP_DISCARD = 21,
    OP_VECTOR = 22,
    OP_ALLOWANCE = 23,
};

struct instruction {
    u8 op;
    u8 to;
    u8 a;
    u8 b;
    u8 kind;
    u8 size;
    u16 tag;
    u32 limit;
    s32 jump;
    u64 added_to_a;
    u64 added_to_b;
};

struct limits {
    u32 room;
    u32 longest_copy;
    u32 end;
};

enum {
    MOMENT_ENTRY = 0,
    MOMENT_SUCCESS = 1,
    MOMENT_FAILURE = 2,
    MOMENT_RETRY = 3,
};

enum {
    CALL_INPUT_RESULT = 6,
    CALL_INPUT_STACK_POINTER = 7,
    CALL_INPUT_NEW_ARGUMENTS = 8,
    CALL_INPUT_NEW_ARGUMENTS_END = 9,
    CALL_INPUT_NEW_PATH = 10,
    CALL_INPUT_SENDS_LATER = 11,
    CALL_INPUT_GOROUTINE = 12,
};

enum {
    STACK_COPYING_NONE = 0,
    STACK_COPYING_COPY = 1,
    STACK_COPYING_FRAME_POINTERS = 2,
};

struct call_fetch {
    u8 is_selected;
    u8 starts_program;
    u8 stack_copying;
    u8 command_position;
    u32 command_mask;
    u32 stack_size;
    u32 replaces_registers;
    u32 programs[4];
};

enum {
    SCOPE_KIND_LAUNCHED = 0,
    SCOPE_KIND_LISTED = 1,
    SCOPE_KIND_SYSTEM = 2,
};

enum {
    LISTING_PROCESS = 1,
    LISTING_THREAD = 2,
    LISTING_EXCLUDED = 3,
};

enum {
    RECORD_KIND_ENTRY = 1,
    RECORD_KIND_EXIT = 2,
    RECORD_KIND_SIGNAL = 3,
    RECORD_KIND_EXEC = 4,
    RECORD_KIND_DEATH = 5,
    RECORD_KIND_HIT = 6,
    RECORD_KIND_TRAP = 7,
    RECORD_KIND_SUBMISSION = 8,
    RECORD_KIND_COMPLETION = 9,
    RECORD_KIND_CALL = 10,
    RECORD_KIND_TALLY = 11,
    RECORD_KIND_UNPROBED_CODE = 12,
    RECORD_KIND_SAMPLED_FRAMES = 13,
    RECORD_KIND_SWITCH = 14,
};

enum {
    RECORD_FLAG_COMPAT = 1,
    RECORD_FLAG_KILLED = 2,
    RECORD_FLAG_ENTERED_EARLIER = 4,
    RECORD_FLAG_IN_CALL = 8,
    RECORD_FLAG_LAST_THREAD = 16,
    RECORD_FLAG_FOLLOWS_LOSS = 32,
    RECORD_FLAG_DEBUGGED = 64,
    RECORD_FLAG_MORE = 128,
};

enum {
    PAIRING_NONE = 0,
    PAIRING_OPENS = 1,
    PAIRING_JUMPS = 2,
    PAIRING_CLOSES = 3,
};

struct scheduler_facts {
    s32 preemption_count;
    s32 backlog_state;
    u32 interrupt_bits;
    u32 disk_wait_bit;
    u32 throttled_time;
    u32 padding;
};

struct wanted_name {
    u32 is_set;
    u16 stars;
    u16 last;
    u16 steps[256];
};

struct settings {
    u64 cgroup;
    u64 cgroup_path_hash;
    u32 cgroup_level;
    u32 uid;
    u32 scope;
    u32 inherit;
    u32 pid_namespace;
    u32 own_pid;
    u32 launched_pid;
    u32 ring_count;
    u32 wake_shift;
    struct limits limits;
    struct limits interpreter_limits;
    u32 interpreter_program;
    struct limits bounds;
    u8 keeps_programs;
    u8 finds_origins;
    u16 signal_programs;
    u32 stack_room;
    u32 most_slot_bytes;
    u32 scratch_count;
    u32 scratches_per_cpu;
    u8 describes;
    u8 tells_netlink;
    u8 has_programs;
    u8 may_sleep;
    u8 is_in_kernel;
    u8 reports_threads;
    u8 checks_threads;
    u8 keeps_ended_threads;
    u8 filter_cpus;
    u8 raises_semaphores;
    u8 links_each_process;
    u8 holds_entries;
    u8 may_be_skipped;
    u8 mends_mappings;
    u8 names_all_operations;
    u8 signal_stack_copying;
    u8 seeks_causes;
    u8 notes_programs;
    u8 has_allocations;
    u8 has_streams;
    u32 signal_stack_size;
    u32 own_mount_namespace;
    u32 mender_cpus[2];
    u32 tallies_per_cpu;
    struct scheduler_facts scheduler;
    struct wanted_name name;
    u8 cpus[1024];
};

struct status {
    u64 lost;
    u64 blind_losses;
    u64 live_threads;
    u64 untracked_threads;
    u64 unseated_threads;
    u64 launched_pid;
    u64 remade_cgroup;
    u64 has_started;
    u64 has_stopped;
    u64 has_frame_notes;
    u64 unraised_semaphores;
    u64 unlinked_processes;
    u64 unmended_mappings;
    u64 holds_a_mender;
    u64 has_used_uring;
    u64 has_sent_entry;
    u64 has_stalled_reader;
    u64 owed_resumptions;
};

struct listed_key {
    u32 listing;
    u32 id;
};

struct place_key {
    u8 file[8];
    u64 position;
};

struct site {
    u32 program;
    u32 next;
    u32 counting_site;
    u32 stack_size;
    u16 kernel_frames;
    u16 own_calls;
    u8 stack_copying;
    u8 pairing;
    u8 opens_first;
    u8 shows_entry;
    u64 period;
    u64 interval;
    u64 semaphore_distance;
    u64 breakpoint_distance;
    u64 awaits_links;
    u64 bytes_per_stack;
    u8 size_inputs[2];
    u8 is_allocation;
    u8 padding[5];
    u64 hits;
    u64 next_time;
};

struct header {
    u8 kind;
    u8 flags;
    u16 cpu;
    u32 number;
    u32 pid;
    u32 tid;
    u64 time;
};

struct entry_record {
    struct header header;
    u8 comm[16];
    u64 args[6];
    u64 stack_pointer;
};

struct exit_record {
    struct header header;
    s64 result;
};

struct call_record {
    struct entry_record entry;
    s64 result;
    u64 entered;
};

struct tally {
    u16 number;
    u16 errno;
    u32 bucket;
    u64 calls;
    u64 total;
    u64 shortest;
    u64 longest;
};

struct hit_record {
    struct header header;
    u8 comm[16];
    u64 address;
    u64 period;
    u64 blind_losses;
};

struct trap_record {
    struct header header;
    u64 address;
    u8 code[128];
};

struct link_request {
    u32 pid;
    u32 tid;
    u64 leader;
};

struct semaphore_request {
    u64 time;
    u64 address;
    u32 tid;
    u32 count;
};

struct signal_info {
    s32 number;
    s32 error;
    s32 code;
    s32 padding;
    u64 fields[4];
};

struct thread {
    u64 task;
    u64 held_since;
    struct call_record call;
    u8 state;
    u8 met_missing_page;
    u8 has_reported_signal;
    u8 padding[5];
    u32 mount_namespace;
    u32 kernel_tid;
    struct signal_info fatal_signal;
};

struct signal_record {
    struct header header;
    u8 comm[16];
    struct signal_info info;
};

struct task_record {
    struct header header;
    u8 comm[16];
    u32 process_status;
    u32 padding;
    u64 cpu_time;
};

struct blocked_thread {
    u32 pid;
    u32 tid;
    u32 number;
    u32 is_compat;
    u64 thread_pointer;
    u64 args[6];
};

struct operation_fields {
    u8 offsets[6];
    u8 sizes[6];
    u16 repeat_offset;
    u16 may_be_direct;
    u64 repeat_bits;
    u32 sends_data;
    u32 vector_bits;
};

enum {
    OPERATION_CODE_UNKNOWN = 255,
};

struct entry_options {
    u32 own_flags;
    u16 priority;
    u16 buffer;
    u16 personality;
    u16 padding[3];
};

struct submission_record {
    struct header header;
    u8 comm[16];
    u64 args[6];
    u64 request;
    u64 user_data;
    u32 file_index;
    u32 flags;
    struct entry_options options;
};

struct completion_record {
    struct header header;
    u64 request;
    s32 result;
    u32 flags;
};

enum {
    MAPPING_CALL_MAP = 1,
    MAPPING_CALL_UNMAP = 2,
    MAPPING_CALL_REMAP = 3,
    MAPPING_CALL_PROTECT = 4,
    MAPPING_CALL_ADVISE = 5,
    MAPPING_CALL_OTHER = 6,
};

enum {
    DAMAGE_IN_DATA = 1,
    DAMAGE_DISCARDED = 2,
    DAMAGE_IN_MOVED_CODE = 3,
};

struct code_record {
    struct header header;
    u64 address;
};

struct mending_request {
    u64 time;
    u64 start;
    u64 end;
    u64 program;
    u32 tid;
    u32 cpu;
    u32 damage;
    u32 has_uprobes;
};

struct mending_progress {
    u64 served;
    u64 unawaited;
    u64 rest_until;
};

enum {
    REFUSAL_NO = 0,
    REFUSAL_SEEN = 1,
    REFUSAL_LIKELY = 2,
    REFUSAL_COMPUTED = 3,
};

struct id_map {
    u32 count;
    u32 ranges[15];
};

struct credentials {
    u64 effective_capabilities;
    u64 permitted_capabilities;
    u64 limits[16];
    u64 mapped_pages;
    u64 root_inode;
    u64 cgroup;
    u32 uid;
    u32 gid;
    u32 effective_uid;
    u32 file_uid;
    u32 file_gid;
    u32 user_namespace;
    u32 net_namespace;
    u32 mount_namespace;
    u32 root_mount;
    u32 descriptor_room;
    u32 refusal;
    u32 group_count;
    u32 groups[64];
    struct id_map uid_map;
    struct id_map gid_map;
};

enum {
    DEPARTURE_PREEMPTED = 0,
    DEPARTURE_IN_CALL = 1,
    DEPARTURE_FAULT = 2,
    DEPARTURE_STOPPED = 3,
    DEPARTURE_ENDED = 4,
    DEPARTURE_TRACED = 5,
};

enum {
    WAKER_KIND_UNKNOWN = 0,
    WAKER_KIND_TASK = 1,
    WAKER_KIND_ENDING_TASK = 2,
    WAKER_KIND_KERNEL = 3,
    WAKER_KIND_INTERRUPT = 4,
    WAKER_KIND_UNSEEN = 5,
};

enum {
    AWAITS_NOTHING = 0,
    AWAITS_DESCRIPTOR = 1,
    AWAITS_POLL_LIST = 2,
    AWAITS_FUTEX = 3,
};

struct sleep {
    u64 since;
    u64 args[3];
    u32 lock[5];
    u32 number;
    u8 departure;
    u8 is_compat;
    u8 awaits_disk;
    u8 has_same_descriptor;
    u32 padding;
};

struct resumption {
    u64 left;
    u64 woken;
    u64 resumed;
    u64 throttled;
    u8 waker_comm[16];
    u32 waker_pid;
    u32 waker_tid;
    u8 waker;
    u8 padding[7];
};

struct waking {
    u64 woken;
    u32 tid;
    u32 padding;
};

struct switch_record {
    struct header header;
    u8 comm[16];
};

enum {
    TRAFFIC_TAG_SOCKET = 0,
    TRAFFIC_TAG_RECEIVED = 1,
    TRAFFIC_TAG_SENT = 2,
    TRAFFIC_TAG_SESSION = 3,
    TRAFFIC_TAG_MESSAGE = 4,
    TRAFFIC_TAG_PEER = 5,
    TRAFFIC_TAG_SIZE = 6,
    TRAFFIC_TAG_HEAD = 7,
    TRAFFIC_TAG_TAIL = 8,
    TRAFFIC_TAG_GOROUTINE = 9,
    TRAFFIC_TAG_FREED = 10,
    TRAFFIC_TAG_MOVED = 11,
};
