/* Uses a bundle again and again, and each time makes the next call fail: of the mock driver, of the
 * mock ONNX Runtime, or of the allocator. A step that reports the failure is repeated, and must
 * then work. The results, and the memory that is left in use, must be those without a failure.
 *
 * usage: failures DEVICE PROCESSOR once|lasting USE BUNDLE
 * It prints the numbers of calls and of errors, and the results. Link it with --wrap for malloc,
 * calloc and realloc. */
#define _GNU_SOURCE

#include "common/macros.h"
#include "mock_driver.h"
#include "mock_ort.h"
#include "runtime/drivers/calls.h"
#include "runtime/drivers/hsa_transfer.h"
#include "runtime/tools/tools.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_SECONDS = 20, ROOM = 4096, FIRST_CACHE_ROWS = 512 };

/* The mock never reads the kernel that the build would put here. */
const transfer_code TRANSFER_CODES[] = {{"gfx1151", 0, 0, 64}, {""}};
const unsigned char PACKED_TRANSFER_CODES[1 + 64] = {64};

size_t __sanitizer_get_current_allocated_bytes(void);
void *__real_malloc(size_t), *__real_calloc(size_t, size_t), *__real_realloc(void *, size_t);

void *__wrap_malloc(size_t bytes) {
    return mock_fails() ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t bytes) {
    return mock_fails() ? NULL : __real_calloc(count, bytes);
}

void *__wrap_realloc(void *memory, size_t bytes) {
    return mock_fails() ? NULL : __real_realloc(memory, bytes);
}

typedef struct {
    long results[64];
    size_t result_count, heap_bytes;
    long calls, errors;
} outcome;

static outcome *seen; /* Shared with the parent. */
static const char *device, *bundle;
static gfxpack_model *model;
static gfxpack_error error;

static void note(long result) {
    assert(seen->result_count < COUNT_OF(seen->results));
    seen->results[seen->result_count++] = result;
}

static void note_sum(const gfxpack_tensor *tensor) {
    long bytes = (long)gfxpack_dtype_bytes(tensor->dtype), sum = 0;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        bytes *= tensor->shape[axis];
    while (bytes--)
        sum += ((int8_t *)tensor->data)[bytes];
    note(sum);
}

/* Ends the failure, once it has been reported. */
static bool must_repeat(gfxpack_status status) {
    if (!status) return false;
    if (!mock.failing_call || mock.calls < mock.failing_call || !error.message[0]) {
        fprintf(stderr, "a step failed without a cause: %s\n", error.message);
        abort();
    }
    mock.failing_call = error.message[0] = 0;
    seen->errors++;
    return true;
}

#define STEP(call)                                                                                 \
    do {                                                                                           \
    } while (must_repeat(call))

/* For what another use covers already. */
#define SPARED(statement)                                                                          \
    do {                                                                                           \
        long calls = mock.calls, failing_call = mock.failing_call;                                 \
        mock.failing_call = 0;                                                                     \
        statement;                                                                                 \
        mock.calls = calls, mock.failing_call = failing_call;                                      \
    } while (0)

static void load(void) {
    gfxpack_options options = {sizeof options, device};
    STEP(gfxpack_load(bundle, &options, &model, &error));
}

/* Every element is `value`, and every size that varies is `length`. */
static size_t make_inputs(gfxpack_tensor *inputs, int64_t length, int value) {
    static uint8_t data[MAX_PORTS][ROOM];
    const gfxpack_tensor_info *info;
    size_t count = 0;
    for (; (info = gfxpack_entry_input(gfxpack_model_entry(model, 0), count)); count++) {
        inputs[count] =
            (gfxpack_tensor){data[count], ROOM, GFXPACK_HOST, info->dtype, info->rank, {length}};
        for (size_t i = 0; i < ROOM; i += gfxpack_dtype_bytes(info->dtype))
            data[count][i] = (uint8_t)value;
    }
    return count;
}

static gfxpack_status run(gfxpack_context *context, void *stream, int64_t length, int value) {
    static uint8_t data[MAX_PORTS][ROOM];
    const gfxpack_entry *entry = gfxpack_model_entry(model, 0);
    gfxpack_tensor inputs[MAX_PORTS], outputs[MAX_PORTS];
    size_t input_count = make_inputs(inputs, length, value), count = 0;
    for (; gfxpack_entry_output(entry, count); count++)
        outputs[count] = (gfxpack_tensor){memset(data[count], 99, ROOM), ROOM};
    gfxpack_status status =
        stream ? gfxpack_submit(context, entry, inputs, input_count, outputs, count, stream, &error)
               : gfxpack_run(context, entry, inputs, input_count, outputs, count, &error);
    if (!status) status = gfxpack_wait(context, &error);
    for (size_t i = 0; i < count && !status; i++)
        note_sum(&outputs[i]);
    return status;
}

static uint8_t saved[4 * ROOM];
static size_t position;

static int write_saved(void *user, void *data, size_t bytes) {
    memcpy(saved + position, data, bytes);
    position += bytes;
    return 0;
}

static int read_saved(void *user, void *data, size_t bytes) {
    memcpy(data, saved + position, bytes);
    position += bytes;
    return 0;
}

/* Replaces a context with a fork of what it saves. */
static void copy(gfxpack_context **context) {
    gfxpack_context *restored;
    STEP((position = 0, gfxpack_context_save(*context, write_saved, NULL, &error)));
    STEP((position = 0, gfxpack_context_restore(model, read_saved, NULL, &restored, &error)));
    gfxpack_context_destroy(*context);
    STEP(gfxpack_context_fork(restored, context, &error));
    gfxpack_context_destroy(restored);
}

static void use_streams(void) {
    gfxpack_context *context;
    load();
    STEP(gfxpack_context_create(model, &context, &error));
    void *stream = gfxpack_context_stream(context);
    for (int value = 1; value <= 3; value++)
        STEP(run(context, stream, 5, value));
    STEP(gfxpack_context_reserve(context, &error));
    STEP(run(context, NULL, 70, 4));
    gfxpack_tools_timing timing = {.repeats = 1, .samples = 1, .milliseconds = &(double){0}};
    while (must_repeat(gfxpack_tools_time_run(context, &timing, &error))) {
        size_t count = seen->result_count;
        STEP(run(context, NULL, 70, 4));
        seen->result_count = count;
    }
    gfxpack_context_destroy(context);
}

static void use_copies(void) {
    gfxpack_context *context;
    SPARED(load(); STEP(gfxpack_context_create(model, &context, &error)));
    STEP(run(context, NULL, 5, 1));
    STEP(run(context, NULL, 5, 3));
    copy(&context);
    STEP(run(context, NULL, 5, 2));
    gfxpack_context_reset(context);
    STEP(run(context, NULL, 4, 1));
    gfxpack_context_destroy(context);
}

/* In every slot, from 1, 0, 0... and then `last`. */
static void generate(gfxpack_context *context, size_t length, int32_t last, int tokens) {
    static const gfxpack_sampling SAMPLING = {1, 0, 1, 1};
    static const size_t SLOTS[] = {0, 1};
    int32_t ids[FIRST_CACHE_ROWS + 8] = {1}, found[COUNT_OF(SLOTS)];
    size_t count = gfxpack_model_generation(model)->sequences;
    ids[length - 1] = last;
    gfxpack_request request = {sizeof request, {ids, length}, .sampling = last ? &SAMPLING : NULL};
    for (size_t slot = 0; slot < count; slot++, ids[length - 1]++)
        STEP(gfxpack_generate(context, slot, &request, &error));
    while (tokens--) {
        STEP(gfxpack_next_tokens(context, SLOTS, found, count, &error));
        for (size_t slot = 0; slot < count; slot++)
            note(found[slot]);
    }
}

static void use_generation(void) {
    gfxpack_context *context;
    SPARED(load(); STEP(gfxpack_context_create(model, &context, &error)));
    generate(context, 2, 0, 3);
    copy(&context);
    generate(context, 3, 4, 2);
    STEP(gfxpack_context_truncate(context, 0, MIN(gfxpack_context_tokens(context, 0).count, 2),
                                  &error));
    generate(context, 3, 6, 1);
    gfxpack_context_destroy(context);
}

static void use_growth(void) {
    gfxpack_context *context;
    SPARED(load(); STEP(gfxpack_context_create(model, &context, &error));
           generate(context, FIRST_CACHE_ROWS - 1, 0, 1));
    generate(context, FIRST_CACHE_ROWS - 1, 2, 4);
    gfxpack_context_destroy(context);
}

static void use_provider(void) {
    static mock_session session;
    SPARED(load());
    session_describe(&session, bundle, device);
    STEP(session_open(&session, &error));
    for (int value = 1; value <= 3; value += 2) {
        make_inputs(session.inputs, 5, value);
        STEP(session_run(&session, &error));
        note_sum(&session.outputs[0]);
        note_sum(&session.outputs[1]);
    }
    session_close(&session);
}

static const struct {
    const char *name;
    void (*use)(void);
} USES[] = {{"streams", use_streams},
            {"copies", use_copies},
            {"generation", use_generation},
            {"growth", use_growth},
            {"provider", use_provider}};

/* In a process of its own, since the HSA driver starts only once in each. */
static outcome attempt(void (*use)(void), long failing_call) {
    int status;
    *seen = (outcome){0};
    if (fork() == 0) {
        alarm(MAX_SECONDS);
        mock.failing_call = failing_call;
        use();
        gfxpack_unload(model);
        seen->calls = mock.calls;
        seen->heap_bytes = __sanitizer_get_current_allocated_bytes();
        _exit(mock.alive != 0);
    }
    if (wait(&status) < 0 || status) {
        fprintf(stderr, "status %d after call %ld failed\n", status, failing_call);
        exit(1);
    }
    return *seen;
}

int main(int argc, char **argv) {
    size_t chosen = 0;
    while (strcmp(USES[chosen].name, argv[4]) != 0)
        chosen++;
    device = argv[1], bundle = argv[5];
    strcpy(mock.processors[0], argv[2]);
    mock.keeps_failing = strcmp(argv[3], "lasting") == 0;
    mock.failure = mock.keeps_failing ? DRIVER_LAUNCH_FAILURE : DRIVER_OUT_OF_MEMORY;
    seen = mmap(NULL, sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    outcome right = attempt(USES[chosen].use, 0);
    long errors = 0;
    for (long call = 1; call <= right.calls; call++) {
        outcome found = attempt(USES[chosen].use, call);
        errors += found.errors;
        if (found.heap_bytes != right.heap_bytes)
            fprintf(stderr, "%zd bytes leak after call %ld failed\n",
                    found.heap_bytes - right.heap_bytes, call);
        if (found.result_count != right.result_count ||
            memcmp(found.results, right.results, right.result_count * sizeof *right.results) != 0)
            fprintf(stderr, "wrong results after call %ld failed\n", call);
    }
    printf("%ld %ld", right.calls, errors);
    for (size_t i = 0; i < right.result_count; i++)
        printf(" %ld", right.results[i]);
}
