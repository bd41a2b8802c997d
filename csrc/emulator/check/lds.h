// Finds reads of LDS that nothing wrote, races between waves, and stores that a barrier overtakes.
//
// Waves take turns between two barriers, so each byte needs only a few marks: what the running
// wave did to it, and what the waves before it did.
#pragma once

#include "waits.h"

typedef struct Access Access;

// A store that the wave has not yet waited for, or had not when it signalled the barrier.
typedef struct {
    uint32_t offsets[64];
    uint64_t lanes;
    const Instruction *instruction;
    uint32_t ticket, start, end;
    uint8_t bytes;
    bool is_overtaken;
} LdsStore;

typedef struct {
    unsigned count;
    LdsStore entries[4 * QUEUE_LENGTH];
} LdsStores;

typedef struct {
    uint32_t start, end;
} Range;

typedef struct {
    Range turn, round; // What the running wave, and all waves, accessed since the barrier.
    const Instruction *overtaken; // A store that the last barrier did not publish...
    Range overtaken_bytes;        // ...and where those lie.
} LdsWatch;

void start_watching_lds(Worker *worker);
void begin_lds_turn(Wave *wave);
void end_lds_turn(Wave *wave);
void pass_lds_barrier(Worker *worker);

// Call this before the access. It lies within [start, end).
void check_lds(Wave *wave, const Access *access, uint32_t start, uint32_t end);
void complete_lds_stores(Wave *wave);
void note_barrier_signal(Wave *wave);
