/* Saving, restoring and forking a context. One walk over its parts serves all three. */
#include "generator.h"

#include <stdlib.h>
#include <string.h>

enum { SNAPSHOT_VERSION = 1, PIECE_BYTES = 1 << 20 };

typedef struct {
    char magic[16];
    uint64_t version;
    uint8_t manifest_sha256[SHA256_BYTES];
    char target[sizeof(((gfxpack_device_info *)0)->target)];
} header;

typedef struct {
    uint64_t is_set, rank;
    int64_t sizes[GFXPACK_MAX_RANK];
} stored_shape;

/* A save has no `to`, and a restore no `from`. A fork has both, and no `transfer`. */
typedef struct {
    gfxpack_context *from, *to;
    gfxpack_transfer transfer;
    void *user;
    uint8_t *chain; /* The last checksum, and then a piece: what the next checksum covers. */
    gfxpack_error *error;
} walk;

static gfxpack_status require(const walk *move, bool holds) {
    if (holds) return GFXPACK_OK;
    return error_set(move->error, GFXPACK_BAD_SNAPSHOT, "the saved context is damaged.");
}

static gfxpack_status call_back(const walk *move, void *data, size_t bytes) {
    if (move->transfer(move->user, data, bytes) == 0) return GFXPACK_OK;
    if (move->from) return error_set(move->error, GFXPACK_CANNOT_WRITE, "cannot save the context.");
    return error_set(move->error, GFXPACK_BAD_SNAPSHOT, "the saved context is cut short.");
}

/* Moves the piece in the chain, and its checksum. */
static gfxpack_status move_piece(const walk *move, size_t bytes) {
    uint8_t checksum[SHA256_BYTES];
    TRY(call_back(move, move->chain + SHA256_BYTES, bytes));
    sha256_digest(move->chain, SHA256_BYTES + bytes, checksum);
    memcpy(move->chain, checksum, sizeof checksum);
    TRY(call_back(move, checksum, sizeof checksum));
    return require(move, memcmp(move->chain, checksum, sizeof checksum) == 0);
}

static gfxpack_status move_bytes(const walk *move, void *to, void *from, uint64_t bytes,
                                 const gfxpack_model *device) {
    uint8_t *piece = move->chain + SHA256_BYTES;
    for (uint64_t done = 0; done < bytes; done += PIECE_BYTES) {
        size_t count = (size_t)MIN(bytes - done, PIECE_BYTES);
        if (move->from && device)
            TRY(gfxpack_download(device, piece, (char *)from + done, count, move->error));
        else if (move->from)
            memcpy(piece, (char *)from + done, count);
        if (move->transfer) TRY(move_piece(move, count));
        if (move->to && device)
            TRY(gfxpack_upload(device, (char *)to + done, piece, count, move->error));
        else if (move->to)
            memcpy((char *)to + done, piece, count);
    }
    return GFXPACK_OK;
}

static gfxpack_status move_header(const walk *move, const gfxpack_model *model) {
    header own = {"gfxpack-context", SNAPSHOT_VERSION, {0}, {0}}, found;
    memcpy(own.manifest_sha256, model->contents.sha256, SHA256_BYTES);
    strcpy(own.target, model->gpu.info.target);
    found = own;
    TRY(call_back(move, &found, sizeof found));
    const char *problem = NULL;
    if (memcmp(found.target, own.target, sizeof own.target) != 0)
        problem = "was saved on another kind of processor";
    if (memcmp(found.manifest_sha256, own.manifest_sha256, SHA256_BYTES) != 0)
        problem = "was saved with another bundle";
    if (found.version != own.version) problem = "has a newer version; upgrade the runtime";
    if (memcmp(found.magic, own.magic, sizeof own.magic) != 0) problem = "is not a saved context";
    return problem ? error_set(move->error, GFXPACK_BAD_SNAPSHOT, "the data %s.", problem)
                   : GFXPACK_OK;
}

/* A wrong size can only take memory within the bundle's bounds. The next run checks the shape. */
static gfxpack_status move_state(const walk *move, const gfxpack_model *model, size_t number) {
    const state *declared = &model->contents.states[number];
    stored_shape shape = {0};
    if (move->from && move->from->state_shapes[number].is_set &&
        !move->from->states[number].is_stale) {
        const state_shape *own = &move->from->state_shapes[number];
        shape = (stored_shape){1, own->rank, {0}};
        memcpy(shape.sizes, own->sizes, own->rank * sizeof *own->sizes);
    }
    TRY(move_bytes(move, &shape, &shape, sizeof shape, NULL));
    if (!shape.is_set) return GFXPACK_OK;
    uint64_t rows = (uint64_t)shape.sizes[0];
    TRY(require(move, shape.rank <= GFXPACK_MAX_RANK &&
                          (!declared->row_bytes || rows <= declared->bytes / declared->row_bytes)));

    gfxpack_context *both[] = {move->to, move->from};
    void *memory[2] = {NULL, NULL};
    for (size_t i = 0; i < 2; i++) {
        if (!both[i]) continue;
        TRY(state_allocate(both[i], number, rows, move->error));
        TRY(graph_settle(both[i], move->error));
        memory[i] = both[i]->states[number].current;
        both[i]->state_shapes[number] = (state_shape){.rank = (uint32_t)shape.rank, .is_set = true};
        memcpy(both[i]->state_shapes[number].sizes, shape.sizes, sizeof shape.sizes);
    }
    uint64_t bytes = declared->row_bytes ? rows * declared->row_bytes : declared->bytes;
    if (move->transfer || !bytes) return move_bytes(move, memory[0], memory[1], bytes, model);
    int result = model->gpu.copy(memory[0], memory[1], (size_t)bytes, context_stream(move->to));
    TRY(driver_check(&model->gpu, result, move->error, "copying within the device"));
    return graph_settle(move->to, move->error);
}

static gfxpack_status move_slot(const walk *move, const generation *model, sequence *to,
                                sequence *from) {
    cache_extent *cached = &to->cached;
    TRY(move_bytes(move, cached, &from->cached, sizeof *cached, NULL));
    TRY(require(move,
                cached->length <= cached->furthest && cached->furthest <= model->info.context));
    TRY(move_bytes(move, to->tokens, from->tokens, cached->length * sizeof *to->tokens, NULL));
    for (size_t i = 0; i < cached->length; i++)
        TRY(require(move, (size_t)to->tokens[i] < model->info.vocabulary));
    return GFXPACK_OK;
}

static gfxpack_status move_generator(const walk *move, const generation *model) {
    if (move->from) TRY(generator_open(move->from, move->error));
    if (move->to) TRY(generator_open(move->to, move->error));
    generator *from = (move->from ? move->from : move->to)->generator;
    generator *to = move->to ? move->to->generator : from;
    uint64_t facts[] = {from->owns_states, from->source_count};
    TRY(move_bytes(move, facts, facts, sizeof facts, NULL));
    if (!facts[0]) return GFXPACK_OK;
    to->owns_states = true;
    if (model->encode) {
        TRY(require(move, facts[1] && facts[1] <= model->info.max_source));
        size_t bytes = (size_t)facts[1] * gfxpack_dtype_bytes(model->encode->tensors->info.dtype);
        if (move->to && !(to->source = malloc(bytes))) return error_no_memory(move->error);
        to->source_count = facts[1];
        TRY(move_bytes(move, to->source, from->source, bytes, NULL));
    }
    for (size_t i = 0; i < model->info.sequences; i++)
        TRY(move_slot(move, model, &to->slots[i], &from->slots[i]));
    return GFXPACK_OK;
}

static gfxpack_status move_parts(const walk *move, const gfxpack_model *model) {
    if (!move->chain) return error_no_memory(move->error);
    if (move->from) {
        TRY(gfxpack_wait(move->from, move->error));
        generator_interrupt(move->from);
    }
    TRY(driver_make_current(&model->gpu, move->error));
    if (move->transfer) TRY(move_header(move, model));
    if (model->contents.generation) TRY(move_generator(move, model->contents.generation));
    for (size_t i = 0; i < model->contents.state_count; i++)
        TRY(move_state(move, model, i));
    return GFXPACK_OK;
}

/* Exactly two of `move.from`, `move.transfer` and `result` are given. */
static gfxpack_status take_walk(walk move, gfxpack_model *model, gfxpack_context **result) {
    if (result) *result = NULL;
    if (!model || !!move.from + !!move.transfer + !!result != 2)
        return error_set(move.error, GFXPACK_BAD_ARGUMENT, "a copy of a context was given NULL.");
    if (result) TRY(gfxpack_context_create(model, &move.to, move.error));
    move.chain = calloc(1, SHA256_BYTES + PIECE_BYTES);
    gfxpack_status status = move_parts(&move, model);
    free(move.chain);
    if (status)
        gfxpack_context_destroy(move.to);
    else if (result)
        *result = move.to;
    return status;
}

gfxpack_status gfxpack_context_save(gfxpack_context *context, gfxpack_transfer write, void *user,
                                    gfxpack_error *error) {
    walk move = {.from = context, .transfer = write, .user = user, .error = error};
    return take_walk(move, context ? context->model : NULL, NULL);
}

gfxpack_status gfxpack_context_restore(gfxpack_model *model, gfxpack_transfer read, void *user,
                                       gfxpack_context **context, gfxpack_error *error) {
    return take_walk((walk){.transfer = read, .user = user, .error = error}, model, context);
}

gfxpack_status gfxpack_context_fork(gfxpack_context *context, gfxpack_context **copy,
                                    gfxpack_error *error) {
    return take_walk((walk){.from = context, .error = error}, context ? context->model : NULL,
                     copy);
}
