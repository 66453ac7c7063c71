// Copying a program's registers and stack. No page is brought in for it.
#pragma once
#include "arch.h"
#include "fetch.h"

OFFSET(task_struct__sas_ss_sp);
OFFSET(task_struct__sas_ss_size);
OFFSET(mm_struct__start_stack);

// How far the stack goes on above `sp`, or a huge number where that is not known.
INLINE u64 used_stack(u64 task, u64 sp) {
    u64 main_top = POINTER(POINTER(task, task_struct__mm), mm_struct__start_stack) + 64;
    return smaller(main_top - sp, thread_pointer(task) - sp - 1);
}

// Returns where the bytes went, or null.
INLINE u8 *copy_piece(struct scratch *s, u64 address, u64 size) {
    struct slot_header *at = open_slot(s, settings.stack_room);
    PIN(size);
    if (!at || size > PAGE || read_user(at + 1, size, address)) return 0;
    close_slot(s, at, (struct slot_header){address, size, s->stack_kind});
    return (u8 *)(at + 1);
}

// A page that the program never touched cannot be read, but the frames above it can.
INLINE int copy_stack_page(u32 id, u32 index) {
    SCRATCH(s, id);
    u64 from = s->cursor, to = smaller((from | (PAGE - 1)) + 1, s->end);
    copy_piece(s, from, to - from);
    s->cursor = to;
    return to >= s->end;
}
LOOP_BODY(copy_stack_page)

INLINE int copy_frame_record(u32 id, u32 index) {
    SCRATCH(s, id);
    u64 frame = s->cursor;
    u8 *record = copy_piece(s, frame, 2 * s->word);
    if (!record) return 1;
    s->cursor = s->word == 4 ? *(u32 *)record : *(u64 *)record;
    return s->cursor <= frame;
}
LOOP_BODY(copy_frame_record)

INLINE void copy_from(struct scratch *s, u32 id, u64 sp, u64 size) {
    if (size == DEFAULT_STACK_SIZE && thread_pointer(current_task()) - sp < LARGEST_THREAD_STACK) size = THREAD_STACK_SIZE;
    s->cursor = sp;
    s->end = sp + smaller(used_stack(current_task(), sp), size);
    LOOP(copy_stack_page, size / PAGE + 2, id);
}

// Moves down from the top of the alternate stack, whose start is in `end`, to the signal's own
// note of that start.
INLINE int seek_signal_frame(u32 id, u32 index) {
    SCRATCH(s, id);
    u64 word = 0;
    s->cursor -= 16;
    read_user(&word, sizeof word, s->cursor);
    return word == s->end;
}
LOOP_BODY(seek_signal_frame)

// The stack pointer that a handler has interrupted, if it runs on the alternate stack. Else zero.
INLINE u64 interrupted_stack(struct scratch *s, u32 id, u64 sp) {
    u64 start = POINTER(current_task(), task_struct__sas_ss_sp), other = 0;
    u64 size = start ? POINTER(current_task(), task_struct__sas_ss_size) : 0;
    if (sp - start >= size) return 0;
    s->cursor = (start + size) & ~15ull;
    s->end = start;
    LOOP(seek_signal_frame, LARGEST_SIGNAL_FRAME / 16, id);
    read_user(&other, sizeof other, s->cursor + INTERRUPTED_STACK_POINTER);
    return other - start < size ? 0 : other;
}

// The program's slots go inside one of their own. It is inlined, to spare a call frame.
INLINE void copy_interpreted_frames(struct scratch *s, u32 id) {
    if (!settings.interpreter_program) return;
    struct slot_header *at = open_slot(s, settings.bounds.room);
    if (!at) return;
    u32 first = s->used += sizeof *at;
    s->reads_ahead = 1;
    s->variables[THREAD_POINTER] = thread_pointer(current_task());
    if (execute(s, id, settings.interpreter_program, 1ull << THREAD_POINTER, first, &settings.interpreter_limits))
        *at = (struct slot_header){0, s->used - first, SLOT_KIND_INTERPRETER, SLOT_STATUS_READ, s->variables[RESULT_TAG]};
    else
        s->used = first - sizeof *at;
}

GLOBAL int copy_stack(u32 id, u32 copying, u32 size) {
    if (!settings.stack_room) return 0;
    SCRATCH(s, id);
    struct slot_header *at = open_slot(s, settings.stack_room);
    // A kernel thread has no program, and one that is exiting has given its memory back.
    if (!at || !POINTER(current_task(), task_struct__mm)) return 0;
    const volatile struct registers *registers = user_registers();
    read_kernel(at + 1, sizeof *registers, (u64)registers);
    close_slot(s, at, (struct slot_header){0, sizeof *registers, SLOT_KIND_REGISTERS});

    s->stack_kind = SLOT_KIND_STACK;
    copy_from(s, id, registers->sp, copying == STACK_COPYING_COPY ? size : LEAF_FRAMES);
    if (copying == STACK_COPYING_FRAME_POINTERS) {
        s->word = is_compat_code(registers) ? 4 : 8;
        s->cursor = frame_pointer(registers);
        LOOP(copy_frame_record, MOST_FRAME_RECORDS, id);
        return 0;
    }
    u64 other = interrupted_stack(s, id, registers->sp);
    s->stack_kind = SLOT_KIND_INTERRUPTED_STACK;
    if (other) copy_from(s, id, other, size);
    return 0;
}
