// Instructions that move values between lanes.
#include "executors.h"
#include "modifiers.h"
#include "numbers/integers.h"

void execute_read_lane(Wave *wave, const Instruction *instruction) {
    Row spare;
    uint64_t active = active_lanes(wave);
    unsigned lane = instruction->sources[1].place != ABSENT
                        ? read_scalar(wave, &instruction->sources[1]) % wave->lanes
                        : (unsigned)MAX(trailing_zeros(active), 0);
    write_scalar(wave, &instruction->result,
                 read_lanes(wave, &instruction->sources[0], &spare)[lane]);
}

void execute_write_lane(Wave *wave, const Instruction *instruction) {
    unsigned lane = read_scalar(wave, &instruction->sources[1]) % wave->lanes;
    vector_register(wave, instruction->result.index)[lane] =
        read_scalar(wave, &instruction->sources[0]);
}

void execute_permute_rows(Wave *wave, const Instruction *instruction) {
    const Operand *sources = instruction->sources;
    Row spares[2], results;
    const uint32_t *values = read_lanes(wave, &sources[0], &spares[0]);
    const uint32_t *own_selectors = read_lanes(wave, &sources[1], &spares[1]);
    uint64_t selectors = join(read_scalar(wave, &sources[1]), read_scalar(wave, &sources[2]));
    bool fetches_inactive = instruction->op_sel & 1, zero_fills = instruction->op_sel & 2;
    uint64_t active = active_lanes(wave), executing = active;
    for (unsigned lane = 0; lane < wave->lanes; lane++) {
        unsigned column =
            sources[2].place == ABSENT ? own_selectors[lane] : selectors >> 4 * (lane & 15);
        unsigned source = ((lane & ~15u) ^ instruction->operation->parameter) | (column & 15);
        bool is_valid = fetches_inactive || active >> source & 1;
        results.words[lane] = is_valid ? values[source] : 0;
        if (!is_valid && !zero_fills) executing &= ~(UINT64_C(1) << lane);
    }
    write_lanes(wave, &instruction->result, results.words, executing);
}

void execute_exchange_halves(Wave *wave, const Instruction *instruction) {
    if (wave->lanes == 32) return;
    Row spare, results;
    const uint32_t *values = read_lanes(wave, &instruction->sources[0], &spare);
    for (unsigned lane = 0; lane < MAX_LANES; lane++)
        results.words[lane] = values[lane ^ 32];
    write_lanes(wave, &instruction->result, results.words, active_lanes(wave));
}

static uint32_t *second_result(Wave *wave, const Instruction *instruction) {
    if (instruction->sources[0].place != IN_VECTOR)
        fault(wave, instruction, "swaps with something that is no vector register");
    return vector_register(wave, instruction->sources[0].index);
}

// The odd rows of the first register change places with the even rows of the second.
void execute_swap_rows(Wave *wave, const Instruction *instruction) {
    uint32_t *first = vector_register(wave, instruction->result.index);
    uint32_t *second = second_result(wave, instruction);
    unsigned row = instruction->operation->parameter;
    bool fetches_inactive = instruction->op_sel & 1, zero_fills = instruction->op_sel & 2;
    uint64_t active = active_lanes(wave);
    for (unsigned even = 0; even < wave->lanes; even++) {
        if (even & row) continue;
        unsigned odd = even + row;
        bool even_is_on = active >> even & 1, odd_is_on = active >> odd & 1;
        uint32_t from_odd = first[odd], from_even = second[even];
        bool is_valid = fetches_inactive || (even_is_on && odd_is_on);
        if (odd_is_on && (is_valid || zero_fills)) first[odd] = is_valid ? from_even : 0;
        if (even_is_on && (is_valid || zero_fills)) second[even] = is_valid ? from_odd : 0;
    }
}

void execute_swap(Wave *wave, const Instruction *instruction) {
    uint32_t *first = vector_register(wave, instruction->result.index);
    uint32_t *second = second_result(wave, instruction);
    unsigned first_shift = instruction->result.shift, second_shift = instruction->sources[0].shift;
    uint32_t part = is_16_bit(instruction->result.type) ? UINT16_MAX : UINT32_MAX;
    FOR_EACH_LANE(lane, active_lanes(wave)) {
        uint32_t difference = (first[lane] >> first_shift ^ second[lane] >> second_shift) & part;
        first[lane] ^= difference << first_shift;
        second[lane] ^= difference << second_shift;
    }
}

static unsigned swizzled_lane(unsigned pattern, unsigned lane) {
    if (pattern >> 14 == 3) {
        unsigned fixed = pattern & 31, count = pattern >> 5 & 31;
        unsigned rotated = pattern >> 10 & 1 ? lane - count : lane + count;
        return (lane & (32 | fixed)) | (rotated & 31 & ~fixed);
    }
    if (pattern >> 15) return (lane & ~3u) | (pattern >> 2 * (lane & 3) & 3);
    return (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
}

void execute_swizzle(Wave *wave, const Instruction *instruction) {
    if (instruction->immediate >> 13 == 7)
        fault(wave, instruction, "cannot be emulated: its FFT mode is not implemented");
    const uint32_t *values = vector_register(wave, instruction->sources[0].index);
    uint64_t active = active_lanes(wave);
    Row results;
    for (unsigned lane = 0; lane < wave->lanes; lane++) {
        unsigned source = swizzled_lane(instruction->immediate, lane);
        results.words[lane] = active >> source & 1 ? values[source] : 0;
    }
    write_lanes(wave, &instruction->result, results.words, active);
}

// GFX10 and GFX11 permute each half of a wave of 64 by itself.
static unsigned addressed_lane(const Wave *wave, const Instruction *instruction, unsigned lane) {
    Generation generation = wave->program->processor->generation;
    unsigned reach = generation == GFX10 || generation == GFX11 ? 31 : wave->lanes - 1;
    uint32_t address = vector_register(wave, instruction->sources[0].index)[lane];
    return (lane & ~reach) | ((address + instruction->immediate) / 4 & reach);
}

void execute_push_permute(Wave *wave, const Instruction *instruction) {
    const uint32_t *values = vector_register(wave, instruction->sources[1].index);
    Row results = {0};
    FOR_EACH_LANE(lane, active_lanes(wave)) {
        results.words[addressed_lane(wave, instruction, lane)] = values[lane];
    }
    write_lanes(wave, &instruction->result, results.words, active_lanes(wave));
}

void execute_pull_permute(Wave *wave, const Instruction *instruction) {
    const uint32_t *values = vector_register(wave, instruction->sources[1].index);
    uint64_t active = active_lanes(wave);
    Row results;
    for (unsigned lane = 0; lane < wave->lanes; lane++) {
        unsigned source = addressed_lane(wave, instruction, lane);
        results.words[lane] = active >> source & 1 ? values[source] : 0;
    }
    write_lanes(wave, &instruction->result, results.words, active);
}

// A group of lanes loads the rows of a matrix, and each ends up with one column.
void execute_transposing_load(Wave *wave, const Instruction *instruction) {
    if (active_lanes(wave) != wave->all_lanes)
        fault(wave, instruction, "needs all lanes to be active");
    execute_memory(wave, instruction);
    uint32_t *words = vector_register(wave, instruction->result.index), loaded[4 * MAX_LANES];
    unsigned bits = instruction->operation->parameter, count = instruction->result.count;
    unsigned lanes = wave->lanes, columns = 32 / count;
    for (unsigned lane = 0; lane < lanes; lane++)
        for (unsigned i = 0; i < count; i++)
            loaded[lane * count + i] = words[i * lanes + lane];
    for (unsigned lane = 0; lane < lanes; lane++) {
        const uint32_t *matrix = loaded + (lane & -columns) * count;
        for (unsigned at = 0; at < 32 * count; at += bits) {
            unsigned from = at * columns + (lane & (columns - 1)) * bits;
            uint32_t *word = &words[at / 32 * lanes + lane];
            *word = insert(*word, bits, at % 32 / bits, matrix[from / 32] >> from % 32);
        }
    }
}
