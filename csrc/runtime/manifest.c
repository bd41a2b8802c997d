/* Decodes the manifest down to its entry points. Programs are in program.c. */
#include "manifest.h"

#include "dtype.h"

#include <string.h>

static void decode_blob(decoder *in, packed map, blob *result) {
    packed digest = packed_field(map, "sha256");
    if (decoder_require(in, digest.type == PACKED_BINARY && digest.length == SHA256_BYTES,
                        "sha256"))
        memcpy(result->sha256, digest.body, SHA256_BYTES);
    result->bytes = (size_t)integer_field(in, map, "bytes", 1, MAX_BLOB_BYTES);
    result->stored_bytes = (size_t)integer_field(in, map, "stored_bytes", 1, MAX_BLOB_BYTES);

    packed codec = packed_field(map, "codec");
    result->is_compressed = packed_is(codec, "zstd");
    if (packed_is(codec, "none"))
        decoder_require(in, result->stored_bytes == result->bytes, "stored_bytes");
    else if (!result->is_compressed)
        decoder_unsupported(in, "codec", decode_string(in, codec, "codec"));
}

static void decode_buffer(decoder *in, packed value, const manifest *contents, buffer *result) {
    packed blobs = decode_array(in, value, "buffer", MAX_ITEMS);
    result->blobs = decoder_allocate_items(in, blobs, sizeof(size_t), &result->blob_count);
    for (size_t i = 0; i < result->blob_count; i++) {
        result->blobs[i] = decode_index(in, packed_next(&blobs), "blob", contents->blob_count);
        if (in->status) return;
        result->bytes += contents->blobs[result->blobs[i]].bytes;
    }
}

static void decode_storage(decoder *in, packed root, manifest *contents) {
    contents->alignment = (size_t)integer_field(in, root, "alignment", 1, 1 << 16);

    packed blobs = array_field(in, root, "blobs", MAX_ITEMS);
    contents->blobs = decoder_allocate_items(in, blobs, sizeof(blob), &contents->blob_count);
    for (size_t i = 0; i < contents->blob_count && !in->status; i++)
        decode_blob(in, packed_next(&blobs), &contents->blobs[i]);

    packed buffers = array_field(in, root, "buffers", MAX_ITEMS);
    contents->buffers =
        decoder_allocate_items(in, buffers, sizeof(buffer), &contents->buffer_count);
    for (size_t i = 0; i < contents->buffer_count && !in->status; i++)
        decode_buffer(in, packed_next(&buffers), contents, &contents->buffers[i]);
}

static void decode_dimension(decoder *in, packed map, gfxpack_dimension_info *result) {
    result->name = string_field(in, map, "name");
    result->low = integer_field(in, map, "low", 0, INT32_MAX);
    result->high = integer_field(in, map, "high", result->low, INT32_MAX);
}

static void decode_tensor(decoder *in, packed map, const gfxpack_entry *entry, tensor *result) {
    gfxpack_tensor_info *info = &result->info;
    info->name = string_field(in, map, "name");
    info->max_bytes = (uint64_t)integer_field(in, map, "max_bytes", 0, MAX_BUFFER_BYTES);
    const char *dtype = string_field(in, map, "dtype");
    info->dtype = dtype_from_name(dtype);
    if (!info->dtype) decoder_unsupported(in, "type", dtype);

    size_t rank;
    packed shape = array_field(in, map, "shape", GFXPACK_MAX_RANK);
    result->shape = decoder_allocate_items(in, shape, sizeof *result->shape, &rank);
    info->rank = (uint32_t)rank;
    for (size_t axis = 0; axis < rank; axis++) {
        size_expression size =
            size_decode(in, packed_next(&shape), "shape", entry->dimension_count);
        if (in->status) return;
        result->shape[axis] = size;
        info->shape[axis] = size.kind == SIZE_NUMBER ? size.value : -1;
        if (size.kind == SIZE_DIMENSION)
            info->dimensions[axis] = entry->dimensions[size.value].name;
    }
}

static bool inputs_decide_every_dimension(const gfxpack_entry *entry) {
    bool is_an_axis[MAX_DIMENSIONS] = {0};
    for (const tensor *input = entry->tensors; input < entry->tensors + entry->input_count; input++)
        for (size_t axis = 0; axis < input->info.rank; axis++)
            if (input->shape[axis].kind == SIZE_DIMENSION)
                is_an_axis[input->shape[axis].value] = true;
    for (size_t i = 0; i < entry->dimension_count; i++)
        if (!is_an_axis[i] && entry->dimensions[i].low != entry->dimensions[i].high) return false;
    return true;
}

static void decode_entry(decoder *in, packed map, manifest *contents, gfxpack_entry *entry) {
    entry->name = string_field(in, map, "name");

    packed dimensions = array_field(in, map, "dimensions", MAX_DIMENSIONS);
    entry->dimensions =
        decoder_allocate_items(in, dimensions, sizeof *entry->dimensions, &entry->dimension_count);
    for (size_t i = 0; i < entry->dimension_count; i++)
        decode_dimension(in, packed_next(&dimensions), &entry->dimensions[i]);

    packed inputs = array_field(in, map, "inputs", MAX_TENSORS);
    packed outputs = array_field(in, map, "outputs", MAX_TENSORS);
    size_t tensor_count = inputs.length + outputs.length;
    entry->input_count = inputs.length;
    entry->output_count = outputs.length;
    entry->first_tensor = contents->tensor_count;
    contents->tensor_count += tensor_count;
    entry->tensors = decoder_allocate(in, tensor_count, sizeof(tensor));
    for (size_t i = 0; i < tensor_count && !in->status; i++)
        decode_tensor(in, packed_next(inputs.length ? &inputs : &outputs), entry,
                      &entry->tensors[i]);
    if (in->status) return;
    decoder_require(in, inputs_decide_every_dimension(entry), "dimensions");

    packed programs = array_field(in, map, "programs", MAX_PROGRAMS);
    decoder_require(in, programs.length > 0, "programs");
    entry->programs = decoder_allocate_items(in, programs, sizeof(program), &entry->program_count);
    for (size_t i = 0; i < entry->program_count && !in->status; i++)
        program_decode(in, packed_next(&programs), contents, entry, &entry->programs[i]);
}

gfxpack_status manifest_decode(const char *path, const uint8_t *data, size_t bytes,
                               manifest *contents, gfxpack_error *error) {
    packed root = packed_read(data, data + bytes);
    if (packed_end(root) != data + bytes)
        return error_set(error, GFXPACK_BAD_BUNDLE,
                         "'%s' is damaged: its manifest is malformed, or nested more than %d deep.",
                         path, PACKED_MAX_NESTING);

    decoder in = {.path = path, .memory = &contents->memory, .error = error};
    packed features = array_field(&in, root, "features", MAX_ITEMS);
    if (features.length)
        decoder_unsupported(&in, "feature", decode_string(&in, packed_next(&features), "features"));
    decode_storage(&in, root, contents);

    packed entries = array_field(&in, root, "entries", MAX_ENTRIES);
    decoder_require(&in, entries.length > 0, "entries");
    contents->entries =
        decoder_allocate_items(&in, entries, sizeof(gfxpack_entry), &contents->entry_count);
    for (size_t i = 0; i < contents->entry_count && !in.status; i++)
        decode_entry(&in, packed_next(&entries), contents, &contents->entries[i]);
    return in.status;
}

static bool entry_has_target(const gfxpack_entry *entry, const char *target) {
    for (size_t i = 0; i < entry->program_count; i++)
        if (strcmp(entry->programs[i].target, target) == 0) return true;
    return false;
}

bool manifest_has_target(const manifest *contents, const char *target) {
    for (size_t i = 0; i < contents->entry_count; i++)
        if (!entry_has_target(&contents->entries[i], target)) return false;
    return true;
}

const char *gfxpack_entry_name(const gfxpack_entry *entry) {
    return entry->name;
}

const gfxpack_tensor_info *gfxpack_entry_input(const gfxpack_entry *entry, size_t index) {
    return index < entry->input_count ? &entry->tensors[index].info : NULL;
}

const gfxpack_tensor_info *gfxpack_entry_output(const gfxpack_entry *entry, size_t index) {
    return index < entry->output_count ? &entry->tensors[entry->input_count + index].info : NULL;
}

const gfxpack_dimension_info *gfxpack_entry_dimension(const gfxpack_entry *entry, size_t index) {
    return index < entry->dimension_count ? &entry->dimensions[index] : NULL;
}
