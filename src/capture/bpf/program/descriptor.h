// Saying what a file descriptor refers to, at the time of the call.
#pragma once
#include "record.h"

OFFSET(task_struct__files);
OFFSET(task_struct__fs);
OFFSET(fs_struct__pwd);
OFFSET(fs_struct__root);
OFFSET(files_struct__fdt);
OFFSET(fdtable__max_fds);
OFFSET(fdtable__fd);
OFFSET(file__f_path);
OFFSET(file__f_inode);
OFFSET(file__private_data);
OFFSET(path__mnt);
OFFSET(path__dentry);
OFFSET(dentry__d_parent);
OFFSET(dentry__d_name__name);
OFFSET(dentry__d_inode);
OFFSET(dentry__d_hash__pprev);
OFFSET(inode__i_mode);
OFFSET(inode__i_ino);
OFFSET(inode__i_rdev);
OFFSET(inode__i_sb);
OFFSET(super_block__s_magic);
OFFSET(vfsmount__mnt_root);
OFFSET(mount__mnt);
OFFSET(mount__mnt_parent);
OFFSET(mount__mnt_mountpoint);
OFFSET(socket__sk);
OFFSET(socket__file);
OFFSET(sock__sk_type);
OFFSET(sock__sk_protocol);
OFFSET(sock__sk_socket);
OFFSET(sock_common__skc_family);
OFFSET(sock_common__skc_num);
OFFSET(sock_common__skc_dport);
OFFSET(sock_common__skc_rcv_saddr);
OFFSET(sock_common__skc_daddr);
OFFSET(sock_common__skc_v6_rcv_saddr);
OFFSET(sock_common__skc_v6_daddr);
OFFSET(unix_sock__addr);
OFFSET(unix_sock__peer);
OFFSET(unix_address__len);
OFFSET(unix_address__name);
OFFSET(netlink_sock__portid);

enum { SOCKFS_MAGIC = 0x534f434b, AF_INET = 2, AF_INET6 = 10, MAX_COMPONENTS = 2048 };

INLINE u64 file_of(s32 fd) {
    u64 table = POINTER(POINTER(current_task(), task_struct__files), files_struct__fdt);
    u64 file = 0;
    if ((u32)fd < FIELD(u32, table, fdtable__max_fds))
        read_kernel(&file, sizeof file, POINTER(table, fdtable__fd) + (u64)fd * 8);
    return file;
}

INLINE u32 filesystem_of(u64 inode) {
    return FIELD(u32, POINTER(inode, inode__i_sb), super_block__s_magic);
}

// The file's `struct sock`, or 0 if it is no socket.
INLINE u64 sock_of(u64 file) {
    if (filesystem_of(POINTER(file, file__f_inode)) != SOCKFS_MAGIC) return 0;
    return POINTER(POINTER(file, file__private_data), socket__sk);
}

INLINE struct descriptor *open_descriptor(struct scratch *s) {
    struct slot_header *at = open_slot(s, settings.limits.room);
    return at ? (struct descriptor *)(at + 1) : 0;
}

// One step from a dentry towards the root; s->progress counts the bytes written so far.
INLINE int add_component(u32 id, u32 index) {
    SCRATCH(s, id);
    struct descriptor *d = open_descriptor(s);
    u64 written = s->progress;
    PIN(written);
    if (!d || written > PATH_MAX) return 1;
    u64 dentry = s->dentry, mount = s->mount;
    if (dentry == POINTER(mount + offset_mount__mnt, vfsmount__mnt_root)) {
        s->dentry = POINTER(mount, mount__mnt_mountpoint);
        s->mount = POINTER(mount, mount__mnt_parent);
        if (s->mount != mount) return 0;
        d->flags |= DESCRIPTOR_FLAG_WHOLE_PATH;
        return 1;
    }
    u64 name = POINTER(dentry, dentry__d_name__name);
    long size = read_kernel_string((u8 *)(d + 1) + written, NAME_MAX + 1, name);
    if (size <= 0) return 1;
    s->progress += size;
    s->dentry = POINTER(dentry, dentry__d_parent);
    if (s->dentry != dentry) return 0;
    if (!index) d->flags |= DESCRIPTOR_FLAG_WHOLE_PATH | DESCRIPTOR_FLAG_UNMOUNTED;
    return 1;
}
LOOP_BODY(add_component)

// Returns how many bytes of a name follow the descriptor.
INLINE u32 describe_socket(struct descriptor *d, u64 sock) {
    d->family = FIELD(u16, sock, sock_common__skc_family);
    d->socket_type = FIELD(u16, sock, sock__sk_type);
    d->protocol = FIELD(u16, sock, sock__sk_protocol);
    d->local_port = FIELD(u16, sock, sock_common__skc_num);
    d->remote_port = __builtin_bswap16(FIELD(u16, sock, sock_common__skc_dport));
    if (d->family == AF_INET) {
        read_kernel(d->local_address, 4, sock + offset_sock_common__skc_rcv_saddr);
        read_kernel(d->remote_address, 4, sock + offset_sock_common__skc_daddr);
    } else if (d->family == AF_INET6 && offset_sock_common__skc_v6_daddr != MISSING) {
        read_kernel(d->local_address, 16, sock + offset_sock_common__skc_v6_rcv_saddr);
        read_kernel(d->remote_address, 16, sock + offset_sock_common__skc_v6_daddr);
    } else if (d->family == AF_NETLINK) {
        read_kernel(d->local_address, 4, sock + offset_netlink_sock__portid);
    } else if (d->family == AF_UNIX && offset_unix_sock__peer != MISSING) {
        u64 peer = POINTER(POINTER(sock, unix_sock__peer), sock__sk_socket);
        d->peer_inode = POINTER(POINTER(POINTER(peer, socket__file), file__f_inode), inode__i_ino);
        u64 address = POINTER(sock, unix_sock__addr);
        u64 size = (u64)FIELD(u32, address, unix_address__len) - 2;
        PIN(size);
        if (size < SOCKADDR_MAX && !read_kernel(d + 1, size, address + offset_unix_address__name + 2))
            return size;
    }
    return 0;
}

// Returns 0 with the slot's size in s->progress, or 1 if there is no such descriptor.
GLOBAL int describe_fd(u32 id, s32 fd) {
    if (!settings.describes) return 1;
    SCRATCH(s, id);
    struct descriptor *d = open_descriptor(s);
    if (!d) return 1;
    u64 file = 0, path;
    if (fd == AT_FDCWD) path = POINTER(current_task(), task_struct__fs) + offset_fs_struct__pwd;
    else if (fd == -MINUS_ROOT_FD) path = POINTER(current_task(), task_struct__fs) + offset_fs_struct__root;
    else if ((file = file_of(fd))) path = file + offset_file__f_path;
    else return 1;

    u64 dentry = POINTER(path, path__dentry), inode = POINTER(dentry, dentry__d_inode);
    __builtin_memset(d, 0, sizeof *d);
    d->inode = POINTER(inode, inode__i_ino);
    d->mode = FIELD(u16, inode, inode__i_mode);
    d->device = FIELD(u32, inode, inode__i_rdev);
    d->filesystem = filesystem_of(inode);
    s->progress = 0;
    if (d->filesystem == SOCKFS_MAGIC) {
        s->progress = describe_socket(d, sock_of(file));
    } else {
        if (!POINTER(dentry, dentry__d_hash__pprev) && POINTER(dentry, dentry__d_parent) != dentry)
            d->flags = DESCRIPTOR_FLAG_DELETED;
        s->dentry = dentry;
        s->mount = POINTER(path, path__mnt) - offset_mount__mnt;
        LOOP(add_component, MAX_COMPONENTS, id);
    }
    s->progress += sizeof *d;
    return 0;
}

GLOBAL int is_netlink(s32 fd) {
    if (!settings.tells_netlink) return 0;
    return FIELD(u16, sock_of(file_of(fd)), sock_common__skc_family) == AF_NETLINK;
}
