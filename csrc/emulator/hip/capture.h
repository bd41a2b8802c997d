// Capturing streams into a graph, and the rules for what may happen meanwhile.
#pragma once

#include "graph.h"
#include "stream.h"

typedef enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED } CaptureMode;

struct Capture {
    uint64_t number; // Never zero, and never used again.
    Stream *origin;
    CaptureMode mode;
    const void *thread;
    bool is_invalid;
    Graph *graph;
};

Capture *find_capture(uint64_t number); // NULL once it has ended.
void join_capture(Stream *stream, Capture *capture);
Status capture_command(Stream *stream, const Command *command);

// The stream is going away in the middle of its capture.
void abandon_capture(Stream *stream);

// Dooms the capture, and fails with `status`.
Status invalidate(Capture *capture, Status status, const char *reason);

// For calls that wait for the whole device: each capture's mode says whom it forbids them.
Status refuse_during_capture(const char *call);

// HIP's synchronous copies and fills break every capture, whatever its mode or thread.
Status break_all_captures(void);
