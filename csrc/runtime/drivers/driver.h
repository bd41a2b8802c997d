/* One table of functions for the CPU and HSA, and for the libraries of HIP, CUDA and the emulator.
 */
#ifndef GFXPACK_DRIVER_H
#define GFXPACK_DRIVER_H

#include "../support/error.h"
#include "../support/platform.h"
#include "calls.h"

#include <stdbool.h>

typedef struct driver driver;

/* What the vendors do differently. Functions that return int return the driver's result. */
typedef struct {
    const char *name;             /* In a device's name: "hip". */
    const char *title;            /* In messages: "HIP". */
    const char *const *libraries; /* NULL if the driver is built in. */
    bool has_cuda_names;
    bool binds_all_calls; /* Its library has other calls than HIP's, so `bind` fills the table. */
    bool is_emulator;
    bool has_independent_streams; /* Waiting for one does not wait for what others still do. */
    bool is_of_rocm; /* Its library is looked for, and its failures are explained, by rocm.h. */
    uintptr_t launch_end;
    unsigned shared_flags; /* For pinned memory that an integrated GPU should cache. */
    void (*bind)(driver *gpu);
    const char *(*error_string)(const driver *gpu, int result);
    int (*describe)(const driver *gpu, int ordinal, gfxpack_device_info *info);
    int (*attach)(driver *gpu);
    void (*detach)(driver *gpu); /* Or NULL. */
    int (*make_current)(const driver *gpu);
    bool (*is_code_object)(const uint8_t *image, size_t bytes);
    int (*load_module)(const driver *gpu, void **module, const void *image, gfxpack_error *log);
    int (*allow_dynamic_lds)(const driver *gpu, void *function, uint32_t bytes); /* Or NULL. */
    /* Code that contains this text waits for earlier kernels by itself, so `launch_early` may start
     * it before they end. Or both are NULL. */
    const char *waiting_instruction;
    int (*launch_early)(const driver *gpu, void *function, const int64_t *grid, uint32_t threads,
                        uint32_t lds_bytes, void *stream, void **extra);
} driver_kind;

extern const driver_kind HIP_DRIVER, HSA_DRIVER, EMULATOR_DRIVER, CUDA_DRIVER, CPU_DRIVER;

#define DECLARE_SHARED_CALL(name, hip, cuda, parameters) int(*name) parameters;
#define DECLARE_VENDOR_CALL(name, symbol, result, parameters) result(*name) parameters;

struct driver {
    const driver_kind *kind;
    void *library;
    const char *missing_call;
    const char *remedy; /* For a driver that did not open, if it is not simply to install one. */
    unsigned process;   /* The one that opened the library; 0 for a driver that is built in. */
    bool has_graphs;
    int device_count;
    gfxpack_device_info info;            /* Of the chosen device. */
    int (*push_range)(const char *name); /* The profiler's markers, or NULL. */
    int (*pop_range)(void);

    REQUIRED_CALLS(DECLARE_SHARED_CALL)
    GRAPH_CALLS(DECLARE_SHARED_CALL)
    struct {
        int version; /* As hipRuntimeGetVersion gives it, or 0. */
        HIP_CALLS(DECLARE_VENDOR_CALL)
    } hip;
    struct {
        int device, units, lds_bytes_per_unit;
        void *context;
        CUDA_CALLS(DECLARE_VENDOR_CALL)
    } cuda;
    struct {
        unsigned threads; /* 0 for one on each processor. */
        bool keeps_to_avx2;
        struct cpu_pool *pool;
    } cpu;
};

/* Succeeds only if there is a device. The message is a clause, for the caller to finish.
 * Nothing needs freeing until the kind's `attach` has been called. */
gfxpack_status driver_open(driver *gpu, const driver_kind *kind, const char *library,
                           gfxpack_error *error);

/* Looks a call up, and notes it in `missing_call` if the library lacks it. */
any_function driver_bind(driver *gpu, const char *symbol);

/* Turns a call's result into a status. The format says what was being done: "loading '%s'". */
gfxpack_status driver_check(const driver *gpu, int result, gfxpack_error *error, const char *format,
                            ...) FORMATS(4);

/* Whether this is a forked child, in which a call of the driver could hang. Frees are skipped. */
bool driver_is_inherited(const driver *gpu);
/* The current device is a property of the thread, so every public function starts with this. */
gfxpack_status driver_make_current(const driver *gpu, gfxpack_error *error);
/* Gives even an empty buffer an address. `*memory` is NULL after a failure. */
gfxpack_status driver_allocate(const driver *gpu, void **memory, uint64_t bytes,
                               const char *purpose, gfxpack_error *error);
gfxpack_status driver_allocate_pinned(const driver *gpu, void **memory, uint64_t bytes,
                                      const char *purpose, gfxpack_error *error);
gfxpack_status driver_load_module(const driver *gpu, void **module, const void *image,
                                  const char *symbol, gfxpack_error *error);
gfxpack_status driver_create_stream(const driver *gpu, void **stream, gfxpack_error *error);
gfxpack_status driver_create_event(const driver *gpu, void **event, unsigned flags,
                                   gfxpack_error *error);

static inline void driver_push_range(const driver *gpu, const char *name) {
    if (gpu->push_range && gpu->pop_range) gpu->push_range(name);
}

static inline void driver_pop_range(const driver *gpu) {
    if (gpu->push_range && gpu->pop_range) gpu->pop_range();
}

#endif
