/* One run: check the tensors, copy in, replay, copy out. */
#include "context.h"
#include "shapes.h"

#include <inttypes.h>
#include <string.h>

static bool has_entry(const gfxpack_model *model, const gfxpack_entry *entry) {
    for (size_t i = 0; i < model->contents.entry_count; i++)
        if (entry == &model->contents.entries[i]) return true;
    return false;
}

/* Runs of the same sizes reuse the schedule, and the block that is on the device. */
static void adopt_dimensions(gfxpack_context *context, const gfxpack_entry *entry,
                             const int64_t *dimensions) {
    size_t bytes = entry->dimension_count * sizeof *dimensions;
    if (entry == context->entry && memcmp(context->dimensions, dimensions, bytes) == 0) return;
    context->entry = entry;
    memcpy(context->dimensions, dimensions, bytes);
    context->current.program = NULL;
    context->block_is_current = false;
}

/* Decides where on the device the entry point's `index`th tensor lies. */
static gfxpack_status place_tensor(gfxpack_context *context, size_t index,
                                   const gfxpack_tensor *given, uint64_t bytes,
                                   gfxpack_error *error) {
    const gfxpack_tensor_info *info = &context->entry->tensors[index].info;
    const char *role = index < context->entry->input_count ? "input" : "output";
    if (bytes && (!given->data || given->bytes < bytes))
        return error_set(error, GFXPACK_BAD_TENSOR,
                         "%s '%s' needs %" PRIu64 " bytes, but was given %" PRIu64 ".", role,
                         info->name, bytes, given->data ? given->bytes : 0);
    context->tensor_bytes[index] = bytes;

    if (given->memory == GFXPACK_DEVICE) {
        context->current.addresses[index] = given->data;
        if ((uintptr_t)given->data % GFXPACK_ALIGNMENT == 0) return GFXPACK_OK;
        return error_set(error, GFXPACK_BAD_TENSOR,
                         "%s '%s' is in device memory that is not aligned to %d bytes.", role,
                         info->name, GFXPACK_ALIGNMENT);
    }
    if (given->memory != GFXPACK_HOST)
        return error_set(error, GFXPACK_BAD_ARGUMENT, "%s '%s' is in an unknown kind of memory.",
                         role, info->name);

    void **own = &context->tensor_buffers[context->entry->first_tensor + index];
    if (!*own) TRY(driver_allocate(context->gpu, own, info->max_bytes, info->name, error));
    context->current.addresses[index] = *own;
    return GFXPACK_OK;
}

static gfxpack_status place_tensors(gfxpack_context *context, const gfxpack_tensor *inputs,
                                    gfxpack_tensor *outputs, gfxpack_error *error) {
    const gfxpack_entry *entry = context->entry;
    for (size_t i = 0; i < entry->input_count + entry->output_count; i++) {
        gfxpack_tensor *output = i < entry->input_count ? NULL : &outputs[i - entry->input_count];
        gfxpack_tensor needed;
        TRY(shapes_describe(entry, i, context->dimensions, &needed, error));
        TRY(place_tensor(context, i, output ? output : &inputs[i], needed.bytes, error));
        if (!output) continue;
        output->dtype = needed.dtype;
        output->rank = needed.rank;
        memcpy(output->shape, needed.shape, needed.rank * sizeof *needed.shape);
    }
    return GFXPACK_OK;
}

static gfxpack_status upload(gfxpack_context *context, const gfxpack_tensor *inputs,
                             gfxpack_error *error) {
    const gfxpack_entry *entry = context->entry;
    const driver *gpu = context->gpu;
    int result = 0;
    if (!context->block_is_current) {
        context->host_block[0] = 0;
        for (size_t i = 0; i < entry->dimension_count; i++)
            context->host_block[1 + i] = (int32_t)context->dimensions[i];
        result = gpu->upload(context->block, context->host_block, entry_block_bytes(entry),
                             context->streams[0]);
    }
    for (size_t i = 0; i < entry->input_count && !result; i++) {
        size_t bytes = (size_t)context->tensor_bytes[i];
        if (bytes && inputs[i].memory == GFXPACK_HOST)
            result = gpu->upload(context->current.addresses[i], inputs[i].data, bytes,
                                 context->streams[0]);
    }
    return driver_check(gpu, result, error, "uploading the inputs");
}

/* The error word is read before the outputs, which a failed run may never have written. */
static gfxpack_status check_error_word(gfxpack_context *context, gfxpack_error *error) {
    const program *chosen = context->current.program;
    const driver *gpu = context->gpu;
    if (chosen->error_count == 0) return GFXPACK_OK;
    int result =
        gpu->download(context->host_block, context->block, sizeof(int32_t), context->streams[0]);
    if (!result) result = gpu->synchronize(context->streams[0]);
    TRY(driver_check(gpu, result, error, "running the model"));

    uint32_t word = (uint32_t)context->host_block[0];
    if (word == 0) return GFXPACK_OK;
    if (word <= chosen->error_count)
        return error_set(error, GFXPACK_BAD_TENSOR, "%s", chosen->errors[word - 1]);
    return error_set(error, GFXPACK_DEVICE_FAILED,
                     "a kernel reported error %" PRIu32 ", which the bundle does not describe.",
                     word);
}

static gfxpack_status download(gfxpack_context *context, const gfxpack_tensor *outputs,
                               gfxpack_error *error) {
    const gfxpack_entry *entry = context->entry;
    const driver *gpu = context->gpu;
    int result = 0;
    for (size_t i = 0; i < entry->output_count && !result; i++) {
        size_t index = entry->input_count + i;
        size_t bytes = (size_t)context->tensor_bytes[index];
        if (bytes && outputs[i].memory == GFXPACK_HOST)
            result = gpu->download(outputs[i].data, context->current.addresses[index], bytes,
                                   context->streams[0]);
    }
    if (!result) result = gpu->synchronize(context->streams[0]);
    /* A kernel's fault surfaces in whichever call waits for it first. */
    return driver_check(gpu, result, error, "running the model");
}

static gfxpack_status execute(gfxpack_context *context, const gfxpack_tensor *inputs,
                              gfxpack_tensor *outputs, gfxpack_error *error) {
    void *graph;
    TRY(driver_make_current(context->gpu, error));
    TRY(context_create_streams(context, error));
    TRY(place_tensors(context, inputs, outputs, error));
    if (!context->current.program) TRY(schedule_resolve(context, error));
    TRY(graph_for_schedule(context, &graph, error));
    TRY(upload(context, inputs, error));
    TRY(graph_replay(context, graph, error));
    TRY(check_error_word(context, error));
    return download(context, outputs, error);
}

gfxpack_status gfxpack_run(gfxpack_context *context, const gfxpack_entry *entry,
                           const gfxpack_tensor *inputs, size_t input_count,
                           gfxpack_tensor *outputs, size_t output_count, gfxpack_error *error) {
    if (!context || !has_entry(context->model, entry))
        return error_set(error, GFXPACK_BAD_ARGUMENT,
                         "gfxpack_run needs a context, and an entry point of the same model.");
    int64_t dimensions[MAX_DIMENSIONS];
    TRY(shapes_bind(entry, inputs, input_count, outputs, output_count, dimensions, error));
    adopt_dimensions(context, entry, dimensions);

    gfxpack_status status = execute(context, inputs, outputs, error);
    context->has_succeeded = context->block_is_current = status == GFXPACK_OK;
    if (status) context_drain(context);
    return status;
}
