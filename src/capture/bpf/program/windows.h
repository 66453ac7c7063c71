// Reading ahead, for an interpreter's program. A read costs much the same whatever its size, and that
// program takes several fields from each of many objects, which often lie side by side.
#pragma once
#include "record.h"

// A window is an aligned block of the target's memory, with enough of the next for a short object.
enum { BLOCK = 1024, SHORT_OBJECT = 128, WINDOWS = 32 };

struct windows {
    u64 blocks[WINDOWS]; // each one's address over BLOCK, or all ones
    u8 bytes[WINDOWS][BLOCK + SHORT_OBJECT];
};
_Static_assert(sizeof(struct windows) <= WINDOWS_SIZE, "the loader leaves no more room");

INLINE bool reads_ahead(struct scratch *s) { return settings.interpreter_program && s->reads_ahead; }

INLINE struct windows *windows_of(struct scratch *s) {
    u64 used = SCRATCH_FIELDS + settings.most_slot_bytes + smaller(settings.bounds.longest_copy, PAGE);
    return (void *)s + (used + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

INLINE void forget_windows(struct scratch *s) {
    if (!reads_ahead(s)) return;
    struct windows *windows = windows_of(s);
#pragma unroll
    for (int n = 0; n < WINDOWS; n++) windows->blocks[n] = ~0ull;
}

// Where a window has the `size` bytes at `from`, or null. SHORT_OBJECT bytes may be taken from there.
INLINE u8 *in_window(struct scratch *s, u64 size, u64 from) {
    if (size > SHORT_OBJECT || from % PAGE + size > PAGE) return 0;
    struct windows *windows = windows_of(s);
    u64 block = from / BLOCK, n = block % WINDOWS;
    if (windows->blocks[n] != block) {
        // The next page may not be there.
        u64 wanted = from % PAGE < PAGE - BLOCK ? BLOCK + SHORT_OBJECT : BLOCK;
        windows->blocks[n] = ~0ull;
        if (read_user(windows->bytes[n], wanted, block * BLOCK)) return 0;
        windows->blocks[n] = block;
    }
    return windows->bytes[n] + from % BLOCK;
}
