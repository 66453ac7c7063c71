// How much of a connection's bytes is worth copying. A long body is passed over, and so is ciphertext.
#pragma once
#include "descriptor.h"

struct stream {
    u64 run; // the bytes since the direction last changed, or a message of HTTP began
    u32 transfers[2];
    u32 budget;
    u8 direction;
    u8 is_multiplexed;
    u8 is_encrypted;
};

struct map streams SECTION("maps") = {MAP_LRU_HASH, 2 * sizeof(u64), sizeof(struct stream), 0, 0};

// Past its budget, only so much of the start of each buffer is copied.
enum { HTTP_BUDGET = 64 << 10, OTHER_BUDGET = 16 << 20, PAST_BUDGET = 1024, OF_CIPHERTEXT = 16 };
#define WORD(a, b, c, d) ((a) | (b) << 8 | (c) << 16 | (d) << 24)

INLINE bool starts_http_body(u32 word) {
    return word == WORD('H', 'T', 'T', 'P') || word == WORD('P', 'O', 'S', 'T') || word == WORD('P', 'U', 'T', ' ');
}

// Leaves the allowance in s->cursor. Returns non-zero for a descriptor that is no socket.
GLOBAL int find_allowance(u32 id, u64 connection, u64 size, u32 word, u32 kind) {
    if (!settings.has_streams) return 1;
    SCRATCH(s, id);
    bool is_socket = kind >> 8, is_sent = (u8)kind == TRAFFIC_TAG_SENT;
    u64 key[2] = {connection, current_pid_tgid() >> 32};
    if (is_socket) {
        u64 inode = POINTER(file_of(connection), file__f_inode);
        if (filesystem_of(inode) != SOCKFS_MAGIC) return 1;
        key[0] = POINTER(inode, inode__i_ino), key[1] = 0;
    }
    struct stream *stream = map_lookup(&streams, key);
    if (!stream) {
        struct stream new = {.budget = OTHER_BUDGET, .is_encrypted = is_socket && (u16)word == 0x0316 && (u8)(word >> 16) <= 4};
        map_update(&streams, key, &new, 0);
        if (!(stream = map_lookup(&streams, key))) return 1;
    }
    if (stream->direction != is_sent) stream->direction = is_sent, stream->run = 0, stream->budget = OTHER_BUDGET;
    if (starts_http_body(word)) stream->run = 0, stream->budget = HTTP_BUDGET;
    // A frame of HTTP/2 that is passed over may have changed the table of headers.
    stream->is_multiplexed |= word == WORD('P', 'R', 'I', ' ');
    u64 left = stream->run + PAST_BUDGET < stream->budget ? stream->budget - stream->run : PAST_BUDGET;
    if (stream->is_multiplexed) left = OTHER_BUDGET;
    if (stream->is_encrypted && size > PAST_BUDGET) left = OF_CIPHERTEXT;
    stream->run += size;
    u64 count = is_sent ? ++stream->transfers[1] : ++stream->transfers[0];
    s->cursor = count << 32 | smaller(left, LONGEST_TRAFFIC_COPY);
    return 0;
}
