// Building a record in this CPU's scratch space, and handing it to a ring.
#pragma once
#include "shared.h"

const volatile struct settings settings = {};
struct status status = {};

struct scratch {
    u64 args[6];
    s64 result;
    struct step step;
    u32 used;
    u32 word;       // the size of the caller's pointers
    u32 kind;       // of the memory segments being added
    u32 failed;     // set by a copy that met a missing page
    u32 data_limit;
    // Loop state lives here, where the verifier does not track it, so each loop is checked once.
    u64 cursor, end, remaining, list;
    u64 dentry, mount;
    u32 descriptor;
    u32 failed_steps;
    u8 record[];
};

// Entry and exit have a slot each, since one program may preempt the other.
struct map scratches SECTION("maps") = {MAP_ARRAY, 4, 0, 0, 0};

#define SCRATCH(name, slot)                                                                        \
    u32 name##_key = slot;                                                                         \
    struct scratch *name = map_lookup(&scratches, &name##_key);                                    \
    if (!name) return 1

// Defines NAME_step, through which `repeat` runs NAME(slot, index) until it returns non-zero.
// Linux 6.1 allows eight call frames, and a message in a list of them takes all eight.
#define LOOP_BODY(name)                                                                            \
    static long name##_step(u32 index, u32 *slot) { return name(*slot, index) ? 1 : 0; }
#define LOOP(name, times, slot)                                                                    \
    ({                                                                                             \
        u32 context = slot;                                                                        \
        repeat(times, name##_step, &context, 0);                                                   \
    })

// Where the next segment goes, or null if the record is full.
INLINE struct segment *open_segment(struct scratch *s) {
    u64 used = s->used;
    PIN(used);
    if (used > settings.capacity) return 0;
    return (struct segment *)(s->record + used);
}

INLINE void close_segment(struct scratch *s, struct segment *at, u64 address, u32 size, u32 kind) {
    *at = (struct segment){address, size, kind};
    s->used += sizeof *at + ((size + 7) & ~7);
}

// The rings are named one by one: filling a map of maps waits for an RCU grace period per ring.
#define EACH_RING(X)                                                                               \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16)    \
    X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
#define DEFINE_RING(n) struct map ring_##n SECTION("maps") = {MAP_RINGBUF, 0, 0, 0, 0};
EACH_RING(DEFINE_RING)

INLINE void *ring_of(u32 cpu) {
    u32 index = cpu % settings.ring_count;
#define CHOOSE_RING(n)                                                                             \
    if (settings.ring_count == n + 1 || index == n) return &ring_##n;
    EACH_RING(CHOOSE_RING)
    return &ring_0;
}

// A wake-up costs more than the rest of the program, so only a filling ring sends one.
INLINE u64 wake_flag(void *ring, u64 size) {
    u64 unread = ring_unread(ring, 0);
    return (unread ^ (unread + size + 8)) >> settings.wake_shift ? FORCE_WAKEUP : NO_WAKEUP;
}

// False if the ring was full.
LOCAL bool send(struct header *record, u64 size) {
    u32 cpu = current_cpu();
    record->cpu = cpu;
    void *ring = ring_of(cpu);
    return !ring_output(ring, record, size, wake_flag(ring, size));
}

// Sends a record that stands for an event, and counts it if it is lost.
INLINE bool submit(struct header *record, u64 size) {
    if (send(record, size)) return 1;
    __sync_fetch_and_add(&status.lost, 1);
    return 0;
}

INLINE bool submit_scratch(struct scratch *s) {
    u64 size = s->used;
    PIN(size);
    u64 most = settings.capacity + settings.longest_copy + 64;
    if (size > most) size = most;
    return submit((struct header *)s->record, size);
}
