// What the four scalar registers of a buffer descriptor say.
#pragma once

#include "access.h"
#include "numbers/integers.h"

typedef struct {
    uint64_t base, size;
    bool is_scratch, is_structured;
} Buffer;

INLINE Buffer read_descriptor(const Wave *wave, const Operand *descriptor) {
    const uint32_t *words = &wave->scalars[descriptor->index];
    uint64_t low = join(words[0], words[1]), high = join(words[2], words[3]);
    Generation generation = wave->program->processor->generation;
    if (generation == GFX125)
        return (Buffer){low & low_bits(57), (low >> 57 | high << 7) & low_bits(45), false,
                        words[3] >> 12 & 0x1ffff};
    // Since GFX10 a field says how to check the range; 3 is by bytes, and 2 not at all.
    unsigned check = generation == GFX9 ? 3 : words[3] >> 28 & 3;
    return (Buffer){low & low_bits(48), check == 2 && words[2] ? UINT64_MAX : words[2],
                    words[3] & BUFFER_ADDS_LANE, low >> 48 || check < 2};
}
