// Functions that use AVX2 where the host has it.
#pragma once

#include "compiler.h"

// Whether ACCELERATED functions take their AVX2 variant.
extern bool use_avx2;

// Defines a void function whose body is compiled twice, for any CPU and for AVX2, and that picks
// at run time. It stands in for target_clones, which needs a loader feature that Windows lacks.
#ifdef __x86_64__
#define ACCELERATED(name, parameters, arguments)                                                   \
    INLINE void name##_body parameters;                                                            \
    __attribute__((target("avx2,fma,f16c,bmi,bmi2"))) static void name##_avx2 parameters {         \
        name##_body arguments;                                                                     \
    }                                                                                              \
    __attribute__((noinline, cold)) static void name##_portable parameters {                       \
        name##_body arguments;                                                                     \
    }                                                                                              \
    void name parameters {                                                                         \
        if (use_avx2)                                                                              \
            name##_avx2 arguments;                                                                 \
        else                                                                                       \
            name##_portable arguments;                                                             \
    }                                                                                              \
    INLINE void name##_body parameters
#else
#define ACCELERATED(name, parameters, arguments) void name parameters
#endif
