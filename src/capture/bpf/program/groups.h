// Following a cgroup that is removed and made again, as when its container or its unit restarts.
#pragma once
#include "credentials.h"

OFFSET(cgroup__root);
OFFSET(cgroup_root__hierarchy_id);

struct hashed_path {
    u64 text, hash;
};

// As `path_hash` in settings.rs.
static long hash_next_byte(u32 index, struct hashed_path *path) {
    u8 byte = 0;
    read_kernel(&byte, 1, path->text + index);
    if (!byte) return 1;
    path->hash = (path->hash ^ byte) * PATH_HASH_FACTOR;
    return 0;
}

// No process can be in the group yet.
SECTION("raw_tp/cgroup_mkdir")
int cgroup_mkdir(u64 *context) {
    u64 group = context[0];
    struct hashed_path path = {context[1], 1};
    repeat(PATH_MAX, hash_next_byte, &path, 0);
    bool is_unified = !FIELD(u32, POINTER(group, cgroup__root), cgroup_root__hierarchy_id);
    if (is_unified && path.hash == settings.cgroup_path_hash)
        status.remade_cgroup = POINTER(POINTER(group, cgroup__kn), kernfs_node__id);
    return 0;
}
