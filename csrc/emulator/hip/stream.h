// Streams. Work runs at once, in the call that enqueues it, unless a capture takes it.
#pragma once

#include "command.h"

typedef struct Capture Capture;

typedef struct Stream {
    struct Stream *next;
    int device;
    bool is_null, is_blocking;
    uint64_t lane;
    Clock clock;

    // While it is captured, the stream has a lane and a clock in the graph as well.
    Capture *capture;
    Moment captured_last;
    Clock captured_clock;
} Stream;

extern Stream *all_streams;
extern _Thread_local int current_device;

// The handle NULL is the current device's null stream.
Status find_stream(const void *handle, Stream **stream);

// Orders what comes next on `stream` after the work that HIP waits for without being asked.
Status wait_implicitly(Stream *stream);

Status enqueue(Stream *stream, const Command *command);
