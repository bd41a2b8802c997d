/* Capturing schedules as graphs, and keeping those that were used last. */
#include "context.h"

#include <string.h>

gfxpack_status graph_capture(gfxpack_context *context,
                             gfxpack_status (*enqueue)(gfxpack_context *, void *), void *user,
                             void **executable, gfxpack_error *error) {
    const driver *gpu = context->gpu;
    *executable = NULL;
    if (!context->graphs.is_enabled) return GFXPACK_OK;

    void *graph = NULL;
    bool is_captured = gpu->begin_capture(context->streams[0], DRIVER_CAPTURE_THREAD_LOCAL) == 0;
    if (is_captured) {
        is_captured = enqueue(context, user) == GFXPACK_OK;
        if (gpu->end_capture(context->streams[0], &graph) != 0) graph = NULL;
    }
    is_captured = is_captured && graph && gpu->instantiate(executable, graph, 0) == 0;
    if (graph) gpu->destroy_graph(graph);
    if (is_captured) return GFXPACK_OK;

    /* A real fault will show again in plain launches. Those get new streams, because a broken
     * capture can leave the old ones capturing. */
    *executable = NULL;
    context->graphs.is_enabled = false;
    context_destroy_streams(context);
    return context_create_streams(context, error);
}

static gfxpack_status enqueue_schedule(gfxpack_context *context, void *unused) {
    (void)unused;
    return schedule_enqueue(context, NULL);
}

static size_t extents_bytes(const gfxpack_context *context) {
    return context->current.program->step_count * sizeof(extent);
}

static size_t addresses_bytes(const gfxpack_context *context) {
    return (context->entry->input_count + context->entry->output_count) * sizeof(void *);
}

static bool is_current(const gfxpack_context *context, const schedule *key) {
    return key->program == context->current.program &&
           memcmp(key->addresses, context->current.addresses, addresses_bytes(context)) == 0 &&
           memcmp(key->extents, context->current.extents, extents_bytes(context)) == 0;
}

static void evict(gfxpack_context *context, cached_graph *slot) {
    if (slot->executable) context->gpu->destroy_executable(slot->executable);
    slot->executable = NULL;
    slot->key.program = NULL;
    slot->last_use = 0;
}

static gfxpack_status capture_into(gfxpack_context *context, cached_graph *slot,
                                   gfxpack_error *error) {
    evict(context, slot);
    if (!schedule_allocate(&slot->key, &context->model->needs)) return error_no_memory(error);
    TRY(graph_capture(context, enqueue_schedule, NULL, &slot->executable, error));
    if (!slot->executable) return GFXPACK_OK;
    slot->key.program = context->current.program;
    memcpy(slot->key.addresses, context->current.addresses, addresses_bytes(context));
    memcpy(slot->key.extents, context->current.extents, extents_bytes(context));
    context->graphs.captures++;
    return GFXPACK_OK;
}

gfxpack_status graph_for_schedule(gfxpack_context *context, void **executable,
                                  gfxpack_error *error) {
    graph_cache *cache = &context->graphs;
    *executable = NULL;
    if (!cache->is_enabled) return GFXPACK_OK;

    cached_graph *found = NULL, *oldest = cache->slots;
    for (cached_graph *slot = cache->slots; slot < cache->slots + MAX_CACHED_GRAPHS && !found;
         slot++) {
        if (is_current(context, &slot->key)) found = slot;
        if (slot->last_use < oldest->last_use) oldest = slot;
    }
    if (!found) {
        found = oldest;
        TRY(capture_into(context, found, error));
    }
    found->last_use = ++cache->uses;
    *executable = found->executable;
    return GFXPACK_OK;
}

gfxpack_status graph_replay(gfxpack_context *context, void *executable, gfxpack_error *error) {
    if (!executable) return schedule_enqueue(context, error);
    return driver_check(context->gpu, context->gpu->replay(executable, context->streams[0]), error,
                        "running the model");
}

void graph_cache_clear(gfxpack_context *context) {
    for (size_t i = 0; i < MAX_CACHED_GRAPHS; i++) {
        evict(context, &context->graphs.slots[i]);
        schedule_free(&context->graphs.slots[i].key);
    }
}
