// Counting exactly what a full ring costs calls that are paired with their returns.
//
// A lost entry or tail call also loses a return that comes later, and user space cannot tell which.
// So the frame gets a note, and its return is counted when it happens. While nothing is lost and no
// function leaves by a tail call, no frame has a note and none is looked for.
#pragma once
#include "record.h"

struct frame_note {
    s32 shown;       // calls here that user space knows of, less those that the exit site expects
    u32 missing;     // calls here whose returns it cannot show
    u32 has_jumped;  // the next entry here is by a tail call
    u32 follows_loss; // what it has open here is from an earlier call, or has been counted
};

struct map frame_notes SECTION("maps") = {MAP_LRU_HASH, sizeof(struct frame_key), sizeof(struct frame_note), 0, 0};

// Sends the hit of a site that opens, moves or closes a call.
INLINE void send_paired(struct scratch *s, struct site *site, struct hit_record *record, u64 size) {
    s->frame.tag = 0;
    struct frame_note *stored = status.has_frame_notes ? map_lookup(&frame_notes, &s->frame) : 0;
    struct frame_note note = {};
    bool continues = site->pairing != PAIRING_OPENS || !site->opens_first;
    if (stored) note = *stored;
    if (!continues && !note.has_jumped) note.shown = note.missing = 0;
    if (note.follows_loss) record->header.flags |= RECORD_FLAG_FOLLOWS_LOSS;
    bool sent = send(&record->header, size);
    if (sent) note.follows_loss = 0;

    s32 calls = note.shown + site->own_calls;
    if (calls < 0) calls = 0;
    if (site->pairing == PAIRING_OPENS) {
        if (!sent) {
            count_lost(site->shows_entry);
            note.shown--;
            note.missing++;
            if (!continues && !note.has_jumped) note.follows_loss = 1;
        }
        note.has_jumped = 0;
    } else if (site->pairing == PAIRING_JUMPS) {
        note.shown = sent ? calls : 0;
        note.missing += sent ? 0 : calls;
        note.follows_loss = !sent;
        note.has_jumped = 1;
    } else {
        u32 lost = note.missing + (sent ? 0 : calls);
        if (lost) count_lost(lost);
        // A new entry replaces an open call in its place, unless that is in a tail call.
        if (!sent && note.shown > 0) note.follows_loss = 1;
        note.shown = note.missing = note.has_jumped = 0;
    }

    if (note.shown || note.missing || note.follows_loss) {
        status.has_frame_notes = 1;
        map_update(&frame_notes, &s->frame, &note, 0);
    } else if (stored) {
        map_delete(&frame_notes, &s->frame);
    }
}
