/* Reading msgpack where it lies, without allocating. */
#ifndef GFXPACK_PACKED_H
#define GFXPACK_PACKED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PACKED_MAX_NESTING = 64, PACKED_MAX_VALUES = 1 << 24 };

typedef enum {
    PACKED_INVALID, /* Also what a missing field reads as. */
    PACKED_NIL,
    PACKED_BOOLEAN,
    PACKED_INTEGER,
    PACKED_STRING,
    PACKED_BINARY,
    PACKED_ARRAY,
    PACKED_MAP,
    PACKED_OTHER
} packed_type;

typedef struct {
    packed_type type;
    int64_t integer;
    size_t length;       /* Bytes of a string or binary, items of an array, pairs of a map. */
    const uint8_t *body; /* Those bytes or items. */
    const uint8_t *limit;
} packed;

/* Reads the head of the value that starts at `data`, and must end by `limit`. */
packed packed_read(const uint8_t *data, const uint8_t *limit);
/* Where a value ends; NULL if any part is invalid or cut short, or it is past a limit above. */
const uint8_t *packed_end(packed value);
/* Takes the first item off an array. */
packed packed_next(packed *array);
packed packed_field(packed map, const char *key);
bool packed_is(packed value, const char *text);

#endif
