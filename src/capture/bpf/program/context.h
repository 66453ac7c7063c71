// Telling a task's own work in the kernel from that of an interrupt.
#pragma once
#include "arch.h"
#include "threads.h"

OFFSET(task_struct__se__cfs_rq);
OFFSET(task_struct__thread_info__preempt__count);
OFFSET(cfs_rq__rq);

enum { PF_KTHREAD = 0x200000 };

INLINE u32 read_beside_queue(u64 queue, s32 distance) {
    u32 word = 0;
    read_kernel(&word, sizeof word, queue + distance);
    return word;
}

INLINE u64 own_queue(void) {
    return offset_cfs_rq__rq == MISSING ? 0 : POINTER(POINTER(current_task(), task_struct__se__cfs_rq), cfs_rq__rq);
}

// It grows with each interrupt, spinlock and entry into the scheduler. -1 where it cannot be found.
GLOBAL int preemption_count(void) {
    enum { NO_NEED_TO_SCHEDULE = 0x80000000 };
    if (offset_task_struct__thread_info__preempt__count != MISSING) return FIELD(u32, current_task(), task_struct__thread_info__preempt__count);
    u64 queue = own_queue();
    if (!queue || !settings.scheduler.preemption_count) return -1;
    return read_beside_queue(queue, settings.scheduler.preemption_count) & ~NO_NEED_TO_SCHEDULE;
}

// Whether the current task is the cause of what the kernel is doing.
GLOBAL int waker_kind(void) {
    enum { SERVING_SOFTIRQ = 0x100, BACKLOG_IS_SCHEDULED = 1 };
    void *task = current_typed_task();
    if (!OF_TASK(u32, task, pid)) return WAKER_KIND_INTERRUPT;
    u32 flags = OF_TASK(u32, task, flags), count = preemption_count();
    if (count == MISSING) return WAKER_KIND_UNKNOWN;
    if (count & settings.scheduler.interrupt_bits) return WAKER_KIND_INTERRUPT;
    if (flags & PF_KTHREAD) return count & SERVING_SOFTIRQ ? WAKER_KIND_INTERRUPT : WAKER_KIND_KERNEL;
    if (count & SERVING_SOFTIRQ) {
        // What is sent over loopback or veth goes through this CPU's backlog, within the sender's call.
        u64 queue = own_queue();
        if (!queue || !settings.scheduler.backlog_state) return WAKER_KIND_UNKNOWN;
        bool is_local = read_beside_queue(queue, settings.scheduler.backlog_state) & BACKLOG_IS_SCHEDULED;
        if (!is_local || !((s32)user_registers()->number >= 0 || flags & PF_EXITING)) return WAKER_KIND_INTERRUPT;
    }
    return flags & PF_EXITING ? WAKER_KIND_ENDING_TASK : WAKER_KIND_TASK;
}
