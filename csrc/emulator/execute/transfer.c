// Moves data between lanes and host memory. Registers hold one word of every lane, and memory
// holds all words of one lane, so eight lanes at a time are transposed.
#include <string.h>

#include "access.h"
#include "numbers/integers.h"

typedef uint32_t Quad __attribute__((ext_vector_type(4)));

#define SHUFFLE __builtin_shufflevector

// Transposes the 4 x 4 words in the low halves, and those in the high halves.
INLINE void transpose(Words rows[4]) {
    Words a = SHUFFLE(rows[0], rows[1], 0, 8, 1, 9, 4, 12, 5, 13);
    Words b = SHUFFLE(rows[0], rows[1], 2, 10, 3, 11, 6, 14, 7, 15);
    Words c = SHUFFLE(rows[2], rows[3], 0, 8, 1, 9, 4, 12, 5, 13);
    Words d = SHUFFLE(rows[2], rows[3], 2, 10, 3, 11, 6, 14, 7, 15);
    rows[0] = SHUFFLE(a, c, 0, 1, 8, 9, 4, 5, 12, 13);
    rows[1] = SHUFFLE(a, c, 2, 3, 10, 11, 6, 7, 14, 15);
    rows[2] = SHUFFLE(b, d, 0, 1, 8, 9, 4, 5, 12, 13);
    rows[3] = SHUFFLE(b, d, 2, 3, 10, 11, 6, 7, 14, 15);
}

INLINE Quad load_quad(const uint8_t *address, unsigned bytes) {
    Quad quad = 0;
    if (bytes == sizeof quad) {
        memcpy(&quad, address, sizeof quad);
        return quad;
    }
    for (unsigned i = 0; 4 * i < bytes; i++) {
        uint32_t word = 0;
        memcpy(&word, address + 4 * i, MIN(bytes, 4));
        quad[i] = word;
    }
    return quad;
}

INLINE void load(const Wave *wave, const Access *access, const uint8_t *memory, unsigned bytes) {
    const Instruction *instruction = access->instruction;
    bool is_signed = has_flag(instruction, SIGN_EXTENDS);
    bool is_half = bytes < 4 && instruction->result.bits;
    unsigned shift = instruction->result.shift;
    uint32_t *result = access->result, changed = is_half ? 0xffffu << shift : UINT32_MAX;
    uint64_t mask = access->lanes;
    bool overwrites = mask == wave->all_lanes && !is_half;
    size_t lanes = wave->lanes;
#pragma nounroll
    for (size_t first = 0; first < lanes; first += 8) {
        const uint32_t *offsets = access->offsets + first;
        Words rows[4];
        for (unsigned i = 0; i < 4; i++)
            rows[i] = SHUFFLE(load_quad(memory + offsets[i], bytes),
                              load_quad(memory + offsets[i + 4], bytes), 0, 1, 2, 3, 4, 5, 6, 7);
        transpose(rows);
        if (bytes < 4) {
            uint32_t sign = is_signed ? 1u << (8 * bytes - 1) : 0;
            rows[0] = ((rows[0] ^ sign) - sign) << shift;
        }
        for (unsigned i = 0; 4 * i < bytes; i++) {
            uint32_t *words = result + i * lanes + first;
            WORDS(words) = overwrites
                               ? rows[i]
                               : blend(expand_mask(mask, first) & changed, rows[i], WORDS(words));
        }
    }
}

INLINE void store(const Wave *wave, const Access *access, uint8_t *memory, unsigned bytes) {
    const uint32_t *data = access->data;
    size_t lanes = wave->lanes;
    if (bytes <= 4) {
        unsigned shift = access->instruction->sources[1].shift;
        FOR_EACH_LANE(lane, access->lanes) {
            uint32_t word = data[lane] >> shift;
            memcpy(memory + access->offsets[lane], &word, bytes);
        }
        return;
    }
    Quad quads[MAX_LANES];
#pragma nounroll
    for (size_t first = 0; first < lanes; first += 8) {
        Words rows[4] = {0};
        for (unsigned i = 0; 4 * i < bytes; i++)
            rows[i] = WORDS(data + i * lanes + first);
        transpose(rows);
        for (unsigned i = 0; i < 4; i++) {
            quads[first + i] = rows[i].lo;
            quads[first + i + 4] = rows[i].hi;
        }
    }
    FOR_EACH_LANE(lane, access->lanes) memcpy(memory + access->offsets[lane], &quads[lane], bytes);
}

static uint64_t lane_value(const Wave *wave, const uint32_t *words, unsigned lane, bool is_wide) {
    return join(words[lane], is_wide ? words[wave->lanes + lane] : 0);
}

// Returns the old value. Other threads run other workgroups, so this is atomic on the host too.
#define DEFINE_UPDATE(name, Word)                                                                  \
    static Word name(Wave *wave, Word *address, ScalarFunction *function, uint64_t datum,          \
                     uint64_t comparand) {                                                         \
        Word old = __atomic_load_n(address, __ATOMIC_RELAXED);                                     \
        while (!__atomic_compare_exchange_n(address, &old, function(wave, old, datum, comparand),  \
                                            true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))             \
            continue;                                                                              \
        return old;                                                                                \
    }
DEFINE_UPDATE(update_32, uint32_t)
DEFINE_UPDATE(update_64, uint64_t)

static void update(Wave *wave, const Access *access, uint8_t *memory) {
    const Instruction *instruction = access->instruction;
    ScalarFunction *function = instruction->operation->scalar;
    bool is_wide = access->bytes == 8;
    const uint32_t *data = access->data, *comparands = data;
    if (instruction->sources[2].place != ABSENT)
        comparands = vector_register(wave, instruction->sources[2].index);
    else if (4 * instruction->sources[1].count > access->bytes)
        comparands = data + access->bytes / 4 * wave->lanes;
    if (has_flag(instruction, SWAPS_DATA)) data = comparands, comparands = access->data;
    FOR_EACH_LANE(lane, access->lanes) {
        void *address = memory + access->offsets[lane];
        if ((uintptr_t)address % access->bytes)
            fault(wave, instruction, "updates an address that is not a multiple of %u",
                  access->bytes);
        uint64_t datum = lane_value(wave, data, lane, is_wide);
        uint64_t comparand = lane_value(wave, comparands, lane, is_wide);
        uint64_t old = is_wide ? update_64(wave, address, function, datum, comparand)
                               : update_32(wave, address, function, datum, comparand);
        if (access->result) access->result[lane] = old;
        if (access->result && is_wide) access->result[wave->lanes + lane] = old >> 32;
    }
}

ACCELERATED(transfer, (Wave * wave, const Access *access, uint8_t *memory),
            (wave, access, memory)) {
    if (is_atomic(access))
        update(wave, access, memory);
    else if (access->data)
        WITH_CONSTANT_SIZE(access->bytes, store, wave, access, memory)
    else
        WITH_CONSTANT_SIZE(access->bytes, load, wave, access, memory)
}
