// Noticing the calls that put our breakpoints where they do harm, or take them from where they belong.
// ../mender.rs puts that right while the thread waits here.
#pragma once
#include "arch.h"
#include "descriptor.h"
#include "threads.h"

OFFSET(mm_struct__flags);
OFFSET(mm_struct__start_code);
OFFSET(mm_struct__end_code);
OFFSET(vm_area_struct__vm_file);

struct range {
    u64 start, end;
};

// The latest mappings of probed files that a process has made as data.
enum { DATA_MAPPINGS = 4 };
struct data_mappings {
    struct range ranges[DATA_MAPPINGS];
    u64 count;
};

// Each an enum mapping_call, by `call_index`.
struct map mapping_calls SECTION("maps") = {MAP_ARRAY, 4, sizeof(u64), 2 * NUMBERS, MMAPABLE};
// By the lower half of an inode's number, which an overlay leaves alone.
struct map probed_files SECTION("maps") = {MAP_HASH, sizeof(u32), 1, 0, 0};
struct map data_mappings SECTION("maps") = {MAP_LRU_HASH, sizeof(u32), sizeof(struct data_mappings), 0, 0};
struct map mending_requests SECTION("maps") = {MAP_RINGBUF};
// By CPU.
struct map mended SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct mending_progress), 0, MMAPABLE};

enum { PROT_WRITE = 2, PROT_EXEC = 4, MAP_SHARED = 1, MAP_ANONYMOUS = 0x20, MAP_DENYWRITE = 0x800 };
enum { MADV_DONTNEED = 4, MADV_DONTNEED_LOCKED = 24, EBUSY = 16 };

INLINE u64 own_memory(void) { return POINTER(current_task(), task_struct__mm); }

// Whether the kernel has put any uprobe in this process, and so looks for one at each breakpoint.
INLINE bool has_uprobes(void) {
    enum { MMF_HAS_UPROBES = 19 };
    return POINTER(own_memory(), mm_struct__flags) >> MMF_HAS_UPROBES & 1;
}

INLINE bool is_probed(u64 file) {
    u32 number = FIELD(u32, POINTER(file, file__f_inode), inode__i_ino);
    return map_lookup(&probed_files, &number);
}

// Such a process has our breakpoints in all of its threads, whichever of them are shown.
GLOBAL int is_in_traced_process(void) {
    u64 leader = POINTER(current_task(), task_struct__group_leader);
    if (settings.scope == SCOPE_KIND_SYSTEM) return visible_id(leader) && visible_id(leader) != settings.own_pid;
    return traced_thread(0) || find_thread(leader) || is_wanted(leader, 0);
}

// It may be a copy of a probed file, which its build-id would not tell.
GLOBAL int report_unprobed_code(u64 address) {
    if (settings.scope == SCOPE_KIND_SYSTEM) return 0;
    struct header ids = {.pid = visible_pid(current_task()), .tid = visible_id(current_task())};
    struct code_record record = {header_of(&ids, RECORD_KIND_UNPROBED_CODE, 0, 0), address};
    return send(&record.header, sizeof record);
}

static long await_mending(u32 index, struct mending_request *request) {
    u32 cpu = request->cpu;
    volatile struct mending_progress *progress = map_lookup(&mended, &cpu);
    return !progress || progress->served == request->time || monotonic_ns() - request->time > ERRAND_WAIT_NS;
}

static long await_time(u32 index, u64 *time) { return monotonic_ns() >= *time; }

// The scheduler owes ordinary threads a twentieth of each second. If the mender took that too, this
// thread would be run ahead of it. So the thread uses up its share here, where it reads nothing. It
// does so before it asks, since the scheduler charges the time after a wake-up to the woken thread.
GLOBAL int use_up_share(u32 cpu, u64 now) {
    struct mending_progress *progress = map_lookup(&mended, &cpu);
    if (!progress) return 0;
    u64 until = progress->rest_until;
    progress->unawaited = now;
    repeat(MOST_REPEATS, await_time, &until, 0);
    return 0;
}

// Where it has got ahead all the same, it uses up a whole share, or the mender would never catch up.
GLOBAL int notice_overtaking(void) {
    enum { ORDINARY_SHARE_NS = 50000000 };
    u32 cpu = current_cpu();
    struct mending_progress *progress = map_lookup(&mended, &cpu);
    if (!progress || progress->served >= progress->unawaited) return 0;
    progress->unawaited = 0, progress->rest_until = monotonic_ns() + ORDINARY_SHARE_NS;
    return __sync_fetch_and_add(&status.unmended_mappings, 1);
}

// This program cannot be preempted, so one of the two CPUs with a mender must be left to it.
// Returns whether the thread may hold the other.
INLINE bool claim_menders_cpu(void) {
    return settings.mender_cpus[0] != settings.mender_cpus[1] && !__sync_lock_test_and_set(&status.holds_a_mender, 1);
}

// A thread that may not wait on a mender's CPU loses it to that mender as the call returns.
GLOBAL int have_mended(u64 start, u64 end, u32 damage, u32 may_wait) {
    struct mending_request request = {monotonic_ns(), start, end, POINTER(own_memory(), mm_struct__start_code)};
    request.tid = visible_id(current_task()), request.cpu = current_cpu();
    request.damage = damage, request.has_uprobes = has_uprobes();
    // A link can outlast rtrace, and so the mender.
    bool would_wait = may_wait && !status.has_stopped;
    bool holds_mender = request.cpu == settings.mender_cpus[0] || request.cpu == settings.mender_cpus[1];
    bool waits = would_wait && (!holds_mender || claim_menders_cpu());
    if (would_wait && !waits) use_up_share(request.cpu, request.time);
    bool is_lost = ring_output(&mending_requests, &request, sizeof request, FORCE_WAKEUP);
    if (waits && !is_lost) repeat(MOST_REPEATS, await_mending, &request, 0);
    if (waits && holds_mender) publish(&status.holds_a_mender, 0);
    u32 cpu = request.cpu;
    struct mending_progress *progress = map_lookup(&mended, &cpu);
    // It is counted here, and so not by `notice_overtaking` too.
    if (is_lost && progress && progress->unawaited == request.time) progress->unawaited = 0;
    if (is_lost || !progress || (waits && progress->served != request.time))
        __sync_fetch_and_add(&status.unmended_mappings, 1);
    return 0;
}

GLOBAL int mend_data_mapping(u64 start, u64 end) {
    u32 process = current_pid_tgid() >> 32;
    struct data_mappings *known = map_lookup(&data_mappings, &process), all = {};
    if (known) all = *known;
    u64 next = all.count++ % DATA_MAPPINGS;
    PIN(next);
    if (next < DATA_MAPPINGS) all.ranges[next] = (struct range){start, end};
    map_update(&data_mappings, &process, &all, 0);
    return have_mended(start, end, DAMAGE_IN_DATA, 1);
}

// To split, grow or move a mapping makes the kernel set its breakpoints anew. Returns whether the
// range touches one of data.
GLOBAL int mend_changed_data(u64 start, u64 end, u32 call) {
    u32 process = current_pid_tgid() >> 32;
    struct data_mappings *known = map_lookup(&data_mappings, &process);
    if (!known) return 0;
    struct range touched = {~0ull, 0};
#pragma unroll
    for (u32 index = 0; index < DATA_MAPPINGS; index++) {
        struct range *range = &known->ranges[index];
        if (range->start >= end || range->end <= start) continue;
        if (call == MAPPING_CALL_UNMAP && range->start >= start && range->end <= end) {
            *range = (struct range){};
            continue;
        }
        touched.start = smaller(touched.start, range->start);
        touched.end = ~smaller(~touched.end, ~range->end);
    }
    if (touched.end) have_mended(touched.start, touched.end, DAMAGE_IN_DATA, 1);
    return touched.end != 0;
}

INLINE bool is_in_program(u64 start, u64 end) {
    u64 memory = own_memory();
    return start < POINTER(memory, mm_struct__end_code) && end > POINTER(memory, mm_struct__start_code);
}

static long note_file(void *task, void *mapping, u64 *file) {
    *file = POINTER((u64)mapping, vm_area_struct__vm_file);
    return 0;
}

GLOBAL int mend_discarded(u64 start, u64 end) {
    if (is_in_program(start, end)) return have_mended(start, end, DAMAGE_DISCARDED, 1);
    u64 file = 0;
    // The thread that has the lock on the mappings may need this CPU to release it.
    bool is_busy = find_mapping(current_typed_task(), start, note_file, &file, 0) == -EBUSY;
    if (is_busy || (file && is_probed(file))) have_mended(start, end, DAMAGE_DISCARDED, !is_busy);
    return 0;
}

GLOBAL int check_new_mapping(u64 start, u64 end, u32 access, u32 flags, s32 fd) {
    if (flags & (MAP_ANONYMOUS | MAP_SHARED)) return 0;
    if (!is_probed(file_of(fd))) return access & PROT_EXEC ? report_unprobed_code(start) : 0;
    // The last flag marks those of glibc's loader, which reads no code from them.
    if (access & (PROT_WRITE | PROT_EXEC) || flags & MAP_DENYWRITE || !has_uprobes()) return 0;
    return mend_data_mapping(start, end);
}

INLINE u64 end_of(u64 start, u64 size) { return (start + size + PAGE - 1) & ~(u64)(PAGE - 1); }

GLOBAL int check_mapping_call(u32 call, u64 result, u32 compat) {
    if (!is_in_traced_process()) return 0;
    notice_overtaking();
    u64 args[6];
    read_arguments(args, user_registers(), compat);
    if (compat) result = (u32)result;
    u64 start = call == MAPPING_CALL_MAP ? result : args[0], end = end_of(start, args[1]);
    // Before a new mapping is among the known ones, or it would be mended twice.
    u32 was_data = has_uprobes() && mend_changed_data(start, end, call), advice = args[2];
    if (call == MAPPING_CALL_MAP) check_new_mapping(start, end, args[2], args[3], args[4]);
    if (!has_uprobes()) return 0;
    if (call == MAPPING_CALL_REMAP) start = result, end = end_of(result, args[2]);
    if (call == MAPPING_CALL_REMAP && was_data) mend_data_mapping(start, end);
    if (call == MAPPING_CALL_ADVISE && (advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED))
        mend_discarded(start, end);
    bool may_be_code = call == MAPPING_CALL_REMAP || (call == MAPPING_CALL_PROTECT && args[2] & PROT_EXEC);
    if (may_be_code && was_data) have_mended(start, end, DAMAGE_DISCARDED, 1);
    if (may_be_code && is_in_program(start, end)) have_mended(start, end, DAMAGE_IN_MOVED_CODE, 1);
    return 0;
}

// At the exit of every task's calls.
INLINE void follow_mappings(s64 result) {
    void *task = current_typed_task();
    bool compat = in_compat_call(task);
    u32 index = call_index(((const volatile struct registers *)typed_registers(task))->number, compat);
    u64 *call = map_lookup(&mapping_calls, &index);
    if (call && *call && !has_failed(compat ? (s32)result : result)) check_mapping_call(*call, result, compat);
}
