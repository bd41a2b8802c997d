#include "capture.h"

#include "handles.h"
#include "lock.h"

#include <stdlib.h>

// Its address tells threads apart.
static _Thread_local char this_thread;

Capture *find_capture(uint64_t number) {
    for (Stream *stream = all_streams; stream; stream = stream->next)
        if (stream->capture && stream->capture->number == number) return stream->capture;
    return NULL;
}

void join_capture(Stream *stream, Capture *capture) {
    stream->capture = capture;
    stream->captured_last = (Moment){.lane = new_lane()};
}

static void leave_capture(Stream *stream) {
    stream->capture = NULL;
    clear_clock(&stream->captured_clock);
}

static void close_capture(Capture *capture) {
    for (Stream *stream = all_streams; stream; stream = stream->next)
        if (stream->capture == capture) leave_capture(stream);
    release_graph(capture->graph);
    free(capture);
}

void abandon_capture(Stream *stream) {
    stream->capture->is_invalid = true;
    if (stream->capture->origin == stream)
        close_capture(stream->capture);
    else
        leave_capture(stream);
}

Status invalidate(Capture *capture, Status status, const char *reason) {
    capture->is_invalid = true;
    return fail(status, "%s", reason);
}

static Status check_valid(const Capture *capture) {
    return capture->is_invalid ? fail(CAPTURE_INVALIDATED, "an earlier error broke the capture")
                               : SUCCESS;
}

Status capture_command(Stream *stream, const Command *command) {
    Capture *capture = stream->capture;
    TRY(check_valid(capture));
    Status status =
        add_node(capture->graph, command, stream->captured_last.lane, &stream->captured_clock);
    stream->captured_last.tick = capture->graph->node_count;
    if (status == SUCCESS) status = advance_clock(&stream->captured_clock, stream->captured_last);
    if (status != SUCCESS) capture->is_invalid = true;
    return status;
}

Status refuse_during_capture(const char *call) {
    Status status = SUCCESS;
    for (Stream *stream = all_streams; stream; stream = stream->next) {
        Capture *capture = stream->capture;
        if (!capture || capture->mode == CAPTURE_RELAXED) continue;
        if (capture->mode == CAPTURE_THREAD_LOCAL && capture->thread != &this_thread) continue;
        capture->is_invalid = true;
        status = fail(CAPTURE_UNSUPPORTED, "%s cannot be called while a stream is captured", call);
    }
    return status;
}

Status break_all_captures(void) {
    Status status = SUCCESS;
    for (Stream *stream = all_streams; stream; stream = stream->next)
        if (stream->capture)
            status = invalidate(stream->capture, CAPTURE_IMPLICIT,
                                "a synchronous copy or fill was made while a stream is captured");
    return status;
}

EXPORTED Status hipStreamBeginCapture(void *handle, int mode) {
    HOLD_LOCK;
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (stream->is_null) return fail(CAPTURE_UNSUPPORTED, "the null stream cannot be captured");
    if (mode < CAPTURE_GLOBAL || mode > CAPTURE_RELAXED)
        return fail(INVALID_VALUE, "unknown capture mode %d", mode);
    if (stream->capture) return fail(ILLEGAL_STATE, "the stream is captured already");

    Capture *capture = calloc(1, sizeof *capture);
    if (!capture || !(capture->graph = create_graph())) {
        free(capture);
        return out_of_memory();
    }
    join_capture(stream, capture);
    capture->number = stream->captured_last.lane;
    capture->origin = stream;
    capture->mode = (CaptureMode)mode;
    capture->thread = &this_thread;
    return SUCCESS;
}

static Status finish_graph(Capture *capture, void **graph) {
    TRY(check_valid(capture));
    for (Stream *stream = all_streams; stream; stream = stream->next)
        if (stream->capture == capture && stream->captured_last.tick &&
            !has_passed(&capture->origin->captured_clock, stream->captured_last))
            return fail(CAPTURE_UNJOINED,
                        "the capture ended before its first stream waited for another's work");
    TRY(open_handle(GRAPH, capture->graph, graph));
    capture->graph->references++;
    return SUCCESS;
}

EXPORTED Status hipStreamEndCapture(void *handle, void **graph) {
    HOLD_LOCK;
    Stream *stream;
    TRY(require(graph));
    *graph = NULL;
    TRY(find_stream(handle, &stream));
    Capture *capture = stream->capture;
    if (!capture) return fail(ILLEGAL_STATE, "the stream is not captured");
    if (capture->origin != stream)
        return fail(CAPTURE_UNMATCHED, "a capture must end on the stream where it began");
    if (capture->mode != CAPTURE_RELAXED && capture->thread != &this_thread)
        return fail(CAPTURE_WRONG_THREAD, "a capture must end on the thread where it began");
    Status status = finish_graph(capture, graph);
    close_capture(capture);
    return status;
}
