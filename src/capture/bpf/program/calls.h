// Reporting system calls.
#pragma once
#include "fetch.h"
#include "stack.h"
#include "threads.h"

OFFSET(task_struct__pending__signal);
OFFSET(mm_struct__arg_start);
OFFSET(mm_struct__arg_end);
OFFSET(mm_struct__env_end);

// Indexed by ABI and number; each ABI's last one stands for all greater numbers.
struct map calls SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct call_fetch), 2 * NUMBERS, MMAPABLE};
// The programs of calls such as ioctl, keyed by the call's index above and the command.
struct map commands SECTION("maps") = {MAP_HASH, 8, 4 * sizeof(u32), 0, 0};

INLINE u32 call_index(u32 number, bool compat) {
    return smaller(number, NUMBERS - 1) + (compat ? NUMBERS : 0);
}

INLINE struct call_fetch *fetch_of(u32 number, bool compat) {
    u32 index = call_index(number, compat);
    return map_lookup(&calls, &index);
}

// Where the call's program for one moment starts.
INLINE u32 program_of(struct call_fetch *fetch, struct thread *thread, u32 moment) {
    u64 position = fetch->command_position;
    PIN(position);
    if (!fetch->command_mask || position >= 6) return fetch->programs[moment];
    u64 key = (u64)call_index(thread->number, thread->compat) << 32;
    key |= thread->args[position] & fetch->command_mask;
    u32 *specific = map_lookup(&commands, &key);
    return specific ? specific[moment] : fetch->programs[moment];
}

enum { ARGUMENT_INPUTS = 0x3f };

GLOBAL int report_entry(u32 id, struct thread *thread, u32 flags) {
    SCRATCH(s, id);
    if (!thread) return 0;
    struct call_fetch *fetch = fetch_of(thread->number, thread->compat);
    bool launching = settings.scope == SCOPE_KIND_LAUNCHED && thread->state == ADOPTED;
    thread->state = SKIPPED;
    if (!fetch || !passes_filters()) return 0;

    struct entry_record *record = FIXED_PART(entry_record, s);
    read_arguments(record->args, user_registers(), thread->compat);
    current_comm(record->comm, sizeof record->comm);
    record->stack_pointer = s->variables[CALL_INPUT_STACK_POINTER] = user_registers()->sp;
    __builtin_memcpy(thread->args, record->args, sizeof record->args);
    __builtin_memcpy(s->variables, record->args, sizeof record->args);
    s->used = 0;
    run_program(s, id, program_of(fetch, thread, MOMENT_ENTRY), ARGUMENT_INPUTS | 1 << CALL_INPUT_STACK_POINTER);
    thread->met_missing_page = s->met_missing_page;
    // Until a launched target's exec, the stack is that of rtrace.
    if (fetch->stack_copying && !launching) {
        copy_interpreted_frames(s, id);
        copy_stack(id, fetch->stack_copying, fetch->stack_size);
    }
    // The time is taken last, so that a duration leaves out the copying.
    flags |= thread->compat ? RECORD_FLAG_COMPAT : 0;
    record->header = header_of(thread, RECORD_KIND_ENTRY, flags, thread->number);
    if (submit(&record->header, sizeof *record + size_of_slots(s))) thread->state = REPORTED;
    return 0;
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
SECTION("raw_tp/sys_enter")
int sys_enter(u64 *context) {
    u32 number = context[1];
    bool compat = in_compat_call(current_typed_task());
    if (number - IO_URING_SETUP < 2 && !status.has_used_uring) note_uring(number, compat);
    struct call_fetch *fetch = fetch_of(number, compat);
    if (!fetch || !fetch->is_selected) return 0;
    struct thread *thread = traced_thread(fetch->starts_program);
    if (!thread) return 0;
    thread->number = number;
    thread->compat = compat;
    report_entry(2 * current_cpu(), thread, 0);
    return 0;
}

INLINE bool is_being_killed(void) {
    return POINTER(current_task(), task_struct__pending__signal) >> (SIGKILL - 1) & 1;
}

// Returns a bit for each input that it has set.
INLINE u64 find_new_image(struct scratch *s) {
    u64 mm = POINTER(current_task(), task_struct__mm);
    s->variables[CALL_INPUT_NEW_ARGUMENTS] = POINTER(mm, mm_struct__arg_start);
    s->variables[CALL_INPUT_NEW_ARGUMENTS_END] = POINTER(mm, mm_struct__arg_end);
    s->variables[CALL_INPUT_NEW_PATH] = POINTER(mm, mm_struct__env_end);
    return 1 << CALL_INPUT_NEW_ARGUMENTS | 1 << CALL_INPUT_NEW_ARGUMENTS_END | 1 << CALL_INPUT_NEW_PATH;
}

GLOBAL int report_exit(u32 id, struct thread *thread, s64 result) {
    SCRATCH(s, id);
    if (!thread) return 0;
    struct call_fetch *fetch = fetch_of(thread->number, thread->compat);
    if (!fetch) return 0;
    bool failed = (u64)result > -4096ull;
    struct exit_record *record = FIXED_PART(exit_record, s);
    record->header = header_of(thread, RECORD_KIND_EXIT, failed && is_being_killed() ? RECORD_FLAG_KILLED : 0, 0);
    record->result = s->variables[CALL_INPUT_RESULT] = result;
    __builtin_memcpy(s->variables, thread->args, sizeof thread->args);
    s->used = 0;

    u64 inputs = ARGUMENT_INPUTS | 1 << CALL_INPUT_RESULT;
    // The old addresses mean nothing after an exec, but the new stack has what was missed.
    if (fetch->starts_program && !failed) inputs = thread->met_missing_page ? find_new_image(s) : 0;
    else if (thread->met_missing_page) run_program(s, id, program_of(fetch, thread, MOMENT_RETRY), inputs);
    u32 program = failed ? program_of(fetch, thread, MOMENT_FAILURE) : program_of(fetch, thread, MOMENT_SUCCESS);
    run_program(s, id, program, inputs);
    submit(&record->header, sizeof *record + size_of_slots(s));
    return 0;
}

SECTION("raw_tp/sys_exit")
int sys_exit(u64 *context) {
    struct thread *thread = traced_thread(0);
    if (!thread) return 0;
    u32 id = 2 * current_cpu() + 1;
    if (thread->state == IDLE || thread->state == ADOPTED) {
        // No entry was seen: the call is not selected, began before tracing, or seccomp refused it.
        u32 flags = thread->state == ADOPTED ? RECORD_FLAG_ENTERED_EARLIER : 0;
        thread->state = IDLE;
        thread->number = user_registers()->number;
        thread->compat = in_compat_call(current_typed_task());
        struct call_fetch *fetch = fetch_of(thread->number, thread->compat);
        // A return from a signal handler leaves -1 as the number, and exec leaves no arguments.
        if (!fetch || !fetch->is_selected || thread->number == -1) return 0;
        if (fetch->starts_program && !context[1]) return 0;
        report_entry(id, thread, flags);
    }
    bool reported = thread->state == REPORTED;
    thread->state = IDLE;
    if (reported) report_exit(id, thread, thread->compat ? (s32)context[1] : context[1]);
    return 0;
}
