#include "ordering.h"

#include "../support/arrays.h"
#include "memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 200, ACCESS_MARKS = MARK_LOADED | MARK_STORED };
#define EVERY_BYTE UINT64_C(0x0101010101010101)

typedef struct {
    uint64_t start, end;
    bool is_stored;
} Range;

typedef struct {
    Moment moment;
    char name[NAME_BYTES];
    Range *ranges; // Sorted and disjoint.
    size_t range_count;
} Operation;

static Operation *unfinished;
static size_t unfinished_count;
static uint64_t last_lane, last_tick;

uint64_t new_lane(void) {
    return ++last_lane;
}

uint64_t take_ticks(uint64_t count) {
    last_tick += count;
    return last_tick - count + 1;
}

static Moment *find_lane(const Clock *clock, uint64_t lane) {
    for (size_t i = 0; i < clock->count; i++)
        if (clock->moments[i].lane == lane) return &clock->moments[i];
    return NULL;
}

Status advance_clock(Clock *clock, Moment moment) {
    Moment *known = find_lane(clock, moment.lane);
    if (known) {
        known->tick = MAX(known->tick, moment.tick);
        return SUCCESS;
    }
    if (!grow_array(&clock->moments, clock->count, sizeof moment)) return out_of_memory();
    clock->moments[clock->count++] = moment;
    return SUCCESS;
}

Status merge_clock(Clock *clock, const Clock *other, uint64_t tick_shift) {
    for (size_t i = 0; i < other->count; i++) {
        Moment moment = other->moments[i];
        TRY(advance_clock(clock, (Moment){moment.lane, moment.tick + tick_shift}));
    }
    return SUCCESS;
}

bool has_passed(const Clock *clock, Moment moment) {
    const Moment *known = find_lane(clock, moment.lane);
    return known && known->tick >= moment.tick;
}

void clear_clock(Clock *clock) {
    free(clock->moments);
    *clock = (Clock){0};
}

static bool add_range(Operation *operation, uint64_t start, uint64_t bytes, uint8_t marks) {
    if (!operation || !(marks & ACCESS_MARKS)) return true;
    Range range = {start, start + bytes, marks & MARK_STORED};
    Range *last = operation->range_count ? &operation->ranges[operation->range_count - 1] : NULL;
    if (last && last->end == start && last->is_stored == range.is_stored) {
        last->end = range.end;
        return true;
    }
    if (!grow_array(&operation->ranges, operation->range_count, sizeof range)) return false;
    operation->ranges[operation->range_count++] = range;
    return true;
}

static bool collect_block(Allocation *allocation, uint64_t block, Operation *operation) {
    bool has_room = true;
    uint64_t word;
    for (uint64_t at = block << MARK_BLOCK_BITS; at < (block + 1) << MARK_BLOCK_BITS; at += 8) {
        uint8_t *marks = allocation->marks + at;
        memcpy(&word, marks, sizeof word);
        if (!(word & ACCESS_MARKS * EVERY_BYTE)) continue;
        unsigned step = word == marks[0] * EVERY_BYTE ? sizeof word : 1;
        for (unsigned i = 0; i < sizeof word; i += step)
            has_room &= add_range(operation, allocation->address + at + i, step, marks[i]);
        word &= MARK_WRITTEN * EVERY_BYTE;
        memcpy(marks, &word, sizeof word);
    }
    return has_room;
}

// Turns the marks of the operation that just ran into ranges, and clears them.
static bool collect(Operation *operation) {
    bool has_room = true;
    for (size_t i = 0; i < allocation_count; i++) {
        Allocation *allocation = allocations[i];
        if (!allocation->is_touched) continue;
        allocation->is_touched = false;
        for (uint64_t block = 0; block <= allocation->bytes >> MARK_BLOCK_BITS; block++) {
            if (allocation->touched_blocks[block])
                has_room &= collect_block(allocation, block, operation);
            allocation->touched_blocks[block] = 0;
        }
    }
    return has_room;
}

void discard_accesses(void) {
    collect(NULL);
}

static int compare_ranges(const void *left, const void *right) {
    uint64_t a = ((const Range *)left)->start, b = ((const Range *)right)->start;
    return (a > b) - (a < b);
}

static const char *verb(const Range *range) {
    return range->is_stored ? "writes" : "reads";
}

static Status compare_operations(const Operation *earlier, const Operation *later) {
    for (size_t i = 0, j = 0; i < earlier->range_count && j < later->range_count;) {
        const Range *old = &earlier->ranges[i], *new = &later->ranges[j];
        uint64_t start = MAX(old->start, new->start), end = MIN(old->end, new->end);
        if (start < end && (old->is_stored || new->is_stored)) {
            char place[NAME_BYTES];
            describe_range(start, end - start, place, sizeof place);
            return fail(LAUNCH_FAILURE,
                        "%s %s %s, which %s %s on another stream, with no event between them",
                        later->name, verb(new), place, earlier->name, verb(old));
        }
        if (old->end < new->end)
            i++;
        else
            j++;
    }
    return SUCCESS;
}

static Status admit(Operation *operation, const Clock *after) {
    if (!collect(operation) || !grow_array(&unfinished, unfinished_count, sizeof *unfinished))
        return out_of_memory();
    if (operation->ranges)
        qsort(operation->ranges, operation->range_count, sizeof(Range), compare_ranges);
    for (size_t i = 0; i < unfinished_count; i++)
        if (!has_passed(after, unfinished[i].moment))
            TRY(compare_operations(&unfinished[i], operation));
    unfinished[unfinished_count++] = *operation;
    return SUCCESS;
}

Status check_order(const Clock *after, Moment now, const char *name) {
    Operation operation = {.moment = now};
    snprintf(operation.name, sizeof operation.name, "%s", name);
    Status status = admit(&operation, after);
    if (status != SUCCESS) free(operation.ranges);
    return status;
}

void finish_operations(const Clock *clock) {
    size_t kept = 0;
    for (size_t i = 0; i < unfinished_count; i++) {
        if (!clock || has_passed(clock, unfinished[i].moment))
            free(unfinished[i].ranges);
        else
            unfinished[kept++] = unfinished[i];
    }
    unfinished_count = kept;
}
