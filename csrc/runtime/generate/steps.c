/* The runs that lead to a token: the model's, and then the sampler's. They are enqueued one after
 * another, and the host waits once. */
#include "generator.h"

#include <string.h>

static gfxpack_tensor host_tensor(void *data, gfxpack_dtype dtype, uint32_t rank, size_t rows,
                                  size_t columns) {
    uint64_t bytes = rows * columns * gfxpack_dtype_bytes(dtype);
    gfxpack_tensor made = {data, bytes, GFXPACK_HOST, dtype, rank, {(int64_t)rows}};
    made.shape[1] = (int64_t)columns;
    return made;
}

static bool is_long(const generation *model, size_t count) {
    return model->recompute_above && count > model->recompute_above;
}

static gfxpack_status prepare(gfxpack_context *context, sequence *slot, gfxpack_error *error) {
    generator *own = context->generator;
    if (slot->cached.is_long != is_long(own->model, slot->count))
        generator_rewind(context, slot, 0);
    if (!own->owns_states) {
        gfxpack_context_reset(context);
        const gfxpack_entry *encode = own->model->encode;
        if (encode) {
            gfxpack_tensor source =
                host_tensor(own->source, encode->tensors->info.dtype, 2, 1, own->source_count);
            TRY(gfxpack_run(context, encode, &source, 1, NULL, 0, error));
        }
        own->owns_states = true;
    }
    slot->cached.is_long = is_long(own->model, slot->count);
    return GFXPACK_OK;
}

/* Runs the model on each sequence's next `tokens`, whose ids are inputs[0]. */
static gfxpack_status enqueue_forward(gfxpack_context *context, sequence **batch, size_t count,
                                      size_t tokens, gfxpack_tensor *inputs, gfxpack_error *error) {
    generator *own = context->generator;
    size_t longest = 0;
    for (size_t i = 0; i < count; i++)
        RAISE_TO(longest, batch[i]->cached.length);
    bool is_prompt = count == 1 && longest + 1 < batch[0]->count;
    generator_shape_states(context, longest, is_prompt ? batch[0]->count : 0);

    gfxpack_tensor logits = own->buffers[LOGITS];
    gfxpack_status status = run_enqueue(context, own->model->forward, inputs,
                                        own->model->forward->input_count, &logits, error);
    for (size_t i = 0; i < count && context->has_begun; i++)
        RAISE_TO(batch[i]->cached.furthest, batch[i]->cached.length + tokens);
    TRY(status);
    own->forward_program = context->program;
    if (tokens == 1 || logits.rank != 3 || logits.shape[1] == 1) return GFXPACK_OK;

    /* It gave the logits of all positions. */
    size_t bytes = own->model->info.vocabulary * gfxpack_dtype_bytes(logits.dtype);
    if (tokens * bytes > logits.bytes)
        return shapes_refuse(context->entry, context->dimensions, "has too few logits", error);
    int result = context->gpu->copy(logits.data, (char *)logits.data + (tokens - 1) * bytes, bytes,
                                    context_stream(context));
    return driver_check(context->gpu, result, error, "copying within the device");
}

static gfxpack_status feed(gfxpack_context *context, sequence **batch, size_t count, size_t tokens,
                           gfxpack_error *error) {
    generator *own = context->generator;
    gfxpack_dtype dtype = own->buffers[CHOSEN_IDS].dtype;
    int32_t *slots = (int32_t *)((int64_t *)own->ids + count * tokens), *positions = slots + count;
    for (size_t row = 0; row < count; row++) {
        slots[row] = (int32_t)(batch[row] - own->slots);
        positions[row] = (int32_t)batch[row]->cached.length;
        for (size_t i = 0; i < tokens; i++)
            store_id(own->ids, dtype, row * tokens + i, batch[row]->tokens[positions[row] + i]);
    }
    gfxpack_tensor inputs[] = {host_tensor(own->ids, dtype, 2, count, tokens),
                               host_tensor(slots, GFXPACK_INT32, 1, count, 1),
                               host_tensor(positions, GFXPACK_INT32, 1, count, 1)};
    return enqueue_forward(context, batch, count, tokens, inputs, error);
}

gfxpack_status steps_fill_cache(gfxpack_context *context, sequence *slot, size_t length,
                                gfxpack_error *error) {
    TRY(prepare(context, slot, error));
    while (slot->cached.length < length) {
        size_t tokens = MIN(length - slot->cached.length, context->generator->model->chunk);
        TRY(feed(context, &slot, 1, tokens, error));
        TRY(block_wait(context, block_fetch_error_word(context), error));
        slot->cached.length += tokens;
    }
    return GFXPACK_OK;
}

/* Alone, a prompt's last chunk gives the logits. In a batch, each sequence runs its last token. */
static gfxpack_status enqueue_logits(gfxpack_context *context, size_t count, gfxpack_error *error) {
    generator *own = context->generator;
    size_t tokens = 1;
    for (size_t i = 0; i < count; i++) {
        sequence *slot = own->batch[i];
        TRY(prepare(context, slot, error));
        if (count == 1) tokens += (slot->count - 1 - slot->cached.length) % own->model->chunk;
        TRY(steps_fill_cache(context, slot, slot->count - tokens, error));
    }
    return feed(context, own->batch, count, tokens, error);
}

/* SplitMix64's finaliser. */
static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* Returns a bit for each stage that the sequence needs besides the first and the last. The draw
 * follows from the seed and the position, so neither the batch nor the cache affects it. */
static unsigned write_settings(const sequence *slot, size_t vocabulary, sampler_row *row) {
    const gfxpack_sampling *wanted = &slot->sampling;
    uint64_t draw = mix(mix(slot->seed) + slot->count * 0x9e3779b97f4a7c15);
    *row = (sampler_row){(float)wanted->temperature,
                         (float)vocabulary,
                         1,
                         (float)wanted->repetition_penalty,
                         {(uint32_t)draw, (uint32_t)(draw >> 32)}};
    unsigned stages = 0;
    if (row->repetition_penalty != 1) {
        stages = 1 << SAMPLER_PENALISE;
        memset(row->seen, 0, (vocabulary + 31) / 32 * sizeof *row->seen);
        for (size_t i = 0; i < slot->count; i++)
            row->seen[slot->tokens[i] / 32] |= 1u << slot->tokens[i] % 32;
    }
    if (row->temperature == 0) return stages;
    if (wanted->top_k && wanted->top_k < vocabulary) {
        stages |= 1 << SAMPLER_TOP_K;
        row->top_k = (float)wanted->top_k;
    }
    row->top_p = (float)wanted->top_p;
    return stages | (row->top_p < 1) << SAMPLER_TOP_P | 1 << SAMPLER_DRAW;
}

static gfxpack_status enqueue_sampler(gfxpack_context *context, size_t count,
                                      gfxpack_error *error) {
    generator *own = context->generator;
    gfxpack_tensor inputs[] = {own->buffers[LOGITS], own->buffers[SETTINGS]};
    size_t row_bytes = (size_t)inputs[1].shape[1] * sizeof(uint32_t);
    unsigned stages = 0;
    for (size_t i = 0; i < count; i++)
        stages |= write_settings(own->batch[i], own->model->info.vocabulary,
                                 (sampler_row *)(own->pinned + i * row_bytes));
    if (stages) {
        int result = context->gpu->upload(inputs[1].data, own->pinned, count * row_bytes,
                                          context_stream(context));
        TRY(driver_check(context->gpu, result, error, "uploading the inputs"));
    }
    stages = stages ? stages | 1 << SAMPLER_PENALISE | 1 << SAMPLER_DRAW : 1 << SAMPLER_GREEDY;

    for (size_t stage = 0, scores = SCORES; stage < SAMPLER_STAGES; stage++) {
        if (!(stages >> stage & 1)) continue;
        bool is_last = stage == SAMPLER_GREEDY || stage == SAMPLER_DRAW;
        gfxpack_tensor output = own->buffers[is_last ? CHOSEN_IDS : scores];
        inputs[0].shape[0] = inputs[1].shape[0] = (int64_t)count;
        TRY(run_enqueue(context, own->model->sampler[stage], inputs,
                        stage == SAMPLER_GREEDY ? 1 : 2, &output, error));
        inputs[0] = output;
        scores = scores == SCORES ? OTHER_SCORES : SCORES;
    }
    return GFXPACK_OK;
}

/* The token may turn out to end the sequence, so the cache must be able to take it back. */
static bool may_run_ahead(const generator *own) {
    const sequence *slot = own->slots;
    const generation *model = own->model;
    return own->side_stream && slot->tokens_left > 1 && slot->count < model->info.context &&
           slot->cached.is_long == is_long(model, slot->count + 1) &&
           generator_can_rewind(model, MAX(slot->cached.furthest, slot->count + 1), slot->count);
}

/* Keeps the device busy while the host reads the token. If this fails, the next call finds why. */
static void run_ahead(gfxpack_context *context) {
    generator *own = context->generator;
    uint64_t length = own->slots->cached.length;
    own->slots->cached.length = own->slots->count;
    own->is_ahead = !enqueue_forward(context, own->batch, 1, 1, &own->buffers[CHOSEN_IDS], NULL);
    own->slots->cached.length = length;
    if (!own->is_ahead) context_abandon(context);
}

/* Brings the ids and then the model's error word to `results`. */
static gfxpack_status fetch_ids(gfxpack_context *context, char *results, size_t count,
                                gfxpack_error *error) {
    generator *own = context->generator;
    const driver *gpu = context->gpu;
    const program *forward = own->forward_program;
    size_t bytes = count * gfxpack_dtype_bytes(own->buffers[CHOSEN_IDS].dtype);
    uint32_t *error_word = (uint32_t *)(results + bytes);
    void *stream = context_stream(context);
    int result = gpu->download(results, own->buffers[CHOSEN_IDS].data, bytes, stream);
    if (!result && forward->error_count)
        result = gpu->download(error_word, context->block.on_device, sizeof *error_word, stream);
    if (!result && may_run_ahead(own)) {
        result = gpu->record_event(own->chosen_event, stream);
        stream = own->side_stream;
        if (!result) result = gpu->wait_event(stream, own->chosen_event, 0);
        if (!result) run_ahead(context);
    }
    int waited = gpu->synchronize(stream);
    if (!own->is_ahead) context->block.uploads = 0;
    TRY(driver_check(gpu, result ? result : waited, error, "running the model"));
    return forward->error_count ? block_explain(forward, *error_word, error) : GFXPACK_OK;
}

gfxpack_status steps_choose_tokens(gfxpack_context *context, size_t count, gfxpack_error *error) {
    generator *own = context->generator;
    if (!own->is_ahead) TRY(enqueue_logits(context, count, error));
    own->is_ahead = false;
    TRY(enqueue_sampler(context, count, error));
    char *results = own->pinned + own->buffers[SETTINGS].bytes;
    TRY(fetch_ids(context, results, count, error));

    for (size_t i = 0; i < count; i++) {
        sequence *slot = own->batch[i];
        int32_t id; /* The low half will do for an int64. */
        memcpy(&id, results + i * gfxpack_dtype_bytes(own->buffers[CHOSEN_IDS].dtype), sizeof id);
        if ((size_t)id >= own->model->info.vocabulary)
            return error_set(error, GFXPACK_BAD_TENSOR,
                             "no token can follow the first %zu: the logits have a NaN, or their "
                             "greatest is infinite. If the model overflows fp16, build it with "
                             "--precision bf16.",
                             slot->count);
        slot->tokens[slot->count] = id;
    }
    return GFXPACK_OK;
}
