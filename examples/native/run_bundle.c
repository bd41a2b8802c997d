/* Runs a bundle from C on inputs of zeros, at its largest sizes, and prints how each output starts.
 * docs/c-api.md has the command that compiles it. */
#include <gfxpack.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TENSORS = 256, SHOWN = 4 };

typedef struct {
    gfxpack_model *model;
    gfxpack_context *context;
    gfxpack_tensor inputs[MAX_TENSORS], outputs[MAX_TENSORS];
    size_t input_count, output_count;
    gfxpack_error error;
} session;

static int64_t largest_size(const gfxpack_entry *entry, const gfxpack_tensor_info *info,
                            size_t axis) {
    const gfxpack_dimension_info *dimension;
    for (size_t i = 0; info->dimensions[axis] && (dimension = gfxpack_entry_dimension(entry, i));
         i++)
        if (strcmp(dimension->name, info->dimensions[axis]) == 0) return dimension->high;
    return info->shape[axis];
}

/* A run reports memory that is missing or too small, so this need not. */
static gfxpack_tensor zeros(const gfxpack_entry *entry, const gfxpack_tensor_info *info) {
    gfxpack_tensor tensor = {.data = calloc(info->max_bytes, 1),
                             .bytes = info->max_bytes,
                             .dtype = info->dtype,
                             .rank = info->rank};
    for (size_t axis = 0; axis < info->rank; axis++)
        tensor.shape[axis] = largest_size(entry, info, axis);
    return tensor;
}

static void print(const char *name, const gfxpack_tensor *tensor) {
    int64_t count = 1;
    printf("%s: %s[", name, gfxpack_dtype_name(tensor->dtype));
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        printf("%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
        count *= tensor->shape[axis];
    }
    printf("]");
    for (int64_t i = 0; i < count && i < SHOWN; i++) {
        if (tensor->dtype == GFXPACK_FLOAT32) printf(" %g", ((const float *)tensor->data)[i]);
        if (tensor->dtype == GFXPACK_INT32) printf(" %" PRId32, ((const int32_t *)tensor->data)[i]);
    }
    printf("\n");
}

static gfxpack_status run(session *state, const char *path, const char *device) {
    gfxpack_options options = {.struct_size = sizeof options, .device = device};
    gfxpack_status status = gfxpack_load(path, &options, &state->model, &state->error);
    if (!status) status = gfxpack_context_create(state->model, &state->context, &state->error);
    if (status) return status;

    const gfxpack_entry *entry = gfxpack_model_entry(state->model, 0);
    const gfxpack_tensor_info *info;
    for (size_t i = 0; i < MAX_TENSORS && (info = gfxpack_entry_input(entry, i)); i++)
        state->inputs[state->input_count++] = zeros(entry, info);
    for (size_t i = 0; i < MAX_TENSORS && (info = gfxpack_entry_output(entry, i)); i++)
        state->outputs[state->output_count++] = zeros(entry, info);

    status = gfxpack_run(state->context, entry, state->inputs, state->input_count, state->outputs,
                         state->output_count, &state->error);
    if (status) return status;
    printf("Ran on %s.\n", gfxpack_model_device(state->model)->device);
    for (size_t i = 0; i < state->output_count; i++)
        print(gfxpack_entry_output(entry, i)->name, &state->outputs[i]);
    return GFXPACK_OK;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "usage: %s BUNDLE [DEVICE]\n", argv[0]);
        return 2;
    }
    static session state;
    gfxpack_status status = run(&state, argv[1], argc == 3 ? argv[2] : "auto");
    if (status) fprintf(stderr, "error: %s\n", state.error.message);

    for (size_t i = 0; i < MAX_TENSORS; i++) {
        free(state.inputs[i].data);
        free(state.outputs[i].data);
    }
    gfxpack_context_destroy(state.context);
    gfxpack_unload(state.model);
    return status ? 1 : 0;
}
