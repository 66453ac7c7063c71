// Reporting the operations of io_uring. One completes in whatever task or interrupt gets to it, so
// it is known by its request, and these programs have scratch space and rings of their own.
#pragma once
#include "operations.h"
#include "probes.h"

OFFSET(io_kiocb__opcode);
OFFSET(io_ring_ctx__flags);
OFFSET(io_ring_ctx__sq_array);
OFFSET(io_ring_ctx__sq_sqes);
OFFSET(io_ring_ctx__sq_entries);
OFFSET(io_ring_ctx__cached_sq_head);
OFFSET(io_ring_ctx__submit_state__link__head);
OFFSET(trace_event_raw_io_uring_submit_req__req);
OFFSET(trace_event_raw_io_uring_req_failed__req);
OFFSET(trace_event_raw_io_uring_req_failed__opcode);
OFFSET(trace_event_raw_io_uring_complete__ctx);
OFFSET(trace_event_raw_io_uring_complete__req);
OFFSET(trace_event_raw_io_uring_complete__user_data);
OFFSET(trace_event_raw_io_uring_complete__res);
OFFSET(trace_event_raw_io_uring_complete__cflags);
OFFSET(trace_event_raw_io_uring_cqe_overflow__ctx);
OFFSET(trace_event_raw_io_uring_cqe_overflow__user_data);
OFFSET(trace_event_raw_io_uring_cqe_overflow__res);
OFFSET(trace_event_raw_io_uring_cqe_overflow__cflags);

struct queue_entry {
    u8 code, flags;
    u16 priority;
    s32 fd;
    u64 offset, address;
    u32 length, own_flags;
    u64 user_data;
    u16 buffer, personality;
    u32 file_index;
    // A field at the end is read as a whole word.
    u64 rest[3];
};

struct map operation_fields SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct operation_fields), 256, MMAPABLE};

enum { SETUP_SQE128 = 1 << 10, SETUP_NO_SQARRAY = 1 << 16, ENTRY_SIZE = 64, FD_OFFSET = 4, DATA_ARGUMENT = 1 };

// A ring's polling thread, or one of its workers.
INLINE bool is_ring_thread(void) { return FIELD(u32, current_task(), task_struct__flags) & PF_IO_WORKER; }

// Such a thread is not followed, so it goes by its process.
INLINE bool is_submitter_traced(void) {
    if (!passes_filters()) return 0;
    if (!is_ring_thread()) return traced_thread(0);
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
    if (fields->may_be_direct) operation->file_index = entry->file_index;
    // Such a number is an index into the ring's own table, and no descriptor.
    u32 has_no_fd = (entry->flags & SQE_FIXED_FILE) | (entry->code == URING_CLOSE ? operation->file_index : 0);
    u32 hidden_offset = has_no_fd ? FD_OFFSET : ENTRY_SIZE;
    for (u32 index = 0; index < 6; index++) {
        // Written without branches, each of which would double the verifier's work.
        u64 half = 4 * (fields->sizes[index] & 15), differs = (fields->offsets[index] ^ hidden_offset) & 0xff;
        operation->call.args[index] = entry_word(entry, fields->offsets[index]) & ((1ull << half << half) - 1);
        operation->known |= (differs + 0xff) >> 8 << index;
    }
    operation->repeats = (entry_word(entry, fields->repeat_offset) & fields->repeat_bits) != 0;
    operation->copies_results = !(entry->flags & SQE_BUFFER_SELECT) && !operation->file_index;
    operation->sends_later &= fields->sends_data;
    // Its address is then not that of the data.
    if (fields->sends_data && (entry->flags & SQE_BUFFER_SELECT || entry->priority & fields->vector_bits))
        operation->known &= ~(1 << DATA_ARGUMENT);
    operation->options = (struct entry_options){entry->own_flags, entry->priority, entry->buffer, entry->personality};
    return 1;
}

INLINE struct submission_record *describe_submission(struct scratch *s, struct operation *operation) {
    struct submission_record *record = FIXED_PART(submission_record, s);
    __builtin_memcpy(record->args, operation->call.args, sizeof record->args);
    copy_comm(record->comm, current_typed_task());
    record->request = operation->request, record->user_data = operation->user_data;
    record->file_index = operation->file_index, record->flags = operation->flags, record->options = operation->options;
    s->used = 0;
    return record;
}

// Returns whether it was sent.
INLINE int send_submission(u32 id, struct operation *operation) {
    SCRATCH(s, id);
    struct call_fetch *fetch = fetch_of(operation->call.header.number, 0);
    if (!fetch) return 0;
    struct submission_record *record = describe_submission(s, operation);
    __builtin_memcpy(s->variables, operation->call.args, sizeof record->args);
    s->variables[CALL_INPUT_SENDS_LATER] = 0;
    run_program(s, id, program_of(fetch, &operation->call, MOMENT_ENTRY), operation->known | operation->sends_later << CALL_INPUT_SENDS_LATER);
    if (fetch->stack_copying && !is_ring_thread()) {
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

INLINE bool is_operation_selected(u32 code) {
    struct call_fetch *fetch = fetch_of(code, 0);
    return fetch && fetch->is_selected;
}

// Whether the entry comes after another in a chain, or may be held back by a drain.
GLOBAL int waits_for_others(u64 ring, u32 flags) {
    struct ring_key key = {ring, 0};
    if (flags & SQE_DRAIN) map_update(&marks, &key, &(struct mark){}, 0);
    return POINTER(ring, io_ring_ctx__submit_state__link__head) || map_lookup(&marks, &key);
}

INLINE void read_operation(struct operation *operation, u64 ring, u8 code) {
    struct queue_entry entry = {};
    read_kernel(&entry, ENTRY_SIZE, taken_entry(ring, 1));
    // A long entry can take two places.
    if (entry.code != code || entry.user_data != operation->user_data) read_kernel(&entry, ENTRY_SIZE, taken_entry(ring, 2));
    operation->call.header.pid = visible_pid(current_task()), operation->call.header.tid = visible_id(current_task());
    operation->call.header.number = code, operation->process = current_pid_tgid() >> 32;
    operation->is_polled = code == URING_POLL_ADD;
    if (entry.code != code || entry.user_data != operation->user_data) return;
    operation->flags = entry.flags, operation->sends_later = waits_for_others(ring, entry.flags) != 0;
    take_arguments(operation, &entry);
    operation->has_arguments = !is_compat_code(user_registers());
    if (!operation->has_arguments) operation->known = operation->sends_later = operation->copies_results = 0;
}

// Returns whether its submitter is traced.
GLOBAL int start_request(u64 ring, u64 request) {
    // What is kept of the request's last use is out of date, whoever uses it now.
    struct ring_key key = {ring, request};
    if (map_lookup(&marks, &key)) map_delete(&marks, &key);
    if (!is_submitter_traced()) return 0;
    forget_operation(ring, request);
    return 1;
}

// The operation is not on the stack while values are copied, for which Linux 6.1 would have no room.
GLOBAL int keep_operation(u64 ring, u64 request, u32 code, u32 is_needed) {
    struct operation operation = {.request = request, .user_data = POINTER(request, io_kiocb__cqe__user_data)};
    read_operation(&operation, ring, code);
    // The others are kept too where their completions could be taken for those of a selected one.
    bool is_named = operation.repeats || settings.names_all_operations;
    if (is_named) join_namesakes(&operation, ring, is_needed);
    if (is_needed || is_named) map_update(&operations, &(struct ring_key){ring, request}, &operation, 0);
    return 0;
}

INLINE int report_submission(u64 request, u8 code, bool has_failed) {
    struct ring_key key = {POINTER(request, io_kiocb__ctx), request};
    if (!start_request(key.ring, request)) return PASS_ON;
    bool is_selected = is_operation_selected(code);
    keep_operation(key.ring, request, code, is_selected || has_failed);
    s32 id = is_selected ? claim_or_lose() : -1;
    if (id < 0) return PASS_ON;
    // The kernel has not issued it yet, so nothing completes it meanwhile.
    struct operation *operation = map_lookup(&operations, &key);
    if (operation) operation->is_shown = send_submission(id, operation);
    else count_lost(1);
    release_scratch(id);
    return PASS_ON;
}

// The programs whose names end in `_event` are for the trace events, whose context is their record.
#define OF_EVENT(type, record, name) FIELD(type, (u64)(record), trace_event_raw_io_uring_##name)

SECTION("raw_tp/io_uring_submit")
int io_uring_submit(u64 *context) { return report_submission(context[0], FIELD(u8, context[0], io_kiocb__opcode), 0); }

SECTION("raw_tp/io_uring_submit_event")
int io_uring_submit_event(void *record) {
    u64 request = OF_EVENT(u64, record, submit_req__req);
    return report_submission(request, FIELD(u8, request, io_kiocb__opcode), 0);
}

// One that cannot be prepared is not reported as submitted, but does complete. The request's own
// code is cleared if the kernel does not know it.
SECTION("raw_tp/io_uring_req_failed")
int io_uring_req_failed(u64 *context) {
    u8 code = 0;
    read_kernel(&code, sizeof code, context[0]);
    return report_submission(context[1], code, 1);
}

SECTION("raw_tp/io_uring_req_failed_event")
int io_uring_req_failed_event(void *record) {
    return report_submission(OF_EVENT(u64, record, req_failed__req), OF_EVENT(u8, record, req_failed__opcode), 1);
}

// If the kernel skips this, the operation only stays a suspect for more completions.
SECTION("raw_tp/io_uring_poll_arm")
int io_uring_poll_arm(u64 *context) {
    struct operation *operation = map_lookup(&operations, &(struct ring_key){POINTER(context[0], io_kiocb__ctx), context[0]});
    if (operation) operation->is_polled = 1;
    return PASS_ON;
}

INLINE void send_completion(struct scratch *s, u32 id, struct operation *operation, struct completion *done, bool is_last) {
    struct call_fetch *fetch = fetch_of(operation->call.header.number, 0);
    if (!fetch) return;
    struct completion_record *record = FIXED_PART(completion_record, s);
    struct header header = header_of(&operation->call.header, RECORD_KIND_COMPLETION, is_last ? 0 : RECORD_FLAG_MORE, 0);
    *record = (struct completion_record){header, operation->request, done->result, done->flags};
    __builtin_memcpy(s->variables, operation->call.args, sizeof operation->call.args);
    s->variables[CALL_INPUT_RESULT] = (s64)done->result;
    s->used = 0;
    // Only its own process's threads have its memory and its descriptors. The next in a chain has not run yet.
    if ((operation->sends_later || (done->result >= 0 && operation->copies_results)) && operation->process == current_pid_tgid() >> 32) {
        u32 program = program_of(fetch, &operation->call, operation->sends_later ? MOMENT_RETRY : MOMENT_SUCCESS);
        run_program(s, id, program, operation->known | 1 << CALL_INPUT_RESULT);
    }
    submit(&record->header, sizeof *record + size_of_slots(s));
}

// Returns whether the operation is known.
GLOBAL int complete_operation(struct completion *done, u32 is_request_given) {
    if (!done) return 0;
    struct operation *operation = map_lookup(&operations, &(struct ring_key){done->ring, done->request});
    // Only a poll's word can be changed. Any other request has been used again, by a thread that is not traced.
    if (!operation || (operation->user_data != done->user_data && operation->call.header.number != URING_POLL_ADD)) return 0;
    bool is_last = is_request_given || !(operation->repeats && done->flags & CQE_MORE);
    s32 id = operation->is_shown ? claim_or_lose() : -1;
    if (id >= 0) {
        SCRATCH(s, id);
        send_completion(s, id, operation, done, is_last);
        release_scratch(id);
    }
    if (is_last) forget_operation(done->ring, done->request);
    return 1;
}

// For an operation that was submitted before the trace, or that cannot be told from its namesakes.
GLOBAL int complete_stranger(struct completion *done, struct suspects *suspects) {
    if (!done || !suspects) return 0;
    if (!suspects->count) {
        if (!is_submitter_traced()) return 0;
        suspects->code = done->request ? FIELD(u8, done->request, io_kiocb__opcode) : OPERATION_CODE_UNKNOWN;
        suspects->pid = visible_pid(current_task()), suspects->tid = visible_id(current_task());
    }
    s32 id = suspects->is_any_shown || is_operation_selected(suspects->code) ? claim_or_lose() : -1;
    if (id < 0) return 0;
    SCRATCH(s, id);
    // No request has so low an address, and nothing else has this scratch space meanwhile.
    u64 request = id + 1;
    struct header ids = {.pid = suspects->pid, .tid = suspects->tid};
    struct submission_record *start = FIXED_PART(submission_record, s);
    *start = (struct submission_record){.request = request, .user_data = done->user_data};
    start->header = header_of(&ids, RECORD_KIND_SUBMISSION, RECORD_FLAG_ENTERED_EARLIER, suspects->code);
    copy_comm(start->comm, current_typed_task());
    if (submit(&start->header, sizeof *start)) {
        struct completion_record *end = FIXED_PART(completion_record, s);
        *end = (struct completion_record){header_of(&ids, RECORD_KIND_COMPLETION, 0, 0), request, done->result, done->flags};
        submit(&end->header, sizeof *end);
    }
    release_scratch(id);
    return 0;
}

INLINE int report_completion(u64 ring, u64 request, u64 user_data, s32 result, u32 flags) {
    struct completion done = {ring, request, user_data, result, flags};
    struct suspects suspects = {};
    // Another ring can post any word too, but does not say that more will follow.
    if (flags & CQE_NOTIFICATION || (!request && !(flags & CQE_MORE))) return PASS_ON;
    if (!request) find_suspects(&suspects, &done), done.request = suspects.request;
    if (!complete_operation(&done, request != 0)) complete_stranger(&done, &suspects);
    return PASS_ON;
}

// The ring is full, and the kernel keeps the completion aside until there is room.
INLINE int report_overflow(u64 ring, u64 user_data, s32 result, u32 flags) {
    struct completion done = {ring, 0, user_data, result, flags};
    struct suspects suspects = {};
    if (flags & CQE_NOTIFICATION) return PASS_ON;
    if (is_ring_thread()) done.request = find_in_worker(&done);
    if (!done.request) find_in_batch(&done);
    bool is_found = done.request;
    if (!is_found) find_suspects(&suspects, &done), done.request = suspects.request;
    if (complete_operation(&done, is_found)) return PASS_ON;
    // Otherwise another ring has posted it. But where a request's can overflow outside of any batch, the
    // request may predate the trace, or a namesake with the same result may have been taken for it.
    bool may_be_of_request = is_found || suspects.count || suspects.has_unlisted || settings.names_all_operations;
    if (may_be_of_request || flags & CQE_MORE) complete_stranger(&done, &suspects);
    return PASS_ON;
}

SECTION("raw_tp/io_uring_overflow")
int io_uring_overflow(u64 *context) { return report_overflow(context[0], context[1], context[2], context[3]); }

SECTION("raw_tp/io_uring_overflow_event")
int io_uring_overflow_event(void *record) {
    return report_overflow(OF_EVENT(u64, record, cqe_overflow__ctx), OF_EVENT(u64, record, cqe_overflow__user_data),
                           OF_EVENT(s32, record, cqe_overflow__res), OF_EVENT(u32, record, cqe_overflow__cflags));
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
