// Following threads from their fork to their end, and reporting their signals.
#pragma once
#include "links.h"
#include "mappings.h"
#include "stack.h"

OFFSET(mm_struct__exe_file);
OFFSET(inode__i_nlink);
OFFSET(task_struct__signal);
OFFSET(task_struct__exit_code);
OFFSET(task_struct__se__sum_exec_runtime);
OFFSET(signal_struct__live);
OFFSET(signal_struct__flags);
OFFSET(signal_struct__group_exit_code);

// For a new task. Its address or its id may have been those of a thread whose end was skipped.
INLINE void forget_predecessor(u64 task) {
    struct thread *stale = find_thread(task);
    if (stale && stale->state != DEAD) __sync_fetch_and_add(&status.live_threads, -1);
    if (stale) forget(task);
    if (settings.scope != SCOPE_KIND_LISTED) return;
    u32 id = visible_id(task);
    unlist(LISTING_THREAD, id), unlist(LISTING_PROCESS, id);
}

// Each new task passes here before it runs. Unlike at sched_process_fork, the scheduler holds its
// lock, so no kernel preempts this program, and none skips it.
SECTION("raw_tp/sched_wakeup_new")
int sched_wakeup_new(u64 *context) {
    u64 task = context[0];
    if (settings.may_be_skipped) forget_predecessor(task);
    if (FIELD(u32, task, task_struct__flags) & (PF_IO_WORKER | PF_USER_WORKER)) return PASS_ON;
    bool followed = settings.scope == SCOPE_KIND_SYSTEM ? is_wanted(task, 0) : settings.inherit && traced_thread(0);
    if (followed) track(task, NEWBORN);
    return PASS_ON;
}

INLINE bool report_task(struct task_record *record) {
    copy_comm(record->comm, current_typed_task());
    return submit(&record->header, sizeof *record);
}

struct map unlinked_programs SECTION("maps") = {MAP_RINGBUF};

// Has errands.rs hold a program that has no path, such as a memfd, while its process still lives.
INLINE void keep_if_unlinked(u32 pid) {
    u64 task = current_task(), file = POINTER(POINTER(task, task_struct__mm), mm_struct__exe_file);
    if (!FIELD(u32, POINTER(file, file__f_inode), inode__i_nlink))
        ring_output(&unlinked_programs, &pid, sizeof pid, FORCE_WAKEUP);
}

GLOBAL int report_exec(struct thread *thread) {
    if (!thread) return 0;
    if (settings.keeps_programs) keep_if_unlinked(ids_of(thread)->pid);
    if (settings.mends_mappings && !is_probed(POINTER(own_memory(), mm_struct__exe_file)))
        report_unprobed_code(POINTER(own_memory(), mm_struct__start_code));
    u32 former_tid = ids_of(thread)->tid;
    ids_of(thread)->tid = ids_of(thread)->pid, thread->kernel_tid = current_pid_tgid();
    // This record only renames a thread. A first thread that is in no reported call has no use for it.
    if (!settings.reports_threads || (thread->state != REPORTED && former_tid == ids_of(thread)->pid)) return 0;
    struct task_record record = {header_of(ids_of(thread), RECORD_KIND_EXEC, 0, former_tid)};
    // Losing it loses the call, which is then counted once.
    if (!report_task(&record) && thread->state == REPORTED) thread->state = SKIPPED;
    return 0;
}

SECTION("raw_tp/sched_process_exec")
int sched_process_exec(u64 *context) {
    report_exec(traced_thread(1));
    return PASS_ON;
}

// As `traced_thread`, with the ids brought up to date where an exec that changed them was skipped.
INLINE struct thread *reporting_thread(bool starting_program) {
    struct thread *thread = traced_thread(starting_program);
    if (settings.may_be_skipped && thread && thread->kernel_tid != OF_TASK(u32, current_typed_task(), pid))
        report_exec(thread);
    return thread;
}

INLINE bool is_group_exiting(u64 signals) {
    enum { SIGNAL_GROUP_EXIT = 4 };
    return FIELD(u32, signals, signal_struct__flags) & SIGNAL_GROUP_EXIT;
}

SECTION("raw_tp/sched_process_exit")
int sched_process_exit(u64 *context) {
    struct thread *thread = reporting_thread(0);
    if (!thread) return PASS_ON;
    if (thread->state == HELD)
        thread->state = !take_held(thread) || submit(ids_of(thread), sizeof(struct entry_record)) ? REPORTED : SKIPPED;
    u64 task = current_task(), signals = POINTER(task, task_struct__signal);
    bool last = !FIELD(u32, signals, signal_struct__live);
    u8 flags = (thread->state == REPORTED ? RECORD_FLAG_IN_CALL : 0) | (last ? RECORD_FLAG_LAST_THREAD : 0);
    u32 code = FIELD(u32, task, task_struct__exit_code);
    struct task_record record = {header_of(ids_of(thread), RECORD_KIND_DEATH, flags, code)};
    record.process_status = MISSING;
    record.cpu_time = FIELD(u64, task, task_struct__se__sum_exec_runtime);
    if (is_group_exiting(signals))
        record.process_status = FIELD(u32, signals, signal_struct__group_exit_code);
    // The call that the thread died in goes missing with this record.
    bool in_call = flags & RECORD_FLAG_IN_CALL;
    if (settings.reports_threads && (in_call || passes_filters()) && !report_task(&record) && in_call)
        count_lost(1);
    if (settings.links_each_process && last) note_if_unlinked(ids_of(thread)->pid);
    // The ids may be given to others now.
    if (settings.scope == SCOPE_KIND_LISTED) unlist(LISTING_THREAD, ids_of(thread)->tid);
    if (settings.scope == SCOPE_KIND_LISTED && last) unlist(LISTING_PROCESS, ids_of(thread)->pid);
    thread->state = DEAD;
    if (!settings.keeps_ended_threads) forget(task);
    __sync_fetch_and_add(&status.live_threads, -1);
    return PASS_ON;
}

// A thread still runs kernel functions after its exit has been reported.
SECTION("raw_tp/sched_process_free")
int sched_process_free(u64 *context) {
    struct thread *thread = find_thread(context[0]);
    if (thread && thread->state == DEAD) forget(context[0]);
    return PASS_ON;
}

// A signal that kills is delivered as a bare SIGKILL, so its sender is noted here.
SECTION("raw_tp/signal_generate")
int signal_generate(u64 *context) {
    enum { DELIVERED = 0, FROM_KERNEL = 1 };
    u64 number = context[0], info = context[1], task = context[2];
    if (number == SIGKILL || (u32)context[4] != DELIVERED) return 0;
    struct thread *thread = find_thread(task);
    if (!thread || thread->fatal_signal.number) return 0;
    u64 signals = POINTER(task, task_struct__signal);
    if (!is_group_exiting(signals) || FIELD(u32, signals, signal_struct__group_exit_code) != number)
        return 0;
    if (info > FROM_KERNEL) read_kernel(&thread->fatal_signal, sizeof thread->fatal_signal, info);
    else if (info == FROM_KERNEL) thread->fatal_signal.code = SI_KERNEL;
    // With no information given, the kernel names the current process as the sender.
    else thread->fatal_signal.fields[0] = visible_pid(current_task()) | current_uid_gid() << 32;
    thread->fatal_signal.number = number;
    return 0;
}

// `program` is 0, or 1 for the stand-in, which may run while the other is preempted on its CPU.
INLINE int report_signal(u64 *context, struct thread *thread, u32 program) {
    if (!passes_filters()) return 0;
    struct signal_record record = {header_of(ids_of(thread), RECORD_KIND_SIGNAL, 0, 0)};
    if ((u32)context[0] == SIGKILL) record.info = thread->fatal_signal;
    else read_kernel(&record.info, sizeof record.info, context[1]);
    record.header.number = record.info.number;
    copy_comm(record.comm, current_typed_task());
    if (!record.info.number) return 0;
    if (!settings.signal_stack_copying) return submit(&record.header, sizeof record), 0;
    // Those of the calls come first.
    u32 id = settings.scratch_count - 1 - (current_cpu() * settings.signal_programs + program);
    SCRATCH(s, id);
    s->used = 0;
    copy_interpreted_frames(s, id);
    copy_stack(id, settings.signal_stack_copying, settings.signal_stack_size);
    *FIXED_PART(signal_record, s) = record;
    submit(&FIXED_PART(signal_record, s)->header, sizeof record + size_of_slots(s));
    return 0;
}

SECTION("raw_tp/signal_deliver")
int signal_deliver(u64 *context) {
    struct thread *thread = reporting_thread(0);
    if (!thread) return 0;
    thread->has_reported_signal = 1;
    return report_signal(context, thread, 0);
}

// If this is skipped, the next signal depends on `signal_deliver` alone. None is reported twice.
SECTION("raw_tp/signal_stand_in")
int signal_stand_in(u64 *context) {
    struct thread *thread = reporting_thread(0);
    if (!thread) return 0;
    bool was_reported = thread->has_reported_signal;
    thread->has_reported_signal = 0;
    return was_reported ? 0 : report_signal(context, thread, 1);
}
