/* Capturing stretches as graphs, and keeping those that were used last. */
#include "../../common/host.h"
#include "../../common/host_threads.h"
#include "context.h"

#include <stdlib.h>
#include <string.h>

enum { GRAPHS_PER_STRETCH = 16, MAX_GRAPHS = 512 };

/* Some releases of HIP drop kernels from graphs that two threads build at once. The lock holds the
 * number of its process, so that a forked child can take it from a thread that it does not have. */
static atomic_uint capturing_process;

static void lock_captures(void) {
    unsigned own = host_process();
    while (atomic_exchange(&capturing_process, own) == own)
        thread_yield();
}

static void unlock_captures(void) {
    atomic_store(&capturing_process, 0);
}

gfxpack_status graph_settle(gfxpack_context *context, gfxpack_error *error) {
    return driver_check(context->gpu, context->gpu->synchronize(context_stream(context)), error,
                        "running the model");
}

gfxpack_status graph_capture(gfxpack_context *context,
                             gfxpack_status (*enqueue)(gfxpack_context *, void *), void *user,
                             void **executable, gfxpack_error *error) {
    const driver *gpu = context->gpu;
    *executable = NULL;
    if (!context->graphs.is_enabled) return GFXPACK_OK;
    TRY(graph_settle(context, error));

    void *graph = NULL;
    lock_captures();
    bool is_captured = gpu->begin_capture(context->streams[0], DRIVER_CAPTURE_THREAD_LOCAL) == 0;
    if (is_captured) {
        is_captured = enqueue(context, user) == GFXPACK_OK;
        if (gpu->end_capture(context->streams[0], &graph) != 0) graph = NULL;
    }
    is_captured = is_captured && graph && gpu->instantiate(executable, graph, 0) == 0;
    if (graph) gpu->destroy_graph(graph);
    unlock_captures();
    if (is_captured) return GFXPACK_OK;

    /* A real fault will show again in plain launches. Those get new streams, because a broken
     * capture can leave the old ones capturing. */
    *executable = NULL;
    context->graphs.is_enabled = false;
    return context_replace_streams(context, error);
}

static gfxpack_status enqueue_stretch(gfxpack_context *context, void *steps) {
    return schedule_enqueue(context, *(stretch *)steps, context->streams[0], NULL);
}

static size_t addresses_bytes(const gfxpack_context *context) {
    return context->entry->tensor_count * sizeof(void *);
}

static bool matches(const gfxpack_context *context, stretch steps, const cached_graph *slot) {
    return slot->steps.steps == steps.steps &&
           memcmp(slot->addresses, context->addresses, addresses_bytes(context)) == 0 &&
           memcmp(slot->extents, context->extents, steps.count * sizeof(extent)) == 0;
}

static void evict(gfxpack_context *context, cached_graph *slot) {
    if (slot->executable) context->gpu->destroy_executable(slot->executable);
    free(slot->extents);
    free(slot->addresses);
    *slot = (cached_graph){0};
}

static gfxpack_status capture_into(gfxpack_context *context, stretch steps, cached_graph *slot,
                                   gfxpack_error *error) {
    void *executable;
    TRY(graph_capture(context, enqueue_stretch, &steps, &executable, error));
    if (!executable) return GFXPACK_OK;
    evict(context, slot);
    slot->executable = executable;
    slot->extents = malloc(steps.count * sizeof(extent));
    slot->addresses = malloc(addresses_bytes(context) + 1);
    if (!slot->extents || !slot->addresses) return error_no_memory(error);
    memcpy(slot->addresses, context->addresses, addresses_bytes(context));
    memcpy(slot->extents, context->extents, steps.count * sizeof(extent));
    slot->steps = steps;
    context->graphs.captures++;
    return GFXPACK_OK;
}

/* A multiplicative hash. A collision only captures a graph one run early. */
static uint64_t mix(uint64_t hash, uint64_t word) {
    return (hash ^ hash >> 32 ^ word) * 0x9e3779b97f4a7c15;
}

static uint64_t hash_key(const gfxpack_context *context, stretch steps) {
    uint64_t hash = mix(0, (uintptr_t)steps.steps);
    for (size_t i = 0; i < context->entry->tensor_count; i++)
        hash = mix(hash, (uintptr_t)context->addresses[i]);
    for (size_t i = 0; i < steps.count; i++)
        for (size_t axis = 0; axis < 3; axis++)
            hash = mix(hash, (uint64_t)context->extents[i].size[axis]);
    return hash;
}

/* A capture costs many runs, which a caller with new addresses in each would never win back. */
static bool has_recurred(gfxpack_context *context, stretch steps) {
    graph_cache *cache = &context->graphs;
    uint64_t hash = hash_key(context, steps);
    for (size_t i = 0; i < cache->capacity; i++)
        if (cache->sightings[i] == hash) {
            cache->sightings[i] = 0;
            return true;
        }
    cache->sightings[cache->misses++ % cache->capacity] = hash;
    return false;
}

/* `*found` is NULL if the stretch is to run without a graph. */
static gfxpack_status find_or_capture(gfxpack_context *context, stretch steps, cached_graph **found,
                                      gfxpack_error *error) {
    graph_cache *cache = &context->graphs;
    cached_graph *oldest = cache->slots;
    for (*found = cache->slots; *found < cache->slots + cache->capacity; ++*found) {
        if (matches(context, steps, *found)) return GFXPACK_OK;
        if ((*found)->last_use < oldest->last_use) oldest = *found;
    }
    *found = NULL;
    if (!cache->captures_at_once && !has_recurred(context, steps)) return GFXPACK_OK;
    TRY(capture_into(context, steps, oldest, error));
    if (cache->is_enabled) *found = oldest;
    return GFXPACK_OK;
}

gfxpack_status graph_enqueue(gfxpack_context *context, stretch steps, gfxpack_error *error) {
    graph_cache *cache = &context->graphs;
    cached_graph *found = NULL;
    if (cache->is_enabled) TRY(find_or_capture(context, steps, &found, error));
    if (!found) return schedule_enqueue(context, steps, context_stream(context), error);
    found->last_use = ++cache->uses;
    int result = context->gpu->replay(found->executable, context_stream(context));
    return driver_check(context->gpu, result, error, "running the model");
}

bool graph_cache_create(gfxpack_context *context) {
    const gfxpack_model *model = context->model;
    graph_cache *cache = &context->graphs;
    size_t wanted = GRAPHS_PER_STRETCH * (model->contents.entry_count + model->needs.host_steps);
    size_t capacity = MIN(wanted, MAX_GRAPHS);
    cache->is_enabled = model->uses_graphs;
    cache->slots = calloc(capacity, sizeof *cache->slots);
    cache->sightings = calloc(capacity, sizeof *cache->sightings);
    cache->capacity = cache->slots ? capacity : 0;
    return cache->slots && cache->sightings;
}

gfxpack_status graph_cache_clear(gfxpack_context *context, gfxpack_error *error) {
    TRY(graph_settle(context, error));
    for (size_t i = 0; i < context->graphs.capacity; i++)
        evict(context, &context->graphs.slots[i]);
    return GFXPACK_OK;
}

void graph_cache_destroy(gfxpack_context *context) {
    for (size_t i = 0; i < context->graphs.capacity; i++)
        evict(context, &context->graphs.slots[i]);
    free(context->graphs.slots);
    free(context->graphs.sightings);
}
