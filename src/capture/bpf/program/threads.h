// Which threads are traced, and what each is in the middle of.
#pragma once
#include "record.h"

OFFSET(task_struct__flags);
OFFSET(task_struct__pid);
OFFSET(task_struct__thread_pid);
OFFSET(task_struct__group_leader);
OFFSET(pid__level);
OFFSET(pid__numbers);
OFFSET(upid__nr);
OFFSET(upid__ns);
OFFSET(pid_namespace__ns__inum);

enum call_state {
    IDLE,
    REPORTED, // its entry is in a ring, so its exit is due
    HELD,     // its entry is in its seat, unless user space has taken it from there
    SKIPPED,  // its entry was lost or filtered out
    LOST,     // its entry was lost, but its connection must still count it
    NEWBORN,  // about to return from its parent's fork
    ADOPTED,  // may be in a call that began before tracing did
    DEAD,     // its end has been reported, but it still runs kernel functions
};

// A thread is known by its task's address, which outlasts the change of id in a second thread's
// exec. Each address has one seat that it may take. A thread that finds it taken is in `unseated`.
struct map seats SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct thread), 1 << SEAT_BITS, MMAPABLE};
struct map unseated SECTION("maps") = {MAP_HASH, 8, sizeof(struct thread), 0, NO_PREALLOC};
struct map listed SECTION("maps") = {MAP_HASH, sizeof(struct listed_key), 1, 0, 0};

enum { UPID_SIZE = 16, MAX_PID_LEVELS = 33 };

// The task's id as our own pid namespace numbers it, or 0 if it is outside.
GLOBAL int visible_id(u64 task) {
    u64 pid = POINTER(task, task_struct__thread_pid);
    u64 number = pid + offset_pid__numbers;
    if (!settings.pid_namespace) return FIELD(u32, number, upid__nr);
    u32 deepest = FIELD(u32, pid, pid__level);
    for (u32 level = 0; level < MAX_PID_LEVELS && level <= deepest; level++, number += UPID_SIZE)
        if (FIELD(u32, POINTER(number, upid__ns), pid_namespace__ns__inum) == settings.pid_namespace)
            return FIELD(u32, number, upid__nr);
    return 0;
}

INLINE u32 visible_pid(u64 task) { return visible_id(POINTER(task, task_struct__group_leader)); }

INLINE bool is_listed(u32 listing, u32 id) { return map_lookup(&listed, &(struct listed_key){listing, id}); }
INLINE void unlist(u32 listing, u32 id) { map_delete(&listed, &(struct listed_key){listing, id}); }

INLINE struct thread *seat_of(u64 task) {
    u32 index = task * 0x9e3779b97f4a7c15 >> (64 - SEAT_BITS);
    return map_lookup(&seats, &index);
}

INLINE struct thread *find_thread(u64 task) {
    struct thread *seat = seat_of(task);
    if (seat && seat->task == task) return seat;
    return status.unseated_threads ? map_lookup(&unseated, &task) : 0;
}

INLINE struct header *ids_of(struct thread *thread) { return &thread->call.entry.header; }

// What a new thread in `unseated` starts as. It would take too much of the stack.
struct map blank_thread SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct thread), 1, 0};

INLINE struct thread *add_unseated(u64 task) {
    enum { ONLY_NEW = 1 };
    struct thread *blank = map_lookup(&blank_thread, &(u32){0});
    if (!blank || map_update(&unseated, &task, blank, ONLY_NEW)) return 0;
    __sync_fetch_and_add(&status.unseated_threads, 1);
    return map_lookup(&unseated, &task);
}

GLOBAL int track(u64 task, u32 state) {
    struct thread *thread = seat_of(task);
    u64 owner = thread ? __sync_val_compare_and_swap(&thread->task, 0, task) : 1;
    if (owner == task) return 0;
    if (owner) thread = add_unseated(task);
    if (!thread) return __sync_fetch_and_add(&status.untracked_threads, 1), 0;
    ids_of(thread)->pid = visible_pid(task), ids_of(thread)->tid = visible_id(task);
    thread->state = state, thread->kernel_tid = FIELD(u32, task, task_struct__pid);
    thread->mount_namespace = thread->has_reported_signal = 0;
    __sync_fetch_and_add(&status.live_threads, 1);
    return 0;
}

INLINE void forget(u64 task) {
    struct thread *seat = seat_of(task);
    if (seat && seat->task == task) {
        seat->fatal_signal = (struct signal_info){};
        __sync_lock_test_and_set(&seat->task, 0);
    } else if (status.unseated_threads && !map_delete(&unseated, &task)) {
        __sync_fetch_and_add(&status.unseated_threads, -1);
    }
}

GLOBAL int is_wanted(u64 task, u32 starting_program) {
    // Until its exec, the process that we launch is part of rtrace.
    if (status.launched_pid && visible_id(task) == status.launched_pid) {
        if (!starting_program) return 0;
        status.launched_pid = 0;
        if (settings.scope == SCOPE_KIND_LAUNCHED) return 1;
    }
    if (settings.scope == SCOPE_KIND_LAUNCHED) return 0;
    u32 pid = visible_pid(task);
    if (settings.scope == SCOPE_KIND_SYSTEM) return pid && !is_listed(LISTING_EXCLUDED, pid);
    return is_listed(LISTING_PROCESS, pid) || is_listed(LISTING_THREAD, visible_id(task));
}

// As `NamePattern::matches`. A process has the name of its first thread.
GLOBAL int has_wanted_name(void) {
    u8 name[16];
    read_kernel(name, sizeof name, POINTER(current_task(), task_struct__group_leader) + offset_task_struct__comm);
    u32 states = 1;
    for (u32 at = 0; at < sizeof name - 1 && name[at] && states; at++)
        states = (states << 1 & settings.name.steps[name[at]]) | (states & settings.name.stars);
    return (states & settings.name.last) != 0;
}

// A thread may change its name, user, cgroup or CPU, so these are asked at each event.
INLINE bool passes_filters(void) {
    if (settings.uid != MISSING && (u32)current_uid_gid() != settings.uid) return 0;
    if (settings.cgroup && current_ancestor_cgroup(settings.cgroup_level) != (status.remade_cgroup ?: settings.cgroup)) return 0;
    if (settings.name.is_set && !has_wanted_name()) return 0;
    if (!settings.filter_cpus) return 1;
    u32 cpu = current_cpu();
    return settings.cpus[cpu / 8 % sizeof settings.cpus] >> (cpu % 8) & 1;
}

// The current thread's state if it is traced. A launched process counts from its exec on.
INLINE struct thread *traced_thread(bool starting_program) {
    u64 task = current_task();
    struct thread *thread = find_thread(task);
    if (thread) return thread;
    // The programs that would have seen the exec may have been skipped.
    if (settings.may_be_skipped && status.launched_pid)
        starting_program |= !(OF_TASK(u32, current_typed_task(), flags) & PF_FORKNOEXEC);
    if (settings.scope == SCOPE_KIND_LAUNCHED && !(starting_program && status.launched_pid)) return 0;
    if (!is_wanted(task, starting_program)) return 0;
    bool may_get_the_name = settings.name.is_set && starting_program;
    if (settings.scope == SCOPE_KIND_SYSTEM && !may_get_the_name && !passes_filters()) return 0;
    track(task, ADOPTED);
    return find_thread(task);
}

INLINE struct header header_of(struct header *ids, u8 kind, u8 flags, u32 number) {
    return (struct header){kind, flags, current_cpu(), number, ids->pid, ids->tid, monotonic_ns()};
}

// Returns whether the held entry is ours to send. Otherwise user space has it.
INLINE bool take_held(struct thread *thread) { return __sync_lock_test_and_set(&thread->held_since, 0); }
