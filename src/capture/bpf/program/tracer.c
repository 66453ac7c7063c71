// Reports the system calls, signals and ends of the traced threads. What to copy for each call
// comes from user space, as a plan. After a change here, run build.sh.
#include "blocked.h"
#include "bridge.h"
#include "descriptor.h"
#include "indexed.h"
#include "stack.h"
#include "threads.h"

// The kernel offers its memory-reading helpers to GPL-compatible programs only.
char program_license[] SECTION("license") = "Dual MIT/GPL";
const u32 source_checksum SECTION("checksum") = SOURCE_CHECKSUM;

OFFSET(task_struct__signal);
OFFSET(task_struct__exit_code);
OFFSET(task_struct__pending__signal);
OFFSET(signal_struct__live);
OFFSET(signal_struct__flags);
OFFSET(signal_struct__group_exit_code);

// Indexed by ABI and number; each ABI's last slot stands for all greater numbers.
struct map plans SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct plan), 2 * NUMBERS, MMAPABLE};
// For calls such as ioctl, keyed by the call's index above and the command.
struct map command_plans SECTION("maps") = {MAP_HASH, 8, sizeof(struct plan), 0, 0};

INLINE u32 plan_index(u32 number, bool compat) {
    return smaller(number, NUMBERS - 1) + (compat ? NUMBERS : 0);
}

INLINE struct plan *plan_of(u32 number, bool compat) {
    u32 index = plan_index(number, compat);
    return map_lookup(&plans, &index);
}

INLINE u64 argument(struct scratch *s, u64 source) {
    PIN(source);
    if (source < 6) return s->args[source];
    return source == RESULT_SOURCE ? s->result : AT_FDCWD;
}

INLINE u64 item_count(struct scratch *s) {
    u64 given = argument(s, s->step.count_argument);
    switch (s->step.count_source) {
    case COUNT_ARGUMENT: return (u32)given;
    // With MSG_TRUNC the result can exceed the buffer.
    case COUNT_RESULT: return smaller(s->result, given);
    case COUNT_BITS: return ((u32)given + 8 * s->word - 1) / (8 * s->word) * s->word;
    case COUNT_POINTED: {
        u32 count = 0;
        read_user(&count, sizeof count, given);
        return count;
    }
    default: return 1;
    }
}

GLOBAL int run_step(u32 slot) {
    SCRATCH(s, slot);
    u64 address = argument(s, s->step.source), count = item_count(s);
    u64 total = s->step.count_source == COUNT_RESULT ? s->result : -1;
    switch (s->step.kind) {
    case COPY_BYTES: return copy_bytes(slot, address, smaller(count * s->step.unit, s->step.limit));
    case COPY_DATA: return copy_bytes(slot, address, smaller(count, s->data_limit));
    case COPY_STRING: return copy_string(slot, address, s->step.limit);
    case COPY_STRINGS:
    case COPY_POINTERS:
        if (!address) break;
        copy_pointers(s, slot, address);
        if (s->step.kind == COPY_STRINGS) LOOP(copy_listed_string, settings.item_limit, slot);
        break;
    case COPY_VECTOR: copy_vector(s, slot, address, argument(s, s->step.count_argument), total); break;
    case COPY_MESSAGE: return copy_message(slot, address, total);
    case COPY_MESSAGES:
        count = smaller(count, settings.item_limit);
        s->cursor = address;
        if (!copy_bytes(slot, address, count * 8 * s->word)) LOOP(copy_listed_message, count, slot);
        break;
    case COPY_INDIRECT:
        if (address) copy_bytes(slot, user_word(s, address + s->step.count_argument), s->step.unit);
        break;
    case COPY_NEW_IMAGE: copy_new_image(s, slot); break;
    case COPY_SIGNAL_MASK:
        s->kind = SIGNAL_MASK;
        return copy_bytes(slot, saved_signal_mask(s->word == 4), 8);
    case DETECT_NETLINK: detect_netlink(s, address); break;
    case DESCRIBE_FD:
        if (settings.describe_paths) describe_fd(slot, address);
        break;
    case DESCRIBE_FDS:
        s->list = address;
        count = s->step.count_source == COUNT_BITS ? count * 8 : count;
        if (!s->step.count_source) count = s->step.limit;
        if (settings.describe_paths) LOOP(describe_listed_fd, smaller(count, s->step.limit), slot);
        break;
    }
    return 0;
}

// Runs the steps due at `moment`, and those in `retry`. Returns the ones that met a missing page.
GLOBAL int run_plan(u32 slot, u32 index, u32 moment, u32 retry) {
    SCRATCH(s, slot);
    struct plan *plan = map_lookup(&plans, &index);
    if (!plan) return 0;
    if (plan->command_mask) {
        u64 key = (u64)index << 32 | (argument(s, plan->command_source) & plan->command_mask);
        struct plan *specific = map_lookup(&command_plans, &key);
        if (specific) plan = specific;
    }
    s->data_limit = settings.string_limit;
    s->failed_steps = 0;
    for (u32 i = 0; i < MAX_STEPS && plan->steps[i].kind; i++) {
        bool retried = retry >> i & 1 && plan->steps[i].moments & AT_RETRY;
        if (!retried && !(plan->steps[i].moments & moment)) continue;
        s->step = plan->steps[i];
        s->kind = retried ? RETRIED : MEMORY;
        s->failed = 0;
        run_step(slot);
        s->failed_steps |= s->failed << i;
    }
    return s->failed_steps;
}

INLINE struct header header_of(struct thread *thread, u8 kind, u8 flags, u32 number) {
    return (struct header){kind, flags, 0, number, thread->pid, thread->tid, monotonic_ns()};
}

GLOBAL int report_entry(u32 slot, struct thread *thread, u32 flags) {
    SCRATCH(s, slot);
    if (!thread) return 0;
    struct plan *plan = plan_of(thread->number, thread->compat);
    bool launching = settings.scope == SCOPE_LAUNCHED && thread->state == ADOPTED;
    thread->state = SKIPPED;
    if (!plan || !passes_filters()) return 0;

    struct entry_record *record = (struct entry_record *)s->record;
    read_arguments(record->args, user_registers(), thread->compat);
    current_comm(record->comm, sizeof record->comm);
    record->stack_pointer = user_registers()->sp;
    s->used = sizeof *record;
    s->word = thread->compat ? 4 : 8;
    thread->failed_steps = 0;
    // Until a launched target's exec, the stack is that of rtrace.
    if (settings.copy_stacks && plan->stack_mode && !launching)
        copy_stack(slot, plan->stack_mode, plan->stack_size);
    if (plan->moments) {
        __builtin_memcpy(s->args, record->args, sizeof s->args);
        __builtin_memcpy(thread->args, record->args, sizeof s->args);
    }
    if (plan->moments & AT_ENTRY)
        thread->failed_steps = run_plan(slot, plan_index(thread->number, thread->compat), AT_ENTRY, 0);
    // The time is taken last, so that a duration leaves out the copying.
    record->header = header_of(thread, ENTRY, flags | thread->compat, thread->number);
    if (submit_scratch(s)) thread->state = REPORTED;
    return 0;
}

SECTION("raw_tp/sys_enter")
int sys_enter(u64 *context) {
    u32 number = context[1];
    bool compat = in_compat_call(current_typed_task());
    struct plan *plan = plan_of(number, compat);
    if (!plan || !plan->selected) return 0;
    struct thread *thread = traced_thread(plan->starts_program);
    if (!thread) return 0;
    thread->number = number;
    thread->compat = compat;
    report_entry(2 * current_cpu(), thread, 0);
    return 0;
}

INLINE bool is_being_killed(void) {
    return POINTER(current_task(), task_struct__pending__signal) >> (SIGKILL - 1) & 1;
}

SECTION("raw_tp/sys_exit")
int sys_exit(u64 *context) {
    struct thread *thread = traced_thread(0);
    if (!thread) return 0;
    u32 slot = 2 * current_cpu() + 1;
    if (thread->state == IDLE || thread->state == ADOPTED) {
        // No entry was seen: the call is not selected, began before tracing, or seccomp refused it.
        u32 flags = thread->state == ADOPTED ? ENTERED_EARLIER : 0;
        thread->state = IDLE;
        thread->number = user_registers()->number;
        thread->compat = in_compat_call(current_typed_task());
        struct plan *plan = plan_of(thread->number, thread->compat);
        // A return from a signal handler leaves -1 as the number, and exec leaves no arguments.
        if (!plan || !plan->selected || thread->number == -1) return 0;
        if (plan->starts_program && !context[1]) return 0;
        report_entry(slot, thread, flags);
    }
    bool reported = thread->state == REPORTED;
    thread->state = IDLE;
    if (!reported) return 0;

    SCRATCH(s, slot);
    struct exit_record *record = (struct exit_record *)s->record;
    s64 result = thread->compat ? (s32)context[1] : context[1];
    bool failed = (u64)result > -4096ull;
    record->header = header_of(thread, EXIT, failed && is_being_killed() ? KILLED : 0, 0);
    record->result = result;
    s->used = sizeof *record;

    struct plan *plan = plan_of(thread->number, thread->compat);
    u32 moment = failed ? AT_FAILURE : AT_SUCCESS, retry = thread->failed_steps;
    if (plan && plan->starts_program && !failed) {
        // The old addresses mean nothing now. The plan's one step for success reads the new stack.
        if (!retry) moment = 0;
        retry = 0;
    }
    if (plan && (plan->moments & moment || retry)) {
        __builtin_memcpy(s->args, thread->args, sizeof s->args);
        s->result = result;
        s->word = thread->compat ? 4 : 8;
        run_plan(slot, plan_index(thread->number, thread->compat), moment, retry);
    }
    submit_scratch(s);
    return 0;
}

SECTION("raw_tp/sched_process_fork")
int sched_process_fork(u64 *context) {
    bool followed = settings.scope == SCOPE_SYSTEM ? is_wanted(context[1], 0)
                                                   : settings.inherit && traced_thread(0);
    if (followed) track(context[1], NEWBORN);
    return 0;
}

INLINE bool report_task(struct task_record *record) {
    current_comm(record->comm, sizeof record->comm);
    return submit(&record->header, sizeof *record);
}

SECTION("raw_tp/sched_process_exec")
int sched_process_exec(u64 *context) {
    struct thread *thread = traced_thread(1);
    if (!thread) return 0;
    u32 former_tid = thread->tid;
    thread->tid = thread->pid;
    // This record only renames a thread. A first thread that is in no reported call has no use for it.
    if (thread->state != REPORTED && former_tid == thread->pid) return 0;
    struct task_record record = {header_of(thread, EXEC, 0, former_tid)};
    // Losing it loses the call, which is then counted once.
    if (!report_task(&record) && thread->state == REPORTED) thread->state = SKIPPED;
    return 0;
}

INLINE bool is_group_exiting(u64 signals) {
    enum { SIGNAL_GROUP_EXIT = 4 };
    return FIELD(u32, signals, signal_struct__flags) & SIGNAL_GROUP_EXIT;
}

SECTION("raw_tp/sched_process_exit")
int sched_process_exit(u64 *context) {
    struct thread *thread = traced_thread(0);
    if (!thread) return 0;
    u64 task = current_task(), signals = POINTER(task, task_struct__signal);
    bool last = !FIELD(u32, signals, signal_struct__live);
    u8 flags = (thread->state == REPORTED ? IN_CALL : 0) | (last ? LAST_THREAD : 0);
    u32 code = FIELD(u32, task, task_struct__exit_code);
    struct task_record record = {header_of(thread, DEATH, flags, code)};
    record.process_status = MISSING;
    if (is_group_exiting(signals))
        record.process_status = FIELD(u32, signals, signal_struct__group_exit_code);
    // The call that the thread died in goes missing with this record.
    if ((flags & IN_CALL || passes_filters()) && !report_task(&record) && flags & IN_CALL)
        __sync_fetch_and_add(&status.lost, 1);
    // The ids may be given to others now.
    if (settings.scope == SCOPE_LISTED) unlist(LISTED_THREAD | thread->tid);
    if (settings.scope == SCOPE_LISTED && last) unlist(LISTED_PROCESS | thread->pid);
    map_delete(&threads, &task);
    __sync_fetch_and_add(&status.live_threads, -1);
    return 0;
}

// A signal that kills is delivered as a bare SIGKILL, so its sender is noted here.
SECTION("raw_tp/signal_generate")
int signal_generate(u64 *context) {
    enum { DELIVERED = 0, FROM_KERNEL = 1 };
    u64 number = context[0], info = context[1], task = context[2];
    if (number == SIGKILL || (u32)context[4] != DELIVERED) return 0;
    struct thread *thread = map_lookup(&threads, &task);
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

SECTION("raw_tp/signal_deliver")
int signal_deliver(u64 *context) {
    struct thread *thread = traced_thread(0);
    if (!thread || !passes_filters()) return 0;
    struct task_record record = {header_of(thread, SIGNAL, 0, 0)};
    if ((u32)context[0] == SIGKILL) record.info = thread->fatal_signal;
    else read_kernel(&record.info, sizeof record.info, context[1]);
    record.header.number = record.info.number;
    if (record.info.number) report_task(&record);
    return 0;
}

// Runs ahead of a system-wide probe, and drops the hits of threads that are not traced.
SECTION("kprobe/keep_traced")
int keep_traced(void *context) { return is_wanted(current_task(), 0) && passes_filters(); }
