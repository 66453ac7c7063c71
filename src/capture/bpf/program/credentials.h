// Who a thread is and what surrounds it, for the cause of a failure and for comparing two runs.
#pragma once
#include "descriptor.h"
#include "tasks.h"

OFFSET(task_struct__cred);
OFFSET(task_struct__nsproxy);
OFFSET(task_struct__cgroups);
OFFSET(cred__uid);
OFFSET(cred__gid);
OFFSET(cred__euid);
OFFSET(cred__fsuid);
OFFSET(cred__fsgid);
OFFSET(cred__cap_effective);
OFFSET(cred__cap_permitted);
OFFSET(cred__user_ns);
OFFSET(cred__group_info);
OFFSET(group_info__ngroups);
OFFSET(group_info__gid);
OFFSET(user_namespace__ns__inum);
OFFSET(user_namespace__uid_map);
OFFSET(user_namespace__gid_map);
OFFSET(uid_gid_map__nr_extents);
OFFSET(uid_gid_map__extent);
OFFSET(nsproxy__net_ns);
OFFSET(nsproxy__mnt_ns);
OFFSET(net__ns__inum);
OFFSET(mnt_namespace__ns__inum);
OFFSET(mount__mnt_id);
OFFSET(signal_struct__rlim);
OFFSET(css_set__dfl_cgrp);
OFFSET(cgroup__kn);
OFFSET(kernfs_node__id);
OFFSET(mm_struct__total_vm);
OFFSET(mm_struct__env_start);
OFFSET(mm_struct__env_end);

struct map namespace_requests SECTION("maps") = {MAP_RINGBUF};

INLINE u32 mount_namespace(void) {
    u64 proxy = POINTER(current_task(), task_struct__nsproxy);
    return FIELD(u32, POINTER(proxy, nsproxy__mnt_ns), mnt_namespace__ns__inum);
}

// Has errands.rs hold the mounts that a thread has come into, which would otherwise end with it.
INLINE void keep_mounts(struct thread *thread) {
    u32 current = mount_namespace(), tid = thread->call.entry.header.tid;
    if (current == settings.own_mount_namespace || current == thread->mount_namespace) return;
    thread->mount_namespace = current;
    ring_output(&namespace_requests, &tid, sizeof tid, FORCE_WAKEUP);
}

INLINE void copy_id_map(struct id_map *to, u64 map) {
    to->count = FIELD(u32, map, uid_gid_map__nr_extents);
    // With more ranges, the kernel has pointers here.
    u64 ranges = to->count <= sizeof to->ranges / 12 ? map + offset_uid_gid_map__extent : 0;
    read_kernel(to->ranges, sizeof to->ranges, ranges);
}

GLOBAL int add_credentials(u32 id, u32 refusal) {
    SCRATCH(s, id);
    struct slot_header *at = open_slot(s, settings.limits.room);
    if (!at) return 0;
    struct credentials *c = (struct credentials *)(at + 1);
    u64 task = current_task(), cred = POINTER(task, task_struct__cred);
    c->effective_capabilities = FIELD(u64, cred, cred__cap_effective);
    c->permitted_capabilities = FIELD(u64, cred, cred__cap_permitted);
    c->uid = FIELD(u32, cred, cred__uid), c->gid = FIELD(u32, cred, cred__gid);
    c->effective_uid = FIELD(u32, cred, cred__euid);
    c->file_uid = FIELD(u32, cred, cred__fsuid), c->file_gid = FIELD(u32, cred, cred__fsgid);
    u64 users = POINTER(cred, cred__user_ns);
    c->user_namespace = FIELD(u32, users, user_namespace__ns__inum);
    copy_id_map(&c->uid_map, users + offset_user_namespace__uid_map);
    copy_id_map(&c->gid_map, users + offset_user_namespace__gid_map);
    c->net_namespace = FIELD(u32, POINTER(POINTER(task, task_struct__nsproxy), nsproxy__net_ns), net__ns__inum);
    c->mount_namespace = mount_namespace();
    u64 root = POINTER(task, task_struct__fs) + offset_fs_struct__root;
    c->root_mount = FIELD(u32, POINTER(root, path__mnt) - offset_mount__mnt, mount__mnt_id);
    c->root_inode = POINTER(POINTER(POINTER(root, path__dentry), dentry__d_inode), inode__i_ino);
    u64 group = POINTER(POINTER(task, task_struct__cgroups), css_set__dfl_cgrp);
    c->cgroup = POINTER(POINTER(group, cgroup__kn), kernfs_node__id);
    c->mapped_pages = POINTER(POINTER(task, task_struct__mm), mm_struct__total_vm);
    c->descriptor_room = FIELD(u32, POINTER(POINTER(task, task_struct__files), files_struct__fdt), fdtable__max_fds);
    c->refusal = refusal;

    // Each soft limit has its hard one behind it. The groups' room serves for the pairs first.
    _Static_assert(sizeof c->groups == 2 * sizeof c->limits, "");
    read_kernel(c->groups, sizeof c->groups, POINTER(task, task_struct__signal) + offset_signal_struct__rlim);
#pragma unroll
    for (int resource = 0; resource < RESOURCES; resource++) c->limits[resource] = ((u64 *)c->groups)[2 * resource];
    __builtin_memset(c->groups, 0, sizeof c->groups);
    u64 groups = POINTER(cred, cred__group_info), size = 4ull * (c->group_count = FIELD(u32, groups, group_info__ngroups));
    PIN(size);
    if (size > sizeof c->groups) size = sizeof c->groups;
    read_kernel(c->groups, size, groups + offset_group_info__gid);
    close_slot(s, at, (struct slot_header){0, sizeof *c, SLOT_KIND_CREDENTIALS, SLOT_STATUS_READ});
    return 0;
}

// After an exec, which has just written these pages.
INLINE void add_environment(struct scratch *s) {
    struct slot_header *at = open_slot(s, settings.limits.room);
    u64 mm = POINTER(current_task(), task_struct__mm), start = POINTER(mm, mm_struct__env_start);
    u64 whole = POINTER(mm, mm_struct__env_end) - start, size = whole, most = settings.limits.longest_copy;
    PIN(size);
    if (size > most) size = most;
    if (!at || read_user(at + 1, size, start)) return;
    close_slot(s, at, (struct slot_header){0, size, SLOT_KIND_ENVIRONMENT, size < whole ? SLOT_STATUS_CUT : SLOT_STATUS_READ});
}
