// Reading a marker's operands of the form base + index * scale, which tracefs cannot fetch.
#pragma once
#include "threads.h"

enum { MAX_INDEXED = 12, NO_REGISTER = 0xff };

struct indexed_load {
    s64 offset;
    u8 base, index; // places in pt_regs, in words
    u8 scale, size;
    u32 padding;
};

struct indexed_loads {
    struct indexed_load loads[MAX_INDEXED];
};

struct operands_record {
    struct header header; // its number has a bit for each value that was read
    u64 values[MAX_INDEXED];
};

// Keyed by the cookie that the program was attached with.
struct map indexed SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct indexed_loads), 0, 0};

INLINE u64 saved_register(void *registers, u8 place) {
    u64 value = 0;
    if (place != NO_REGISTER) read_kernel(&value, sizeof value, (u64)registers + 8 * place);
    return value;
}

// Runs just before the probe's sample is taken, so its record comes just before that sample.
SECTION("kprobe/read_indexed")
int read_indexed(void *registers) {
    u32 key = attach_cookie(registers);
    struct indexed_loads *site = map_lookup(&indexed, &key);
    u64 task = current_task();
    if (!site || (settings.scope == SCOPE_SYSTEM && !(is_wanted(task, 0) && passes_filters()))) return 1;
    struct operands_record record = {{OPERANDS, 0, 0, 0, visible_pid(task), visible_id(task), monotonic_ns()}};
#pragma unroll
    for (u32 i = 0; i < MAX_INDEXED; i++) {
        struct indexed_load *load = &site->loads[i];
        u64 address = saved_register(registers, load->base) + load->offset;
        address += saved_register(registers, load->index) * load->scale;
        u64 size = load->size;
        PIN(size);
        if (size > 8) size = 8;
        record.header.number |= (u32)(read_user(&record.values[i], size, address) == 0) << i;
    }
    // Without it the hit is still shown, with these values marked as unknown.
    send(&record.header, sizeof record);
    return 1;
}
