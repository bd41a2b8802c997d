/* Sizing a program's steps for one run, and putting them on streams. */
#include "context.h"
#include "shapes.h"

#include <stdlib.h>

bool schedule_allocate(schedule *result, const context_needs *needs) {
    if (!result->extents) result->extents = calloc(needs->steps + 1, sizeof(extent));
    if (!result->addresses) result->addresses = calloc(needs->tensors + 1, sizeof(void *));
    return result->extents && result->addresses;
}

void schedule_free(schedule *old) {
    free(old->extents);
    free(old->addresses);
    *old = (schedule){0};
}

static bool guards_hold(const program *candidate, const int64_t *dimensions) {
    for (size_t i = 0; i < candidate->guard_count; i++) {
        const guard *range = &candidate->guards[i];
        if (dimensions[range->dimension] < range->low || dimensions[range->dimension] > range->high)
            return false;
    }
    return true;
}

static const program *choose_program(const gfxpack_context *context) {
    for (size_t i = 0; i < context->entry->program_count; i++) {
        const program *candidate = &context->entry->programs[i];
        if (model_can_run(context->model, candidate) && guards_hold(candidate, context->dimensions))
            return candidate;
    }
    return NULL;
}

/* Rounds each dimension up to a power of two, or to the most that the program takes. */
static void round_to_buckets(const gfxpack_context *context, const program *chosen,
                             int64_t *buckets) {
    for (size_t i = 0; i < context->entry->dimension_count; i++) {
        int64_t high = context->entry->dimensions[i].high;
        int64_t power = context->dimensions[i] ? 1 : 0;
        while (power < context->dimensions[i])
            power *= 2;
        buckets[i] = power < high ? power : high;
    }
    for (size_t i = 0; i < chosen->guard_count; i++) {
        const guard *range = &chosen->guards[i];
        if (buckets[range->dimension] > range->high) buckets[range->dimension] = range->high;
    }
}

/* Sizes need not grow with the dimensions, so the bucket's grid is used only if it is enough. */
static void widen_grid(const step *launch, const int64_t *buckets, extent *grid) {
    extent wide;
    if (grid->size[0] == 0 || !step_evaluate(launch, buckets, &wide)) return;
    for (size_t axis = 0; axis < 3; axis++)
        if (wide.size[axis] < grid->size[axis]) return;
    *grid = wide;
}

/* The caller's own device memory may end where this run's tensor does. */
static bool copy_stays_inside(const gfxpack_context *context, const step *copy, int64_t bytes) {
    for (const pointer *end = copy->pointers; end < copy->pointers + 2 && bytes; end++) {
        bool is_tensor = end->space == SPACE_INPUT || end->space == SPACE_OUTPUT;
        if (is_tensor && end->offset + (uint64_t)bytes > context->tensor_bytes[end->index])
            return false;
    }
    return true;
}

gfxpack_status schedule_resolve(gfxpack_context *context, gfxpack_error *error) {
    const int64_t *dimensions = context->dimensions;
    const program *chosen = choose_program(context);
    if (!chosen) return shapes_refuse(context->entry, dimensions, "has no program", error);

    int64_t buckets[MAX_DIMENSIONS];
    round_to_buckets(context, chosen, buckets);
    for (size_t i = 0; i < chosen->step_count; i++) {
        const step *action = &chosen->steps[i];
        extent *size = &context->current.extents[i];
        if (!step_evaluate(action, dimensions, size) ||
            (action->kind == STEP_COPY && !copy_stays_inside(context, action, size->size[0])))
            return shapes_refuse(context->entry, dimensions,
                                 "has a grid or a copy that is out of range", error);
        if (action->kind == STEP_LAUNCH && context->graphs.is_enabled)
            widen_grid(action, buckets, size);
    }
    context->current.program = chosen;
    return GFXPACK_OK;
}

static void *address_of(const gfxpack_context *context, const pointer *place) {
    void *base = NULL;
    switch (place->space) {
    case SPACE_INPUT:
    case SPACE_OUTPUT: base = context->current.addresses[place->index]; break;
    case SPACE_CONSTANT: base = context->model->buffers[place->index].constant; break;
    case SPACE_ARENA: base = context->arena; break;
    case SPACE_BLOCK: base = context->block; break;
    }
    return (void *)((uintptr_t)base + place->offset);
}

static gfxpack_status enqueue_launch(gfxpack_context *context, const step *launch,
                                     const int64_t *grid, void *stream, gfxpack_error *error) {
    const driver *gpu = context->gpu;
    const kernel *code = launch->kernel;
    void *arguments[MAX_ARGUMENTS];
    for (size_t i = 0; i < launch->pointer_count; i++)
        arguments[i] = address_of(context, &launch->pointers[i]);
    size_t bytes = launch->pointer_count * sizeof *arguments;
    void *extra[] = {(void *)(uintptr_t)DRIVER_LAUNCH_BUFFER, arguments,
                     (void *)(uintptr_t)DRIVER_LAUNCH_BUFFER_SIZE, &bytes,
                     (void *)gpu->kind->launch_end};
    int result = gpu->launch(context->model->functions[code->number], (unsigned)grid[0],
                             (unsigned)grid[1], (unsigned)grid[2], code->threads, 1, 1,
                             code->dynamic_lds_bytes, stream, NULL, bytes ? extra : NULL);
    return driver_check(gpu, result, error, "launching kernel '%s'", code->symbol);
}

static gfxpack_status record(gfxpack_context *context, void *event, void *stream,
                             gfxpack_error *error) {
    return driver_check(context->gpu, context->gpu->record_event(event, stream), error,
                        "recording an event");
}

static gfxpack_status wait_for(gfxpack_context *context, void *event, void *stream,
                               gfxpack_error *error) {
    return driver_check(context->gpu, context->gpu->wait_event(stream, event, 0), error,
                        "waiting for an event");
}

gfxpack_status schedule_enqueue_step(gfxpack_context *context, size_t index, void *stream,
                                     gfxpack_error *error) {
    const step *action = &context->current.program->steps[index];
    const int64_t *size = context->current.extents[index].size;
    if (action->kind == STEP_RECORD)
        return record(context, context->events[action->event], stream, error);
    if (action->kind == STEP_WAIT)
        return wait_for(context, context->events[action->event], stream, error);
    if (size[0] == 0) return GFXPACK_OK;
    if (action->kind == STEP_LAUNCH) return enqueue_launch(context, action, size, stream, error);
    int result =
        context->gpu->copy(address_of(context, &action->pointers[0]),
                           address_of(context, &action->pointers[1]), (size_t)size[0], stream);
    return driver_check(context->gpu, result, error, "copying within the device");
}

gfxpack_status schedule_enqueue(gfxpack_context *context, gfxpack_error *error) {
    const program *chosen = context->current.program;
    void **streams = context->streams;
    void **stream_events = context->events + context->model->needs.events;

    if (chosen->stream_count > 1) TRY(record(context, stream_events[0], streams[0], error));
    for (size_t side = 1; side < chosen->stream_count; side++)
        TRY(wait_for(context, stream_events[0], streams[side], error));
    for (size_t i = 0; i < chosen->step_count; i++)
        TRY(schedule_enqueue_step(context, i, streams[chosen->steps[i].stream], error));
    for (size_t side = 1; side < chosen->stream_count; side++) {
        TRY(record(context, stream_events[side], streams[side], error));
        TRY(wait_for(context, stream_events[side], streams[0], error));
    }
    return GFXPACK_OK;
}
