#include "context.h"

#include <stdlib.h>
#include <string.h>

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

/* Destroys the events, and the streams from number `first` on. */
static void destroy_streams(gfxpack_context *context, size_t first) {
    for (size_t i = 0; context->events && i < event_count(context); i++) {
        if (context->events[i]) context->gpu->destroy_event(context->events[i]);
        context->events[i] = NULL;
    }
    for (size_t i = first; i < MAX_STREAMS; i++) {
        if (context->streams[i]) context->gpu->destroy_stream(context->streams[i]);
        context->streams[i] = NULL;
    }
}

gfxpack_status context_replace_streams(gfxpack_context *context, gfxpack_error *error) {
    void *fresh;
    destroy_streams(context, 1);
    TRY(driver_create_stream(context->gpu, &fresh, error));
    context->former_stream = context->streams[0];
    context->streams[0] = fresh;
    return context_create_streams(context, error);
}

void context_abandon(gfxpack_context *context) {
    if (!driver_is_inherited(context->gpu)) {
        if (context->is_on_callers_stream) context->gpu->synchronize(context->callers_stream);
        for (size_t i = 0; i < MAX_STREAMS; i++)
            if (context->streams[i]) context->gpu->synchronize(context->streams[i]);
        block_forget(context);
    }
    context->is_pending = context->is_on_callers_stream = context->has_succeeded = false;
}

static bool allocate_tables(gfxpack_context *context) {
    const manifest *contents = &context->model->contents;
    const context_needs *needs = &context->model->needs;
#define ALLOCATE(table, count) (context->table = calloc((count) + 1, sizeof *context->table))
    return ALLOCATE(events, event_count(context)) && ALLOCATE(ports, contents->port_count) &&
           ALLOCATE(states, contents->state_count) &&
           ALLOCATE(state_shapes, contents->state_count) && ALLOCATE(addresses, needs->tensors) &&
           ALLOCATE(rooms, needs->tensors) && ALLOCATE(transfers, needs->tensors) &&
           ALLOCATE(spans, needs->tensors) && ALLOCATE(extents, needs->steps) &&
           ALLOCATE(places, contents->place_count) && graph_cache_create(context);
}

static gfxpack_status acquire_resources(gfxpack_context *context, gfxpack_error *error) {
    const driver *gpu = context->gpu;
    const context_needs *needs = &context->model->needs;
    if (!allocate_tables(context)) return error_no_memory(error);

    TRY(driver_make_current(gpu, error));
    TRY(block_create(context, error));
    context->arena_bytes = needs->fixed_arena_bytes;
    TRY(driver_allocate(gpu, &context->arena, context->arena_bytes, "the arena", error));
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

    gfxpack_status status = acquire_resources(context, error);
    if (status)
        gfxpack_context_destroy(context);
    else
        *result = context;
    return status;
}

void *gfxpack_context_stream(const gfxpack_context *context) {
    return context ? context->streams[0] : NULL;
}

gfxpack_status gfxpack_context_reserve(gfxpack_context *context, gfxpack_error *error) {
    if (!context)
        return error_set(error, GFXPACK_BAD_ARGUMENT, "gfxpack_context_reserve was given NULL.");
    const manifest *contents = &context->model->contents;
    TRY(contents->generation ? generator_open(context, error) : gfxpack_wait(context, error));
    generator_interrupt(context);
    TRY(driver_make_current(context->gpu, error));
    TRY(context_create_streams(context, error));
    context->has_succeeded = false;
    TRY(arena_reserve(context, error));
    for (size_t i = 0; i < contents->entry_count; i++)
        TRY(ports_reserve(context, &contents->entries[i], error));
    for (size_t i = 0; i < contents->state_count; i++)
        TRY(state_allocate(context, i, UINT64_MAX, error));
    return GFXPACK_OK;
}

static void release_memory(gfxpack_context *context) {
    const driver *gpu = context->gpu;
    const manifest *contents = &context->model->contents;
    for (size_t i = 0; context->ports && i < contents->port_count; i++)
        ports_release(gpu, &context->ports[i]);
    for (size_t i = 0; context->states && i < contents->state_count; i++) {
        const state_memory *memory = &context->states[i];
        if (memory->current) gpu->release(memory->current);
        if (memory->next && memory->next != memory->current) gpu->release(memory->next);
    }
    if (context->arena) gpu->release(context->arena);
    block_destroy(context);
}

void gfxpack_context_destroy(gfxpack_context *context) {
    if (!context || driver_is_inherited(context->gpu)) return;
    driver_make_current(context->gpu, NULL);
    if (context->is_pending) context_abandon(context);
    generator_interrupt(context);
    generator_destroy(context);
    graph_cache_destroy(context);
    destroy_streams(context, 0);
    if (context->former_stream) context->gpu->destroy_stream(context->former_stream);
    release_memory(context);
    void *tables[] = {context->events,    context->ports, context->states,    context->state_shapes,
                      context->addresses, context->rooms, context->transfers, context->extents,
                      context->spans,     context->places};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        free(tables[i]);
    gfxpack_unload(context->model);
    free(context);
}
