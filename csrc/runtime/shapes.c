#include "shapes.h"

#include <inttypes.h>

static void append_shape(gfxpack_error *error, uint32_t rank, const int64_t *shape,
                         const char *const *names) {
    error_append(error, "[");
    for (uint32_t axis = 0; axis < rank; axis++) {
        error_append(error, "%s", axis ? ", " : "");
        if (names && shape[axis] < 0)
            error_append(error, "%s", names[axis] ? names[axis] : "?");
        else
            error_append(error, "%" PRId64, shape[axis]);
    }
    error_append(error, "]");
}

static gfxpack_status wrong_shape(const gfxpack_tensor_info *info, const gfxpack_tensor *given,
                                  const int64_t *expected, gfxpack_error *error) {
    error_set(error, GFXPACK_BAD_TENSOR, "input '%s' has shape ", info->name);
    if (given->rank <= GFXPACK_MAX_RANK)
        append_shape(error, given->rank, given->shape, NULL);
    else
        error_append(error, "of rank %" PRIu32, given->rank);
    error_append(error, ", but the model takes ");
    append_shape(error, info->rank, expected, info->dimensions);
    error_append(error, ".");
    return GFXPACK_BAD_TENSOR;
}

static gfxpack_status check_fixed_parts(const gfxpack_tensor_info *info,
                                        const gfxpack_tensor *given, gfxpack_error *error) {
    if (given->dtype != info->dtype) {
        const char *name = gfxpack_dtype_name(given->dtype);
        return error_set(error, GFXPACK_BAD_TENSOR,
                         "input '%s' has type %s, but the model takes %s.", info->name,
                         name ? name : "unknown", gfxpack_dtype_name(info->dtype));
    }
    bool fits = given->rank == info->rank;
    for (uint32_t axis = 0; axis < info->rank && fits; axis++)
        fits = info->shape[axis] < 0 || info->shape[axis] == given->shape[axis];
    return fits ? GFXPACK_OK : wrong_shape(info, given, info->shape, error);
}

/* `decided_by` names the input that set each dimension. */
static gfxpack_status bind_axes(const gfxpack_entry *entry, const tensor *input,
                                const int64_t *shape, int64_t *dimensions, const char **decided_by,
                                gfxpack_error *error) {
    for (uint32_t axis = 0; axis < input->info.rank; axis++) {
        if (input->shape[axis].kind != SIZE_DIMENSION) continue;
        int64_t index = input->shape[axis].value;
        const gfxpack_dimension_info *dimension = &entry->dimensions[index];
        if (shape[axis] < dimension->low || shape[axis] > dimension->high)
            return error_set(
                error, GFXPACK_BAD_TENSOR,
                "dimension '%s' is %" PRId64 " in input '%s', outside the range %" PRId64
                "..%" PRId64 " that the bundle was built for; widen it with --dim.",
                dimension->name, shape[axis], input->info.name, dimension->low, dimension->high);
        if (decided_by[index] && dimensions[index] != shape[axis])
            return error_set(error, GFXPACK_BAD_TENSOR,
                             "dimension '%s' is %" PRId64 " in input '%s', but %" PRId64
                             " in input '%s'.",
                             dimension->name, dimensions[index], decided_by[index], shape[axis],
                             input->info.name);
        dimensions[index] = shape[axis];
        decided_by[index] = input->info.name;
    }
    return GFXPACK_OK;
}

gfxpack_status shapes_bind(const gfxpack_entry *entry, const gfxpack_tensor *inputs,
                           size_t input_count, const gfxpack_tensor *outputs, size_t output_count,
                           int64_t *dimensions, gfxpack_error *error) {
    if (!entry || (input_count && !inputs) || (output_count && !outputs))
        return error_set(error, GFXPACK_BAD_ARGUMENT,
                         "the entry point or a list of tensors is NULL.");
    if (input_count != entry->input_count || output_count != entry->output_count)
        return error_set(error, GFXPACK_BAD_ARGUMENT,
                         "the model has %zu inputs and %zu outputs, not %zu and %zu.",
                         entry->input_count, entry->output_count, input_count, output_count);

    const char *decided_by[MAX_DIMENSIONS];
    for (size_t i = 0; i < entry->dimension_count; i++) {
        dimensions[i] = entry->dimensions[i].low;
        decided_by[i] = NULL;
    }
    for (size_t i = 0; i < input_count; i++) {
        TRY(check_fixed_parts(&entry->tensors[i].info, &inputs[i], error));
        TRY(bind_axes(entry, &entry->tensors[i], inputs[i].shape, dimensions, decided_by, error));
    }
    /* Sizes such as past + length can be checked only now. */
    for (size_t i = 0; i < input_count; i++) {
        gfxpack_tensor expected;
        TRY(shapes_describe(entry, i, dimensions, &expected, error));
        for (uint32_t axis = 0; axis < expected.rank; axis++)
            if (expected.shape[axis] != inputs[i].shape[axis])
                return wrong_shape(&entry->tensors[i].info, &inputs[i], expected.shape, error);
    }
    return GFXPACK_OK;
}

gfxpack_status shapes_describe(const gfxpack_entry *entry, size_t index, const int64_t *dimensions,
                               gfxpack_tensor *result, gfxpack_error *error) {
    const tensor *described = &entry->tensors[index];
    result->dtype = described->info.dtype;
    result->rank = described->info.rank;
    int64_t bytes = (int64_t)gfxpack_dtype_bytes(result->dtype);
    bool is_defined = true;
    for (uint32_t axis = 0; axis < result->rank; axis++) {
        int64_t size = result->shape[axis] = size_evaluate(&described->shape[axis], dimensions);
        is_defined &= size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes);
    }
    result->bytes = (uint64_t)bytes;
    if (is_defined && result->bytes <= described->info.max_bytes) return GFXPACK_OK;

    gfxpack_error problem;
    error_set(&problem, GFXPACK_OK, "has no valid shape for '%s'", described->info.name);
    return shapes_refuse(entry, dimensions, problem.message, error);
}

gfxpack_status shapes_refuse(const gfxpack_entry *entry, const int64_t *dimensions,
                             const char *problem, gfxpack_error *error) {
    error_set(error, GFXPACK_BAD_TENSOR, "the bundle %s", problem);
    for (size_t i = 0; i < entry->dimension_count; i++)
        error_append(error, "%s%s=%" PRId64, i ? ", " : " when ", entry->dimensions[i].name,
                     dimensions[i]);
    error_append(error, ".");
    return GFXPACK_BAD_TENSOR;
}

gfxpack_status gfxpack_describe_outputs(const gfxpack_entry *entry, const gfxpack_tensor *inputs,
                                        size_t input_count, gfxpack_tensor *outputs,
                                        size_t output_count, gfxpack_error *error) {
    int64_t dimensions[MAX_DIMENSIONS];
    TRY(shapes_bind(entry, inputs, input_count, outputs, output_count, dimensions, error));
    for (size_t i = 0; i < output_count; i++)
        TRY(shapes_describe(entry, input_count + i, dimensions, &outputs[i], error));
    return GFXPACK_OK;
}
