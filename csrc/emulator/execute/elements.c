#include "elements.h"

#include "executors.h"
#include "modifiers.h"
#include "numbers/small_floats.h"
#include "numbers/types.h"

INLINE float element_value(Element element, uint32_t word, unsigned index) {
    switch (element) {
    case ELEMENT_F16: return from_half(word >> 16 * index);
    case ELEMENT_BF16: return from_bfloat(word >> 16 * index);
    case ELEMENT_I8:
    case ELEMENT_U8: return element_of(word, 8 * index, 8, element == ELEMENT_I8);
    case ELEMENT_I4:
    case ELEMENT_U4: return element_of(word, 4 * index, 4, element == ELEMENT_I4);
    case ELEMENT_XF32: return as_float(word & 0xffffe000);
    default: return as_float(word);
    }
}

// Callers give the element as a constant, so that each gets a loop of its own.
INLINE void unpack_words(float *restrict out, size_t lanes, const uint32_t *restrict registers,
                         Element element, unsigned per_word, unsigned count, unsigned taken) {
    for (size_t word = 0; word < count / per_word; word++)
        for (size_t first = 0; first < taken; first += 16)
            for (size_t i = 0; i < per_word; i++) {
                float *values = out + (word * per_word + i) * taken + first;
                const uint32_t *words = registers + word * lanes + first;
#pragma clang loop vectorize(assume_safety) vectorize_width(16)
                for (size_t lane = 0; lane < 16; lane++)
                    values[lane] = element_value(element, words[lane], i);
            }
}

INLINE void unpack_small_floats(float *restrict out, const Wave *wave, const uint32_t *registers,
                                Element element, unsigned count, unsigned taken) {
    const SmallFloat format = *small_float(wave->program->processor, element);
    for (unsigned e = 0; e < count; e++) {
        unsigned at = e * format.bits;
        const uint32_t *low = registers + at / 32 * wave->lanes;
        const uint32_t *high = registers + (at + format.bits - 1) / 32 * wave->lanes;
        for (size_t lane = 0; lane < taken; lane++)
            *out++ = widen(&format, __builtin_elementwise_fshr(high[lane], low[lane], at), 0);
    }
}

ACCELERATED(unpack_elements,
            (float *restrict out, const Wave *wave, const uint32_t *restrict registers,
             Element element, unsigned count, unsigned taken),
            (out, wave, registers, element, count, taken)) {
#define UNPACK(element, per_word)                                                                  \
    case element: unpack_words(out, wave->lanes, registers, element, per_word, count, taken); break;
    switch (element) {
        UNPACK(ELEMENT_F32, 1)
        UNPACK(ELEMENT_XF32, 1)
        UNPACK(ELEMENT_F16, 2)
        UNPACK(ELEMENT_BF16, 2)
        UNPACK(ELEMENT_I8, 4)
        UNPACK(ELEMENT_U8, 4)
        UNPACK(ELEMENT_I4, 8)
        UNPACK(ELEMENT_U4, 8)
    default: unpack_small_floats(out, wave, registers, element, count, taken);
    }
#undef UNPACK
}

// A scale is a float, or else four exponents among which lanes and op_sel choose.
static double scale_in(const Wave *wave, const Instruction *instruction, const Operand *source,
                       const uint32_t *scales, unsigned lane) {
    if (source->type == TYPE_F32) return scale_of(scales[lane] >> 23);
    if (scales[lane] != (scales[0] & 255) * 0x01010101u)
        fault(wave, instruction, "cannot be emulated: only equal scales are implemented");
    return scale_of(scales[lane]);
}

// Widening multiplies by the scale, and narrowing divides.
static uint32_t converted(const Wave *wave, Element to, unsigned bits, float value, double scale) {
    switch (to) {
    case ELEMENT_F32: return float_bits(value * scale);
    case ELEMENT_F16: return to_half(value * scale);
    case ELEMENT_BF16: return to_bfloat(value * scale);
    default:
        return narrow(small_float(wave->program->processor, to), value / scale,
                      bits < 8 || wave->mode & MODE_SATURATES);
    }
}

// Converts many elements in each lane to or from a small float. Two sources are interleaved.
void execute_wide_conversion(Wave *wave, const Instruction *instruction) {
    enum { MAX_COUNT = 32 };
    unsigned count = instruction->operation->matrix.depth;
    const Operand *sources = instruction->sources;
    Element from = instruction->operation->matrix.a, to = instruction->operation->matrix.c;
    unsigned lanes = wave->lanes, parts = sources[2].place == ABSENT ? 1 : 2;
    unsigned bits = 32 * instruction->result.count / count, per_part = count / parts;
    float values[MAX_COUNT * MAX_LANES];
    for (unsigned part = 0; part < parts; part++) {
        if (sources[part].place != IN_VECTOR)
            fault(wave, instruction, "cannot be emulated: a source is not in vector registers");
        unpack_elements(values + part * per_part * lanes, wave,
                        vector_register(wave, sources[part].index), from, per_part, lanes);
    }
    Row spare;
    const uint32_t *scales = read_lanes(wave, &sources[parts], &spare);
    uint32_t results[(MAX_COUNT + 1) * MAX_LANES] = {0};
    for (unsigned lane = 0; lane < lanes; lane++)
        for (unsigned e = 0; e < count; e++) {
            double scale = scale_in(wave, instruction, &sources[parts], scales, lane);
            float value = values[(e % parts * per_part + e / parts) * lanes + lane];
            uint64_t code = converted(wave, to, bits, value, scale);
            uint32_t *word = &results[e * bits / 32 * lanes + lane];
            word[0] |= code << e * bits % 32;
            word[lanes] |= code << e * bits % 32 >> 32;
        }
    write_lanes(wave, &instruction->result, results, active_lanes(wave));
}
