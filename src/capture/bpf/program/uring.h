// Reporting the operations of io_uring. One completes in whatever task or interrupt gets to it, so
// it is known by its request, and these programs have scratch space and rings of their own.
#pragma once
#include "calls.h"
#include "probes.h"

OFFSET(io_kiocb__ctx);
OFFSET(io_kiocb__opcode);
OFFSET(io_kiocb__cqe__user_data);
OFFSET(io_ring_ctx__flags);
OFFSET(io_ring_ctx__sq_array);
OFFSET(io_ring_ctx__sq_sqes);
OFFSET(io_ring_ctx__sq_entries);
OFFSET(io_ring_ctx__cached_sq_head);
OFFSET(trace_event_raw_io_uring_submit_req__req);
OFFSET(trace_event_raw_io_uring_req_failed__req);
OFFSET(trace_event_raw_io_uring_req_failed__opcode);
OFFSET(trace_event_raw_io_uring_complete__ctx);
OFFSET(trace_event_raw_io_uring_complete__req);
OFFSET(trace_event_raw_io_uring_complete__user_data);
OFFSET(trace_event_raw_io_uring_complete__res);
OFFSET(trace_event_raw_io_uring_complete__cflags);

struct queue_entry {
    u8 code, flags;
    u16 priority;
    s32 fd;
    u64 fields[3], user_data;
    u32 buffer, file_index;
    // A field at the end is read as a whole word.
    u64 rest[3];
};

struct operation_key {
    u64 ring;
    // The request. Where the kernel does not say which one has completed, the user's own word.
    u64 value;
    u64 is_user_data;
};

struct operation {
    struct entry_record call;
    u64 request, user_data;
    u32 process; // as the first pid namespace numbers it
    u8 known;    // a bit for each argument that may be followed
    u8 repeats;
    u8 copies_results;
    u8 has_arguments;
    u32 file_index, flags;
};

struct map operation_fields SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct operation_fields), 256, MMAPABLE};
// An operation that succeeds without a completion stays until its request is used again.
struct map operations SECTION("maps") = {MAP_LRU_HASH, sizeof(struct operation_key), sizeof(struct operation), 0, 0};

enum { SQE_FIXED_FILE = 1, SQE_BUFFER_SELECT = 32, CQE_MORE = 2, CQE_NOTIFICATION = 8, URING_CLOSE = 19 };
enum { SETUP_SQE128 = 1 << 10, SETUP_NO_SQARRAY = 1 << 16, ENTRY_SIZE = 64, FD_OFFSET = 4 };

INLINE bool is_polling_thread(void) { return FIELD(u32, current_task(), task_struct__flags) & PF_IO_WORKER; }

// A ring's polling thread is not followed, so it goes by its process.
INLINE bool is_submitter_traced(void) {
    if (!passes_filters()) return 0;
    if (!is_polling_thread()) return traced_thread(0);
    u64 leader = POINTER(current_task(), task_struct__group_leader);
    return find_thread(leader) || is_wanted(leader, 0);
}

// The entry that the kernel took `back` places ago. The program may not reuse it yet.
INLINE u64 taken_entry(u64 ring, u32 back) {
    u32 flags = FIELD(u32, ring, io_ring_ctx__flags);
    u32 index = (FIELD(u32, ring, io_ring_ctx__cached_sq_head) - back) & (FIELD(u32, ring, io_ring_ctx__sq_entries) - 1);
    if (!(flags & SETUP_NO_SQARRAY)) read_kernel(&index, sizeof index, POINTER(ring, io_ring_ctx__sq_array) + 4 * index);
    return POINTER(ring, io_ring_ctx__sq_sqes) + (u64)index * (flags & SETUP_SQE128 ? 2 * ENTRY_SIZE : ENTRY_SIZE);
}

INLINE u64 entry_word(struct queue_entry *entry, u32 offset) {
    u64 word = 0;
    read_kernel(&word, sizeof word, (u64)entry + offset % ENTRY_SIZE);
    return word;
}

GLOBAL int take_arguments(struct operation *operation, struct queue_entry *entry) {
    if (!operation || !entry) return 0;
    // Linux 6.1 takes a key only from the stack or from a map.
    u32 code = operation->call.header.number;
    struct operation_fields *fields = map_lookup(&operation_fields, &code);
    if (!fields) return 0;
    if (!fields->may_be_direct) entry->file_index = 0;
    // Such a number is an index into the ring's own table, and no descriptor.
    u32 has_no_fd = (entry->flags & SQE_FIXED_FILE) | (entry->code == URING_CLOSE ? entry->file_index : 0);
    u32 hidden_offset = has_no_fd ? FD_OFFSET : ENTRY_SIZE;
    for (u32 index = 0; index < 6; index++) {
        // Written without branches, each of which would double the verifier's work.
        u64 half = 4 * (fields->sizes[index] & 15), differs = (fields->offsets[index] ^ hidden_offset) & 0xff;
        operation->call.args[index] = entry_word(entry, fields->offsets[index]) & ((1ull << half << half) - 1);
        operation->known |= (differs + 0xff) >> 8 << index;
    }
    operation->repeats = (entry_word(entry, fields->repeat_offset) & fields->repeat_bits) != 0;
    operation->copies_results = !(entry->flags & SQE_BUFFER_SELECT) && !entry->file_index;
    return 1;
}

// Returns whether it was sent.
INLINE int send_submission(u32 id, struct operation *operation) {
    SCRATCH(s, id);
    struct call_fetch *fetch = fetch_of(operation->call.header.number, 0);
    if (!fetch) return 0;
    struct submission_record *record = FIXED_PART(submission_record, s);
    __builtin_memcpy(record->args, operation->call.args, sizeof record->args);
    __builtin_memcpy(s->variables, operation->call.args, sizeof record->args);
    copy_comm(record->comm, current_typed_task());
    record->request = operation->request, record->user_data = operation->user_data;
    record->file_index = operation->file_index, record->flags = operation->flags;
    s->used = 0;
    run_program(s, id, program_of(fetch, &operation->call, MOMENT_ENTRY), operation->known);
    if (fetch->stack_copying && !is_polling_thread()) {
        copy_interpreted_frames(s, id);
        copy_stack(id, fetch->stack_copying, fetch->stack_size);
    }
    u8 flags = operation->has_arguments ? RECORD_FLAG_MORE : 0;
    record->header = header_of(&operation->call.header, RECORD_KIND_SUBMISSION, flags, operation->call.header.number);
    return submit(&record->header, sizeof *record + size_of_slots(s));
}

// A lost event is counted here.
INLINE s32 claim_or_lose(void) {
    s32 id = claim_scratch();
    if (id < 0) count_lost(1);
    return id;
}

GLOBAL int release_scratch(u32 id) {
    SCRATCH(s, id);
    return __sync_lock_test_and_set(&s->is_claimed, 0);
}

// Returns whether it is selected. The entry is not on the stack while values are copied, for which
// Linux 6.1 would have no room.
GLOBAL int read_operation(struct operation *operation, u64 ring, u8 code) {
    if (!operation) return 0;
    struct queue_entry entry = {};
    read_kernel(&entry, ENTRY_SIZE, taken_entry(ring, 1));
    // A long entry can take two places.
    if (entry.code != code || entry.user_data != operation->user_data) read_kernel(&entry, ENTRY_SIZE, taken_entry(ring, 2));
    struct call_fetch *fetch = fetch_of(code, 0);
    if (!fetch || !fetch->is_selected) return 0;

    operation->call.header.pid = visible_pid(current_task()), operation->call.header.tid = visible_id(current_task());
    operation->call.header.number = code, operation->process = current_pid_tgid() >> 32;
    bool is_read = entry.code == code && entry.user_data == operation->user_data && !is_compat_code(user_registers());
    operation->has_arguments = is_read && take_arguments(operation, &entry);
    operation->file_index = entry.file_index, operation->flags = entry.flags;
    return 1;
}

INLINE int report_submission(u64 request, u8 code) {
    struct operation_key key = {POINTER(request, io_kiocb__ctx), request};
    if (!is_submitter_traced()) return PASS_ON;
    map_delete(&operations, &key);
    struct operation operation = {.request = request, .user_data = POINTER(request, io_kiocb__cqe__user_data)};
    if (!read_operation(&operation, key.ring, code)) return PASS_ON;
    s32 id = claim_or_lose();
    if (id < 0) return PASS_ON;
    if (send_submission(id, &operation)) {
        map_update(&operations, &key, &operation, 0);
        key.value = operation.user_data, key.is_user_data = 1;
        if (operation.repeats) map_update(&operations, &key, &operation, 0);
    }
    release_scratch(id);
    return PASS_ON;
}

// The programs whose names end in `_event` are for the trace events, whose context is their record.
#define OF_EVENT(type, record, name) FIELD(type, (u64)(record), trace_event_raw_io_uring_##name)

SECTION("raw_tp/io_uring_submit")
int io_uring_submit(u64 *context) { return report_submission(context[0], FIELD(u8, context[0], io_kiocb__opcode)); }

SECTION("raw_tp/io_uring_submit_event")
int io_uring_submit_event(void *record) {
    u64 request = OF_EVENT(u64, record, submit_req__req);
    return report_submission(request, FIELD(u8, request, io_kiocb__opcode));
}

// One that cannot be prepared is not reported as submitted, but does complete. The request's own
// code is cleared if the kernel does not know it.
SECTION("raw_tp/io_uring_req_failed")
int io_uring_req_failed(u64 *context) {
    u8 code = 0;
    read_kernel(&code, sizeof code, context[0]);
    return report_submission(context[1], code);
}

SECTION("raw_tp/io_uring_req_failed_event")
int io_uring_req_failed_event(void *record) {
    return report_submission(OF_EVENT(u64, record, req_failed__req), OF_EVENT(u8, record, req_failed__opcode));
}

GLOBAL int send_completion(u32 id, struct operation *operation, s32 result, u32 flags) {
    SCRATCH(s, id);
    if (!operation) return 0;
    struct call_fetch *fetch = fetch_of(operation->call.header.number, 0);
    if (!fetch) return 0;
    struct completion_record *record = FIXED_PART(completion_record, s);
    u8 more = operation->repeats && flags & CQE_MORE ? RECORD_FLAG_MORE : 0;
    *record = (struct completion_record){header_of(&operation->call.header, RECORD_KIND_COMPLETION, more, 0), operation->request, result, flags};
    __builtin_memcpy(s->variables, operation->call.args, sizeof operation->call.args);
    s->variables[CALL_INPUT_RESULT] = (s64)result;
    s->used = 0;
    // Only its own process's threads have its memory and its descriptors.
    if (result >= 0 && operation->copies_results && operation->process == current_pid_tgid() >> 32)
        run_program(s, id, program_of(fetch, &operation->call, MOMENT_SUCCESS), operation->known | 1 << CALL_INPUT_RESULT);
    submit(&record->header, sizeof *record + size_of_slots(s));
    return 0;
}

INLINE int report_completion(u64 ring, u64 request, u64 user_data, s32 result, u32 flags) {
    struct operation_key key = {ring, request ?: user_data, !request};
    // Another ring can post any word too, but does not say that more will follow.
    if (flags & CQE_NOTIFICATION || (!request && !(flags & CQE_MORE))) return PASS_ON;
    struct operation *operation = map_lookup(&operations, &key);
    if (!operation || operation->user_data != user_data) return PASS_ON;
    s32 id = claim_or_lose();
    if (id >= 0) send_completion(id, operation, result, flags), release_scratch(id);
    if (operation->repeats && flags & CQE_MORE) return PASS_ON;
    if (operation->repeats) map_delete(&operations, &(struct operation_key){ring, user_data, 1});
    map_delete(&operations, &key);
    return PASS_ON;
}

// Older kernels pass the fields of the completion, and newer ones the completion itself.
SECTION("raw_tp/io_uring_complete_by_fields")
int io_uring_complete_by_fields(u64 *context) {
    return report_completion(context[0], context[1], context[2], context[3], context[4]);
}

SECTION("raw_tp/io_uring_complete")
int io_uring_complete(u64 *context) {
    struct {
        u64 user_data;
        s32 result;
        u32 flags;
    } entry = {};
    read_kernel(&entry, sizeof entry, context[2]);
    return report_completion(context[0], context[1], entry.user_data, entry.result, entry.flags);
}

SECTION("raw_tp/io_uring_complete_event")
int io_uring_complete_event(void *record) {
    return report_completion(OF_EVENT(u64, record, complete__ctx), OF_EVENT(u64, record, complete__req),
                             OF_EVENT(u64, record, complete__user_data), OF_EVENT(s32, record, complete__res),
                             OF_EVENT(u32, record, complete__cflags));
}
