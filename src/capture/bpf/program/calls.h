// Reporting system calls.
#pragma once
#include "credentials.h"
#include "fetch.h"
#include "origins.h"
#include "stack.h"
#include "tallies.h"
#include "tasks.h"

OFFSET(task_struct__pending__signal);
OFFSET(task_struct__seccomp__mode);
OFFSET(mm_struct__arg_start);
OFFSET(mm_struct__arg_end);

struct map calls SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct call_fetch), 2 * NUMBERS, MMAPABLE};
// The programs of calls such as ioctl, keyed by the call's index above and the command.
struct map commands SECTION("maps") = {MAP_HASH, 8, 4 * sizeof(u32), 0, 0};

INLINE struct call_fetch *fetch_of(u32 number, bool compat) {
    u32 index = call_index(number, compat);
    return map_lookup(&calls, &index);
}

INLINE bool is_compat(struct entry_record *call) { return call->header.flags & RECORD_FLAG_COMPAT; }

// Where the call's program for one moment starts.
INLINE u32 program_of(struct call_fetch *fetch, struct entry_record *call, u32 moment) {
    u64 position = fetch->command_position;
    PIN(position);
    if (!fetch->command_mask || position >= 6) return fetch->programs[moment];
    u64 key = (u64)call_index(call->header.number, is_compat(call)) << 32;
    key |= call->args[position] & fetch->command_mask;
    u32 *specific = map_lookup(&commands, &key);
    return specific ? specific[moment] : fetch->programs[moment];
}

enum { ARGUMENT_INPUTS = 0x3f };

// A summary has no use for them, though on i386 they can say which call it is.
INLINE bool notes_arguments(bool compat) {
    return !settings.tallies_per_cpu || compat || RESULT_REPLACES_FIRST_ARGUMENT || settings.may_be_skipped;
}

// Notes all of the current thread's call but its time.
INLINE void read_call(struct entry_record *call, void *task, u32 number, bool compat) {
    call->header.kind = RECORD_KIND_ENTRY, call->header.flags = compat ? RECORD_FLAG_COMPAT : 0;
    call->header.number = number;
    if (!notes_arguments(compat)) return;
    const volatile struct registers *registers = typed_registers(task);
    call->header.cpu = current_cpu();
    copy_comm(call->comm, task);
    read_arguments(call->args, registers, compat);
    call->stack_pointer = registers->sp;
}

GLOBAL int report_entry(u32 id, struct thread *thread) {
    SCRATCH(s, id);
    if (!thread) return 0;
    struct entry_record *call = &thread->call.entry, *record = FIXED_PART(entry_record, s);
    struct call_fetch *fetch = fetch_of(call->header.number, is_compat(call));
    bool launching = settings.scope == SCOPE_KIND_LAUNCHED && thread->state == ADOPTED;
    thread->state = SKIPPED;
    if (!fetch || !passes_filters()) return 0;

    __builtin_memcpy(s->variables, call->args, sizeof call->args);
    s->variables[CALL_INPUT_STACK_POINTER] = call->stack_pointer;
    if (settings.has_streams) s->variables[CALL_INPUT_GOROUTINE] = goroutine_register(user_registers());
    s->used = 0;
    run_program(s, id, program_of(fetch, call, MOMENT_ENTRY), ARGUMENT_INPUTS | 1 << CALL_INPUT_STACK_POINTER | 1 << CALL_INPUT_GOROUTINE);
    thread->met_missing_page = s->met_missing_page;
    // Until a launched target's exec, the stack is that of rtrace.
    if (fetch->stack_copying && !launching) {
        copy_interpreted_frames(s, id);
        copy_stack(id, fetch->stack_copying, fetch->stack_size);
    }
    *record = *call;
    // The time is taken last, so that a duration leaves out the copying.
    record->header.time = monotonic_ns();
    if (submit(&record->header, sizeof *record + size_of_slots(s))) thread->state = REPORTED;
    else if (settings.has_streams) thread->state = LOST;
    return 0;
}

// An entry with nothing to copy waits in the seat, so that one record can have the whole call.
INLINE bool hold_entry(struct thread *thread, struct call_fetch *fetch) {
    u32 copies = fetch->programs[MOMENT_ENTRY] | fetch->command_mask | fetch->stack_copying | fetch->starts_program;
    if (!settings.holds_entries || copies || !thread->task || !passes_filters()) return 0;
    // The first is sent at once, since times count from it.
    if (!status.has_sent_entry) return status.has_sent_entry = 1, 0;
    thread->state = HELD, thread->met_missing_page = 0;
    publish(&thread->held_since, ids_of(thread)->time = monotonic_ns());
    return 1;
}

enum { IO_URING_SETUP = 425, IO_URING_ENTER = 426 };

// A program with a polling thread submits without any call.
INLINE void note_uring(u32 number, bool compat) {
    enum { SETUP_FLAGS = 8, SETUP_SQPOLL = 2 };
    u64 args[6];
    u32 flags = 0;
    read_arguments(args, user_registers(), compat);
    if (number == IO_URING_SETUP) read_user(&flags, sizeof flags, args[1] + SETUP_FLAGS);
    bool submits = number == IO_URING_ENTER ? (u32)args[1] : flags & SETUP_SQPOLL;
    if (submits && traced_thread(0)) status.has_used_uring = 1;
}

// Entry and exit each have their own scratch space on each CPU, since one may preempt the other.
// The number is the second word of both the raw tracepoint's context and the trace event's.
SECTION("raw_tp/sys_enter")
int sys_enter(u64 *context) {
    u32 number = context[1];
    void *task = current_typed_task();
    bool compat = in_compat_call(task);
    if (number - IO_URING_SETUP < 2 && !status.has_used_uring) note_uring(number, compat);
    struct call_fetch *fetch = fetch_of(number, compat);
    if (!fetch || !fetch->is_selected || status.has_stopped) return PASS_ON;
    struct thread *thread = reporting_thread(fetch->starts_program);
    if (!thread) return PASS_ON;
    // The kernel can skip an exit's program, and what that left must not be sent half overwritten.
    if (thread->state == HELD) take_held(thread);
    read_call(&thread->call.entry, task, number, compat);
    if (!hold_entry(thread, fetch)) report_entry(2 * current_cpu(), thread);
    return PASS_ON;
}

INLINE bool was_killed(s64 result) {
    return has_failed(result) && OF_TASK(u64, current_typed_task(), pending__signal) >> (SIGKILL - 1) & 1;
}

// Returns a bit for each input that it has set.
INLINE u64 find_new_image(struct scratch *s) {
    u64 mm = POINTER(current_task(), task_struct__mm);
    s->variables[CALL_INPUT_NEW_ARGUMENTS] = POINTER(mm, mm_struct__arg_start);
    s->variables[CALL_INPUT_NEW_ARGUMENTS_END] = POINTER(mm, mm_struct__arg_end);
    s->variables[CALL_INPUT_NEW_PATH] = POINTER(mm, mm_struct__env_end);
    return 1 << CALL_INPUT_NEW_ARGUMENTS | 1 << CALL_INPUT_NEW_ARGUMENTS_END | 1 << CALL_INPUT_NEW_PATH;
}

// A call that a filter refuses has an exit, but no entry.
INLINE u32 refusal_of(bool lacks_entry) {
    enum { SECCOMP_MODE_FILTER = 2 };
    if (!lacks_entry || FIELD(u32, current_task(), task_struct__seccomp__mode) != SECCOMP_MODE_FILTER) return REFUSAL_NO;
    return settings.may_be_skipped ? REFUSAL_LIKELY : REFUSAL_SEEN;
}

// With `is_whole`, the thread's record of the call is complete, and is sent in place of an exit's.
GLOBAL int report_exit(u32 id, struct thread *thread, s64 result, u32 is_whole, u32 lacks_entry) {
    SCRATCH(s, id);
    if (!thread) return 0;
    struct entry_record *call = &thread->call.entry;
    struct call_fetch *fetch = fetch_of(call->header.number, is_compat(call));
    if (!fetch) return 0;
    struct exit_record exit = {.result = result};
    if (!is_whole) exit.header = header_of(&call->header, RECORD_KIND_EXIT, was_killed(result) ? RECORD_FLAG_KILLED : 0, 0);
    *FIXED_PART(exit_record, s) = exit;
    __builtin_memcpy(s->variables, call->args, sizeof call->args);
    s->variables[CALL_INPUT_RESULT] = result;
    s->used = 0;

    u64 inputs = ARGUMENT_INPUTS | 1 << CALL_INPUT_RESULT;
    // The old addresses mean nothing after an exec, but the new stack has what was missed.
    if (fetch->starts_program && !has_failed(result)) inputs = thread->met_missing_page ? find_new_image(s) : 0;
    else if (thread->met_missing_page) run_program(s, id, program_of(fetch, call, MOMENT_RETRY), inputs);
    u32 program = has_failed(result) ? program_of(fetch, call, MOMENT_FAILURE) : program_of(fetch, call, MOMENT_SUCCESS);
    run_program(s, id, program, inputs);
    // Its connection has now counted it, and so the next record shows the gap.
    if (settings.has_streams && thread->state == LOST) return thread->state = IDLE, 0;
    bool has_started = settings.notes_programs && fetch->starts_program && !result;
    if (has_started || (settings.seeks_causes && has_failed(result))) add_credentials(id, refusal_of(lacks_entry));
    if (settings.finds_origins) add_origin(id, thread, result);
    if (has_started) add_environment(s);
    if (is_whole) {
        *FIXED_PART(call_record, s) = thread->call;
        submit(&FIXED_PART(call_record, s)->entry.header, sizeof thread->call + size_of_slots(s));
    } else {
        submit(&FIXED_PART(exit_record, s)->header, sizeof exit + size_of_slots(s));
    }
    return 0;
}

// For a call whose entry was held. Returns false if there is still something to copy for it.
INLINE bool report_whole(struct thread *thread, s64 result) {
    struct header *header = ids_of(thread);
    u64 entered = header->time, now = monotonic_ns();
    if (was_killed(result)) header->flags |= RECORD_FLAG_KILLED;
    if (settings.tallies_per_cpu && count_call(&thread->call.entry, result, now - entered)) return 1;
    header->kind = RECORD_KIND_CALL, header->time = now;
    thread->call.result = result, thread->call.entered = entered;
    struct call_fetch *fetch = fetch_of(header->number, is_compat(&thread->call.entry));
    if (!fetch || (has_failed(result) ? fetch->programs[MOMENT_FAILURE] : fetch->programs[MOMENT_SUCCESS])) return 0;
    if (!put_in_ring(header, sizeof thread->call)) count_lost(1);
    return 1;
}

// No entry was seen: the call is not selected, began before tracing or was refused by seccomp, or
// the kernel skipped the entry's program.
INLINE void report_missed_entry(u32 id, struct thread *thread, s64 result) {
    bool began_earlier = thread->state == ADOPTED;
    thread->state = IDLE;
    void *task = current_typed_task();
    u32 number = user_registers()->number;
    bool compat = in_compat_call(task);
    struct call_fetch *fetch = fetch_of(number, compat);
    // A return from a signal handler leaves -1 as the number, and exec leaves no arguments.
    if (!fetch || !fetch->is_selected || number == -1 || (fetch->starts_program && !result)) return;
    read_call(&thread->call.entry, task, number, compat);
    if (settings.may_be_skipped && !FIELD(u32, current_task(), task_struct__seccomp__mode)) began_earlier = 1;
    if (began_earlier) ids_of(thread)->flags |= RECORD_FLAG_ENTERED_EARLIER;
    report_entry(id, thread);
}

// Whether the call that the thread leaves is the one noted. It is a later one if the kernel has
// skipped both the noted call's exit and the next entry.
GLOBAL int is_noted_call(struct thread *thread, s64 result) {
    if (!thread) return 0;
    struct entry_record *call = &thread->call.entry;
    const volatile struct registers *registers = user_registers();
    u32 number = registers->number;
    struct call_fetch *fetch = fetch_of(call->header.number, is_compat(call));
    if (fetch && fetch->replaces_registers && (number == -1 || !result)) return 1;
    u64 args[6], differences = number ^ call->header.number;
    read_arguments(args, registers, is_compat(call));
#pragma unroll
    for (u32 index = 0; index < 6; index++) differences |= args[index] ^ call->args[index];
    return !differences;
}

// For the exec that has given a process the wanted name. Its arguments are then read from the new stack.
INLINE void report_naming_exec(struct thread *thread) {
    struct entry_record *call = &thread->call.entry;
    struct call_fetch *fetch = fetch_of(call->header.number, is_compat(call));
    if (!fetch || !fetch->starts_program || !passes_filters()) return;
    copy_comm(call->comm, current_typed_task());
    call->header.flags |= RECORD_FLAG_ENTERED_EARLIER, call->header.time = monotonic_ns();
    thread->met_missing_page = 1;
    if (submit(&call->header, sizeof *call)) thread->state = REPORTED;
}

INLINE void leave_call(s64 result) {
    struct thread *thread = reporting_thread(0);
    if (!thread || status.has_stopped) return;
    if (settings.name.is_set && thread->state == SKIPPED && !result) report_naming_exec(thread);
    bool is_due = thread->state == REPORTED || thread->state == HELD;
    if (settings.may_be_skipped && is_due && !is_noted_call(thread, result)) {
        take_held(thread);
        thread->state = IDLE;
    }
    u32 id = 2 * current_cpu() + 1;
    if (settings.seeks_causes) keep_mounts(thread);
    bool lacks_entry = settings.seeks_causes && thread->state == IDLE;
    if (thread->state == IDLE || thread->state == ADOPTED) report_missed_entry(id, thread, result);
    u32 state = thread->state;
    bool is_lost = settings.has_streams && state == LOST;
    if (!is_lost) thread->state = IDLE;
    if (state != REPORTED && state != HELD && !is_lost) return;
    if (is_compat(&thread->call.entry)) result = (s32)result;
    bool is_whole = settings.holds_entries && state == HELD && take_held(thread);
    if (!is_whole || !report_whole(thread, result)) report_exit(id, thread, result, is_whole, lacks_entry);
}

// The trace event, which is used only where programs may be skipped, has its result elsewhere.
SECTION("raw_tp/sys_exit")
int sys_exit(u64 *context) {
    s64 result = settings.may_be_skipped ? result_of(user_registers()) : context[1];
    if (settings.reports_threads) leave_call(result);
    if (settings.mends_mappings) follow_mappings(result);
    return PASS_ON;
}
