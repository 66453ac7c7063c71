// Where arm64 keeps a system call's number and arguments.
#pragma once
#include "kernel.h"

struct registers {
    u64 x[31], sp, pc, state;
    u64 first_argument; // the result replaces x0
    s32 number;
    u32 padding;
};

OFFSET(task_struct__thread_info__flags);
OFFSET(task_struct__thread__uw__tp_value);

INLINE const volatile struct registers *user_registers(void) {
    return typed_registers(current_typed_task());
}

INLINE bool in_compat_call(void *task) {
    enum { TIF_32BIT = 22 };
    return *(u64 *)(task + offset_task_struct__thread_info__flags) >> TIF_32BIT & 1;
}

INLINE void read_arguments(u64 *args, const volatile struct registers *r, bool compat) {
    u64 mask = compat ? 0xffffffff : ~0ull;
    args[0] = r->first_argument & mask, args[1] = r->x[1] & mask, args[2] = r->x[2] & mask;
    args[3] = r->x[3] & mask, args[4] = r->x[4] & mask, args[5] = r->x[5] & mask;
}

// Every other way into the kernel, and a stop on the way out, leaves -1 as the number.
INLINE bool is_inside_call(const volatile struct registers *r) { return r->number >= 0; }

INLINE s64 result_of(const volatile struct registers *r) { return r->x[0]; }

enum { RESULT_REPLACES_FIRST_ARGUMENT = 1 };

// Stores a word after all earlier stores.
INLINE void publish(u64 *word, u64 value) { __sync_lock_test_and_set(word, value); }

INLINE bool is_compat_code(const volatile struct registers *r) {
    enum { MODE32 = 0x10 };
    return r->state & MODE32;
}

INLINE u64 goroutine_register(const volatile struct registers *r) { return r->x[28]; }
INLINE u64 frame_pointer(const volatile struct registers *r) { return r->x[29]; }

// C libraries put a thread's control block just above its stack.
INLINE u64 thread_pointer(u64 task) { return POINTER(task, task_struct__thread__uw__tp_value); }

// The first byte of a uprobe's.
enum { BREAKPOINT_START = 0xa0 };

INLINE u64 probed_instruction(const volatile struct registers *r) { return r->pc; }
INLINE u64 next_instruction(const volatile struct registers *r) { return r->pc; }

// In a signal's frame, how far past `uc_stack` it is.
enum { INTERRUPTED_STACK_POINTER = 416 };
