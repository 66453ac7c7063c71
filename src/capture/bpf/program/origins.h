// The kernel function in which a call's error arose. origins.rs says which returns are hooked.
#pragma once
#include "context.h"
#include "record.h"

enum { ORIGINS = 1024, CALLERS = 15 };

// The last function that has returned an error which it did not get from another hooked one.
struct origin {
    u64 task, call_time;
    s32 preemption_count;
    s32 error; // zero once anything else has been returned, since the kernel has then gone on
    u64 function, callers[CALLERS];
};

// Threads share an entry by their ids. One that takes another's only costs that one its cause.
struct map origins SECTION("maps") = {MAP_ARRAY, sizeof(u32), sizeof(struct origin), ORIGINS, 0};

INLINE struct origin *own_origin(void) { return map_lookup(&origins, &(u32){(u32)current_pid_tgid() % ORIGINS}); }

INLINE bool is_of_call(volatile struct origin *origin, struct thread *thread) {
    return origin->task == current_task() && origin->call_time == ids_of(thread)->time;
}

INLINE bool was_called_from(struct origin *origin, u64 return_address) {
#pragma unroll
    for (int depth = 0; depth < CALLERS; depth++)
        if (origin->callers[depth] == return_address) return 1;
    return 0;
}

SECTION("kprobe/on_kernel_return")
int on_kernel_return(struct registers *registers) {
    // An int has only its lower half set.
    s32 result = result_of(registers);
    struct origin *origin = own_origin();
    if (!origin || (!has_failed(result) && (!origin->error || origin->task != current_task()))) return 0;
    struct thread *thread = find_thread(current_task());
    if (!thread || waker_kind() == WAKER_KIND_INTERRUPT) return 0;
    s32 count = preemption_count();
    bool is_pending = origin->error && is_of_call(origin, thread);
    // The scheduler has come between, and its results are none of this call's.
    if (is_pending && count > origin->preemption_count) return 0;
    if (!has_failed(result)) return origin->error = 0;
    bool passes_it_on = is_pending && origin->error == result && was_called_from(origin, next_instruction(registers));
    if (passes_it_on) return 0;
    origin->task = current_task(), origin->call_time = ids_of(thread)->time, origin->error = result;
    origin->function = probed_function(registers), origin->preemption_count = count;
    kernel_stack(registers, origin->callers, sizeof origin->callers, 0);
    return 0;
}

GLOBAL int add_origin(u32 id, struct thread *thread, s64 result) {
    if (!has_failed(result)) return 0;
    SCRATCH(s, id);
    struct slot_header *at = open_slot(s, settings.limits.room);
    struct origin *origin = own_origin();
    if (!at || !thread || !origin || origin->error != result) return 0;
    u32 size = sizeof origin->function + sizeof origin->callers;
    read_kernel(at + 1, size, (u64)&origin->function);
    // Only now is it certain that no other thread has written meanwhile.
    if (is_of_call(origin, thread)) close_slot(s, at, (struct slot_header){0, size, SLOT_KIND_KERNEL_CHAIN});
    return 0;
}
