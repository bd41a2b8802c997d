#include "stopwatch.h"

gfxpack_status stopwatch_start(gfxpack_context *context, stopwatch *watch, gfxpack_error *error) {
    const driver *gpu = context->gpu;
    if (!watch->start) TRY(driver_create_event(gpu, &watch->start, 0, error));
    if (!watch->stop) TRY(driver_create_event(gpu, &watch->stop, 0, error));
    return driver_check(gpu, gpu->record_event(watch->start, context_stream(context)), error,
                        "starting a timer");
}

gfxpack_status stopwatch_stop(gfxpack_context *context, stopwatch *watch, const char *activity,
                              double *milliseconds, gfxpack_error *error) {
    const driver *gpu = context->gpu;
    float elapsed = 0;
    int result = gpu->record_event(watch->stop, context_stream(context));
    if (!result) result = gpu->synchronize(context_stream(context));
    if (!result) result = gpu->elapsed_time(&elapsed, watch->start, watch->stop);
    *milliseconds = elapsed;
    return driver_check(gpu, result, error, "running '%s'", activity);
}

void stopwatch_free(gfxpack_context *context, stopwatch *watch) {
    if (watch->start) context->gpu->destroy_event(watch->start);
    if (watch->stop) context->gpu->destroy_event(watch->stop);
}
