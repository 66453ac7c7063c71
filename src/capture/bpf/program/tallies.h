// Counting and timing calls, for a summary that needs nothing else of them.
#pragma once
#include "arch.h"
#include "record.h"

// Each CPU has its own cells, and the kernel never runs the exit's program twice at once on one.
struct map tallies SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct tally), 0, MMAPABLE};

// The same for all durations that have the same leading bits. Zero for one of many minutes.
INLINE u32 bucket_of(u64 duration) {
    u64 dropped = 0;
    if (duration >> (DURATION_BITS + 7)) dropped = 8;
    if (dropped && duration >> (DURATION_BITS + 15)) dropped = 16;
    if (dropped && duration >> (DURATION_BITS + 23)) dropped = 24;
    if (dropped && duration >> (DURATION_BITS + 31)) return 0;
#pragma unroll
    for (u64 step = 4; step; step /= 2) {
        // Written without branches, each of which would double the verifier's work.
        u64 is_larger = -(duration >> (dropped + step + DURATION_BITS - 1)) >> 63;
        PIN(is_larger);
        dropped += step & -is_larger;
    }
    return (dropped << (DURATION_BITS - 1)) + (duration >> dropped) + 1;
}

// Returns false for a call that must be sent as any other is, as when its cell has other calls.
INLINE bool count_call(struct entry_record *entry, s64 result, u64 duration) {
    u32 number = entry->header.number, errno = (u64)result > -4096ull ? -result : 0;
    // A call that seccomp traps gets its registers back, and only user space can tell that it was.
    bool looks_trapped = result == (RESULT_REPLACES_FIRST_ARGUMENT ? entry->args[0] : number);
    if (entry->header.flags || number >= NUMBERS || looks_trapped) return 0;
    u32 bucket = bucket_of(duration), cells = settings.tallies_per_cpu;
    u32 index = current_cpu() * cells + ((bucket + ((number << 12 | errno) * 0x9e3779b1 >> 12)) & (cells - 1));
    struct tally *tally = map_lookup(&tallies, &index);
    if (!tally || !bucket) return 0;
    if (!tally->bucket) *tally = (struct tally){number, errno, bucket, .shortest = duration};
    if (tally->bucket != bucket || tally->number != number || tally->errno != errno) return 0;
    if (duration < tally->shortest) tally->shortest = duration;
    if (duration > tally->longest) tally->longest = duration;
    tally->total += duration;
    tally->calls++;
    return 1;
}
