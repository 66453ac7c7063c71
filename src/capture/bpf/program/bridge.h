// Copying what a uprobe's sample will lack: the stack above a page that was never touched.
// perf stops at the first such page, which any large and mostly unused buffer has.
#pragma once
#include "stack.h"
#include "threads.h"

struct page_record {
    struct header header; // one hit's pages have the same time
    u64 address;
    u8 bytes[PAGE];
};

struct bridging {
    struct header header;
    u64 page, end;
    u64 past_hole;
};

static long bridge_page(u32 index, struct bridging *b) {
    u8 byte;
    b->page += PAGE;
    if (b->page >= b->end) return 1;
    if (read_user(&byte, 1, b->page)) b->past_hole = 1;
    else if (b->past_hole) {
        void *ring = ring_of(current_cpu());
        u64 wake = wake_flag(ring, sizeof(struct page_record));
        struct page_record *record = ring_reserve(ring, sizeof *record, 0);
        // The stack is then shown as truncated.
        if (!record) return 1;
        record->header = b->header;
        record->address = read_user(record->bytes, PAGE, b->page) ? 0 : b->page;
        ring_submit(record, wake);
    }
    return 0;
}

// The upper half of the cookie is the size of the stack copy.
SECTION("kprobe/bridge_stack")
int bridge_stack(struct registers *registers) {
    u64 task = current_task(), sp = registers->sp, size = (u16)(attach_cookie(registers) >> 32);
    if (settings.scope == SCOPE_SYSTEM && !(is_wanted(task, 0) && passes_filters())) return 1;
    struct bridging b = {{STACK_PAGE, 0, 0, 0, visible_pid(task), visible_id(task), monotonic_ns()}};
    // Zero, but not to the verifier: Linux 6.1 checks one pass, and drops what that cannot reach.
    b.past_hole = sp >> 63;
    b.page = sp & ~(u64)(PAGE - 1);
    b.end = sp + smaller(used_stack(task, sp), size);
    repeat(size / PAGE + 1, bridge_page, &b, 0);
    return 1;
}
