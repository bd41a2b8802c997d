// Counts what a kernel does, into its worker's Tally.
#pragma once

#include "lds.h"

// Call this before each workgroup.
void start_counting(Worker *worker);

void count_instruction(Wave *wave, const Instruction *instruction);
void count_lds_access(Wave *wave, const Access *access);

// The access's offsets count from `base`.
void count_global_access(Wave *wave, const Access *access, uint64_t base);
