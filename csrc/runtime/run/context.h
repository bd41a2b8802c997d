/* All that a run changes: memory, state, streams, and the graphs captured over them. */
#ifndef GFXPACK_CONTEXT_H
#define GFXPACK_CONTEXT_H

#include "../model/model.h"
#include "../tools/tools.h"
#include "block.h"
#include "shapes.h"

/* Steps for the device that follow one another, with no step for the host among them. */
typedef step_list stretch;

typedef struct {
    stretch steps;
    extent *extents;  /* By step of the stretch. */
    void **addresses; /* By tensor. */
    void *executable;
    uint64_t last_use;
} cached_graph;

typedef struct {
    cached_graph *slots;
    uint64_t *sightings; /* Hashes of the latest keys that were run without a graph. */
    size_t capacity;     /* Of both. */
    uint64_t uses, captures, misses;
    bool is_enabled; /* Until a capture fails. */
    bool captures_at_once;
} graph_cache;

/* A context's own memory for an input or an output, allocated when a run first needs it. */
typedef struct {
    void *device, *pinned;
    uint64_t bytes; /* The largest tensor that they serve. */
} port_memory;

/* Where a part of the arena lies in this context, and the room that it has there. */
typedef struct {
    uint64_t start, bytes;
} arena_place;

/* How a run moves one input or output. */
typedef struct {
    void *host;    /* The caller's memory, or NULL if kernels use that in place. */
    void *staging; /* Pinned memory that the data passes through if it fits, or NULL. */
    uint64_t staging_bytes;
    uint64_t bytes;
} transfer;

/* The caller's memory that a run reads or writes. */
typedef struct {
    uintptr_t start, end;
    size_t tensor;
} span;

typedef struct {
    void *current, *next; /* The same for a state that is changed in place. */
    uint64_t bytes;       /* At each. */
    bool is_stale;        /* It still holds what it did before a reset. */
    state_shape next_shape;
} state_memory;

typedef struct generator generator;

struct gfxpack_context {
    gfxpack_model *model;
    const driver *gpu;

    void *arena;
    uint64_t arena_bytes;
    arena_place *places; /* For each program: one for each part, and one for the end. */
    block block;
    port_memory *ports;   /* By port number. */
    state_memory *states; /* These two by the manifest's numbering. */
    state_shape *state_shapes;

    void *streams[MAX_STREAMS];
    void *former_stream; /* A stream 0 that was replaced. The caller may still hold it. */
    void **events;       /* The programs' own, then one for each stream to start or finish with. */
    graph_cache graphs;
    generator *generator; /* Once it has been needed. */

    /* The latest run. */
    const gfxpack_entry *entry;
    const program *program;
    int64_t first_dimensions[MAX_DIMENSIONS]; /* Before any step has set one. */
    int64_t dimensions[MAX_DIMENSIONS];
    void **addresses;    /* By tensor, on the device. */
    uint64_t *rooms;     /* The bytes at each address. */
    transfer *transfers; /* By input and output. */
    span *spans;         /* Room to sort one for each of those. */
    extent *extents;     /* By step of the stretch below. */
    const step *sized;   /* The start of the stretch that `extents` are right for, or NULL. */
    void *callers_stream;
    bool is_on_callers_stream;
    bool is_pending; /* It has been submitted, and not waited for. */
    bool has_begun;  /* Its kernels may have written to the states, even if it has failed. */
    bool ignores_complaints;
    bool has_succeeded; /* It can be repeated. */

    gfxpack_tools_observer observer;
    const step *observed;
    const extent *observed_size;
};

/* The stream on which a run starts and ends. */
static inline void *context_stream(const gfxpack_context *context) {
    return context->is_on_callers_stream ? context->callers_stream : context->streams[0];
}

/* Moving memory costs the graphs, so a size that creeps up must move it only now and then. */
static inline uint64_t context_room_for(uint64_t bytes, uint64_t max_bytes) {
    uint64_t room = 64 << 10;
    RAISE_TO(room, bytes + bytes / 4);
    return MIN(room, max_bytes);
}

/* Creates the streams and events that do not exist. */
gfxpack_status context_create_streams(gfxpack_context *context, gfxpack_error *error);
/* Call it at most once. Even after a failure the context has a stream 0. */
gfxpack_status context_replace_streams(gfxpack_context *context, gfxpack_error *error);
/* Ends a failed run: waits until nothing uses the caller's memory, and forgets the block. */
void context_abandon(gfxpack_context *context);

/* ---- arena.c ---- */
static inline arena_place *arena_places(const gfxpack_context *context, const program *owner) {
    return context->places + owner->first_place;
}
/* Makes room for the sizes at the start of a run, or for those after the step `read`. */
gfxpack_status arena_fit(gfxpack_context *context, const step *read, gfxpack_error *error);
gfxpack_status arena_reserve(gfxpack_context *context, gfxpack_error *error);

/* ---- ports.c ---- */
gfxpack_status ports_reserve(gfxpack_context *context, const gfxpack_entry *entry,
                             gfxpack_error *error);
void ports_release(const driver *gpu, port_memory *own);
gfxpack_status ports_place(gfxpack_context *context, const gfxpack_tensor *inputs,
                           const gfxpack_tensor *outputs, gfxpack_error *error);
gfxpack_status ports_upload(gfxpack_context *context, gfxpack_error *error);
/* Once every dimension is known, gives the outputs their shapes. */
gfxpack_status ports_describe_outputs(gfxpack_context *context, gfxpack_tensor *outputs,
                                      gfxpack_error *error);
/* Enqueues the copies of outputs to the host, and returns the driver's result. */
int ports_download(gfxpack_context *context);
/* Once those have finished, hands the caller the outputs that passed through pinned memory. */
void ports_deliver(const gfxpack_context *context);
bool ports_are_in_place(const gfxpack_context *context);

/* ---- state.c ---- */
/* Makes room for so many rows of a state that grows, or for all of another. A failure leaves the
 * state as it was. */
gfxpack_status state_allocate(gfxpack_context *context, size_t number, uint64_t rows,
                              gfxpack_error *error);
gfxpack_status state_place(gfxpack_context *context, gfxpack_error *error);
gfxpack_status state_describe_next(gfxpack_context *context, gfxpack_error *error);
/* Makes the next state the current one. Nothing before this has changed the state. */
void state_commit(gfxpack_context *context);

/* ---- run.c ---- */
/* Enqueues a run whose one output is on the device, and takes it to have succeeded. The caller
 * waits for it, and abandons it after any failure. */
gfxpack_status run_enqueue(gfxpack_context *context, const gfxpack_entry *entry,
                           const gfxpack_tensor *inputs, size_t input_count, gfxpack_tensor *output,
                           gfxpack_error *error);

/* ---- ../generate/generator.c. All but the first do nothing without a generator. ---- */
/* Waits for any run, and makes the generator if there is none. */
gfxpack_status generator_open(gfxpack_context *context, gfxpack_error *error);
/* Waits for a run that was enqueued ahead of its token, and drops it. */
void generator_interrupt(gfxpack_context *context);
/* Takes the cache to hold nothing, since something else has changed the states. */
void generator_forget(gfxpack_context *context);
void generator_destroy(gfxpack_context *context);

/* ---- control.c ---- */
/* Starts from the first dimensions, and enqueues the program or carries out its host steps. */
gfxpack_status control_run_program(gfxpack_context *context, gfxpack_error *error);

/* ---- schedule.c ---- */
gfxpack_status schedule_choose(const gfxpack_model *model, const gfxpack_entry *entry,
                               const int64_t *dimensions, const program **chosen,
                               gfxpack_error *error);
/* Sets the context's extents. */
gfxpack_status schedule_size(gfxpack_context *context, stretch steps, gfxpack_error *error);
/* The size of the buffer that a pointer points into, and its offset there, in this run. */
uint64_t schedule_buffer_bytes(const gfxpack_context *context, const pointer *place);
uint64_t schedule_offset(const gfxpack_context *context, const pointer *place);
/* Whether the bytes at a pointer lie within that buffer. */
bool schedule_has_room(const gfxpack_context *context, const pointer *place, uint64_t bytes);
void *schedule_address(const gfxpack_context *context, const pointer *place);
/* Enqueues a launch or a copy that is not empty, with an address for each of its pointers. */
gfxpack_status schedule_enqueue_work(gfxpack_context *context, const step *action,
                                     const extent *size, void **addresses, void *stream,
                                     gfxpack_error *error);
/* Enqueues the sized stretch so that `main` runs before and after all of it. */
gfxpack_status schedule_enqueue(gfxpack_context *context, stretch steps, void *main,
                                gfxpack_error *error);

/* ---- graph.c ---- */
/* Waits for the stream of the run, after which its graphs and streams may be replaced. */
gfxpack_status graph_settle(gfxpack_context *context, gfxpack_error *error);
/* Captures whatever `enqueue` puts on the context's stream 0. If the driver will not,
 * `*executable` is NULL and the context launches kernels one by one from then on. */
gfxpack_status graph_capture(gfxpack_context *context,
                             gfxpack_status (*enqueue)(gfxpack_context *, void *), void *user,
                             void **executable, gfxpack_error *error);
/* Enqueues the sized stretch, as a graph if the driver has them and it has run so before. */
gfxpack_status graph_enqueue(gfxpack_context *context, stretch steps, gfxpack_error *error);
bool graph_cache_create(gfxpack_context *context);
/* Waits for the device and drops every graph. They hold addresses, so memory moves after this. */
gfxpack_status graph_cache_clear(gfxpack_context *context, gfxpack_error *error);
void graph_cache_destroy(gfxpack_context *context);

/* ---- observe.c ---- */
/* Runs the sized stretch one step at a time, for the context's observer. */
gfxpack_status observe_stretch(gfxpack_context *context, stretch steps, gfxpack_error *error);

#endif
