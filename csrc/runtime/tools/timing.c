/* Timing a run or one of its steps, for benchmarks. */
#include "stopwatch.h"

enum { MAX_COPIES_BYTES = 1 << 30 };

typedef struct timer {
    const gfxpack_tools_timing *timing;
    gfxpack_status (*enqueue_repeats)(gfxpack_context *, void *timer);
    uint32_t repeats;
    stopwatch watch;
    void *graph;
    gfxpack_error *error;

    /* For a step: copies of all the buffers that it points into, one set after another. */
    char *copies;
    uint64_t set_count, set_bytes;
    uint64_t starts[MAX_ARGUMENTS]; /* Of each pointer's buffer within a set. */
} timer;

static gfxpack_status enqueue_sample(gfxpack_context *context, timer *clock) {
    if (!clock->graph) return clock->enqueue_repeats(context, clock);
    int result = context->gpu->replay(clock->graph, context_stream(context));
    return driver_check(context->gpu, result, clock->error, "timing a kernel");
}

/* A sweep or an untimed pass also keeps the device busy while the timed work is enqueued. */
static gfxpack_status take_samples(gfxpack_context *context, timer *clock) {
    const gfxpack_tools_timing *timing = clock->timing;
    const driver *gpu = context->gpu;
    TRY(enqueue_sample(context, clock));
    for (uint32_t i = 0; i < timing->samples; i++) {
        if (timing->sweep) {
            int result = gpu->fill(timing->sweep, 0, (size_t)timing->sweep_bytes / 4,
                                   context_stream(context));
            TRY(driver_check(gpu, result, clock->error, "emptying the caches"));
        } else if (i > 0 && clock->graph) {
            TRY(enqueue_sample(context, clock));
        }
        TRY(stopwatch_start(context, &clock->watch, clock->error));
        TRY(enqueue_sample(context, clock));
        TRY(stopwatch_stop(context, &clock->watch, context->entry->name, &timing->milliseconds[i],
                           clock->error));
        timing->milliseconds[i] /= clock->repeats;
    }
    return GFXPACK_OK;
}

static gfxpack_status repeat_run(gfxpack_context *context, void *user) {
    const timer *clock = user;
    for (uint32_t i = 0; i < clock->repeats; i++)
        TRY(control_run_program(context, clock->error));
    return GFXPACK_OK;
}

/* A state of two buffers is read where the last run read it, and written with equal values. */
gfxpack_status gfxpack_tools_time_run(gfxpack_context *context, const gfxpack_tools_timing *timing,
                                      gfxpack_error *error) {
    if (!context->has_succeeded || timing->repeats == 0)
        return error_set(error, GFXPACK_BAD_ARGUMENT,
                         "timing needs a successful run, and one repeat or more.");
    timer clock = {timing, repeat_run, timing->repeats, .error = error};
    gfxpack_status status = driver_make_current(context->gpu, error);
    if (!status) status = take_samples(context, &clock);
    if (status) context_abandon(context);
    stopwatch_free(context, &clock.watch);
    return status;
}

/* The first of a step's pointers into the same buffer as its `index`th. */
static size_t first_alias(const step *action, size_t index) {
    const pointer *pointers = action->pointers;
    size_t first = 0;
    while (pointers[first].space != pointers[index].space ||
           pointers[first].index != pointers[index].index)
        first++;
    return first;
}

static void lay_out_copies(const gfxpack_context *context, timer *clock) {
    const step *action = context->observed;
    clock->set_bytes = GFXPACK_ALIGNMENT;
    for (size_t i = 0; i < action->pointer_count; i++) {
        size_t first = first_alias(action, i);
        uint64_t pieces =
            schedule_buffer_bytes(context, &action->pointers[i]) / GFXPACK_ALIGNMENT + 1;
        clock->starts[i] = first == i ? clock->set_bytes : clock->starts[first];
        if (first == i) clock->set_bytes += pieces * GFXPACK_ALIGNMENT;
    }
    clock->set_count = 1;
    if (!clock->timing->sweep) return;
    RAISE_TO(clock->set_count, MAX_COPIES_BYTES / clock->set_bytes);
    if (clock->set_count > clock->repeats) clock->set_count = clock->repeats;
    clock->repeats = (uint32_t)clock->set_count;
}

static gfxpack_status make_copies(gfxpack_context *context, timer *clock) {
    const step *action = context->observed;
    const driver *gpu = context->gpu;
    void *memory;
    TRY(driver_allocate(gpu, &memory, clock->set_count * clock->set_bytes, "timing", clock->error));
    clock->copies = memory;
    int result = 0;
    for (size_t i = 0; i < action->pointer_count; i++) {
        const pointer *place = &action->pointers[i];
        size_t bytes =
            first_alias(action, i) == i ? (size_t)schedule_buffer_bytes(context, place) : 0;
        void *original =
            (void *)((uintptr_t)schedule_address(context, place) - schedule_offset(context, place));
        for (uint64_t set = 0; set < clock->set_count && bytes && !result; set++)
            result = gpu->copy(clock->copies + set * clock->set_bytes + clock->starts[i], original,
                               bytes, context_stream(context));
    }
    return driver_check(gpu, result, clock->error, "copying a kernel's memory");
}

static gfxpack_status repeat_step(gfxpack_context *context, void *user) {
    const timer *clock = user;
    const step *action = context->observed;
    void *addresses[MAX_ARGUMENTS];
    for (uint32_t repeat = 0; repeat < clock->repeats; repeat++) {
        char *set = clock->copies + repeat % clock->set_count * clock->set_bytes;
        for (size_t i = 0; i < action->pointer_count; i++)
            addresses[i] = set + clock->starts[i] + schedule_offset(context, &action->pointers[i]);
        TRY(schedule_enqueue_work(context, action, context->observed_size, addresses,
                                  context->streams[0], clock->error));
    }
    return GFXPACK_OK;
}

/* The repeats form one graph, so that the host's time to launch them is left out. */
gfxpack_status gfxpack_tools_time_step(gfxpack_context *context, const gfxpack_tools_timing *timing,
                                       gfxpack_error *error) {
    if (!context->observed || context->is_on_callers_stream || timing->repeats == 0)
        return error_set(error, GFXPACK_BAD_ARGUMENT,
                         "timing a step needs an observed run, and one repeat or more.");
    timer clock = {timing, repeat_step, timing->repeats, .error = error};
    lay_out_copies(context, &clock);
    gfxpack_status status = make_copies(context, &clock);
    if (!status) status = graph_capture(context, repeat_step, &clock, &clock.graph, error);
    if (!status) status = take_samples(context, &clock);
    if (status) context->gpu->synchronize(context->streams[0]);
    if (clock.graph) context->gpu->destroy_executable(clock.graph);
    if (clock.copies) context->gpu->release(clock.copies);
    stopwatch_free(context, &clock.watch);
    return status;
}
