// Floats of eight bits or fewer.
#pragma once

#include "../../isa/operations.h"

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

const SmallFloat *small_float(const Processor *processor, Element element);

// The value of the word's part number `index`.
float widen(const SmallFloat *format, uint32_t word, unsigned index);

// Rounds to the nearest. Without `saturating`, a value too large becomes infinity or NaN.
uint32_t narrow(const SmallFloat *format, double value, bool saturating);
uint32_t narrow_stochastically(const SmallFloat *format, float value, uint32_t random,
                               bool saturating);

float dot_small_floats(const SmallFloat *a_format, uint32_t a, const SmallFloat *b_format,
                       uint32_t b, float sum);

// The power of two that eight bits of exponent stand for.
double scale_of(uint8_t exponent);
