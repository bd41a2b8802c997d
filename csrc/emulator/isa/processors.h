// The processors that the emulator lists as devices.
#pragma once

#include "../support/compiler.h"

// Processors of one generation share their instruction encodings. GFX9 is CDNA 2 and later.
typedef enum { GFX9, GFX10, GFX11, GFX12, GFX125, GENERATION_COUNT } Generation;

enum {
    ARCHITECTED_SCRATCH = 1 << 0, // Hardware finds a wave's scratch; no register says where.
    FNUZ_FP8 = 1 << 1,            // fp8 is the FNUZ kind rather than OCP's.
    INTEGRATED = 1 << 2,
    WIDE_LDS = 1 << 3, // LDS has 64 banks rather than 32.
};

typedef struct {
    const char *name;
    unsigned machine, generic_machine;
    Generation generation;
    unsigned compute_units, lds_bytes, features;
} Processor;

enum {
#define PROCESSOR(name, ...) PROCESSOR_##name,
#include "processors.def"
#undef PROCESSOR
    PROCESSOR_COUNT
};

extern const Processor processors[PROCESSOR_COUNT];
