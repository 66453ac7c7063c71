// Runs a fetch program. src/fetch/program.rs says what each instruction does, and a test holds this
// executor and the one in src/fetch/executor.rs to the same results.
#pragma once
#include "descriptor.h"
#include "traffic.h"
#include "windows.h"

struct map instructions SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct instruction), 0, MMAPABLE};
struct map kept SECTION("maps") = {MAP_LRU_HASH, sizeof(struct frame_key), 8, 0, 0};

// A program that is still running when its steps are used up has overflowed.
enum outcome { RUNNING, ENDED, DISCARDED };
// The verifier checks each of these anew, which every trace with stacks waits for.
enum { MOST_QUICK_STEPS = 8 };

INLINE bool is_kernels(u64 address) { return settings.is_in_kernel && address >> 63; }

// Returns non-zero if it fails.
INLINE long read_target(void *to, u64 size, u64 from) {
    if (is_kernels(from)) return read_kernel(to, size, from);
    long failed = read_user(to, size, from);
    if (failed && settings.may_sleep) return read_task(to, size, from, current_typed_task(), 0);
    return failed;
}

// Copies up to a NUL or else to the byte at offset `last`, all in one page. Returns how many bytes
// that is, or 0.
INLINE u64 read_text(u8 *to, u64 last, u64 from) {
    // This brings the page in. It also keeps the last byte, which the helper replaces with a NUL.
    u8 byte;
    if (read_target(&byte, 1, from + last)) return 0;
    long count = is_kernels(from) ? read_kernel_string(to, last + 1, from) : read_user_string(to, last + 1, from);
    if (count < 0) return 0;
    // Older kernels do not count the NUL of an empty string.
    if (!count) return 1;
    if (count > last) to[last] = byte;
    return count;
}

INLINE struct slot_header header_for(struct instruction *i, u64 address, u32 size, u8 state) {
    return (struct slot_header){address, size, i->kind, state, i->tag};
}

INLINE struct slot_header *open_for_bytes(struct scratch *s) {
    return s->used > s->room ? 0 : open_slot(s, settings.bounds.room);
}

// Adds a slot without bytes. Like each step, it returns non-zero to stop the program.
LOCAL int mark(struct scratch *s, struct instruction *i, u64 address, u8 state) {
    struct slot_header *at = open_slot(s, settings.bounds.end);
    if (!at || s->used > s->last_mark) return 1;
    if (state == SLOT_STATUS_UNREADABLE) s->met_missing_page = 1;
    close_slot(s, at, header_for(i, address, 0, state));
    return 0;
}

INLINE u64 is_known(struct scratch *s, u8 variable) { return s->known >> variable % VARIABLES & 1; }
INLINE u64 value_of(struct scratch *s, u8 variable) { return s->variables[variable % VARIABLES]; }

INLINE int copy_bytes(struct scratch *s, struct instruction *i, u64 address, u64 length) {
    if (!address || !length) return 0;
    u64 limit = (is_known(s, i->to) ? value_of(s, i->to) : 0) + i->limit;
    u64 size = smaller(length, limit), longest = settings.bounds.longest_copy;
    PIN(size);
    if (size > longest) size = longest;
    if (!size) return mark(s, i, address, SLOT_STATUS_CUT);
    struct slot_header *at = open_for_bytes(s);
    if (!at) return mark(s, i, address, SLOT_STATUS_NO_ROOM);
    if (read_target(at + 1, size, address)) return mark(s, i, address, SLOT_STATUS_UNREADABLE);
    close_slot(s, at, header_for(i, address, size, size < length ? SLOT_STATUS_CUT : SLOT_STATUS_READ));
    return 0;
}

// A page at each step, so that none past the string's end is ever brought in.
INLINE int copy_string(struct scratch *s, struct instruction *i, u64 address) {
    if (!address) return 0;
    struct slot_header *at = open_for_bytes(s);
    if (!at) return mark(s, i, address, SLOT_STATUS_NO_ROOM);
    u64 longest = settings.bounds.longest_copy, most = smaller(i->limit + 1ull, longest);
    u64 done = s->progress, last = smaller(most - done, PAGE - (address + done) % PAGE) - 1;
    PIN(done);
    PIN(last);
    if (done > longest || last >= longest || last >= PAGE) return 1;
    u8 *to = (u8 *)(at + 1) + done;
    u64 count = read_text(to, last, address + done);
    if (!count) return mark(s, i, address, SLOT_STATUS_UNREADABLE);
    bool has_ended = count <= last || !to[last];
    s->progress += count;
    if (has_ended || s->progress == most)
        close_slot(s, at, header_for(i, address, s->progress, has_ended ? SLOT_STATUS_READ : SLOT_STATUS_CUT));
    else
        s->next--;
    return 0;
}

INLINE int describe(struct scratch *s, u32 id, struct instruction *i, u32 fd) {
    struct slot_header *at = open_for_bytes(s);
    if (!at) return mark(s, i, fd, SLOT_STATUS_NO_ROOM);
    if (!describe_fd(id, fd)) close_slot(s, at, header_for(i, fd, s->progress, SLOT_STATUS_READ));
    return 0;
}

INLINE int jump_if(struct scratch *s, struct instruction *i, bool is_taken) {
    if (is_taken) s->next += i->jump;
    return 0;
}

INLINE int set(struct scratch *s, struct instruction *i, u64 value, u64 known) {
    u64 to = i->to % VARIABLES;
    s->variables[to] = value;
    s->known = (s->known & ~(1ull << to)) | known << to;
    return 0;
}

INLINE int load(struct scratch *s, struct instruction *i, u64 address) {
    u64 value = 0, size = i->size;
    PIN(size);
    if (size > 8) size = 8;
    if (!read_target(&value, size, address)) return set(s, i, value, 1);
    s->met_missing_page = 1;
    return set(s, i, 0, 0);
}

INLINE int keep(struct scratch *s, struct instruction *i, u64 value, bool known) {
    s->frame.tag = i->tag;
    if (s->has_frame && known) map_update(&kept, &s->frame, &value, 0);
    else if (s->has_frame) map_delete(&kept, &s->frame);
    return 0;
}

INLINE int recall(struct scratch *s, struct instruction *i) {
    s->frame.tag = i->tag;
    u64 *value = s->has_frame ? map_lookup(&kept, &s->frame) : 0;
    if (!value) return set(s, i, 0, 0);
    set(s, i, *value, 1);
    map_delete(&kept, &s->frame);
    return 0;
}

// Runs a few instructions, for as long as they are an interpreter's common ones and go well. Where
// the processor's returns are mitigated, the calls for a step take longer than the step does.
// Returns false if it has stopped at any other.
INLINE bool run_quick_steps(struct scratch *s) {
    u64 known = s->known;
    u32 next = s->next, n = 0;
#pragma nounroll
    for (; n < MOST_QUICK_STEPS; n++, next++) {
        u32 at = next;
        struct instruction *i = map_lookup(&instructions, &at);
        if (!i || !(known >> i->a % VARIABLES & known >> i->b % VARIABLES & 1)) break;
        u64 a = value_of(s, i->a) + i->added_to_a, b = value_of(s, i->b) + i->added_to_b;
        u64 op = i->op, to = i->to % VARIABLES;
        if (op == OP_JUMP_IF_EQUAL || op == OP_JUMP_IF_DIFFERENT) {
            if ((a == b) == (op == OP_JUMP_IF_EQUAL)) next += i->jump;
        } else if (op == OP_LOAD) {
            u8 *held = i->size - 1u < 8 ? in_window(s, i->size, a) : 0;
            if (!held) break;
            s->variables[to] = *(u64 *)held & ~0ull >> (64 - 8 * i->size), known |= 1ull << to;
        } else if (op == OP_BYTES) {
            struct slot_header *slot = open_for_bytes(s);
            if (!slot || !a || !b || b > (s->variables[to] & -(known >> to & 1)) + i->limit) break;
            u8 *held = in_window(s, b, a);
            if (!held) break;
#pragma unroll
            for (int word = 0; word < SHORT_OBJECT / 8; word++) {
                if ((word == 4 || word == 8) && b <= 8 * word) break;
                ((u64 *)(slot + 1))[word] = ((u64 *)held)[word];
            }
            close_slot(s, slot, header_for(i, a, b, SLOT_STATUS_READ));
        } else if (op == OP_ADD || op == OP_AND) {
            s->variables[to] = op == OP_ADD ? a + b : a & b, known |= 1ull << to;
        } else {
            break;
        }
    }
    s->known = known, s->next = next;
    return n == MOST_QUICK_STEPS;
}

GLOBAL int step(u32 id, u32 index) {
    SCRATCH(s, id);
    if (reads_ahead(s) && run_quick_steps(s)) return 0;
    u32 at = s->next++;
    struct instruction *i = map_lookup(&instructions, &at);
    if (!i) return s->outcome = ENDED;
    u64 a = value_of(s, i->a) + i->added_to_a, b = value_of(s, i->b) + i->added_to_b;
    u64 known = is_known(s, i->a) & is_known(s, i->b);
    switch (i->op) {
    case OP_ADD: return set(s, i, a + b, known);
    case OP_SUBTRACT: return set(s, i, a - b, known);
    case OP_MULTIPLY: return set(s, i, a * b, known);
    case OP_AND: return set(s, i, a & b, known);
    case OP_SMALLER: return set(s, i, smaller(a, b), known);
    case OP_SHIFT_RIGHT: return set(s, i, a >> b % 64, known);
    case OP_LOAD: return known ? load(s, i, a) : set(s, i, 0, 0);
    case OP_IF_NETLINK: return set(s, i, is_netlink(a) ? b : 0, known);
    case OP_ALLOWANCE:
        if (!settings.has_streams || !known) return set(s, i, 0, 0);
        known = !find_allowance(id, a, b, is_known(s, i->to) ? value_of(s, i->to) : 0, i->size << 8 | i->tag);
        return set(s, i, s->cursor, known);
    case OP_VECTOR: return set(s, i, 0, 0);
    case OP_RECALL: return recall(s, i);
    case OP_VALUE: return mark(s, i, known ? a : 0, known ? SLOT_STATUS_READ : SLOT_STATUS_UNREADABLE);
    case OP_BYTES: return known ? copy_bytes(s, i, a, b) : 0;
    case OP_STRING: return known ? copy_string(s, i, a) : 0;
    case OP_DESCRIBE: return known ? describe(s, id, i, a) : 0;
    case OP_JUMP_IF_EQUAL: return jump_if(s, i, known && a == b);
    case OP_JUMP_IF_DIFFERENT: return jump_if(s, i, known && a != b);
    case OP_JUMP_IF_BELOW: return jump_if(s, i, known && a < b);
    case OP_JUMP_IF_NOT_BELOW: return jump_if(s, i, known && a >= b);
    case OP_JUMP_IF_UNKNOWN: return jump_if(s, i, !known);
    case OP_FRAME:
        s->frame = (struct frame_key){{a, b}, current_pid_tgid() >> (~b ? 32 : 0)};
        s->has_frame = known;
        return 0;
    case OP_KEEP: return keep(s, i, a, known);
    case OP_DISCARD: return s->outcome = DISCARDED;
    default: return s->outcome = ENDED;
    }
}
LOOP_BODY(step)

// Adds the slots of the program at `start`, which may take as much as `limits` allow past `base`.
INLINE bool execute(struct scratch *s, u32 id, u32 start, u64 inputs, u32 base, const volatile struct limits *limits) {
    s->variables[ZERO] = s->progress = 0;
    s->known = inputs | 1ull << ZERO;
    s->room = base + limits->room;
    s->last_mark = base + limits->end;
    s->next = start;
    s->outcome = RUNNING;
    forget_windows(s);
    LOOP(step, MOST_STEPS, id);
    if (s->outcome != RUNNING) return s->outcome == ENDED;
    struct slot_header *at = open_slot(s, settings.bounds.end + sizeof *at);
    if (at && s->used <= s->last_mark + sizeof *at)
        close_slot(s, at, (struct slot_header){0, 0, SLOT_KIND_OVERFLOW, SLOT_STATUS_NO_ROOM});
    return 1;
}

// Fills the scratch space with the slots of an event's own program. `inputs` has a bit for each
// variable that the caller has set. Returns false if the program discards the event.
INLINE bool run_program(struct scratch *s, u32 id, u32 start, u64 inputs) {
    s->met_missing_page = s->has_frame = s->reads_ahead = 0;
    return !settings.has_programs || !start || execute(s, id, start, inputs, 0, &settings.limits);
}
