// The operations of io_uring that are in progress, and which of them a completion belongs to.
//
// The kernel names the request only for its last completion, and only if that fits in the ring. The
// others come with nothing but the user's own word, which any number of operations may share.
#pragma once
#include "calls.h"

OFFSET(io_kiocb__flags);
OFFSET(io_kiocb__cqe__user_data);
OFFSET(io_kiocb__cqe__res);
OFFSET(io_kiocb__comp_list);
OFFSET(io_kiocb__poll_refs);
OFFSET(io_kiocb__ctx);
OFFSET(io_kiocb__work);
OFFSET(io_worker__cur_work);
OFFSET(task_struct__worker_private);
OFFSET(io_ring_ctx__submit_state__compl_reqs__first);
OFFSET(io_ring_ctx__submit_state__compl_reqs__last);

enum { SQE_FIXED_FILE = 1, SQE_DRAIN = 2, SQE_BUFFER_SELECT = 32, SQE_SKIP_SUCCESS = 64 };
enum { CQE_MORE = 2, CQE_NOTIFICATION = 8 };
enum { URING_POLL_ADD = 6, URING_TIMEOUT = 11, URING_CLOSE = 19, ETIME = 62 };
// A ring takes no more entries at once.
enum { LONGEST_BATCH = 1 << 15 };
enum { ONLY_IF_NEW = 1, NAMESAKES = 8, POLL_OWNERS = (1 << 30) - 1 };

// A ring, and a request or a user's word.
struct ring_key {
    u64 ring, value;
};

struct operation {
    struct entry_record call;
    u64 request, user_data;
    struct entry_options options;
    u32 process; // as the first pid namespace numbers it
    u32 file_index;
    u8 flags;
    u8 known; // a bit for each argument that may be followed
    u8 repeats;
    u8 copies_results;
    u8 has_arguments;
    u8 is_shown;
    // It waits for earlier operations, which may yet fill the buffer that it sends.
    u8 sends_later;
    // From now on it runs only while it owns its poll.
    u8 is_polled;
    // One more than its place among its namesakes. Zero if it is not among them.
    u8 place;
};

// The operations that share a user's word.
struct namesakes {
    u64 requests[NAMESAKES];
    // Those that found no place, and whether any of them has been a selected one.
    u64 others, has_selected_others;
};

struct completion {
    u64 ring, request, user_data;
    s32 result;
    u32 flags;
};

// The operations that a completion could be of.
struct suspects {
    u64 request;
    u32 count, code, is_any_shown, has_unlisted, pid, tid;
};

// A request can lead a second batch: to be issued again, or only to be freed, if its worker was the
// last to let go of it. Its flags have changed by then. So they and the batch's end tell the two apart.
struct mark {
    u64 next, last, flags_of_first;
};

// An operation that succeeds without a completion stays until its request is used again.
struct map operations SECTION("maps") = {MAP_LRU_HASH, sizeof(struct ring_key), sizeof(struct operation), 0, 0};
struct map namesakes SECTION("maps") = {MAP_LRU_HASH, sizeof(struct ring_key), sizeof(struct namesakes), 0, 0};
// By a batch's first request, how far the search of that batch has come. By zero, that the ring has been drained.
struct map marks SECTION("maps") = {MAP_LRU_HASH, sizeof(struct ring_key), sizeof(struct mark), 0, 0};

GLOBAL int join_namesakes(struct operation *operation, u64 ring, u32 is_selected) {
    if (!operation) return 0;
    struct ring_key key = {ring, operation->user_data};
    struct namesakes none = {};
    map_update(&namesakes, &key, &none, ONLY_IF_NEW);
    struct namesakes *all = map_lookup(&namesakes, &key);
    if (!all) return 0;
    for (u32 index = 0; index < NAMESAKES; index++) {
        if (all->requests[index]) continue;
        all->requests[index] = operation->request;
        operation->place = index + 1;
        return 0;
    }
    if (is_selected) all->has_selected_others = 1;
    __sync_fetch_and_add(&all->others, 1);
    operation->place = NAMESAKES + 1;
    return 0;
}

GLOBAL int forget_operation(u64 ring, u64 request) {
    struct ring_key key = {ring, request};
    struct operation *operation = map_lookup(&operations, &key);
    if (!operation) return 0;
    struct ring_key word = {ring, operation->user_data};
    u64 place = operation->place;
    map_delete(&operations, &key);
    struct namesakes *all = place ? map_lookup(&namesakes, &word) : 0;
    if (!all) return 0;
    if (place > NAMESAKES) __sync_fetch_and_add(&all->others, -1);
    else all->requests[(place - 1) % NAMESAKES] = 0;
    u64 left = all->others;
    for (u32 index = 0; index < NAMESAKES; index++) left |= all->requests[index];
    if (!left) map_delete(&namesakes, &word);
    return 0;
}

INLINE bool may_have_made(struct operation *operation, struct completion *done) {
    u64 request = operation->request;
    if (!operation->repeats || !(done->flags & CQE_MORE))
        return FIELD(s32, request, io_kiocb__cqe__res) == done->result && settings.names_all_operations;
    if ((operation->call.header.number == URING_TIMEOUT) != (done->result == -ETIME)) return 0;
    return !operation->is_polled || FIELD(u32, request, io_kiocb__poll_refs) & POLL_OWNERS;
}

GLOBAL int consider(struct suspects *suspects, struct completion *done, u64 request) {
    if (!suspects || !done || !request) return 0;
    struct operation *operation = map_lookup(&operations, &(struct ring_key){done->ring, request});
    if (!operation || !may_have_made(operation, done)) return 0;
    struct header *header = &operation->call.header;
    suspects->code = suspects->count && suspects->code != header->number ? OPERATION_CODE_UNKNOWN : header->number;
    suspects->count++, suspects->request = request, suspects->is_any_shown |= operation->is_shown;
    suspects->pid = header->pid, suspects->tid = header->tid;
    return 0;
}

GLOBAL int find_suspects(struct suspects *suspects, struct completion *done) {
    if (!suspects || !done) return 0;
    struct namesakes *all = map_lookup(&namesakes, &(struct ring_key){done->ring, done->user_data});
    if (!all) return 0;
    for (u32 index = 0; index < NAMESAKES; index++) consider(suspects, done, all->requests[index]);
    if (all->others) {
        suspects->code = OPERATION_CODE_UNKNOWN, suspects->request = 0, suspects->has_unlisted = 1;
        suspects->is_any_shown |= all->has_selected_others;
    }
    if (suspects->count > 1) suspects->request = 0;
    return 0;
}

struct batch_search {
    u64 ring, next, user_data, found;
    s32 result;
};

static long search_batch(u32 index, struct batch_search *search) {
    u64 request = search->next - offset_io_kiocb__comp_list;
    if (!search->next) return 1;
    search->next = POINTER(request, io_kiocb__comp_list);
    if (POINTER(request, io_kiocb__cqe__user_data) != search->user_data) return 0;
    if (FIELD(s32, request, io_kiocb__cqe__res) != search->result) return 0;
    // A request's flags start with those of its entry.
    if (FIELD(u8, request, io_kiocb__flags) & SQE_SKIP_SUCCESS) return 0;
    search->found = request;
    // One that is not in progress may have been posted while there was room. It stands only if no other fits.
    return map_lookup(&operations, &(struct ring_key){search->ring, request}) ? 1 : 0;
}

// A worker thread posts the completion of its own request, outside of any batch.
INLINE u64 find_in_worker(struct completion *done) {
    u64 worker = POINTER(current_task(), task_struct__worker_private);
    u64 request = POINTER(worker, io_worker__cur_work) - offset_io_kiocb__work;
    bool fits = POINTER(request, io_kiocb__ctx) == done->ring && FIELD(s32, request, io_kiocb__cqe__res) == done->result;
    return fits && POINTER(request, io_kiocb__cqe__user_data) == done->user_data && !(done->flags & CQE_MORE) ? request : 0;
}

// The kernel posts a batch of finished requests in order, so each that overflows comes after the last one.
GLOBAL int find_in_batch(struct completion *done) {
    if (!done) return 0;
    u64 first = POINTER(done->ring, io_ring_ctx__submit_state__compl_reqs__first);
    if (!first) return 0;
    struct ring_key key = {done->ring, first - offset_io_kiocb__comp_list};
    struct mark now = {first, POINTER(done->ring, io_ring_ctx__submit_state__compl_reqs__last), FIELD(u32, key.value, io_kiocb__flags)};
    struct mark *kept = map_lookup(&marks, &key);
    if (kept && kept->last == now.last && kept->flags_of_first == now.flags_of_first) now.next = kept->next;
    struct batch_search search = {done->ring, now.next, done->user_data, 0, done->result};
    repeat(LONGEST_BATCH, search_batch, &search, 0);
    done->request = search.found, now.next = search.next;
    if (map_lookup(&operations, &(struct ring_key){done->ring, search.found})) map_update(&marks, &key, &now, 0);
    return 0;
}
