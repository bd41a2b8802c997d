// One memory instruction of one wave, once each lane's address is known.
#pragma once

#include "lanes.h"

// In the last word of a buffer descriptor. Only the descriptor of scratch has it.
enum { BUFFER_ADDS_LANE = 1 << 23 };

struct Access {
    _Alignas(32) uint32_t offsets[MAX_LANES];
    uint64_t lanes; // Those that take part.
    unsigned bytes; // Per lane.
    const Instruction *instruction;
    uint32_t *result;     // NULL unless it returns something.
    const uint32_t *data; // NULL for a load.
};

INLINE bool is_atomic(const Access *access) {
    return access->data && access->instruction->operation->scalar;
}

// Each of these checks the access and carries it out. They may change its offsets.
void access_lds(Wave *wave, Access *access);
void access_scratch(Wave *wave, Access *access);
void access_global(Wave *wave, Access *access, uint64_t base);

// Reads what a scalar load would.
void read_uniform(Wave *wave, const Instruction *instruction, uint64_t address, unsigned bytes,
                  void *out);

// Moves the bytes at `memory` plus the offsets, which must be valid even in idle lanes.
void transfer(Wave *wave, const Access *access, uint8_t *memory);

// Calls an inlined function with the size of an access as its last argument, and as a constant.
#define WITH_CONSTANT_SIZE(bytes, function, ...)                                                   \
    switch (bytes) {                                                                               \
    case 1: function(__VA_ARGS__, 1); break;                                                       \
    case 2: function(__VA_ARGS__, 2); break;                                                       \
    case 4: function(__VA_ARGS__, 4); break;                                                       \
    case 8: function(__VA_ARGS__, 8); break;                                                       \
    case 12: function(__VA_ARGS__, 12); break;                                                     \
    default: function(__VA_ARGS__, 16); break;                                                     \
    }
