// Copying what a system call's arguments point to.
#pragma once
#include "record.h"

OFFSET(task_struct__mm);
OFFSET(mm_struct__arg_start);
OFFSET(mm_struct__arg_end);
OFFSET(mm_struct__env_end);

enum { SOCKADDR_MAX = 128, CONTROL_MAX = 4096 };

GLOBAL int copy_bytes(u32 slot, u64 address, u64 size) {
    SCRATCH(s, slot);
    struct segment *at = open_segment(s);
    if (!at || !address || !size) return 1;
    u64 longest = settings.longest_copy;
    if (size > longest) size = longest;
    if (read_user(at + 1, size, address)) return s->failed = 1;
    close_segment(s, at, address, size, s->kind);
    return 0;
}

// Copies at most `limit` bytes and one more, which tells whether the string ended there.
GLOBAL int copy_string(u32 slot, u64 address, u64 limit) {
    SCRATCH(s, slot);
    struct segment *at = open_segment(s);
    if (!at || !address) return 1;
    u64 longest = settings.longest_copy, room = limit + 2;
    PIN(room);
    if (room > longest) room = longest;
    long size = read_user_string(at + 1, room, address);
    // The helper looks one byte past the limit, which may be the first of a missing page.
    if (size <= 0) return copy_bytes(slot, address, room - 1);
    // A full buffer ends in the helper's own NUL.
    close_segment(s, at, address, size == room ? size - 1 : size, s->kind);
    return 0;
}

INLINE u64 user_word(struct scratch *s, u64 address) {
    u64 word = 0;
    if (read_user(&word, s->word == 4 ? 4 : 8, address)) s->failed = 1;
    return word;
}

INLINE int find_null(u32 slot, u32 index) {
    SCRATCH(s, slot);
    s->end = (u64)(index + 1) * s->word;
    return !user_word(s, s->list + (u64)index * s->word);
}
LOOP_BODY(find_null)

INLINE void copy_pointers(struct scratch *s, u32 slot, u64 address) {
    s->list = address;
    LOOP(find_null, settings.longest_copy / 8, slot);
    copy_bytes(slot, address, s->end);
}

INLINE int copy_listed_string(u32 slot, u32 index) {
    SCRATCH(s, slot);
    u64 string = user_word(s, s->list + (u64)index * s->word);
    copy_string(slot, string, settings.string_limit);
    return !string;
}
LOOP_BODY(copy_listed_string)

INLINE int copy_vector_item(u32 slot, u32 index) {
    SCRATCH(s, slot);
    u64 item = s->list + (u64)index * 2 * s->word;
    u64 size = smaller(user_word(s, item + s->word), s->remaining);
    s->remaining -= size;
    copy_bytes(slot, user_word(s, item), smaller(size, s->data_limit));
    return !s->remaining;
}
LOOP_BODY(copy_vector_item)

// An iovec array, and the start of each buffer that holds some of the `total` bytes.
INLINE void copy_vector(struct scratch *s, u32 slot, u64 address, u64 count, u64 total) {
    count = smaller(count, settings.item_limit);
    if (copy_bytes(slot, address, count * 2 * s->word)) return;
    s->list = address;
    s->remaining = total;
    LOOP(copy_vector_item, count, slot);
}

// A msghdr is seven words: name, its length, vector, its count, control, its length, flags.
GLOBAL int copy_message(u32 slot, u64 address, u64 total) {
    SCRATCH(s, slot);
    u64 word = s->word;
    if (copy_bytes(slot, address, 7 * word)) return 1;
    u32 name_size = user_word(s, address + word);
    copy_bytes(slot, user_word(s, address), smaller(name_size, SOCKADDR_MAX));
    u64 control_size = user_word(s, address + 5 * word);
    copy_bytes(slot, user_word(s, address + 4 * word), smaller(control_size, CONTROL_MAX));
    u64 count = user_word(s, address + 3 * word);
    copy_vector(s, slot, user_word(s, address + 2 * word), count, total);
    return 0;
}

// An mmsghdr adds an eighth word, the message's length.
INLINE int copy_listed_message(u32 slot, u32 index) {
    SCRATCH(s, slot);
    u64 address = s->cursor + (u64)index * 8 * s->word;
    u64 total = -1;
    if (s->step.count_source == COUNT_RESULT) total = (u32)user_word(s, address + 7 * s->word);
    return copy_message(slot, address, total);
}
LOOP_BODY(copy_listed_message)

// After exec the old strings are gone, but the new stack starts with copies of them.
INLINE void copy_new_image(struct scratch *s, u32 slot) {
    u64 mm = POINTER(current_task(), task_struct__mm);
    u64 start = POINTER(mm, mm_struct__arg_start);
    u64 size = POINTER(mm, mm_struct__arg_end) - start;
    s->kind = NEW_PATH;
    copy_string(slot, POINTER(mm, mm_struct__env_end), PATH_MAX);
    s->kind = NEW_ARGUMENTS;
    if (size <= settings.longest_copy) copy_bytes(slot, start, size);
}
