/* Timing a run or one of its steps with events, for benchmarks. */
#include "context.h"
#include "tools.h"

typedef struct {
    int64_t step;
    uint32_t repeats;
    void *start, *stop;
    void *step_graph;
    gfxpack_error *error;
} timer;

static gfxpack_status repeat_step(gfxpack_context *context, void *user) {
    const timer *clock = user;
    for (uint32_t i = 0; i < clock->repeats; i++)
        TRY(schedule_enqueue_step(context, (size_t)clock->step, context->streams[0], clock->error));
    return GFXPACK_OK;
}

/* A step's repeats form one graph, so that the host's time to launch them is left out. */
static gfxpack_status enqueue_repeats(gfxpack_context *context, timer *clock, void *run_graph) {
    if (clock->step_graph) return graph_replay(context, clock->step_graph, clock->error);
    if (clock->step >= 0) return repeat_step(context, clock);
    for (uint32_t i = 0; i < clock->repeats; i++)
        TRY(graph_replay(context, run_graph, clock->error));
    return GFXPACK_OK;
}

static gfxpack_status measure(gfxpack_context *context, timer *clock, float *milliseconds) {
    const driver *gpu = context->gpu;
    gfxpack_error *error = clock->error;
    void *run_graph = NULL;
    TRY(driver_make_current(gpu, error));
    TRY(driver_create_event(gpu, &clock->start, 0, error));
    TRY(driver_create_event(gpu, &clock->stop, 0, error));
    if (clock->step < 0)
        TRY(graph_for_schedule(context, &run_graph, error));
    else
        TRY(graph_capture(context, repeat_step, clock, &clock->step_graph, error));

    /* An untimed pass uploads the graph, and keeps the device busy while the rest is enqueued. */
    void *stream = context->streams[0];
    TRY(clock->step < 0 ? graph_replay(context, run_graph, error)
                        : enqueue_repeats(context, clock, NULL));
    TRY(driver_check(gpu, gpu->record_event(clock->start, stream), error, "starting a timer"));
    TRY(enqueue_repeats(context, clock, run_graph));
    int result = gpu->record_event(clock->stop, stream);
    if (!result) result = gpu->synchronize(stream);
    if (!result) result = gpu->elapsed_time(milliseconds, clock->start, clock->stop);
    return driver_check(gpu, result, error, "timing the model");
}

gfxpack_status gfxpack_tools_time(gfxpack_context *context, int64_t step, uint32_t repeats,
                                  double *milliseconds, gfxpack_error *error) {
    if (!context->has_succeeded || repeats == 0 || step < -1 ||
        step >= (int64_t)context->current.program->step_count)
        return error_set(error, GFXPACK_BAD_ARGUMENT,
                         "timing needs a successful run, a step of it, and one repeat or more.");
    timer clock = {.step = step, .repeats = repeats, .error = error};
    float total = 0;
    gfxpack_status status = measure(context, &clock, &total);
    *milliseconds = (double)total / repeats;

    /* A step that runs out of turn may have set the error word. */
    context->block_is_current = false;
    context->has_succeeded = status == GFXPACK_OK;
    context_drain(context);
    if (clock.step_graph) context->gpu->destroy_executable(clock.step_graph);
    if (clock.start) context->gpu->destroy_event(clock.start);
    if (clock.stop) context->gpu->destroy_event(clock.stop);
    return status;
}

void gfxpack_tools_context_state(const gfxpack_context *context, gfxpack_tools_state *state) {
    *state = (gfxpack_tools_state){
        .program = -1, .sizes = context->dimensions, .captures = context->graphs.captures};
    if (context->current.program)
        state->program = context->current.program - context->entry->programs;
    for (size_t i = 0; i < MAX_CACHED_GRAPHS; i++)
        state->cached_graphs += context->graphs.slots[i].executable != NULL;
}
