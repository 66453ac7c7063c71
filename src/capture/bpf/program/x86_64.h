// Where x86-64 keeps a system call's number and arguments.
#pragma once
#include "kernel.h"

struct registers {
    u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    u64 number, ip, cs, flags, sp, ss;
};

OFFSET(task_struct__thread_info__status);
OFFSET(task_struct__thread__fsbase);

INLINE const volatile struct registers *user_registers(void) {
    return typed_registers(current_typed_task());
}

// Set per call, so it also holds for `int 0x80` in a 64-bit program.
INLINE bool in_compat_call(void *task) {
    enum { TS_COMPAT = 2 };
    return *(u32 *)(task + offset_task_struct__thread_info__status) & TS_COMPAT;
}

INLINE void read_arguments(u64 *args, const volatile struct registers *r, bool compat) {
    if (compat) {
        args[0] = (u32)r->bx, args[1] = (u32)r->cx, args[2] = (u32)r->dx;
        args[3] = (u32)r->si, args[4] = (u32)r->di, args[5] = (u32)r->bp;
        // Or the compiler merges two loads into one at a varying offset, and the verifier starts over.
        asm volatile("" ::: "memory");
    } else {
        args[0] = r->di, args[1] = r->si, args[2] = r->dx;
        args[3] = r->r10, args[4] = r->r8, args[5] = r->r9;
    }
}

// The result register holds -ENOSYS from a call's entry until it has a result.
INLINE bool is_inside_call(const volatile struct registers *r) {
    return (s32)r->number >= 0 && (s32)r->ax == -38;
}

INLINE s64 result_of(const volatile struct registers *r) { return r->ax; }

enum { RESULT_REPLACES_FIRST_ARGUMENT = 0 };

// Stores a word after all earlier stores, as every store is here.
INLINE void publish(u64 *word, u64 value) {
    asm volatile("" ::: "memory");
    *(volatile u64 *)word = value;
}

INLINE bool is_compat_code(const volatile struct registers *r) {
    enum { USER32_CS = 0x23 };
    return (u16)r->cs == USER32_CS;
}

INLINE u64 goroutine_register(const volatile struct registers *r) { return r->r14; }
INLINE u64 frame_pointer(const volatile struct registers *r) { return r->bp; }

// C libraries put a thread's control block just above its stack.
INLINE u64 thread_pointer(u64 task) { return POINTER(task, task_struct__thread__fsbase); }

// The first byte of a uprobe's.
enum { BREAKPOINT_START = 0xcc };

// A trap leaves the address past its breakpoint.
INLINE u64 probed_instruction(const volatile struct registers *r) { return r->ip - 1; }
INLINE u64 next_instruction(const volatile struct registers *r) { return r->ip; }

// In a signal's frame, how far past `uc_stack` it is.
enum { INTERRUPTED_STACK_POINTER = 144 };
