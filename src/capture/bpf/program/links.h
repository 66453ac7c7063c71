// Keeping a new process from running until ../linker.rs has attached its probes.
#pragma once
#include "mappings.h"

OFFSET(task_struct__ptrace);
OFFSET(task_struct__jobctl);

// The processes that have them. Each has its first thread, or 0.
struct map linked SECTION("maps") = {MAP_HASH, sizeof(u32), sizeof(u64), 0, 0};
struct map link_requests SECTION("maps") = {MAP_RINGBUF};

struct link_wait {
    u64 leader, address;
    u32 pid, has_other_tracer;
};

INLINE bool is_linked(struct link_wait *wait) {
    u64 *leader = map_lookup(&linked, &wait->pid);
    if (leader && !*leader) *leader = wait->leader;
    return leader && *leader == wait->leader;
}

static long check_links(u32 index, struct link_wait *wait) {
    enum { JOBCTL_TRAP_STOP = 1 << 19 };
    u8 byte;
    // This read is where a kernel without preemption lets the linker have the CPU.
    if (index % 64 == 0) read_task(&byte, 1, wait->address, current_typed_task(), 0);
    bool will_stop = !wait->has_other_tracer && OF_TASK(u64, current_typed_task(), jobctl) & JOBCTL_TRAP_STOP;
    return will_stop || is_linked(wait) || status.has_stopped;
}

// A program cannot sleep at will, so it waits only until the linker has told the thread to stop.
GLOBAL int await_links(u32 pid, u32 tid, u64 address) {
    enum { ROUNDS = 32 };
    if (!settings.links_each_process) return 0;
    struct link_wait wait = {POINTER(current_task(), task_struct__group_leader), address, pid};
    wait.has_other_tracer = FIELD(u32, current_task(), task_struct__ptrace);
    if (is_linked(&wait)) return 0;
    struct link_request request = {pid, tid, wait.leader};
    bool is_asked = !ring_output(&link_requests, &request, sizeof request, FORCE_WAKEUP);
    for (u32 round = 0; is_asked && round < ROUNDS; round++)
        if (repeat(MOST_REPEATS, check_links, &wait, 0) < MOST_REPEATS) return 0;
    __sync_fetch_and_add(&status.unlinked_processes, 1);
    return 0;
}

// At a process's end. One that was forked where there is no hook has never asked.
INLINE void note_if_unlinked(u32 pid) {
    if (has_uprobes() && !map_lookup(&linked, &pid)) __sync_fetch_and_add(&status.unlinked_processes, 1);
}
