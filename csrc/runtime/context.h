/* All that a run changes: memory, streams, and the graphs captured over them. */
#ifndef GFXPACK_CONTEXT_H
#define GFXPACK_CONTEXT_H

#include "model.h"

enum { MAX_CACHED_GRAPHS = 16 };

/* A schedule made concrete: all that a captured graph has baked in. */
typedef struct {
    const program *program;
    extent *extents;  /* By step. */
    void **addresses; /* By tensor, on the device. */
} schedule;

typedef struct {
    schedule key;
    void *executable;
    uint64_t last_use;
} cached_graph;

typedef struct {
    cached_graph slots[MAX_CACHED_GRAPHS];
    uint64_t uses, captures;
    bool is_enabled; /* Until a capture fails. */
} graph_cache;

struct gfxpack_context {
    gfxpack_model *model;
    const driver *gpu;

    void *arena;
    void *block;
    int32_t *host_block;   /* Pinned. */
    bool block_is_current; /* The device's block has these dimensions, and no error. */
    void **tensor_buffers; /* For tensors that the caller keeps on the host; by tensor number. */

    void *streams[MAX_STREAMS];
    void **events; /* The programs' own, then one for each stream to start or finish with. */

    /* The latest run. `current.program` is NULL if that did not get as far as a schedule. */
    const gfxpack_entry *entry;
    int64_t dimensions[MAX_DIMENSIONS];
    uint64_t *tensor_bytes;
    schedule current;
    bool has_succeeded;

    graph_cache graphs;
};

/* Creates the streams and events that do not exist. */
gfxpack_status context_create_streams(gfxpack_context *context, gfxpack_error *error);
void context_destroy_streams(gfxpack_context *context);
/* Waits for every stream, so that nothing is left using the caller's memory after a failure. */
void context_drain(gfxpack_context *context);

/* The arrays have room for any of the model's programs. */
bool schedule_allocate(schedule *result, const context_needs *needs);
void schedule_free(schedule *old);
/* Chooses the program for the context's entry point and dimensions, and sizes its steps. */
gfxpack_status schedule_resolve(gfxpack_context *context, gfxpack_error *error);
/* Enqueues the current schedule so that stream 0 runs before and after all of it. */
gfxpack_status schedule_enqueue(gfxpack_context *context, gfxpack_error *error);
gfxpack_status schedule_enqueue_step(gfxpack_context *context, size_t index, void *stream,
                                     gfxpack_error *error);

/* Captures whatever `enqueue` puts on stream 0. If the driver will not, `*executable` is NULL
 * and the context launches kernels one by one from then on. */
gfxpack_status graph_capture(gfxpack_context *context,
                             gfxpack_status (*enqueue)(gfxpack_context *, void *), void *user,
                             void **executable, gfxpack_error *error);
/* Finds or captures the current schedule's graph, which again may be NULL. */
gfxpack_status graph_for_schedule(gfxpack_context *context, void **executable,
                                  gfxpack_error *error);
/* Enqueues the current schedule, as the graph if there is one. */
gfxpack_status graph_replay(gfxpack_context *context, void *executable, gfxpack_error *error);
void graph_cache_clear(gfxpack_context *context);

#endif
