#include "metadata.h"

#include "msgpack.h"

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

static void classify(Text kind, Argument *argument) {
    Text prefix = {kind.start, MIN(kind.bytes, strlen("hidden_"))};
    argument->kind = text_is(prefix, "hidden_") ? HIDDEN_ZERO : EXPLICIT_ARGUMENT;
    for (size_t i = 0; i < COUNT_OF(HIDDEN_ARGUMENTS); i++) {
        if (!text_is(kind, HIDDEN_ARGUMENTS[i].name)) continue;
        argument->kind = HIDDEN_ARGUMENTS[i].kind;
        argument->axis = HIDDEN_ARGUMENTS[i].axis;
    }
}

static void read_argument(Reader *reader, Argument *argument) {
    for (size_t pairs = read_map(reader); pairs; pairs--) {
        Text key = read_text(reader);
        if (text_is(key, ".offset"))
            argument->offset = read_number(reader);
        else if (text_is(key, ".size"))
            argument->bytes = read_number(reader);
        else if (text_is(key, ".value_kind"))
            classify(read_text(reader), argument);
        else
            skip_value(reader);
    }
}

static Status read_arguments(Reader *reader, KernelMetadata *kernel) {
    size_t count = read_array(reader);
    if (!(kernel->arguments = calloc(count + 1, sizeof(Argument)))) return out_of_memory();
    kernel->argument_count = count;
    for (size_t i = 0; i < count; i++)
        read_argument(reader, &kernel->arguments[i]);
    return SUCCESS;
}

static Status read_string(Reader *reader, char **string) {
    Text text = read_text(reader);
    if (!(*string = calloc(text.bytes + 1, 1))) return out_of_memory();
    memcpy(*string, text.start, text.bytes);
    return SUCCESS;
}

static void read_block(Reader *reader, uint32_t block[3]) {
    if (read_array(reader) != 3) reader->has_failed = true;
    for (unsigned axis = 0; axis < 3; axis++)
        block[axis] = read_number(reader);
}

static bool is_complete(const KernelMetadata *kernel) {
    for (size_t i = 0; i < kernel->argument_count; i++) {
        const Argument *argument = &kernel->arguments[i];
        if ((uint64_t)argument->offset + argument->bytes > kernel->kernarg_bytes) return false;
    }
    return kernel->name && kernel->symbol && kernel->max_threads &&
           kernel->kernarg_bytes <= MAX_KERNARG_BYTES;
}

static Status read_kernel(Reader *reader, KernelMetadata *kernel) {
    for (size_t pairs = read_map(reader); pairs; pairs--) {
        Text key = read_text(reader);
        if (text_is(key, ".name") && !kernel->name)
            TRY(read_string(reader, &kernel->name));
        else if (text_is(key, ".symbol") && !kernel->symbol)
            TRY(read_string(reader, &kernel->symbol));
        else if (text_is(key, ".args") && !kernel->arguments)
            TRY(read_arguments(reader, kernel));
        else if (text_is(key, ".kernarg_segment_size"))
            kernel->kernarg_bytes = read_number(reader);
        else if (text_is(key, ".max_flat_workgroup_size"))
            kernel->max_threads = read_number(reader);
        else if (text_is(key, ".reqd_workgroup_size"))
            read_block(reader, kernel->required_block);
        else
            skip_value(reader);
    }
    if (!is_complete(kernel)) reader->has_failed = true;
    return SUCCESS;
}

static Status read_kernels(Reader *reader, Metadata *metadata) {
    size_t count = read_array(reader);
    if (!(metadata->kernels = calloc(count + 1, sizeof(KernelMetadata)))) return out_of_memory();
    metadata->kernel_count = count;
    for (size_t i = 0; i < count; i++)
        TRY(read_kernel(reader, &metadata->kernels[i]));
    return SUCCESS;
}

Status read_metadata(const uint8_t *note, size_t bytes, Metadata *metadata) {
    Reader reader = {.at = note, .end = note + bytes};
    for (size_t pairs = read_map(&reader); pairs; pairs--) {
        if (text_is(read_text(&reader), "amdhsa.kernels") && !metadata->kernels)
            TRY(read_kernels(&reader, metadata));
        else
            skip_value(&reader);
    }
    if (!reader.has_failed && metadata->kernels) return SUCCESS;
    return fail(INVALID_IMAGE, "the code object's metadata is damaged");
}

void free_metadata(Metadata *metadata) {
    for (size_t i = 0; i < metadata->kernel_count; i++) {
        free(metadata->kernels[i].name);
        free(metadata->kernels[i].symbol);
        free(metadata->kernels[i].arguments);
    }
    free(metadata->kernels);
}
