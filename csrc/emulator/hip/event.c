// Events, which carry a stream's clock to another stream or to the host.
#include "../../common/host.h"
#include "capture.h"
#include "handles.h"
#include "lock.h"

#include <stdlib.h>

enum { EVENT_BLOCKING_SYNC = 1, EVENT_DISABLE_TIMING = 2 };

typedef struct {
    bool has_timing, is_recorded;
    double milliseconds;
    uint64_t capture_number; // If it was last recorded in a capture, its clock is that graph's.
    Clock clock;
} Event;

EXPORTED Status hipEventCreateWithFlags(void **handle, unsigned flags) {
    HOLD_LOCK;
    TRY(require(handle));
    if (flags & ~(unsigned)(EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING))
        return fail(NOT_SUPPORTED, "the emulator lacks the event flags 0x%x", flags);
    Event *event = calloc(1, sizeof *event);
    if (!event || open_handle(EVENT, event, handle) != SUCCESS) {
        free(event);
        return out_of_memory();
    }
    event->has_timing = !(flags & EVENT_DISABLE_TIMING);
    return SUCCESS;
}

EXPORTED Status hipEventCreate(void **handle) {
    return hipEventCreateWithFlags(handle, 0);
}

EXPORTED Status hipEventDestroy(void *handle) {
    HOLD_LOCK;
    Event *event;
    TRY(look_up(EVENT, handle, &event));
    close_handle(handle);
    clear_clock(&event->clock);
    free(event);
    return SUCCESS;
}

EXPORTED Status hipEventRecord(void *handle, void *stream_handle) {
    HOLD_LOCK;
    Event *event;
    Stream *stream;
    TRY(look_up(EVENT, handle, &event));
    TRY(find_stream(stream_handle, &stream));
    if (!stream->capture) TRY(wait_implicitly(stream));
    event->is_recorded = true;
    event->milliseconds = host_milliseconds();
    event->capture_number = stream->capture ? stream->capture->number : 0;
    clear_clock(&event->clock);
    return merge_clock(&event->clock, stream->capture ? &stream->captured_clock : &stream->clock,
                       0);
}

static Status wait_in_capture(Stream *stream, const Event *event) {
    Capture *capture = find_capture(event->capture_number);
    if (!capture && stream->capture)
        return invalidate(stream->capture, CAPTURE_ISOLATION,
                          "a captured stream waits for an event from outside its capture");
    if (!capture) return fail(CAPTURED_EVENT, "the event belongs to a capture that has ended");
    if (stream->is_null)
        return invalidate(capture, CAPTURE_IMPLICIT, "the null stream cannot join a capture");
    if (stream->capture && stream->capture != capture)
        return invalidate(stream->capture, CAPTURE_MERGE, "a wait would merge two captures");
    if (!stream->capture) join_capture(stream, capture);
    return merge_clock(&stream->captured_clock, &event->clock, 0);
}

EXPORTED Status hipStreamWaitEvent(void *stream_handle, void *handle, unsigned flags) {
    HOLD_LOCK;
    Event *event;
    Stream *stream;
    TRY(look_up(EVENT, handle, &event));
    TRY(find_stream(stream_handle, &stream));
    if (flags) return fail(INVALID_VALUE, "unknown flags %u for a wait", flags);
    if (!event->is_recorded) return SUCCESS;
    if (stream->capture || event->capture_number) return wait_in_capture(stream, event);
    return merge_clock(&stream->clock, &event->clock, 0);
}

// The host learns that the event has happened.
static Status observe(const void *handle, Event **event) {
    TRY(look_up(EVENT, handle, event));
    if ((*event)->capture_number) {
        Capture *capture = find_capture((*event)->capture_number);
        if (capture) capture->is_invalid = true;
        return fail(CAPTURED_EVENT, "the host cannot wait for an event of a capture");
    }
    finish_operations(&(*event)->clock);
    return SUCCESS;
}

EXPORTED Status hipEventSynchronize(void *handle) {
    HOLD_LOCK;
    Event *event;
    return observe(handle, &event);
}

EXPORTED Status hipEventQuery(void *handle) {
    return hipEventSynchronize(handle);
}

// This is the time that the emulation took, which says nothing of a GPU's.
EXPORTED Status hipEventElapsedTime(float *milliseconds, void *start_handle, void *stop_handle) {
    HOLD_LOCK;
    Event *start, *stop;
    TRY(require(milliseconds));
    TRY(observe(start_handle, &start));
    TRY(observe(stop_handle, &stop));
    if (!start->has_timing || !start->is_recorded || !stop->has_timing || !stop->is_recorded)
        return fail(INVALID_HANDLE, "both events must have timing, and must have been recorded");
    *milliseconds = (float)(stop->milliseconds - start->milliseconds);
    return SUCCESS;
}
