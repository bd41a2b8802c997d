/* The time between two points of a stream, by the device's own clock. */
#ifndef GFXPACK_STOPWATCH_H
#define GFXPACK_STOPWATCH_H

#include "../run/context.h"

/* Starts zeroed, and needs freeing even after a failure. */
typedef struct {
    void *start, *stop;
} stopwatch;

gfxpack_status stopwatch_start(gfxpack_context *context, stopwatch *watch, gfxpack_error *error);
/* Waits for the stream. `activity` names the work, in case that has failed. */
gfxpack_status stopwatch_stop(gfxpack_context *context, stopwatch *watch, const char *activity,
                              double *milliseconds, gfxpack_error *error);
void stopwatch_free(gfxpack_context *context, stopwatch *watch);

#endif
