// What differs between operating systems and CPUs.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define UNUSED __attribute__((unused))
#define FORMATS(format_index) __attribute__((format(printf, format_index, format_index + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// Whether ACCELERATED functions take their AVX2 variant.
extern bool use_avx2;
bool cpu_has_avx2(void);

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

// One lock serialises all HIP calls. HOLD_LOCK takes it until the end of the block.
void lock_emulator(void);
void unlock_emulator(void);
INLINE void unlock_at_end(UNUSED const bool *guard) {
    unlock_emulator();
}
#define HOLD_LOCK                                                                                  \
    UNUSED __attribute__((cleanup(unlock_at_end))) const bool guard = (lock_emulator(), true)

unsigned available_cores(void);
double milliseconds_now(void);

// Calls `work(context)` on up to `threads` threads, this one included, and waits for all of them.
void run_on_threads(unsigned threads, void (*work)(void *), void *context);

// Memory aligned for vector instructions; NULL if there is none.
void *allocate_aligned(size_t bytes);
void free_aligned(void *memory);

// Makes room for one more element in a growing array, given as the address of its pointer.
bool grow_array(void *array, size_t count, size_t element_bytes);
