// One piece of work for a stream or a graph.
#pragma once

#include "../device/dispatch.h"
#include "../device/ordering.h"

typedef enum { LAUNCH, COPY, FILL } CommandKind;

typedef struct {
    CommandKind kind;

    const void *function; // A handle, since a graph can outlive the module.
    Geometry geometry;
    uint8_t *arguments;

    uint64_t to, from; // Each is a device's or the host's address.
    uint64_t bytes;    // Of the arguments, the copy or the fill.
    uint32_t pattern;  // What a fill repeats.
} Command;

// Runs it at `now`, after all of `after`.
Status run_command(const Command *command, const Clock *after, Moment now);

// Whether the address lies in the range of device memory, allocated or not.
INLINE bool is_device_address(uint64_t address) {
    return (address - FIRST_DEVICE_ADDRESS) >> PAGE_BITS < PAGE_COUNT;
}

// Finds the allocation that a copy or a fill may use; `verb` is "reads" or "writes".
Status find_range(uint64_t address, uint64_t bytes, const char *verb, Allocation **allocation);
