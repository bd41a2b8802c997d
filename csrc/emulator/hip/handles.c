#include "handles.h"

#include "../support/arrays.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    uintptr_t number;
    HandleKind kind;
    void *object;
} Entry;

static const char *const KIND_NAMES[] = {"stream",   "event", "module",
                                         "function", "graph", "executable graph"};

static Entry *entries; // Sorted by number.
static size_t entry_count;
static uintptr_t last_number = 0x10000; // HIP gives small numbers meanings of their own.

static int compare_numbers(const void *number, const void *entry) {
    uintptr_t a = *(const uintptr_t *)number, b = ((const Entry *)entry)->number;
    return (a > b) - (a < b);
}

static Entry *find_entry(const void *handle) {
    uintptr_t number = (uintptr_t)handle;
    return entries ? bsearch(&number, entries, entry_count, sizeof(Entry), compare_numbers) : NULL;
}

Status open_handle(HandleKind kind, void *object, void **handle) {
    if (!grow_array(&entries, entry_count, sizeof(Entry))) return out_of_memory();
    entries[entry_count++] = (Entry){++last_number, kind, object};
    *handle = (void *)last_number;
    return SUCCESS;
}

void close_handle(const void *handle) {
    Entry *entry = find_entry(handle);
    if (entry) memmove(entry, entry + 1, (size_t)(entries + --entry_count - entry) * sizeof *entry);
}

Status look_up(HandleKind kind, const void *handle, void *object) {
    const Entry *entry = find_entry(handle);
    if (!entry || entry->kind != kind)
        return fail(INVALID_HANDLE, "the %s does not exist, or no longer does", KIND_NAMES[kind]);
    memcpy(object, &entry->object, sizeof entry->object);
    return SUCCESS;
}

Status require(const void *pointer) {
    return pointer ? SUCCESS : fail(INVALID_VALUE, "an argument that must point somewhere is NULL");
}
