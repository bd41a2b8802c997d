#include "stream.h"

#include "capture.h"
#include "handles.h"
#include "lock.h"

#include <stdlib.h>

enum { STREAM_NON_BLOCKING = 1 };

Stream *all_streams;

static Stream null_streams[PROCESSOR_COUNT];

static void add_stream(Stream *stream, bool is_null, bool is_blocking) {
    *stream = (Stream){.next = all_streams,
                       .device = current_device,
                       .is_null = is_null,
                       .is_blocking = is_blocking,
                       .lane = new_lane()};
    all_streams = stream;
}

Status find_stream(const void *handle, Stream **stream) {
    if (handle) return look_up(STREAM, handle, stream);
    *stream = &null_streams[current_device];
    if (!(*stream)->lane) add_stream(*stream, true, true);
    return SUCCESS;
}

// The null stream and the blocking streams of its device wait for each other.
Status wait_implicitly(Stream *stream) {
    for (Stream *other = all_streams; other && stream->is_blocking; other = other->next) {
        if (other->device != stream->device || !other->is_blocking ||
            other->is_null == stream->is_null)
            continue;
        if (other->capture)
            return invalidate(other->capture, CAPTURE_IMPLICIT,
                              "the null stream was used while a blocking stream is captured");
        TRY(merge_clock(&stream->clock, &other->clock, 0));
    }
    return SUCCESS;
}

Status enqueue(Stream *stream, const Command *command) {
    if (stream->capture) return capture_command(stream, command);
    TRY(wait_implicitly(stream));
    Moment now = {stream->lane, take_ticks(1)};
    TRY(run_command(command, &stream->clock, now));
    return advance_clock(&stream->clock, now);
}

EXPORTED Status hipStreamCreateWithFlags(void **handle, unsigned flags) {
    HOLD_LOCK;
    TRY(require(handle));
    if (flags > STREAM_NON_BLOCKING) return fail(INVALID_VALUE, "unknown stream flags %u", flags);
    Stream *stream = malloc(sizeof *stream);
    if (!stream || open_handle(STREAM, stream, handle) != SUCCESS) {
        free(stream);
        return out_of_memory();
    }
    add_stream(stream, false, flags != STREAM_NON_BLOCKING);
    return SUCCESS;
}

EXPORTED Status hipStreamCreate(void **handle) {
    return hipStreamCreateWithFlags(handle, 0);
}

EXPORTED Status hipStreamDestroy(void *handle) {
    HOLD_LOCK;
    Stream *stream, **link = &all_streams;
    TRY(look_up(STREAM, handle, &stream));
    if (stream->capture) abandon_capture(stream);
    finish_operations(&stream->clock);
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    close_handle(handle);
    clear_clock(&stream->clock);
    free(stream);
    return SUCCESS;
}

EXPORTED Status hipStreamSynchronize(void *handle) {
    HOLD_LOCK;
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (stream->capture)
        return invalidate(stream->capture, CAPTURE_UNSUPPORTED,
                          "a stream cannot be waited for while it is captured");
    if (stream->is_null) TRY(wait_implicitly(stream));
    finish_operations(&stream->clock);
    clear_clock(&stream->clock); // Or it would keep the lanes of every graph that ever ran here.
    return SUCCESS;
}

// A stream is always found idle, and the host may rely on that as it would on a wait.
EXPORTED Status hipStreamQuery(void *handle) {
    return hipStreamSynchronize(handle);
}

EXPORTED Status hipDeviceSynchronize(void) {
    HOLD_LOCK;
    TRY(refuse_during_capture("hipDeviceSynchronize"));
    finish_operations(NULL);
    return SUCCESS;
}
