// Floats of eight bits or fewer.
#pragma once

#include "../../isa/operations.h"
#include "floats.h"

typedef enum {
    ALL_FINITE,
    NAN_AT_TOP,           // The largest code is NaN.
    NAN_AT_NEGATIVE_ZERO, // FNUZ.
    LIKE_IEEE,
} Specials;

typedef struct {
    unsigned bits, mantissa_bits;
    int bias;
    Specials specials;
} SmallFloat;

__attribute__((pure)) const SmallFloat *small_float(const Processor *processor, Element element);

INLINE uint32_t sign_bit(const SmallFloat *format) {
    return 1u << (format->bits - 1);
}

INLINE uint32_t largest_code(const SmallFloat *format) {
    uint32_t reserved = format->specials == LIKE_IEEE ? 1u << format->mantissa_bits
                                                      : format->specials == NAN_AT_TOP;
    return sign_bit(format) - 1 - reserved;
}

// The value of the word's part number `index`.
INLINE float widen(const SmallFloat *format, uint32_t word, unsigned index) {
    uint32_t code = word >> format->bits * index, magnitude = code & (sign_bit(format) - 1);
    uint32_t one = 1u << format->mantissa_bits, rebias = (uint32_t)(127 - format->bias) << 23;
    bool is_negative = code & sign_bit(format);
    float value = as_float((magnitude << (23 - format->mantissa_bits)) + rebias);
    // A denormal was just given a leading one and half its exponent's weight.
    if (magnitude < one) value = 2 * (value - as_float(rebias));
    if (magnitude > largest_code(format)) value = magnitude & (one - 1) ? NAN : INFINITY;
    if (format->specials == NAN_AT_NEGATIVE_ZERO && is_negative && !magnitude) return NAN;
    return is_negative ? -value : value;
}

// Rounds to the nearest. Without `saturating`, a value too large becomes infinity or NaN.
uint32_t narrow(const SmallFloat *format, double value, bool saturating);
uint32_t narrow_stochastically(const SmallFloat *format, float value, uint32_t random,
                               bool saturating);

float dot_small_floats(const SmallFloat *a_format, uint32_t a, const SmallFloat *b_format,
                       uint32_t b, float sum);

// The power of two that eight bits of exponent stand for.
double scale_of(uint8_t exponent);
