// Listing traced threads, without disturbing them.
#pragma once
#include "threads.h"
#include "arch.h"

OFFSET(task_struct__state);

struct task_iteration {
    void **output;
    void *task;
};

// Writes a byte for each one that has not ended.
SECTION("iter/task")
int list_live(struct task_iteration *iteration) {
    void *typed_task = iteration->task, *output = *iteration->output;
    u64 task = 0;
    if (!typed_task || read_kernel(&task, sizeof task, (u64)&typed_task)) return 0;
    if (find_thread(task) && !(FIELD(u32, task, task_struct__flags) & PF_EXITING)) seq_write(output, &task, 1);
    return 0;
}

// Writes a blocked_thread and the registers for each one that is asleep in a system call.
SECTION("iter/task")
int list_blocked(struct task_iteration *iteration) {
    void *typed_task = iteration->task, *output = *iteration->output;
    u64 task = 0;
    if (!typed_task || read_kernel(&task, sizeof task, (u64)&typed_task)) return 0;
    if (!FIELD(u32, task, task_struct__state) || !is_wanted(task, 0)) return 0;
    // A call that began since tracing did has an entry, which may be sent only later.
    struct thread *tracked = find_thread(task);
    if (tracked && tracked->state == HELD) return 0;
    struct registers registers;
    read_kernel(&registers, sizeof registers, (u64)typed_registers(typed_task));
    if (!is_inside_call(&registers)) return 0;
    bool compat = in_compat_call(typed_task);
    struct blocked_thread thread = {visible_pid(task), visible_id(task), registers.number, compat, thread_pointer(task)};
    read_arguments(thread.args, &registers, compat);
    seq_write(output, &thread, sizeof thread);
    seq_write(output, &registers, sizeof registers);
    return 0;
}
