// Data-parallel primitives: a source that comes from another lane.
#include "lanes.h"

// The lane that `lane` reads, or -1 if there is none. A row is 16 lanes.
INLINE int source_lane(const Dpp *dpp, int lane, int lanes) {
    int control = dpp->control, row = lane & ~15, column = lane & 15, count = control & 15;
    if (dpp->kind == DPP8) return (lane & ~7) | (control >> 3 * (lane & 7) & 7);
    if (control < 0x100) return (lane & ~3) | (control >> 2 * (lane & 3) & 3);
    switch (control >> 4) {
    case 0x10: return column + count < 16 ? lane + count : -1;
    case 0x11: return column >= count ? lane - count : -1;
    case 0x12: return row | ((column - count) & 15);
    case 0x15: return row | count;
    case 0x16: return lane ^ count;
    }
    switch (control) {
    case 0x130: return lane + 1 < lanes ? lane + 1 : -1;
    case 0x134: return (lane + 1) % lanes;
    case 0x138: return lane - 1;
    case 0x13c: return (lane + lanes - 1) % lanes;
    case 0x140: return lane ^ 15;
    case 0x141: return lane ^ 7;
    case 0x142: return row - 1;
    default: return lane >= 32 ? 31 : -1;
    }
}

uint64_t apply_dpp(const Wave *wave, const Instruction *instruction, Row *moved) {
    const Dpp dpp = instruction->dpp;
    const Operand *operand = &instruction->sources[0];
    const uint32_t *values = vector_register(wave, operand->index);
    uint64_t active = active_lanes(wave), executing = 0;
    uint64_t readable = dpp.fetches_inactive ? wave->all_lanes : active;
    int lanes = wave->lanes;
    for (int lane = 0; lane < lanes; lane++) {
        int source = source_lane(&dpp, lane, lanes);
        bool is_valid = source >= 0 && readable >> source & 1;
        moved->words[lane] = is_valid ? values[source] : 0;
        if (operand->count == 2) moved->words[lanes + lane] = is_valid ? values[lanes + source] : 0;
        bool is_enabled = dpp.row_mask >> lane / 16 & dpp.bank_mask >> lane / 4 % 4 & 1;
        executing |= (uint64_t)(is_enabled && (is_valid || dpp.zero_fills)) << lane;
    }
    return active & executing;
}
