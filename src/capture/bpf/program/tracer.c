// Reports the system calls, probe hits, signals and ends of the traced threads. What to copy at
// each comes from user space, as a fetch program. After a change here, run build.sh.
#include "calls.h"
#include "groups.h"
#include "listing.h"
#include "probes.h"
#include "samples.h"
#include "switches.h"
#include "tasks.h"
#include "uring.h"

// The kernel offers its memory-reading helpers to GPL-compatible programs only.
char program_license[] SECTION("license") = "Dual MIT/GPL";
const u32 source_checksum SECTION("checksum") = SOURCE_CHECKSUM;
