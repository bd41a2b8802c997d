/* The generator's memory, and its record of what the cache holds. */
#include "generator.h"

#include <stdlib.h>

static gfxpack_status allocate(gfxpack_context *context, size_t index, gfxpack_dtype dtype,
                               size_t rows, size_t columns, gfxpack_error *error) {
    gfxpack_tensor *buffer = &context->generator->buffers[index];
    uint64_t bytes = (uint64_t)rows * columns * gfxpack_dtype_bytes(dtype);
    *buffer = (gfxpack_tensor){NULL, bytes, GFXPACK_DEVICE, dtype, 2, {1, (int64_t)columns}};
    return driver_allocate(context->gpu, &buffer->data, bytes, "sampling", error);
}

static gfxpack_status acquire_resources(gfxpack_context *context, gfxpack_error *error) {
    generator *own = context->generator;
    const generation *model = own->model = context->model->contents.generation;
    size_t slots = model->info.sequences, vocabulary = model->info.vocabulary;
    size_t most_ids = MAX(slots, model->chunk);
    bool has_memory = (own->ids = calloc(most_ids + slots, sizeof(int64_t))) &&
                      (own->batch = calloc(slots, sizeof *own->batch));
    for (size_t i = 0; i < slots && has_memory; i++) {
        own->slots[i].ending = GFXPACK_NO_SEQUENCE;
        has_memory = (own->slots[i].tokens = calloc(model->info.context + 1, sizeof(int32_t)));
    }
    if (!has_memory) return error_no_memory(error);

    const gfxpack_tensor_info *logits = gfxpack_entry_output(model->forward, 0);
    uint64_t logit_rows = logits->max_bytes / gfxpack_dtype_bytes(logits->dtype) / vocabulary;
    size_t words = sizeof(sampler_row) / sizeof(uint32_t) + (vocabulary + 31) / 32;
    TRY(allocate(context, LOGITS, logits->dtype, MIN(most_ids, logit_rows), vocabulary, error));
    TRY(allocate(context, SCORES, GFXPACK_FLOAT32, slots, vocabulary, error));
    TRY(allocate(context, OTHER_SCORES, GFXPACK_FLOAT32, slots, vocabulary, error));
    TRY(allocate(context, SETTINGS, GFXPACK_UINT32, slots, words, error));
    TRY(allocate(context, CHOSEN_IDS, model->forward->tensors->info.dtype, slots, 1, error));
    uint64_t bytes =
        own->buffers[SETTINGS].bytes + own->buffers[CHOSEN_IDS].bytes + sizeof(int32_t);
    TRY(driver_allocate_pinned(context->gpu, (void **)&own->pinned, bytes, "sampling", error));

    /* If a driver can only wait for all enqueued work, running ahead would delay each token. */
    if (slots > 1 || !context->gpu->kind->has_independent_streams) return GFXPACK_OK;
    TRY(driver_create_stream(context->gpu, &own->side_stream, error));
    return driver_create_event(context->gpu, &own->chosen_event, DRIVER_EVENT_DISABLE_TIMING,
                               error);
}

gfxpack_status generator_open(gfxpack_context *context, gfxpack_error *error) {
    TRY(gfxpack_wait(context, error));
    const generation *model = context->model->contents.generation;
    if (!model)
        return error_set(error, GFXPACK_BAD_ARGUMENT,
                         "this bundle does not generate tokens; build one that does from a "
                         "language model's folder or GGUF file.");
    TRY(driver_make_current(context->gpu, error));
    if (context->generator) return GFXPACK_OK;
    context->generator = calloc(1, sizeof(generator) + model->info.sequences * sizeof(sequence));
    if (!context->generator) return error_no_memory(error);
    gfxpack_status status = acquire_resources(context, error);
    if (status) generator_destroy(context);
    return status;
}

void generator_destroy(gfxpack_context *context) {
    generator *own = context->generator;
    const driver *gpu = context->gpu;
    if (!own) return;
    if (own->chosen_event) gpu->destroy_event(own->chosen_event);
    if (own->side_stream) gpu->destroy_stream(own->side_stream);
    if (own->pinned) gpu->release_pinned(own->pinned);
    for (size_t i = 0; i < GENERATOR_BUFFERS; i++)
        if (own->buffers[i].data) gpu->release(own->buffers[i].data);
    for (size_t i = 0; i < own->model->info.sequences; i++) {
        free(own->slots[i].tokens);
        free(own->slots[i].stop_tokens);
    }
    free(own->ids);
    free(own->batch);
    free(own->source);
    free(own);
    context->generator = NULL;
}

void generator_interrupt(gfxpack_context *context) {
    if (!context->generator || !context->generator->is_ahead) return;
    context->generator->is_ahead = false;
    driver_make_current(context->gpu, NULL);
    context_abandon(context);
}

void generator_forget(gfxpack_context *context) {
    generator *own = context->generator;
    if (!own) return;
    generator_interrupt(context);
    own->owns_states = false;
    for (size_t i = 0; i < own->model->info.sequences; i++)
        own->slots[i].cached = (cache_extent){0};
}

void generator_shape_states(gfxpack_context *context, size_t length, size_t whole) {
    const generation *model = context->generator->model;
    const gfxpack_entry *entry = model->forward;
    int64_t dimensions[MAX_DIMENSIONS + 1];
    for (size_t i = 0; i < entry->dimension_count; i++)
        dimensions[i] = entry->dimensions[i].info.low;
    dimensions[model->whole] = (int64_t)whole;
    dimensions[model->length] = (int64_t)length;
    for (size_t i = entry->first_state; i < entry->first_next_state; i++) {
        const tensor *kept = &entry->tensors[i];
        state_shape *shape = &context->state_shapes[kept->state];
        if (!kept->follows_length) continue;
        shape->rank = kept->info.rank;
        bool is_empty = false;
        for (size_t axis = 0; axis < shape->rank; axis++)
            is_empty |= !(shape->sizes[axis] = size_evaluate(&kept->shape[axis], dimensions));
        /* A full context's length is one past the bound, which could give a ring too many rows. */
        const state *declared = &context->model->contents.states[kept->state];
        if (declared->row_bytes)
            shape->sizes[0] =
                MIN(shape->sizes[0], (int64_t)(declared->bytes / declared->row_bytes));
        /* A state that is not empty at length 0 stays unset, so that its first run zeroes it. */
        shape->is_set |= length || is_empty;
    }
}

void generator_rest(gfxpack_context *context) {
    const generator *own = context->generator;
    size_t longest = 0;
    for (size_t i = 0; i < own->model->info.sequences; i++)
        RAISE_TO(longest, own->slots[i].cached.length);
    if (own->owns_states) generator_shape_states(context, longest, 0);
}

bool generator_can_rewind(const generation *model, uint64_t furthest, uint64_t length) {
    return furthest - length <= model->rewind || furthest <= model->wraps_after;
}

void generator_rewind(gfxpack_context *context, sequence *slot, size_t length) {
    const generation *model = context->generator->model;
    generator_interrupt(context);
    slot->cached.length = length;
    if (!generator_can_rewind(model, slot->cached.furthest, length)) {
        slot->cached = (cache_extent){0};
        if (model->info.sequences == 1) gfxpack_context_reset(context);
    }
    generator_rest(context);
}
