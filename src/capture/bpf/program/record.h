// Building a record in scratch space, and handing it to a ring.
#pragma once
#include "layouts.h"

const volatile struct settings settings = {};
struct status status = {};

OFFSET(task_struct__comm);
OFFSET(task_struct__mm);

INLINE void copy_comm(u8 *to, void *task) {
    const u64 *from = task + offset_task_struct__comm;
    ((u64 *)to)[0] = from[0], ((u64 *)to)[1] = from[1];
}

// Where a table by ABI and number has a system call. Each ABI's last one stands for all greater numbers.
INLINE u32 call_index(u32 number, bool compat) { return smaller(number, NUMBERS - 1) + (compat ? NUMBERS : 0); }

// Tells one call of a function from all others in progress.
struct frame_key {
    u64 identity[2];
    u32 process, tag;
};

// Loop state lives here, where the verifier does not track it, so each loop is checked once.
struct scratch {
    u64 variables[VARIABLES];
    u64 known; // a bit for each variable
    struct frame_key frame;
    u64 cursor, end;
    u64 dentry, mount;
    u64 is_claimed;
    u32 next;     // the instruction
    u32 used;     // by the slots
    u32 room, last_mark; // the running program's limits, counted from the record's first slot
    u32 progress; // the bytes of the slot that is being copied
    u32 word;     // the size of the target's pointers
    u8 outcome;
    u8 has_frame;
    u8 met_missing_page;
    u8 stack_kind;
    u8 reads_ahead;
    // A record's fixed part ends where its slots start. This is the largest.
    struct submission_record fixed;
    u8 slots[];
};
_Static_assert(sizeof(struct scratch) <= SCRATCH_FIELDS, "the loader leaves no more room");

struct map scratches SECTION("maps") = {MAP_ARRAY, 4, 0, 0, MMAPABLE};

#define SCRATCH(name, id)                                                                          \
    u32 name##_key = id;                                                                           \
    struct scratch *name = map_lookup(&scratches, &name##_key);                                    \
    if (!name) return 1

#define FIXED_PART(type, s) ((struct type *)(s)->slots - 1)

// Defines NAME_step, through which `repeat` runs NAME(id, index) until it returns non-zero.
// Linux 6.1 allows eight call frames, and a path in a probe's loop of sites takes seven.
#define LOOP_BODY(name)                                                                            \
    static long name##_step(u32 index, u32 *id) { return name(*id, index) ? 1 : 0; }
#define LOOP(name, times, id)                                                                      \
    ({                                                                                             \
        u32 context = id;                                                                          \
        repeat(times, name##_step, &context, 0);                                                   \
    })

// Where the next slot goes, or null if that is past `last_start`.
INLINE struct slot_header *open_slot(struct scratch *s, u64 last_start) {
    u64 used = s->used;
    PIN(used);
    if (used > last_start) return 0;
    return (struct slot_header *)(s->slots + used);
}

INLINE void close_slot(struct scratch *s, struct slot_header *at, struct slot_header header) {
    *at = header;
    s->used += sizeof header + ((header.size + 7) & ~7);
    s->progress = 0;
}

// The rings are named one by one: filling a map of maps waits for an RCU grace period per ring.
#define EACH_RING(X)                                                                               \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16)    \
    X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
#define DEFINE_RING(n) struct map ring_##n SECTION("maps") = {MAP_RINGBUF, 0, 0, 0, 0};
EACH_RING(DEFINE_RING)

INLINE void *ring_at(u32 index) {
#define CHOOSE_RING(n)                                                                             \
    if (settings.ring_count == n + 1 || index == n) return &ring_##n;
    EACH_RING(CHOOSE_RING)
    return &ring_0;
}

// How many bytes each CPU has offered to its ring.
struct map offered SECTION("maps") = {MAP_PER_CPU_ARRAY, 4, sizeof(u64), 1, 0};

// A wake-up costs more than the rest of the program, so only a part of a ring's worth sends one.
INLINE u64 wake_flag(u64 size) {
    u64 *total = map_lookup(&offered, &(u32){0});
    if (!total) return FORCE_WAKEUP;
    u64 before = *total, after = *total = before + size + 8;
    return (before ^ after) >> settings.wake_shift ? FORCE_WAKEUP : NO_WAKEUP;
}

// The loader makes these the kernel's own functions, or nothing where it has none.
static void (*const disable_preemption)(void) = (void *)DISABLE_PREEMPTION;
static void (*const enable_preemption)(void) = (void *)ENABLE_PREEMPTION;

// False if the ring was full.
INLINE bool put_in_ring(struct header *record, u64 size) {
    // A record that is half written holds up its whole ring until its thread runs again.
    disable_preemption();
    u32 index = current_cpu();
    if (index >= settings.ring_count) index %= settings.ring_count;
    u64 flag = wake_flag(size);
    long failed = ring_output(ring_at(index), record, size, flag);
    enable_preemption();
    return !failed;
}

LOCAL bool send(struct header *record, u64 size) { return put_in_ring(record, size); }

INLINE void count_lost(u64 events) { __sync_fetch_and_add(&status.lost, events); }

// Sends a record that stands for an event, and counts it if it is lost.
LOCAL bool submit(struct header *record, u64 size) {
    if (put_in_ring(record, size)) return 1;
    count_lost(1);
    return 0;
}

INLINE u64 size_of_slots(struct scratch *s) {
    u64 size = s->used, most = settings.most_slot_bytes;
    PIN(size);
    return size > most ? most : size;
}
