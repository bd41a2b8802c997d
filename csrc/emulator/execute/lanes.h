// Whole registers as arrays of lanes, worked on eight at a time.
#pragma once

#include "wave.h"

// Wide vectors only ever pass between functions that are inlined.
#pragma clang diagnostic ignored "-Wpsabi"

typedef uint32_t Words __attribute__((ext_vector_type(8), aligned(4)));
typedef int32_t SignedWords __attribute__((ext_vector_type(8)));
typedef bool Flags __attribute__((ext_vector_type(8)));

// Room for a 64-bit value in each lane: the low words, then the high ones.
typedef struct {
    _Alignas(32) uint32_t words[2 * MAX_LANES];
} Row;

struct Sources {
    const uint32_t *values[3];
    uint32_t *carries;
    const Wave *wave;
    const Instruction *instruction;
};

#define WORDS(pointer) (*(Words *)(pointer))

// Runs the statement after it for every eighth lane, without a loop for a wave of 32.
#define FOR_EACH_EIGHT(lane, lanes)                                                                \
    _Pragma("nounroll") for (size_t half = 0; half < (lanes); half += 32)                          \
        _Pragma("unroll") for (size_t step = 0, lane = half; step < 4; step++, lane += 8)

// All ones in those of the eight lanes from `first` whose bit is set.
INLINE Words expand_mask(uint64_t mask, size_t first) {
    Words bits = {1, 2, 4, 8, 16, 32, 64, 128};
    return (Words)(((uint32_t)(mask >> first) & bits) == bits);
}

// One bit for each of eight lanes, from the result of a comparison.
INLINE uint64_t compress_mask(SignedWords truths, size_t first) {
    Flags flags = __builtin_convertvector(truths, Flags);
    uint8_t bits;
    __builtin_memcpy(&bits, &flags, 1);
    return (uint64_t)bits << first;
}

INLINE Words blend(Words mask, Words chosen, Words other) {
    return (chosen & mask) | (other & ~mask);
}

INLINE uint64_t nonzero_lanes(const uint32_t *values, unsigned lanes) {
    uint64_t mask = 0;
    FOR_EACH_EIGHT(lane, lanes) mask |= compress_mask(WORDS(values + lane) != 0, lane);
    return mask;
}

INLINE void fill_lanes(uint32_t *values, uint32_t value, unsigned lanes) {
    FOR_EACH_EIGHT(lane, lanes) WORDS(values + lane) = value;
}

INLINE void copy_lanes(uint32_t *to, const uint32_t *from, uint64_t mask, unsigned lanes) {
    FOR_EACH_EIGHT(lane, lanes) {
        WORDS(to + lane) = blend(expand_mask(mask, lane), WORDS(from + lane), WORDS(to + lane));
    }
}

// The operand's registers, or else `spare` with the scalar in every lane. Modifiers are ignored.
INLINE const uint32_t *read_lanes(const Wave *wave, const Operand *operand, Row *spare) {
    if (operand->place == IN_VECTOR) return vector_register(wave, operand->index);
    if (operand->place == ABSENT) return spare->words;
    uint64_t value = read_scalar(wave, operand);
    fill_lanes(spare->words, value, wave->lanes);
    if (operand->count == 2) fill_lanes(spare->words + wave->lanes, value >> 32, wave->lanes);
    return spare->words;
}

// Moves the first source between lanes into `moved`, and returns the lanes that still execute.
uint64_t apply_dpp(const Wave *wave, const Instruction *instruction, Row *moved);
