// Makes each formula of isa/vector_*.def a function over all lanes. Include the table after this.
#pragma once

// Formulas that call functions stay loops, which is no cause for a warning.
#pragma clang diagnostic ignored "-Wpass-failed"

#include "executors.h"
#include "lanes.h"
#include "numbers/small_floats.h"
#include "numbers/types.h"

#define CLAMP clamps
#define PARAMETER parameter
#define IMMEDIATE immediate
#define NEG neg
#define OP_SEL instruction->op_sel
#define LANE lane
#define CARRY carries[lane]
#define VCC carries[lane]
#define OLD_RESULT vector_register(wave, instruction->result.index)[lane]
#define SATURATING (wave->mode & MODE_SATURATES)
#define FP8 small_float(wave->program->processor, ELEMENT_FP8)
#define BF8 small_float(wave->program->processor, ELEMENT_BF8)
#define FP4 small_float(wave->program->processor, ELEMENT_FP4)
#define SCALE(value) scale_of(float_bits(value) >> 23)
#define FIT(type, value) (CLAMP ? saturate_##type(value) : (value))
#define RELATION(a, b) (a < b ? LESS : a == b ? EQUAL : GREATER)
#define FLOAT_RELATION(a, b) (a < b ? LESS : a == b ? EQUAL : a > b ? GREATER : UNORDERED)

#define LANE_SOURCE(name, type, words)                                                             \
    UNUSED type##_Bits name##_bits =                                                               \
        sizeof(type##_Bits) == 8 ? join(words[lane], words[lanes + lane]) : words[lane];           \
    UNUSED type##_Value name = type##_decode(name##_bits);

// A result may be one of the sources, which is safe because lanes never read each other.
#define VECTORISED                                                                                 \
    _Pragma("clang loop vectorize(assume_safety) interleave_count(1) unroll(disable)")

#define LANES(name, d, a_type, b_type, c_type, flags, value)                                       \
    ACCELERATED(lanes_##name, (uint32_t *results, const Sources *sources), (results, sources)) {   \
        const Wave *wave = sources->wave;                                                          \
        const Instruction *instruction = sources->instruction;                                     \
        const uint32_t *as = sources->values[0], *bs = sources->values[1];                         \
        const uint32_t *cs = sources->values[2];                                                   \
        UNUSED uint32_t *carries = sources->carries;                                               \
        UNUSED uint32_t clamps = instruction->clamps, neg = instruction->neg;                      \
        UNUSED uint32_t immediate = instruction->immediate;                                        \
        UNUSED uint32_t parameter = instruction->operation->parameter;                             \
        size_t lanes = wave->lanes & ~31u;                                                         \
        VECTORISED for (size_t lane = 0; lane < lanes; lane++) {                                   \
            LANE_SOURCE(a, a_type, as)                                                             \
            LANE_SOURCE(b, b_type, bs)                                                             \
            LANE_SOURCE(c, c_type, cs)                                                             \
            uint64_t result = d##_encode(value);                                                   \
            results[lane] = result;                                                                \
            if (sizeof(d##_Bits) == 8) results[lanes + lane] = result >> 32;                       \
        }                                                                                          \
    }
#define VECTOR LANES
#define DOT LANES
