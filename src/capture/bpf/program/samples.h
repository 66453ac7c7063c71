// Copying an interpreter's frames as a counter overflows or a tracepoint fires. perf itself copies the rest of the sample.
#pragma once
#include "stack.h"
#include "threads.h"

OFFSET(bpf_perf_event_data_kern__data);
OFFSET(perf_sample_data__sample_flags);
OFFSET(perf_sample_data__time);

// Just before the sample's. Newer kernels have stamped that by now, and older ones are yet to.
INLINE u64 time_before_sample(void *context) {
    enum { HAS_TIME = 4 };
    u64 sample = POINTER((u64)context, bpf_perf_event_data_kern__data);
    bool is_stamped = POINTER(sample, perf_sample_data__sample_flags) & HAS_TIME;
    return (is_stamped ? POINTER(sample, perf_sample_data__time) : monotonic_ns()) - 1;
}

// The kernel never runs one of these programs within another. A record that is lost costs its sample
// only these frames.
INLINE int copy_frames_before(u64 time) {
    u32 id = current_cpu();
    SCRATCH(s, id);
    s->used = 0;
    copy_interpreted_frames(s, id);
    struct header *header = FIXED_PART(header, s);
    *header = (struct header){RECORD_KIND_SAMPLED_FRAMES, .cpu = id, .time = time};
    send(header, sizeof *header + size_of_slots(s));
    return PASS_ON;
}

SECTION("perf_event")
int on_sample(void *context) { return copy_frames_before(time_before_sample(context)); }

// It runs for every task, just before the samples are taken.
SECTION("raw_tp/on_tracepoint")
int on_tracepoint(void *context) { return traced_thread(0) ? copy_frames_before(monotonic_ns()) : PASS_ON; }
