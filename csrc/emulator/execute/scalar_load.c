// Loads into scalar registers.
#include <string.h>

#include "buffer.h"
#include "executors.h"

void execute_scalar_load(Wave *wave, const Instruction *instruction) {
    unsigned bytes = instruction->operation->bytes;
    uint64_t base = read_scalar(wave, &instruction->base), inside = bytes;
    uint64_t offset = (uint32_t)read_scalar(wave, &instruction->scalar_offset);
    offset = offset * (instruction->scales_offset ? bytes : 1) + instruction->immediate;
    if (has_flag(instruction, DESCRIPTOR)) {
        Buffer buffer = read_descriptor(wave, &instruction->base);
        base = buffer.base;
        inside =
            offset < buffer.size ? MIN(buffer.size - offset, bytes) & -(uint64_t)MIN(bytes, 4) : 0;
    }
    uint32_t words[16] = {0};
    if (inside)
        read_uniform(wave, instruction, (base + offset) & -(uint64_t)MIN(bytes, 4), inside, words);
    if (has_flag(instruction, SIGN_EXTENDS)) words[0] = sign_extend(words[0], 8 * bytes);
    memcpy(&wave->scalars[instruction->result.index], words, MAX(bytes, 4));
}
