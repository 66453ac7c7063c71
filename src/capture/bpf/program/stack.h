// Copying the registers and the stack that a call was made from.
#pragma once
#include "memory.h"
#include "arch.h"

OFFSET(mm_struct__start_stack);

// Enough for the frames of a C library's wrappers, which seldom keep a frame pointer.
enum { LEAF_FRAMES = 1024, MAX_FRAME_RECORDS = 1024 };

// How far the stack goes on above `sp`, or a huge number where that is not known.
INLINE u64 used_stack(u64 task, u64 sp) {
    u64 main_top = POINTER(POINTER(task, task_struct__mm), mm_struct__start_stack) + 64;
    return smaller(main_top - sp, thread_pointer(task) - sp - 1);
}

// A page that the program never touched cannot be read, but the frames above it can.
INLINE int copy_stack_page(u32 slot, u32 index) {
    SCRATCH(s, slot);
    u64 from = s->cursor, to = smaller((from | (PAGE - 1)) + 1, s->end);
    copy_bytes(slot, from, to - from);
    s->cursor = to;
    return to >= s->end;
}
LOOP_BODY(copy_stack_page)

INLINE int copy_frame_record(u32 slot, u32 index) {
    SCRATCH(s, slot);
    u64 frame = s->cursor;
    if (copy_bytes(slot, frame, 2 * s->word)) return 1;
    s->cursor = user_word(s, frame);
    return s->cursor <= frame;
}
LOOP_BODY(copy_frame_record)

GLOBAL int copy_stack(u32 slot, u32 mode, u32 size) {
    SCRATCH(s, slot);
    struct segment *at = open_segment(s);
    if (!at) return 1;
    const volatile struct registers *registers = user_registers();
    read_kernel(at + 1, sizeof *registers, (u64)registers);
    close_segment(s, at, 0, sizeof *registers, REGISTERS);

    u64 sp = registers->sp, used = used_stack(current_task(), sp);
    s->kind = STACK;
    s->cursor = sp;
    s->end = sp + smaller(used, mode == STACK_COPY ? size : LEAF_FRAMES);
    LOOP(copy_stack_page, size / PAGE + 2, slot);
    if (mode == STACK_FRAME_POINTERS) {
        s->cursor = frame_pointer(registers);
        LOOP(copy_frame_record, MAX_FRAME_RECORDS, slot);
    }
    return 0;
}
