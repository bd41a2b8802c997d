// The three instructions that keep the steps of a division clear of overflow and underflow.
#pragma once

#include "floats.h"

// `value` is the numerator or the denominator. `rescales` tells that the quotient is scaled.
#define SCALE_FOR_DIVISION(name, Float, exponent, smallest, factor, widest_gap, precision)         \
    INLINE Float name(Float value, Float denominator, Float numerator, uint32_t *rescales) {       \
        Float size = __builtin_elementwise_abs(denominator);                                       \
        bool is_huge = exponent(numerator) - exponent(denominator) >= widest_gap;                  \
        bool is_tiny = __builtin_elementwise_abs(numerator / denominator) < smallest;              \
        bool has_tiny_reciprocal = size > 1 / smallest;                                            \
        *rescales = is_huge || (is_tiny && size >= smallest);                                      \
        if (numerator == 0 || denominator == 0) return NAN;                                        \
        if (is_huge) return value == denominator ? value * factor : value;                         \
        if (size < smallest) return value * factor;                                                \
        if (has_tiny_reciprocal) return !is_tiny || value == denominator ? value / factor : value; \
        if (is_tiny) return value == numerator ? value * factor : value;                           \
        return exponent(numerator) <= precision ? value * factor : value;                          \
    }
#define FLOAT_EXPONENT(value) (int)(float_bits(value) >> 23 & 0xff)
#define DOUBLE_EXPONENT(value) (int)(double_bits(value) >> 52 & 0x7ff)
SCALE_FOR_DIVISION(scale_for_division, float, FLOAT_EXPONENT, FLT_MIN, 0x1p64f, 96, 23)
SCALE_FOR_DIVISION(scale_for_division_f64, double, DOUBLE_EXPONENT, DBL_MIN, 0x1p128, 768, 53)
#undef SCALE_FOR_DIVISION
#undef FLOAT_EXPONENT
#undef DOUBLE_EXPONENT

INLINE float unscale_quotient(float a, float b, float c, bool rescales) {
    float rescaled = fma(a, b, c) * (fabsf(c) >= 2 ? 0x1p64 : 0x1p-64);
    return rescales ? rescaled : fmaf(a, b, c);
}

INLINE double unscale_quotient_f64(double a, double b, double c, bool rescales) {
    double sum = fma(a, b, c);
    if (!rescales || fabs(c) >= 2) return rescales ? sum * 0x1p128 : sum;
    // A denormal result must be rounded once: a sum that lands on a tie goes the way of its error.
    double scaled = sum * 0x1p-128, lost = sum - scaled * 0x1p128, error = fma(a, b, c - sum);
    bool is_false_tie = fabs(lost) == 0x1p-947 && error != 0 && (error > 0) == (lost > 0);
    return is_false_tie ? scaled + copysign(0x1p-1074, lost) : scaled;
}

INLINE double fix_quotient(double quotient, double denominator, double numerator, int underflow) {
    double sign = as_double(double_bits(denominator) ^ double_bits(numerator));
    double above = fabs(numerator), below = fabs(denominator);
    int gap = (int)(double_bits(above) >> 52) - (int)(double_bits(below) >> 52);
    if (isunordered(above, below) || (above == below && (above == 0 || above == INFINITY)))
        return NAN;
    if (below == 0 || above == INFINITY) return copysign(INFINITY, sign);
    if (above == 0 || below == INFINITY || gap < -underflow) return copysign(0, sign);
    return copysign(quotient != quotient ? INFINITY : quotient, sign);
}
