#include "context.h"

#include <stdlib.h>

static size_t event_count(const gfxpack_context *context) {
    const context_needs *needs = &context->model->needs;
    return needs->events + (needs->streams > 1 ? needs->streams : 0);
}

gfxpack_status context_create_streams(gfxpack_context *context, gfxpack_error *error) {
    for (size_t i = 0; i < context->model->needs.streams; i++)
        if (!context->streams[i])
            TRY(driver_create_stream(context->gpu, &context->streams[i], error));
    for (size_t i = 0; i < event_count(context); i++)
        if (!context->events[i])
            TRY(driver_create_event(context->gpu, &context->events[i], DRIVER_EVENT_DISABLE_TIMING,
                                    error));
    return GFXPACK_OK;
}

void context_destroy_streams(gfxpack_context *context) {
    for (size_t i = 0; context->events && i < event_count(context); i++) {
        if (context->events[i]) context->gpu->destroy_event(context->events[i]);
        context->events[i] = NULL;
    }
    for (size_t i = 0; i < MAX_STREAMS; i++) {
        if (context->streams[i]) context->gpu->destroy_stream(context->streams[i]);
        context->streams[i] = NULL;
    }
}

void context_drain(gfxpack_context *context) {
    for (size_t i = 0; i < MAX_STREAMS; i++)
        if (context->streams[i]) context->gpu->synchronize(context->streams[i]);
}

static gfxpack_status acquire_resources(gfxpack_context *context, gfxpack_error *error) {
    const driver *gpu = context->gpu;
    const context_needs *needs = &context->model->needs;
    context->events = calloc(event_count(context) + 1, sizeof(void *));
    context->tensor_buffers = calloc(context->model->contents.tensor_count + 1, sizeof(void *));
    context->tensor_bytes = calloc(needs->tensors + 1, sizeof(uint64_t));
    if (!context->events || !context->tensor_buffers || !context->tensor_bytes ||
        !schedule_allocate(&context->current, needs))
        return error_no_memory(error);

    void *pinned;
    TRY(driver_make_current(gpu, error));
    TRY(driver_check(gpu, gpu->allocate_pinned(&pinned, needs->block_bytes, 0), error,
                     "allocating pinned memory"));
    context->host_block = pinned;
    TRY(driver_allocate(gpu, &context->block, needs->block_bytes, "sizes", error));
    TRY(driver_allocate(gpu, &context->arena, needs->arena_bytes, "the arena", error));
    return context_create_streams(context, error);
}

gfxpack_status gfxpack_context_create(gfxpack_model *model, gfxpack_context **result,
                                      gfxpack_error *error) {
    if (result) *result = NULL;
    if (!model || !result)
        return error_set(error, GFXPACK_BAD_ARGUMENT, "gfxpack_context_create was given NULL.");
    gfxpack_context *context = calloc(1, sizeof *context);
    if (!context) return error_no_memory(error);
    atomic_fetch_add(&model->references, 1);
    context->model = model;
    context->gpu = &model->gpu;
    context->graphs.is_enabled = model->uses_graphs;

    gfxpack_status status = acquire_resources(context, error);
    if (status)
        gfxpack_context_destroy(context);
    else
        *result = context;
    return status;
}

void gfxpack_context_destroy(gfxpack_context *context) {
    if (!context) return;
    const driver *gpu = context->gpu;
    driver_make_current(gpu, NULL);
    graph_cache_clear(context);
    context_destroy_streams(context);
    for (size_t i = 0; context->tensor_buffers && i < context->model->contents.tensor_count; i++)
        if (context->tensor_buffers[i]) gpu->release(context->tensor_buffers[i]);
    if (context->arena) gpu->release(context->arena);
    if (context->block) gpu->release(context->block);
    if (context->host_block) gpu->release_pinned(context->host_block);
    schedule_free(&context->current);
    free(context->events);
    free(context->tensor_buffers);
    free(context->tensor_bytes);
    gfxpack_unload(context->model);
    free(context);
}
