// Reporting the hits of our own probes. Each program returns 0, so that perf takes no sample.
#pragma once
#include "fetch.h"
#include "links.h"
#include "returns.h"
#include "stack.h"
#include "threads.h"

OFFSET(task_struct__real_parent);
OFFSET(task_struct__utask);
OFFSET(uprobe_task__vaddr);
OFFSET(uprobe_dispatch_data__tu);
OFFSET(uprobe_dispatch_data__bp_addr);
OFFSET(trace_uprobe__filename);
OFFSET(trace_uprobe__offset);

// Sites are numbered from 1 here, so that 0 ends a list.
struct map sites SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct site), 0, MMAPABLE};
// The first site of each instruction that shares its trace event with others.
struct map places SECTION("maps") = {MAP_HASH, sizeof(struct place_key), 4, 0, 0};

// More than a plan has events.
enum { MOST_SITES_AT_A_PLACE = 8192 };

struct visit {
    void *context;
    u64 address;
    u32 pid, tid;
    u32 id; // of the scratch space
    u32 site;
};

// Until its exec, the process that we launch is part of rtrace.
INLINE bool is_still_ours(u64 task, u32 tid) {
    return tid == settings.launched_pid && OF_TASK(u32, current_typed_task(), flags) & PF_FORKNOEXEC &&
           visible_pid(POINTER(task, task_struct__real_parent)) == settings.own_pid;
}

// Also notes the thread's ids.
INLINE bool is_hit_wanted(struct visit *visit) {
    if (!status.has_started || status.has_stopped) return 0;
    u64 task = current_task(), ids = current_pid_tgid();
    visit->pid = settings.pid_namespace ? visible_pid(task) : ids >> 32;
    visit->tid = settings.pid_namespace ? visible_id(task) : ids;
    if (is_still_ours(task, visit->tid) || !passes_filters()) return 0;
    if (settings.scope == SCOPE_KIND_SYSTEM) return visit->pid && !is_listed(LISTING_EXCLUDED, visit->pid);
    return !settings.checks_threads || traced_thread(1);
}

INLINE int is_taken(u32 id) {
    SCRATCH(s, id);
    return __sync_lock_test_and_set(&s->is_claimed, 1);
}

static long try_next_scratch(u32 index, u32 *id) {
    if (index == settings.scratch_count) return 0;
    *id = (*id + 1) % settings.scratch_count;
    return is_taken(*id) ? 0 : 1;
}

GLOBAL int claim_other_scratch(u32 id) {
    // The count includes the try that succeeds, so only one more than there are tells a failure.
    long tries = repeat(settings.scratch_count + 1, try_next_scratch, &id, 0);
    return tries > settings.scratch_count ? -1 : id;
}

// A hit can sleep or be preempted, so its scratch space is its own and not its CPU's.
// Returns -1 if all are taken.
INLINE int claim_scratch(void) {
    u32 first = current_cpu() * settings.scratches_per_cpu % settings.scratch_count;
    return is_taken(first) ? claim_other_scratch(first) : first;
}

// How many hits this one stands for, or 0 if it is not picked.
INLINE u64 pick(struct site *site) {
    if (site->period == 1) return 1;
    struct site *counter = map_lookup(&sites, &site->counting_site);
    if (!counter) return 0;
    u64 hits = __sync_fetch_and_add(&counter->hits, 1) + 1;
    if (site->period) return hits % site->period ? 0 : site->period;
    u64 now = monotonic_ns(), due = counter->next_time;
    if (now < due || __sync_val_compare_and_swap(&counter->next_time, due, now + site->interval) != due) return 0;
    return __sync_lock_test_and_set(&counter->hits, 0);
}

INLINE void copy_kernel_chain(struct scratch *s, void *context, u64 size) {
    struct slot_header *at = open_slot(s, settings.stack_room);
    PIN(size);
    if (!at || size > PAGE) return;
    long copied = kernel_stack(context, at + 1, size, 0);
    if (copied > 0) close_slot(s, at, (struct slot_header){0, copied, SLOT_KIND_KERNEL_CHAIN});
}

GLOBAL int send_hit(u32 id, u32 number, u32 has_stack) {
    SCRATCH(s, id);
    struct site *site = map_lookup(&sites, &number);
    if (!site) return 0;
    if (has_stack) copy_stack(id, site->stack_copying, site->stack_size);
    struct hit_record *record = FIXED_PART(hit_record, s);
    record->header.flags &= RECORD_FLAG_DEBUGGED;
    record->header.cpu = current_cpu();
    record->header.number = number - 1;
    record->blind_losses = status.blind_losses;
    // A call's duration leaves out the copying at both of its ends.
    if (site->pairing != PAIRING_CLOSES) record->header.time = monotonic_ns();
    u64 size = sizeof *record + size_of_slots(s);
    if (site->pairing && s->has_frame) send_paired(s, site, record, size);
    else if (!put_in_ring(&record->header, size)) count_lost(1);
    return 0;
}

struct map semaphore_requests SECTION("maps") = {MAP_RINGBUF};

// Unlike the usual read, this one lets other threads run on the CPU.
INLINE u32 semaphore_at(u64 address) {
    u16 count = 0;
    read_task(&count, sizeof count, address, current_typed_task(), 0);
    return count;
}

static long await_semaphore(u32 index, struct semaphore_request *request) {
    return semaphore_at(request->address) != request->count || monotonic_ns() - request->time > ERRAND_WAIT_NS;
}

// Has errands.rs raise it, before the code that tests it can run.
GLOBAL int raise_semaphore(u64 address, u64 breakpoint, u32 tid) {
    if (!settings.raises_semaphores || (u8)semaphore_at(breakpoint) != BREAKPOINT_START) return 0;
    struct semaphore_request request = {monotonic_ns(), address, tid, semaphore_at(address)};
    if (!ring_output(&semaphore_requests, &request, sizeof request, FORCE_WAKEUP))
        repeat(MOST_REPEATS, await_semaphore, &request, 0);
    if (semaphore_at(address) == request.count) __sync_fetch_and_add(&status.unraised_semaphores, 1);
    return 0;
}

static long await_room(u32 index, u64 *since) {
    enum { UNREAD_BYTES = 0, RING_SIZE = 1 };
    u32 ring = current_cpu() % settings.ring_count;
    if (status.has_stopped || ring_query(ring_at(ring), UNREAD_BYTES) < ring_query(ring_at(ring), RING_SIZE) / 2) return 1;
    if (!*since) *since = monotonic_ns();
    if (monotonic_ns() - *since > ERRAND_WAIT_NS) return status.has_stalled_reader = 1;
    return semaphore_at(user_registers()->sp), 0;
}

// One lost record would spoil the whole answer, so a thread that allocates faster than rtrace reads is held up.
GLOBAL int allocation_wants_stack(u32 id, u32 number) {
    if (!settings.has_allocations) return 1;
    SCRATCH(s, id);
    struct site *site = map_lookup(&sites, &number);
    if (!site) return 0;
    u64 size = s->variables[site->size_inputs[0] % 32], since = 0;
    if (site->size_inputs[0] != site->size_inputs[1]) size *= s->variables[site->size_inputs[1] % 32];
    if (!status.has_stalled_reader) repeat(MOST_REPEATS, await_room, &since, 0);
    return !site->bytes_per_stack || random_number() % site->bytes_per_stack < size;
}

enum { HIT_INPUTS = (1ull << sizeof(struct registers) / 8) - 1 | 1ull << PROBED_ADDRESS };

static long visit_site(u32 index, struct visit *visit) {
    SCRATCH(s, visit->id);
    u32 number = visit->site;
    struct site *site = map_lookup(&sites, &number);
    if (!site) return 1;
    visit->site = site->next;
    if (settings.raises_semaphores && site->semaphore_distance) {
        raise_semaphore(visit->address + site->semaphore_distance, visit->address + site->breakpoint_distance, visit->tid);
        return visit->site ? 0 : 1;
    }
    if (settings.links_each_process && site->awaits_links) {
        await_links(visit->pid, visit->tid, visit->address);
        return visit->site ? 0 : 1;
    }
    struct hit_record *record = FIXED_PART(hit_record, s);
    if (site->pairing == PAIRING_CLOSES) record->header.time = monotonic_ns();
    record->period = pick(site);
    s->used = 0;
    bool has_stack = site->stack_copying;
    if (settings.has_allocations && site->is_allocation) has_stack &= allocation_wants_stack(visit->id, number);
    if (record->period && run_program(s, visit->id, site->program, HIT_INPUTS)) {
        if (has_stack) copy_interpreted_frames(s, visit->id);
        if (settings.is_in_kernel && settings.stack_room && site->stack_copying)
            copy_kernel_chain(s, visit->context, 8 * site->kernel_frames);
        send_hit(visit->id, number, has_stack);
    }
    return visit->site ? 0 : 1;
}

// A trace event with one place has that place's first site as its cookie.
INLINE int report_hit(const volatile u64 *registers, struct visit *visit, struct place_key *place) {
    u32 *first = visit->site ? &visit->site : map_lookup(&places, place);
    s32 id = first ? claim_scratch() : -1;
    struct scratch *s = map_lookup(&scratches, &id);
    if (!first || !s) {
        __sync_fetch_and_add(&status.blind_losses, 1);
        count_lost(1);
        return 0;
    }
    visit->site = *first;
    visit->id = id;
#pragma unroll
    for (u32 index = 0; index < sizeof(struct registers) / 8; index++) s->variables[index] = registers[index];
    void *task = current_typed_task();
    u8 flags = !settings.is_in_kernel && OF_TASK(u32, task, ptrace) ? RECORD_FLAG_DEBUGGED : 0;
    struct hit_record *record = FIXED_PART(hit_record, s);
    record->header = (struct header){RECORD_KIND_HIT, flags, .pid = visit->pid, .tid = visit->tid};
    record->address = s->variables[PROBED_ADDRESS] = visit->address;
    copy_comm(record->comm, task);
    repeat(MOST_SITES_AT_A_PLACE, visit_site, visit, 0);
    publish(&s->is_claimed, 0);
    return 0;
}

SECTION("kprobe/on_uprobe")
int on_uprobe(struct registers *registers) {
    struct visit visit = {.context = registers, .site = attach_cookie(registers)};
    if (!is_hit_wanted(&visit)) return 0;
    // While a trace event's handler runs, the kernel keeps what it knows of the probe here.
    u64 dispatch = *(u64 *)(OF_TASK(void *, current_typed_task(), utask) + offset_uprobe_task__vaddr);
    visit.address = POINTER(dispatch, uprobe_dispatch_data__bp_addr);
    struct place_key place = {};
    if (!visit.site) {
        u64 probe = POINTER(dispatch, uprobe_dispatch_data__tu);
        place.position = POINTER(probe, trace_uprobe__offset);
        read_kernel_string(place.file, sizeof place.file, POINTER(probe, trace_uprobe__filename) + PATH_PREFIX);
    }
    return report_hit((u64 *)registers, &visit, &place);
}

SECTION("kprobe/on_uprobes")
int on_uprobes(struct registers *registers) {
    struct visit visit = {.context = registers, .site = attach_cookie(registers)};
    if (!is_hit_wanted(&visit)) return 0;
    visit.address = probed_function(registers);
    return report_hit((u64 *)registers, &visit, &(struct place_key){});
}

SECTION("kprobe/on_kprobe")
int on_kprobe(struct registers *registers) {
    u64 cookie = attach_cookie(registers);
    struct visit visit = {.context = registers, .site = cookie};
    if (!is_hit_wanted(&visit)) return 0;
    // The kernel gives no function for a probe at an offset.
    visit.address = probed_function(registers) ?: probed_instruction(registers);
    // The cookie's upper half tells a function's return from its entry.
    struct place_key place = {{cookie >> 32}, visit.address};
    return report_hit((u64 *)registers, &visit, &place);
}

// The kernel takes a breakpoint for a uprobe's only in the probed file, so one that a program has
// copied elsewhere raises SIGTRAP. User space tells from the code around it whether it is ours.
SECTION("raw_tp/on_trap")
int on_trap(u64 *context) {
    enum { SIGTRAP = 5 };
    struct signal_info info;
    u64 task = current_task();
    if ((u32)context[0] != SIGTRAP || FIELD(u32, task, task_struct__ptrace)) return 0;
    if (read_kernel(&info, sizeof info, context[1]) || info.code <= 0) return 0;
    struct trap_record record = {{RECORD_KIND_TRAP, .cpu = current_cpu(), .pid = visible_pid(task), .tid = visible_id(task)}};
    record.header.time = monotonic_ns();
    record.address = probed_instruction(user_registers());
    // Either side may be on a page that is not mapped.
    u64 reach = sizeof record.code / 2;
    read_user(record.code, reach, record.address - reach);
    read_user(record.code + reach, reach, record.address);
    send(&record.header, sizeof record);
    return 0;
}

// Runs one program on the calling thread, for the test that compares the two executors.
SECTION("raw_tp/run_alone")
int run_alone(u64 *context) {
    SCRATCH(s, 0);
    read_user(s->variables, 8 * INPUTS, context[0]);
    s->used = 0;
    s->has_frame = 0;
    s->reads_ahead = 1;
    if (!execute(s, 0, context[2], context[1], 0, &settings.limits)) return 0;
    struct hit_record *record = FIXED_PART(hit_record, s);
    *record = (struct hit_record){{RECORD_KIND_HIT}};
    submit(&record->header, sizeof *record + size_of_slots(s));
    return 0;
}
