#include "command.h"

#include "handles.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

// One end of a copy. The host's pageable memory has no allocation.
typedef struct {
    Allocation *allocation;
    uint64_t offset;
    uint8_t *host, *marks;
} Place;

Status find_range(uint64_t address, uint64_t bytes, const char *verb, Allocation **allocation) {
    *allocation = find_allocation(address, bytes);
    if (*allocation && (*allocation)->kind != READ_ONLY_MEMORY) return SUCCESS;
    char place[MESSAGE_BYTES];
    describe_range(address, bytes, place, sizeof place);
    return fail(INVALID_VALUE, "a copy or fill %s outside a buffer: %s", verb, place);
}

static Status locate(uint64_t address, uint64_t bytes, const char *verb, Place *place) {
    *place = (Place){.host = (uint8_t *)(uintptr_t)address};
    if (!is_device_address(address) && !find_pinned(address)) return require(place->host);
    TRY(find_range(address, bytes, verb, &place->allocation));
    place->offset = address - place->allocation->address;
    place->host = place->allocation->host + place->offset;
    if (place->allocation->marks) place->marks = place->allocation->marks + place->offset;
    return SUCCESS;
}

static Status report_unwritten(const Place *from) {
    uint64_t first = 0;
    while (from->marks[first] & MARK_WRITTEN)
        first++;
    return fail(LAUNCH_FAILURE,
                "a copy to the host reads memory that nothing wrote: offset %" PRIu64
                " of a buffer of %" PRIu64 " bytes",
                from->offset + first, from->allocation->bytes);
}

static Status run_copy(const Command *copy) {
    Place to, from;
    TRY(locate(copy->to, copy->bytes, "writes", &to));
    TRY(locate(copy->from, copy->bytes, "reads", &from));
    if (copy->to < copy->from + copy->bytes && copy->from < copy->to + copy->bytes)
        return fail(INVALID_VALUE, "a copy's source and destination overlap");

    bool is_written = !from.marks || note_load(from.allocation, from.offset, copy->bytes);
    if (!is_written && !is_device_address(copy->to)) return report_unwritten(&from);
    memcpy(to.host, from.host, copy->bytes);
    if (!to.marks) return SUCCESS;
    note_store(to.allocation, to.offset, copy->bytes);
    // Moving padding about is harmless, as long as nothing uses it at its new place either.
    for (uint64_t i = 0; !is_written && i < copy->bytes; i++)
        if (!(from.marks[i] & MARK_WRITTEN)) to.marks[i] &= (uint8_t)~MARK_WRITTEN;
    return SUCCESS;
}

static Status run_fill(const Command *fill) {
    Place to;
    TRY(locate(fill->to, fill->bytes, "writes", &to));
    for (uint64_t i = 0; i < fill->bytes; i++)
        to.host[i] = (uint8_t)(fill->pattern >> i % 4 * 8);
    if (to.marks) note_store(to.allocation, to.offset, fill->bytes);
    return SUCCESS;
}

static Status run_launch(const Command *launch, char *name, size_t name_bytes) {
    Kernel *kernel;
    TRY(look_up(FUNCTION, launch->function, &kernel));
    snprintf(name, name_bytes, "kernel '%s'", kernel->metadata->name);
    return dispatch(kernel, &launch->geometry, launch->arguments);
}

Status run_command(const Command *command, const Clock *after, Moment now) {
    char name[MESSAGE_BYTES];
    strcpy(name, command->kind == COPY ? "a copy" : "a fill");
    Status status = command->kind == LAUNCH ? run_launch(command, name, sizeof name)
                    : command->kind == COPY ? run_copy(command)
                                            : run_fill(command);
    if (!is_checking) return status;
    if (status == SUCCESS) return check_order(after, now, name);
    discard_accesses();
    return status;
}
