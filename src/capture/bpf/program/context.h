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

// Whether the current task is the cause of what the kernel is doing.
GLOBAL int waker_kind(void) {
    enum { SERVING_SOFTIRQ = 0x100, BACKLOG_IS_SCHEDULED = 1 };
    void *task = current_typed_task();
    u32 flags = OF_TASK(u32, task, flags), count;
    if (!OF_TASK(u32, task, pid)) return WAKER_KIND_INTERRUPT;
    u64 queue = offset_cfs_rq__rq == MISSING ? 0 : POINTER(POINTER(current_task(), task_struct__se__cfs_rq), cfs_rq__rq);
    if (offset_task_struct__thread_info__preempt__count != MISSING) count = FIELD(u32, current_task(), task_struct__thread_info__preempt__count);
    else if (queue && settings.scheduler.preemption_count) count = read_beside_queue(queue, settings.scheduler.preemption_count);
    else return WAKER_KIND_UNKNOWN;
    if (count & settings.scheduler.interrupt_bits) return WAKER_KIND_INTERRUPT;
    if (flags & PF_KTHREAD) return count & SERVING_SOFTIRQ ? WAKER_KIND_INTERRUPT : WAKER_KIND_KERNEL;
    if (count & SERVING_SOFTIRQ) {
        // What is sent over loopback or veth goes through this CPU's backlog, within the sender's call.
        if (!queue || !settings.scheduler.backlog_state) return WAKER_KIND_UNKNOWN;
        bool is_local = read_beside_queue(queue, settings.scheduler.backlog_state) & BACKLOG_IS_SCHEDULED;
        if (!is_local || !((s32)user_registers()->number >= 0 || flags & PF_EXITING)) return WAKER_KIND_INTERRUPT;
    }
    return flags & PF_EXITING ? WAKER_KIND_ENDING_TASK : WAKER_KIND_TASK;
}
