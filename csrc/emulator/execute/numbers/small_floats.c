#include "small_floats.h"

const SmallFloat *small_float(const Processor *processor, Element element) {
    static const SmallFloat ocp[] = {{8, 3, 7, NAN_AT_TOP},
                                     {8, 2, 15, LIKE_IEEE},
                                     {6, 3, 1, ALL_FINITE},
                                     {6, 2, 3, ALL_FINITE},
                                     {4, 1, 1, ALL_FINITE}};
    static const SmallFloat fnuz[] = {{8, 3, 8, NAN_AT_NEGATIVE_ZERO},
                                      {8, 2, 16, NAN_AT_NEGATIVE_ZERO}};
    bool is_fnuz = processor->features & FNUZ_FP8 && element <= ELEMENT_BF8;
    return &(is_fnuz ? fnuz : ocp)[element - ELEMENT_FP8];
}

static double power_of_two(int exponent) {
    return as_double((uint64_t)(1023 + exponent) << 52);
}

// `dither` is added before rounding down, in units of the last place; negative rounds to nearest.
static uint32_t encode(const SmallFloat *format, double value, double dither, bool saturating) {
    uint32_t sign = signbit(value) ? sign_bit(format) : 0, largest = largest_code(format);
    bool is_fnuz = format->specials == NAN_AT_NEGATIVE_ZERO;
    uint32_t nan = is_fnuz ? sign_bit(format) : sign | (sign_bit(format) - 1);
    if (isnan(value)) return nan;
    uint32_t overflow = format->specials == LIKE_IEEE ? sign | (largest + 1) : nan;
    if (isinf(value)) return overflow;
    int exponent = MAX((int)(double_bits(value) >> 52 & 0x7ff) - 1023, 1 - format->bias);
    double units = fabs(value) * power_of_two((int)format->mantissa_bits - exponent);
    uint32_t magnitude = ((uint32_t)(exponent + format->bias - 1) << format->mantissa_bits) +
                         (uint32_t)(dither < 0 ? rint(units) : units + dither);
    if (magnitude > largest) return saturating ? sign | largest : overflow;
    return is_fnuz && !magnitude ? 0 : sign | magnitude;
}

uint32_t narrow(const SmallFloat *format, double value, bool saturating) {
    return encode(format, value, -1, saturating);
}

uint32_t narrow_stochastically(const SmallFloat *format, float value, uint32_t random,
                               bool saturating) {
    unsigned dropped = 23 - format->mantissa_bits;
    return encode(format, value, (random >> (32 - dropped)) * power_of_two(-(int)dropped),
                  saturating);
}

float dot_small_floats(const SmallFloat *a_format, uint32_t a, const SmallFloat *b_format,
                       uint32_t b, float sum) {
    double total = sum;
    for (unsigned i = 0; i < 4; i++)
        total += widen(a_format, a, i) * widen(b_format, b, i);
    return total;
}

double scale_of(uint8_t exponent) {
    return exponent == 255 ? NAN : power_of_two(exponent - 127);
}
