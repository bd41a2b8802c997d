/* Decodes a program: its kernels and its schedule. */
#include "manifest.h"

/* What a step may refer to. */
typedef struct {
    const manifest *contents;
    const gfxpack_entry *entry;
    program *owner;
    bool *is_recorded; /* By event. */
    size_t max_events;
} step_scope;

static const size_expression ONE = {.kind = SIZE_NUMBER, .value = 1};

static pointer decode_pointer(decoder *in, packed value, const step_scope *scope) {
    const gfxpack_entry *entry = scope->entry;
    packed items = decode_array(in, value, "pointer", 3);
    packed space = packed_next(&items), index = packed_next(&items), offset = packed_next(&items);

    pointer result = {0};
    if (packed_is(space, "input") || packed_is(space, "output")) {
        result.space = packed_is(space, "input") ? SPACE_INPUT : SPACE_OUTPUT;
        result.index =
            result.space == SPACE_INPUT
                ? decode_index(in, index, "input", entry->input_count)
                : decode_index(in, index, "output", entry->output_count) + entry->input_count;
        if (in->status) return result;
        result.room = entry->tensors[result.index].info.max_bytes;
    } else if (packed_is(space, "constant")) {
        size_t constant = decode_index(in, index, "constant", scope->owner->constant_count);
        if (in->status) return result;
        result.space = SPACE_CONSTANT;
        result.index = scope->owner->constants[constant];
        result.room = scope->contents->buffers[result.index].bytes;
    } else if (packed_is(space, "arena")) {
        result.space = SPACE_ARENA;
        result.index = decode_index(in, index, "arena", 1);
        result.room = scope->owner->arena_bytes;
    } else if (packed_is(space, "block")) {
        result.space = SPACE_BLOCK;
        result.index = decode_index(in, index, "block", 1);
        result.room = entry_block_bytes(entry);
    } else {
        decoder_unsupported(in, "memory space", decode_string(in, space, "pointer"));
    }
    result.offset = (uint64_t)decode_integer(in, offset, "offset", 0, (int64_t)result.room);
    result.room -= result.offset;
    return result;
}

static void decode_launch(decoder *in, packed map, const step_scope *scope, step *launch) {
    size_t kernel_index = index_field(in, map, "kernel", scope->owner->kernel_count);
    packed grid = array_field(in, map, "grid", 3);
    for (size_t axis = 0; axis < 3; axis++)
        launch->extent[axis] =
            size_decode(in, packed_next(&grid), "grid", scope->entry->dimension_count);

    packed arguments = array_field(in, map, "arguments", MAX_ARGUMENTS);
    launch->pointers =
        decoder_allocate_items(in, arguments, sizeof(pointer), &launch->pointer_count);
    for (size_t i = 0; i < launch->pointer_count; i++)
        launch->pointers[i] = decode_pointer(in, packed_next(&arguments), scope);
    if (!in->status) launch->kernel = &scope->owner->kernels[kernel_index];
}

static void decode_copy(decoder *in, packed map, const step_scope *scope, step *copy) {
    copy->extent[0] =
        size_decode(in, packed_field(map, "bytes"), "bytes", scope->entry->dimension_count);
    copy->extent[1] = copy->extent[2] = ONE;
    copy->pointers = decoder_allocate(in, 2, sizeof(pointer));
    if (in->status) return;
    copy->pointer_count = 2;
    copy->pointers[0] = decode_pointer(in, packed_field(map, "destination"), scope);
    copy->pointers[1] = decode_pointer(in, packed_field(map, "source"), scope);
    memory_space written = copy->pointers[0].space;
    decoder_require(in, written != SPACE_CONSTANT && written != SPACE_INPUT, "destination");
}

static void decode_event(decoder *in, packed map, const step_scope *scope, step *action) {
    action->event = index_field(in, map, "event", scope->max_events);
    if (in->status) return;
    decoder_require(in, scope->is_recorded[action->event] == (action->kind == STEP_WAIT), "event");
    scope->is_recorded[action->event] = true;
    if (action->event >= scope->owner->event_count) scope->owner->event_count = action->event + 1;
}

static bool has_fixed_extent(const step *action) {
    for (size_t axis = 0; axis < 3; axis++)
        if (action->extent[axis].kind != SIZE_NUMBER) return false;
    return true;
}

static void decode_step(decoder *in, packed map, const step_scope *scope, step *action) {
    packed kind = packed_field(map, "step");
    if (packed_is(kind, "launch")) {
        action->kind = STEP_LAUNCH;
        decode_launch(in, map, scope, action);
    } else if (packed_is(kind, "copy")) {
        action->kind = STEP_COPY;
        decode_copy(in, map, scope, action);
    } else if (packed_is(kind, "record") || packed_is(kind, "wait")) {
        action->kind = packed_is(kind, "wait") ? STEP_WAIT : STEP_RECORD;
        decode_event(in, map, scope, action);
    } else {
        decoder_unsupported(in, "step", decode_string(in, kind, "step"));
    }
    action->stream = index_field(in, map, "stream", MAX_STREAMS);
    if (action->stream >= scope->owner->stream_count)
        scope->owner->stream_count = action->stream + 1;

    /* Extents that vary are checked by each run, once it knows them. */
    if (!in->status && has_fixed_extent(action))
        decoder_require(in, step_evaluate(action, NULL, &(extent){0}),
                        action->kernel ? "grid" : "bytes");
}

static void decode_guard(decoder *in, packed map, const gfxpack_entry *entry, guard *result) {
    result->dimension = index_field(in, map, "dimension", entry->dimension_count);
    result->low = integer_field(in, map, "low", 0, INT32_MAX);
    result->high = integer_field(in, map, "high", result->low, INT32_MAX);
}

static void decode_kernel(decoder *in, packed map, manifest *contents, kernel *result) {
    result->symbol = string_field(in, map, "symbol");
    result->code = index_field(in, map, "code", contents->buffer_count);
    result->threads = (uint32_t)integer_field(in, map, "threads", 1, MAX_THREADS);
    result->dynamic_lds_bytes = (uint32_t)integer_field(in, map, "dynamic_lds_bytes", 0, INT32_MAX);
    result->number = contents->kernel_count++;
}

void program_decode(decoder *in, packed map, manifest *contents, const gfxpack_entry *entry,
                    program *result) {
    result->target = string_field(in, map, "target");
    result->arena_bytes = (uint64_t)integer_field(in, map, "arena_bytes", 0, MAX_BUFFER_BYTES);
    result->stream_count = 1;

    packed guards = array_field(in, map, "guards", MAX_DIMENSIONS);
    result->guards = decoder_allocate_items(in, guards, sizeof(guard), &result->guard_count);
    for (size_t i = 0; i < result->guard_count; i++)
        decode_guard(in, packed_next(&guards), entry, &result->guards[i]);

    packed errors = array_field(in, map, "errors", MAX_ITEMS);
    result->errors = decoder_allocate_items(in, errors, sizeof(char *), &result->error_count);
    for (size_t i = 0; i < result->error_count; i++)
        result->errors[i] = decode_string(in, packed_next(&errors), "errors");

    packed constants = array_field(in, map, "constants", MAX_ITEMS);
    result->constants =
        decoder_allocate_items(in, constants, sizeof(size_t), &result->constant_count);
    for (size_t i = 0; i < result->constant_count; i++)
        result->constants[i] =
            decode_index(in, packed_next(&constants), "buffer", contents->buffer_count);

    packed kernels = array_field(in, map, "kernels", MAX_ITEMS);
    result->kernels = decoder_allocate_items(in, kernels, sizeof(kernel), &result->kernel_count);
    for (size_t i = 0; i < result->kernel_count && !in->status; i++)
        decode_kernel(in, packed_next(&kernels), contents, &result->kernels[i]);

    packed steps = array_field(in, map, "steps", MAX_ITEMS);
    step_scope scope = {.contents = contents, .entry = entry, .owner = result};
    scope.max_events = steps.length < MAX_EVENTS ? steps.length : MAX_EVENTS;
    scope.is_recorded = decoder_allocate(in, scope.max_events, sizeof(bool));
    result->steps = decoder_allocate_items(in, steps, sizeof(step), &result->step_count);
    for (size_t i = 0; i < result->step_count && !in->status; i++)
        decode_step(in, packed_next(&steps), &scope, &result->steps[i]);
}

bool step_evaluate(const step *action, const int64_t *dimensions, extent *result) {
    int64_t *size = result->size;
    for (size_t axis = 0; axis < 3; axis++) {
        size[axis] = size_evaluate(&action->extent[axis], dimensions);
        if (size[axis] < 0) return false;
    }
    if (size[0] == 0 || size[1] == 0 || size[2] == 0) {
        *result = (extent){0};
        return true;
    }
    if (action->kind == STEP_COPY)
        return (uint64_t)size[0] <= action->pointers[0].room &&
               (uint64_t)size[0] <= action->pointers[1].room;
    return size[0] <= UINT32_MAX / action->kernel->threads && size[1] <= UINT16_MAX &&
           size[2] <= UINT16_MAX;
}
