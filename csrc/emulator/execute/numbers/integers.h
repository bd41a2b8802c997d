// Integer helpers for the formulas in isa/.
#pragma once

#include "../../support/compiler.h"

INLINE uint64_t low_bits(unsigned count) {
    return count < 64 ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
}

INLINE int64_t sign_extend(uint64_t value, unsigned bits) {
    if (bits == 0 || bits >= 64) return bits ? value : 0;
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

INLINE uint32_t pair(uint32_t low, uint32_t high) {
    return (low & 0xffff) | high << 16;
}

INLINE uint64_t join(uint32_t low, uint32_t high) {
    return low | (uint64_t)high << 32;
}

// Replaces the word's part number `index`.
INLINE uint32_t insert(uint32_t word, unsigned bits, unsigned index, uint32_t part) {
    uint32_t mask = ((1u << bits) - 1) << bits * index;
    return (word & ~mask) | (part << bits * index & mask);
}

INLINE uint64_t u24(uint32_t value) {
    return value & 0xffffff;
}

INLINE int64_t i24(uint32_t value) {
    return (int32_t)(value << 8) >> 8;
}

INLINE uint32_t carry_to(uint32_t *carry, uint64_t value) {
    *carry = value >> 32 != 0;
    return value;
}

INLINE int32_t overflow_to(uint32_t *overflow, int64_t value) {
    *overflow = value != (int32_t)value;
    return value;
}

INLINE uint64_t add_u64(uint64_t a, uint64_t b, uint32_t *carry) {
    *carry = a + b < a;
    return a + b;
}

// The carry is bit 64 of the exact sum.
INLINE int64_t add_i64(int64_t a, int64_t b, uint32_t *carry) {
    uint64_t sum = add_u64(a, b, carry);
    *carry ^= (a < 0) ^ (b < 0);
    return sum;
}

INLINE int trailing_zeros(uint64_t value) {
    return value ? __builtin_ctzll(value) : -1;
}

INLINE int leading_zeros(uint64_t value, unsigned bits) {
    return value ? __builtin_clzll(value) - (64 - (int)bits) : -1;
}

#define SATURATE(name, low, high)                                                                  \
    INLINE int64_t saturate_##name(int64_t value) {                                                \
        return MIN(MAX(value, low), high);                                                         \
    }
SATURATE(U8, 0, UINT8_MAX)
SATURATE(I8, INT8_MIN, INT8_MAX)
SATURATE(U16, 0, UINT16_MAX)
SATURATE(I16, INT16_MIN, INT16_MAX)
SATURATE(U32, 0, UINT32_MAX)
SATURATE(I32, INT32_MIN, INT32_MAX)
#undef SATURATE

INLINE uint32_t sum_of_differences(uint32_t a, uint32_t b, unsigned bits) {
    uint32_t sum = 0, mask = (1u << bits) - 1;
    for (unsigned at = 0; at < 32; at += bits)
        sum += __builtin_abs((int)(a >> at & mask) - (int)(b >> at & mask));
    return sum;
}

INLINE int32_t element_of(uint32_t word, unsigned at, unsigned bits, bool is_signed) {
    uint32_t top = word << (32 - bits - at);
    return is_signed ? (int32_t)top >> (32 - bits) : (int32_t)(top >> (32 - bits));
}

// Bits 0 and 1 of `signs` tell whether the elements of a and of b are signed.
INLINE int64_t dot_integers(uint32_t a, uint32_t b, unsigned bits, unsigned signs) {
    int64_t wide = 0;
    int32_t narrow = 0;
#pragma clang loop unroll(full)
    for (unsigned at = 0; at < 32; at += bits) {
        int32_t x = element_of(a, at, bits, signs & 1), y = element_of(b, at, bits, signs & 2);
        if (bits == 16)
            wide += (int64_t)x * y;
        else
            narrow += x * y;
    }
    return wide + narrow;
}

INLINE uint32_t apply_truth_table(unsigned table, uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result = 0;
#pragma clang loop unroll(full)
    for (unsigned row = 0; row < 8; row++)
        result |=
            -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

// A selector picks a byte (0 to 7), the sign of an odd byte (8 to 11), zeros (12) or ones.
INLINE uint32_t permute_bytes(uint64_t bytes, uint32_t selectors) {
    uint32_t result = 0;
#pragma clang loop unroll(full)
    for (unsigned at = 0; at < 32; at += 8) {
        uint32_t selector = selectors >> at & 255;
        uint32_t index = selector < 8 ? selector : 2 * selector + 1;
        uint32_t word = index & 4 ? (uint32_t)(bytes >> 32) : (uint32_t)bytes;
        uint32_t byte = word >> 8 * (index & 3) & 255;
        uint32_t fill = selector < 12 ? byte >> 7 : selector > 12;
        result |= (selector < 8 ? byte : fill * 255) << at;
    }
    return result;
}
