// Counts what a kernel does, into its worker's Counters.
#pragma once

#include "lds.h"

void count_instruction(Wave *wave, const Instruction *instruction);
void count_lds_access(Wave *wave, const Access *access);

// The access's offsets count from `base`.
void count_global_access(Wave *wave, const Access *access, uint64_t base);
