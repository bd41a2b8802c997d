// Turns the codes in an instruction's fields into registers and constants.
#include "decoder.h"

// 0.5, 1, 2 and 4, each followed by its negative, and then 1 / 2π.
static const uint16_t halves[] = {0x3800, 0xb800, 0x3c00, 0xbc00, 0x4000,
                                  0xc000, 0x4400, 0xc400, 0x3118};
static const uint32_t floats[] = {0x3f000000, 0xbf000000, 0x3f800000, 0xbf800000, 0x40000000,
                                  0xc0000000, 0x40800000, 0xc0800000, 0x3e22f983};
static const uint64_t doubles[] = {0x3fe0000000000000, 0xbfe0000000000000, 0x3ff0000000000000,
                                   0xbff0000000000000, 0x4000000000000000, 0xc000000000000000,
                                   0x4010000000000000, 0xc010000000000000, 0x3fc45f306dc9c882};

static unsigned registers_of(Type type, unsigned lanes) {
    switch (type) {
    case TYPE_NONE: return 0;
    case TYPE_MASK: return lanes / 32;
    case TYPE_U64:
    case TYPE_I64:
    case TYPE_F64:
    case TYPE_K64:
    case TYPE_F32X2:
    case TYPE_R2: return 2;
    case TYPE_R3: return 3;
    case TYPE_R4: return 4;
    case TYPE_R6: return 6;
    case TYPE_R8: return 8;
    case TYPE_R16: return 16;
    case TYPE_R32: return 32;
    default: return 1;
    }
}

static uint64_t inline_float(unsigned which, Type type) {
    switch (type) {
    case TYPE_F16:
    case TYPE_F16X2: return halves[which];
    case TYPE_BF16:
    case TYPE_BF16X2: return floats[which] >> 16;
    case TYPE_U64:
    case TYPE_I64:
    case TYPE_F64: return doubles[which];
    default: return floats[which];
    }
}

static uint64_t literal(Decoder *decoder, Type type) {
    decoder->literal_words = 1;
    uint32_t word = decoder->words[decoder->word_count];
    if (type == TYPE_F64) return (uint64_t)word << 32;
    return type == TYPE_I64 ? (uint64_t)(int32_t)word : word;
}

static uint64_t long_literal(Decoder *decoder) {
    const uint32_t *words = decoder->words + decoder->word_count;
    decoder->literal_words = 2;
    return words[0] | (uint64_t)words[1] << 32;
}

static uint64_t constant(Decoder *decoder, unsigned code, Type type) {
    if (code == CODE_NULL) return 0;
    if (code <= CODE_LAST_POSITIVE) return code - CODE_FIRST_INTEGER;
    if (code <= CODE_LAST_INTEGER) return (uint64_t)CODE_LAST_POSITIVE - code;
    if (code == CODE_LITERAL) return literal(decoder, type);
    if (code == CODE_LONG_LITERAL && decoder->generation == GFX125) return long_literal(decoder);
    if (code / 2 == CODE_FLAT_SCRATCH / 2 && decoder->generation == GFX125)
        return SCRATCH_APERTURE >> (code % 2 && registers_of(type, 32) == 1 ? 32 : 0);
    if (code >= CODE_FIRST_FLOAT && code <= CODE_LAST_FLOAT)
        return inline_float(code - CODE_FIRST_FLOAT, type);
    refuse_if(decoder, code < CODE_SHARED_BASE || code > CODE_PRIVATE_LIMIT,
              "an operand is of an unknown kind");
    unsigned which = code - CODE_SHARED_BASE;
    return (which & 2 ? SCRATCH_APERTURE : LDS_APERTURE) + (which & 1 ? UINT32_MAX : 0);
}

bool is_null_code(const Decoder *decoder, unsigned code) {
    return code == (decoder->generation >= GFX11 ? 124 : 125);
}

Operand source_operand(Decoder *decoder, unsigned code, Type type) {
    if (type == TYPE_NONE) return (Operand){0};
    if (code >= CODE_FIRST_VECTOR) {
        refuse_if(decoder, type == TYPE_MASK, "a lane mask is in a vector register");
        return vector_operand(code - CODE_FIRST_VECTOR, type);
    }
    Operand operand = {.type = type, .count = registers_of(type, decoder->program->lanes)};
    if (is_null_code(decoder, code)) code = CODE_NULL;
    if (code < HARDWARE_SCALARS || code == CODE_SCC) {
        operand.place = IN_SCALAR;
        operand.index = code == CODE_SCC ? REGISTER_SCC : code == 125 ? REGISTER_M0 : code;
        refuse_if(decoder, code != CODE_SCC && code + operand.count > HARDWARE_SCALARS,
                  "an operand runs past the scalar registers");
    } else {
        operand.place = CONSTANT;
        operand.index = code;
        operand.constant = constant(decoder, code, type);
    }
    return operand;
}

Operand scalar_result(Decoder *decoder, unsigned code, Type type) {
    refuse_if(decoder, type != TYPE_NONE && code >= HARDWARE_SCALARS, "the result is no register");
    Operand operand = source_operand(decoder, code % HARDWARE_SCALARS, type);
    if (operand.place == CONSTANT) {
        operand.place = IN_SCALAR;
        operand.index = REGISTER_DISCARD;
    }
    return operand;
}

Operand vector_operand(unsigned number, Type type) {
    if (type == TYPE_NONE) return (Operand){0};
    return (Operand){
        .place = IN_VECTOR, .type = type, .index = number, .count = registers_of(type, 32)};
}

Operand immediate_operand(unsigned value, Type type) {
    uint64_t extended = type == TYPE_SIMM ? (uint64_t)(int16_t)value : value;
    return (Operand){.place = CONSTANT, .type = type, .count = 1, .constant = extended};
}

void make_accumulator(const Decoder *decoder, Operand *operand) {
    if (operand->place != IN_VECTOR) return;
    operand->index += decoder->program->first_accumulator;
    operand->is_accumulator = true;
}
