// The check for a missing event. Operations run as they are enqueued, which would hide one, so each
// is compared, byte by byte, with the unfinished ones that nothing orders before it.
#pragma once

#include "../support/status.h"

// A lane is a sequence of operations that run one after another: a stream, or a graph's branch.
// Ticks number all operations in the order in which they ran.
typedef struct {
    uint64_t lane, tick;
} Moment;

// What has surely happened at some point of a lane: the latest such moment of each lane.
typedef struct {
    Moment *moments;
    size_t count;
} Clock;

uint64_t new_lane(void);

// Returns the first of `count` new ticks.
uint64_t take_ticks(uint64_t count);

Status advance_clock(Clock *clock, Moment moment);
Status merge_clock(Clock *clock, const Clock *other, uint64_t tick_shift);
bool has_passed(const Clock *clock, Moment moment);
void clear_clock(Clock *clock);

// Checks what the marks say of the operation that just ran, at `now` and after all of `after`.
Status check_order(const Clock *after, Moment now, const char *operation);

// Clears the marks of an operation that failed.
void discard_accesses(void);

// The host has waited for all that `clock` has passed, or for everything if it is NULL.
void finish_operations(const Clock *clock);
