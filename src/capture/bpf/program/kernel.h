// What the program needs of the kernel, declared here so that it builds with no headers.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;
typedef _Bool bool;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define LOCAL static __attribute__((noinline))
// The verifier checks a global function once, not once per path that reaches it.
// Weak, or the compiler would leave an unused argument's register unset.
#define GLOBAL __attribute__((noinline, weak))
// Stops the compiler from checking a bound on one register and then using another.
#define PIN(value) asm volatile("" : "+r"(value))

// The loader replaces the sizes that depend on the run.
struct map {
    u32 type, key_size, value_size, max_entries, flags;
};
enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PER_CPU_ARRAY = 6, MAP_LRU_HASH = 9, MAP_RINGBUF = 27 };
enum { NO_PREALLOC = 1, MMAPABLE = 1 << 10 };
enum { MOST_REPEATS = 1 << 23 };
enum { NO_WAKEUP = 1, FORCE_WAKEUP = 2 };

enum { PAGE = 4096, PATH_MAX = 4096, NAME_MAX = 255, SOCKADDR_MAX = 128 };
enum { PF_EXITING = 4, PF_IO_WORKER = 0x10, PF_FORKNOEXEC = 0x40, PF_USER_WORKER = 0x4000 };
enum { SIGKILL = 9, SI_KERNEL = 0x80, AT_FDCWD = -100, AF_UNIX = 1, AF_NETLINK = 16 };

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const map_delete)(void *map, const void *key) = (void *)3;
static u64 (*const monotonic_ns)(void) = (void *)5;
static u32 (*const random_number)(void) = (void *)7;
static u32 (*const current_cpu)(void) = (void *)8;
static u64 (*const current_pid_tgid)(void) = (void *)14;
static u64 (*const current_uid_gid)(void) = (void *)15;
static u64 (*const current_task)(void) = (void *)35;
static long (*const kernel_stack)(void *context, void *to, u32 size, u64 flags) = (void *)67;
static long (*const read_user)(void *to, u64 size, u64 from) = (void *)112;
static long (*const read_kernel)(void *to, u64 size, u64 from) = (void *)113;
static long (*const read_user_string)(void *to, u64 size, u64 from) = (void *)114;
static long (*const read_kernel_string)(void *to, u64 size, u64 from) = (void *)115;
static u64 (*const current_ancestor_cgroup)(int level) = (void *)123;
static long (*const seq_write)(void *file, const void *data, u32 size) = (void *)127;
static long (*const ring_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static u64 (*const ring_query)(void *ring, u64 what) = (void *)134;
// The verifier knows the type behind these two, so their fields are plain loads.
static void *(*const current_typed_task)(void) = (void *)158;
static void *(*const typed_registers)(void *task) = (void *)175;
static u64 (*const probed_function)(void *context) = (void *)173;
static u64 (*const attach_cookie)(void *context) = (void *)174;
static long (*const find_mapping)(void *task, u64 address, void *each, void *context, u64 zero) = (void *)180;
static long (*const repeat)(u32 times, void *step, void *context, u64 flags) = (void *)181;
// It brings a missing page in as a debugger's read does, so it never waits for a userfaultfd.
static long (*const read_task)(void *to, u64 size, u64 from, void *task, u64 zero) = (void *)191;

// Declares the offset of STRUCT__FIELD[__FIELD...], which the loader finds in the kernel's BTF.
// A field that this kernel lacks gets MISSING.
#define OFFSET(name) const volatile u32 offset_##name = 0
#define MISSING 0xffffffff

#define FIELD(type, base, name)                                                                    \
    ({                                                                                             \
        type field = 0;                                                                            \
        read_kernel(&field, sizeof field, (base) + offset_##name);                                 \
        field;                                                                                     \
    })
#define POINTER(base, name) FIELD(u64, base, name)

// A field of a task whose type the verifier knows. It is a plain load, where FIELD is three calls.
#define OF_TASK(type, task, name) (*(type *)((task) + offset_task_struct__##name))

// What a tracepoint's program returns. On a trace event, zero would hide that from other tools.
enum { PASS_ON = 1 };

INLINE bool has_failed(s64 result) { return (u64)result > -4096ull; }

INLINE u64 smaller(u64 a, u64 b) { return a < b ? a : b; }
