// Reporting each time that a thread waits, what for, and who ends the wait.
#pragma once
#include "context.h"
#include "stack.h"
#include "threads.h"
#include "listing.h"

enum { TASK_STOPPED_OR_FROZEN = 0x800c, TASK_DEAD = 0x80 };
// A thread outside the trace is followed if no more wakings lie between it and a traced one.
enum { FARTHEST = 3 };
// A wait this long always gets its stacks. A shorter one does while its CPU's budget lasts.
enum { LONG_WAIT_NS = 5000000, SHORT_WAIT_NS = 50000 };
enum { NS_PER_STACK = 5000000, SAVED_STACKS = 1000 };

struct turn {
    struct header ids; // its number is the thread's distance from the trace
    struct resumption next; // filled in by its leaving and by its waker
    struct resumption owed; // held back until the thread can copy its own stack
    u64 queue, throttled_before;
    u64 described_inode, described_number;
    u8 departure;
    u8 is_away, is_owing;
};

struct map turns SECTION("maps") = {MAP_HASH, 8, sizeof(struct turn), 0, NO_PREALLOC};
struct map blank_turn SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct turn), 1, 0};
struct map awaited SECTION("maps") = {MAP_ARRAY, 4, sizeof(u64), 0, MMAPABLE};
// The time up to which each CPU has spent its budget.
struct map stack_budgets SECTION("maps") = {MAP_PER_CPU_ARRAY, 4, sizeof(u64), 0, 0};

INLINE struct turn *turn_of(u64 task) { return map_lookup(&turns, &task); }

// Otherwise the compiler joins the two pointers with an `or`, which the verifier refuses.
INLINE bool is_either(struct turn *one, struct turn *other) {
    if (one) return 1;
    PIN(other);
    return other;
}

GLOBAL int add_turn(u64 task, u32 distance) {
    if (FIELD(u32, task, task_struct__flags) & PF_KTHREAD) return 0;
    u32 pid = visible_pid(task);
    struct turn *blank = map_lookup(&blank_turn, &(u32){0});
    if (!blank || !pid || pid == settings.own_pid) return 0;
    if (map_update(&turns, &task, blank, 0)) return __sync_fetch_and_add(&status.untracked_threads, 1), 0;
    struct turn *turn = turn_of(task);
    if (turn) turn->ids = (struct header){.number = distance, .pid = pid, .tid = visible_id(task)};
    return 0;
}

// Only the current task can be asked for its user and its cgroup.
INLINE struct turn *followed_turn(u64 task, bool is_current) {
    struct turn *turn = turn_of(task);
    if (turn) return turn;
    bool may_be_wanted = settings.scope == SCOPE_KIND_LISTED || (settings.scope == SCOPE_KIND_SYSTEM && is_current);
    if (!find_thread(task) && !(may_be_wanted && is_wanted(task, 0) && passes_filters())) return 0;
    add_turn(task, 0);
    return turn_of(task);
}

INLINE bool deserves_stack(u64 waited, u64 now) {
    if (!settings.signal_stack_copying || waited < SHORT_WAIT_NS) return 0;
    if (waited >= LONG_WAIT_NS) return 1;
    u64 *spent = map_lookup(&stack_budgets, &(u32){0}), oldest = now - (u64)SAVED_STACKS * NS_PER_STACK;
    if (!spent || *spent > now) return 0;
    *spent = ((s64)*spent < (s64)oldest ? oldest : *spent) + NS_PER_STACK;
    return 1;
}

// Starts a record whose first slot has `size` bytes, and returns where those go.
INLINE void *begin_switch(struct scratch *s, u8 kind, u32 size) {
    s->used = 0;
    close_slot(s, (struct slot_header *)s->slots, (struct slot_header){0, size, kind});
    return s->slots + sizeof(struct slot_header);
}

GLOBAL int send_switch(u32 id, struct turn *turn, u64 task, u64 now, u32 has_stack) {
    SCRATCH(s, id);
    if (!turn) return 0;
    if (has_stack && settings.signal_stack_copying) {
        copy_interpreted_frames(s, id);
        copy_stack(id, settings.signal_stack_copying, settings.signal_stack_size);
        now = monotonic_ns();
    }
    struct switch_record *record = FIXED_PART(switch_record, s);
    record->header = (struct header){RECORD_KIND_SWITCH, 0, id / 2, turn->ids.number, turn->ids.pid, turn->ids.tid, now};
    read_kernel(record->comm, sizeof record->comm, task + offset_task_struct__comm);
    if (!submit(&record->header, sizeof *record + size_of_slots(s))) turn->described_inode = 0;
    return 0;
}

// For the current thread, which is still in the call that it has slept in.
GLOBAL int send_owed(u32 id, struct turn *turn) {
    SCRATCH(s, id);
    if (!turn) return 0;
    turn->is_owing = 0;
    __sync_fetch_and_add(&status.owed_resumptions, -1);
    *(struct resumption *)begin_switch(s, SLOT_KIND_RESUMPTION, sizeof turn->owed) = turn->owed;
    return send_switch(id, turn, current_task(), 0, 1);
}

INLINE u64 throttled_time(u64 queue) {
    u64 time = 0;
    read_kernel(&time, sizeof time, queue + settings.scheduler.throttled_time);
    return time;
}

INLINE void join_queue(struct turn *turn, u64 task) {
    if (!settings.scheduler.throttled_time) return;
    turn->queue = POINTER(task, task_struct__se__cfs_rq);
    turn->throttled_before = throttled_time(turn->queue);
}

INLINE void add_descriptor(struct scratch *s, u32 id, struct turn *turn, struct sleep *sleep, s32 fd) {
    u64 inode = fd < 0 ? 0 : POINTER(file_of(fd), file__f_inode), number = POINTER(inode, inode__i_ino) ^ (u64)fd << 40;
    if (!inode) return;
    sleep->has_same_descriptor = inode == turn->described_inode && number == turn->described_number;
    struct slot_header *at = open_slot(s, settings.limits.room);
    if (sleep->has_same_descriptor || !at || describe_fd(id, fd)) return;
    close_slot(s, at, (struct slot_header){fd, s->progress, SLOT_KIND_DESCRIPTOR});
    turn->described_inode = inode, turn->described_number = number;
}

GLOBAL int send_sleep(u32 id, struct turn *turn, u64 now) {
    SCRATCH(s, id);
    if (!turn) return 0;
    struct sleep *sleep = begin_switch(s, SLOT_KIND_SLEEP, sizeof *sleep);
    void *task = current_typed_task();
    const volatile struct registers *registers = typed_registers(task);
    bool compat = in_compat_call(task);
    u32 bit = settings.scheduler.disk_wait_bit, number = registers->number, index = call_index(number, compat);
    u64 args[6];
    read_arguments(args, registers, compat);
    *sleep = (struct sleep){now, {args[0], args[1], args[2]}, {}, number, turn->departure, compat};
    if (bit) sleep->awaits_disk = *(u8 *)(task + bit / 8) >> bit % 8 & 1;

    u64 *awaits = turn->departure == DEPARTURE_IN_CALL ? map_lookup(&awaited, &index) : 0;
    s32 fd = awaits && *awaits == AWAITS_DESCRIPTOR ? args[0] : -1;
    if (awaits && *awaits == AWAITS_POLL_LIST && (u32)args[1] == 1 && read_user(&fd, sizeof fd, args[0])) fd = -1;
    if (awaits && *awaits == AWAITS_FUTEX) read_user(sleep->lock, sizeof sleep->lock, args[0]);
    if (fd >= 0) add_descriptor(s, id, turn, sleep, fd);
    // No later program runs before a fault's end.
    return send_switch(id, turn, current_task(), now, turn->departure == DEPARTURE_FAULT && deserves_stack(SHORT_WAIT_NS, now));
}

INLINE u8 departure_of(bool is_preempted, u32 state) {
    void *task = current_typed_task();
    // A signal may have set it running again since `state` was read.
    if (is_preempted || !OF_TASK(u32, task, state)) return DEPARTURE_PREEMPTED;
    if (state == TASK_DEAD) return DEPARTURE_ENDED;
    if (state & TASK_STOPPED_OR_FROZEN) return DEPARTURE_STOPPED;
    bool is_in_call = (s32)user_registers()->number >= 0 || OF_TASK(u32, task, flags) & PF_EXITING;
    return is_in_call ? DEPARTURE_IN_CALL : DEPARTURE_FAULT;
}

INLINE void leave_cpu(u32 id, struct turn *turn, u64 task, u8 departure, u64 now) {
    if (turn->is_owing) send_owed(id, turn), now = monotonic_ns();
    // An exec may have given it another id.
    struct thread *thread = find_thread(task);
    if (thread) turn->ids.tid = ids_of(thread)->tid;
    turn->departure = departure, turn->next.left = now, turn->is_away = 1;
    if (departure == DEPARTURE_PREEMPTED) join_queue(turn, task);
    else send_sleep(id, turn, now);
    if (departure == DEPARTURE_ENDED) map_delete(&turns, &task);
}

GLOBAL int enter_cpu(u32 id, struct turn *turn, u64 task, u64 now) {
    SCRATCH(s, id);
    if (!turn) return 0;
    struct resumption *resumption = begin_switch(s, SLOT_KIND_RESUMPTION, sizeof *resumption);
    *resumption = turn->next;
    resumption->resumed = now;
    if (turn->is_away && turn->departure == DEPARTURE_PREEMPTED) resumption->woken = 0;
    else if (turn->is_away && !resumption->woken) resumption->woken = now, resumption->waker = WAKER_KIND_UNKNOWN;
    u64 queued_since = resumption->woken ? resumption->woken : resumption->left;
    if (turn->queue && now - queued_since >= SHORT_WAIT_NS) resumption->throttled = throttled_time(turn->queue) - turn->throttled_before;
    bool was_in_call = turn->is_away ? turn->departure == DEPARTURE_IN_CALL : !turn->ids.number;
    turn->next.woken = turn->queue = turn->is_away = 0;
    if (!was_in_call || resumption->woken <= resumption->left || !deserves_stack(resumption->woken - resumption->left, now))
        return send_switch(id, turn, task, now, 0);
    turn->owed = *resumption, turn->is_owing = 1;
    __sync_fetch_and_add(&status.owed_resumptions, 1);
    return 0;
}

// Interrupts are off here and in a waking, so those two can share a scratch space.
SECTION("raw_tp/sched_switch")
int sched_switch(u64 *context) {
    u64 previous = context[1], next = context[2];
    struct turn *leaving = followed_turn(previous, 1), *coming = followed_turn(next, 0);
    if (status.has_stopped || !is_either(leaving, coming)) return 0;
    u64 now = monotonic_ns();
    u32 id = 2 * current_cpu();
    if (leaving) leave_cpu(id, leaving, previous, departure_of(context[0], context[3]), now);
    if (coming) enter_cpu(id, coming, next, now);
    return 0;
}

INLINE struct turn *follow_from(struct turn *known, u64 task) {
    if (known->ids.number >= FARTHEST || settings.scope == SCOPE_KIND_SYSTEM) return 0;
    add_turn(task, known->ids.number + 1);
    return turn_of(task);
}

GLOBAL int note_waker(struct turn *sleeper, struct turn *waker, u64 task, u32 kind) {
    if (!sleeper) return 0;
    u64 now = monotonic_ns();
    u32 id = 2 * current_cpu();
    struct resumption *next = &sleeper->next;
    next->woken = now, next->waker = kind;
    join_queue(sleeper, task);
    if (kind == WAKER_KIND_INTERRUPT || kind == WAKER_KIND_UNKNOWN) return 0;
    copy_comm(next->waker_comm, current_typed_task());
    if (!waker) return next->waker_pid = visible_pid(current_task()), next->waker_tid = visible_id(current_task()), 0;
    next->waker_pid = waker->ids.pid, next->waker_tid = waker->ids.tid;
    if (waker->is_owing) send_owed(id, waker);
    // A waking can come just before its thread has left the CPU.
    if (kind != WAKER_KIND_TASK || !sleeper->is_away || !deserves_stack(now - next->left, now)) return 0;
    SCRATCH(s, id);
    *(struct waking *)begin_switch(s, SLOT_KIND_WAKING, sizeof(struct waking)) = (struct waking){now, sleeper->ids.tid};
    return send_switch(id, waker, current_task(), now, 1);
}

// Unlike sched_wakeup, this always runs in the waker.
SECTION("raw_tp/sched_waking")
int sched_waking(u64 *context) {
    u64 task = context[0], current = current_task();
    struct turn *sleeper = followed_turn(task, 0), *waker = followed_turn(current, 1);
    if (task == current || status.has_stopped || !is_either(sleeper, waker)) return 0;
    u32 kind = waker_kind();
    if (kind != WAKER_KIND_TASK && kind != WAKER_KIND_ENDING_TASK) waker = 0;
    else if (!sleeper && waker) sleeper = follow_from(waker, task);
    else if (!waker && sleeper) waker = follow_from(sleeper, current);
    return note_waker(sleeper, waker, task, kind);
}

// A server outside the trace may fork for the request.
SECTION("raw_tp/follow_outsider")
int follow_outsider(u64 *context) {
    u64 task = context[0];
    struct turn *parent = turn_of(current_task());
    if (!parent || !parent->ids.number) return 0;
    add_turn(task, parent->ids.number);
    return note_waker(turn_of(task), parent, task, WAKER_KIND_TASK);
}

// It runs as a thread leaves the scheduler or, on older kernels, its system call.
SECTION("raw_tp/after_sleep")
int after_sleep(void *context) {
    if (!status.owed_resumptions) return PASS_ON;
    struct turn *turn = turn_of(current_task());
    if (turn && turn->is_owing) send_owed(2 * current_cpu() + 1, turn);
    return PASS_ON;
}
