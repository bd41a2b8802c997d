#include "metadata.h"

#include "../../common/packed.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_KERNARG_BYTES = 1 << 16 };

static const struct {
    const char *name;
    ArgumentKind kind;
    unsigned axis;
} HIDDEN_ARGUMENTS[] = {
    {"hidden_block_count_x", HIDDEN_BLOCK_COUNT, 0},
    {"hidden_block_count_y", HIDDEN_BLOCK_COUNT, 1},
    {"hidden_block_count_z", HIDDEN_BLOCK_COUNT, 2},
    {"hidden_group_size_x", HIDDEN_GROUP_SIZE, 0},
    {"hidden_group_size_y", HIDDEN_GROUP_SIZE, 1},
    {"hidden_group_size_z", HIDDEN_GROUP_SIZE, 2},
    {"hidden_grid_dims", HIDDEN_GRID_DIMS, 0},
    {"hidden_dynamic_lds_size", HIDDEN_DYNAMIC_LDS_SIZE, 0},
};

static Status damaged(void) {
    return fail(INVALID_IMAGE, "the code object's metadata is damaged");
}

static Status read_number(packed value, uint32_t *number) {
    *number = (uint32_t)value.integer;
    return value.type == PACKED_INTEGER && value.integer == *number ? SUCCESS : damaged();
}

static Status read_string(packed value, char **string) {
    if (value.type != PACKED_STRING) return damaged();
    if (!(*string = calloc(value.length + 1, 1))) return out_of_memory();
    memcpy(*string, value.body, value.length);
    return SUCCESS;
}

static Status read_kind(packed kind, Argument *argument) {
    if (kind.type != PACKED_STRING) return damaged();
    packed prefix = kind;
    prefix.length = MIN(kind.length, strlen("hidden_"));
    argument->kind = packed_is(prefix, "hidden_") ? HIDDEN_ZERO : EXPLICIT_ARGUMENT;
    for (size_t i = 0; i < COUNT_OF(HIDDEN_ARGUMENTS); i++) {
        if (!packed_is(kind, HIDDEN_ARGUMENTS[i].name)) continue;
        argument->kind = HIDDEN_ARGUMENTS[i].kind;
        argument->axis = HIDDEN_ARGUMENTS[i].axis;
    }
    return SUCCESS;
}

static Status read_argument(packed map, uint32_t kernarg_bytes, Argument *argument) {
    TRY(read_number(packed_field(map, ".offset"), &argument->offset));
    TRY(read_number(packed_field(map, ".size"), &argument->bytes));
    if ((uint64_t)argument->offset + argument->bytes > kernarg_bytes) return damaged();
    return read_kind(packed_field(map, ".value_kind"), argument);
}

static Status read_arguments(packed list, KernelMetadata *kernel) {
    if (list.type == PACKED_INVALID) return SUCCESS; // The field is optional.
    if (list.type != PACKED_ARRAY) return damaged();
    if (!(kernel->arguments = calloc(list.length + 1, sizeof(Argument)))) return out_of_memory();
    kernel->argument_count = list.length;
    for (size_t i = 0; i < kernel->argument_count; i++)
        TRY(read_argument(packed_next(&list), kernel->kernarg_bytes, &kernel->arguments[i]));
    return SUCCESS;
}

static Status read_block(packed list, uint32_t block[3]) {
    if (list.type == PACKED_INVALID) return SUCCESS; // The field is optional.
    if (list.length != 3) return damaged();
    for (unsigned axis = 0; axis < 3; axis++)
        TRY(read_number(packed_next(&list), &block[axis]));
    return SUCCESS;
}

static Status read_kernel(packed map, KernelMetadata *kernel) {
    TRY(read_string(packed_field(map, ".name"), &kernel->name));
    TRY(read_string(packed_field(map, ".symbol"), &kernel->symbol));
    TRY(read_number(packed_field(map, ".kernarg_segment_size"), &kernel->kernarg_bytes));
    TRY(read_number(packed_field(map, ".max_flat_workgroup_size"), &kernel->max_threads));
    if (kernel->kernarg_bytes > MAX_KERNARG_BYTES || !kernel->max_threads) return damaged();
    TRY(read_block(packed_field(map, ".reqd_workgroup_size"), kernel->required_block));
    return read_arguments(packed_field(map, ".args"), kernel);
}

Status read_metadata(const uint8_t *note, size_t bytes, Metadata *metadata) {
    packed root = packed_read(note, note + bytes);
    packed list = packed_field(root, "amdhsa.kernels");
    if (!packed_end(root) || list.type != PACKED_ARRAY) return damaged();
    if (!(metadata->kernels = calloc(list.length + 1, sizeof(KernelMetadata))))
        return out_of_memory();
    metadata->kernel_count = list.length;
    for (size_t i = 0; i < metadata->kernel_count; i++)
        TRY(read_kernel(packed_next(&list), &metadata->kernels[i]));
    return SUCCESS;
}

void free_metadata(Metadata *metadata) {
    for (size_t i = 0; i < metadata->kernel_count; i++) {
        free(metadata->kernels[i].name);
        free(metadata->kernels[i].symbol);
        free(metadata->kernels[i].arguments);
    }
    free(metadata->kernels);
}
