/* What the project's own commands need of the core. Exported, but free to change. */
#ifndef GFXPACK_TOOLS_H
#define GFXPACK_TOOLS_H

#include "gfxpack.h"

/* Checks a whole bundle without a device. The caller frees the manifest's msgpack bytes. */
GFXPACK_API gfxpack_status gfxpack_tools_read_manifest(const char *path, void **manifest,
                                                       size_t *bytes, gfxpack_error *error);
GFXPACK_API void gfxpack_tools_free(void *manifest);

/* Describes up to `*count` devices of "hip", "cuda" or "emu", and sets it to their number. */
GFXPACK_API gfxpack_status gfxpack_tools_list_devices(const char *driver, const char *library,
                                                      gfxpack_device_info *devices, size_t *count,
                                                      gfxpack_error *error);

typedef struct gfxpack_tools_state {
    int64_t program;        /* The last run's, among all of its entry point's; else -1. */
    const int64_t *sizes;   /* The last run's dimensions. */
    uint64_t captures;      /* Graphs captured so far. */
    uint64_t cached_graphs; /* Those of them still held. */
} gfxpack_tools_state;

GFXPACK_API void gfxpack_tools_context_state(const gfxpack_context *context,
                                             gfxpack_tools_state *state);

/* Repeats one step of the last run, or all of it if `step` is -1, on the data that is still on
 * the device. Gives the mean time between two events. */
GFXPACK_API gfxpack_status gfxpack_tools_time(gfxpack_context *context, int64_t step,
                                              uint32_t repeats, double *milliseconds,
                                              gfxpack_error *error);

#endif
