#include "packed.h"

#include <string.h>

static const packed INVALID = {0};

/* How the bytes after a first byte of 0xc0 to 0xdf are laid out. Extension types are invalid. */
static const struct {
    packed_type type;
    uint8_t number_bytes; /* A big-endian integer or length, */
    uint8_t fixed_bytes;  /* and then bytes which that length leaves out. */
} LAYOUTS[32] = {
    [0xc0 - 0xc0] = {PACKED_NIL, 0, 0},     /* nil */
    [0xc2 - 0xc0] = {PACKED_BOOLEAN, 0, 0}, /* false */
    [0xc3 - 0xc0] = {PACKED_BOOLEAN, 0, 0}, /* true */
    [0xc4 - 0xc0] = {PACKED_BINARY, 1, 0},  /* bin 8 */
    [0xc5 - 0xc0] = {PACKED_BINARY, 2, 0},  /* bin 16 */
    [0xc6 - 0xc0] = {PACKED_BINARY, 4, 0},  /* bin 32 */
    [0xca - 0xc0] = {PACKED_OTHER, 0, 4},   /* float 32 */
    [0xcb - 0xc0] = {PACKED_OTHER, 0, 8},   /* float 64 */
    [0xcc - 0xc0] = {PACKED_INTEGER, 1, 0}, /* uint 8 */
    [0xcd - 0xc0] = {PACKED_INTEGER, 2, 0}, /* uint 16 */
    [0xce - 0xc0] = {PACKED_INTEGER, 4, 0}, /* uint 32 */
    [0xcf - 0xc0] = {PACKED_INTEGER, 8, 0}, /* uint 64 */
    [0xd0 - 0xc0] = {PACKED_INTEGER, 1, 0}, /* int 8 */
    [0xd1 - 0xc0] = {PACKED_INTEGER, 2, 0}, /* int 16 */
    [0xd2 - 0xc0] = {PACKED_INTEGER, 4, 0}, /* int 32 */
    [0xd3 - 0xc0] = {PACKED_INTEGER, 8, 0}, /* int 64 */
    [0xd9 - 0xc0] = {PACKED_STRING, 1, 0},  /* str 8 */
    [0xda - 0xc0] = {PACKED_STRING, 2, 0},  /* str 16 */
    [0xdb - 0xc0] = {PACKED_STRING, 4, 0},  /* str 32 */
    [0xdc - 0xc0] = {PACKED_ARRAY, 2, 0},   /* array 16 */
    [0xdd - 0xc0] = {PACKED_ARRAY, 4, 0},   /* array 32 */
    [0xde - 0xc0] = {PACKED_MAP, 2, 0},     /* map 16 */
    [0xdf - 0xc0] = {PACKED_MAP, 4, 0},     /* map 32 */
};

static packed read_long_form(uint8_t first, const uint8_t *rest, const uint8_t *limit) {
    packed value = {.type = LAYOUTS[first - 0xc0].type, .limit = limit};
    size_t width = LAYOUTS[first - 0xc0].number_bytes;
    if ((size_t)(limit - rest) < width) return INVALID;
    bool is_signed = first >= 0xd0 && first <= 0xd3;
    uint64_t number = is_signed ? UINT64_MAX : 0;
    for (size_t i = 0; i < width; i++)
        number = number << 8 | rest[i];
    value.body = rest + width;
    if (value.type != PACKED_INTEGER) {
        value.integer = first == 0xc3;
        value.length = (size_t)number + LAYOUTS[first - 0xc0].fixed_bytes;
        return value;
    }
    /* Signed forms are for negative numbers only, so that changing a byte changes the value. */
    if (is_signed && rest[0] < 0x80) return INVALID;
    if (!is_signed && number > INT64_MAX) value.type = PACKED_OTHER;
    value.integer = (int64_t)number;
    return value;
}

packed packed_read(const uint8_t *data, const uint8_t *limit) {
    if (!data || data >= limit) return INVALID;
    uint8_t first = *data;
    packed value = {.body = data + 1, .limit = limit};
    if (first < 0x80 || first >= 0xe0) {
        value.type = PACKED_INTEGER;
        value.integer = (int8_t)first;
    } else if (first < 0xa0) {
        value.type = first < 0x90 ? PACKED_MAP : PACKED_ARRAY;
        value.length = first & 0x0f;
    } else if (first < 0xc0) {
        value.type = PACKED_STRING;
        value.length = first & 0x1f;
    } else {
        value = read_long_form(first, data + 1, limit);
    }
    /* An item takes a byte at least, so this bounds counts as well as lengths. */
    if (value.type == PACKED_INVALID || value.length > (size_t)(limit - value.body)) return INVALID;
    return value;
}

static const uint8_t *end_within(packed value, int levels, size_t *values_left) {
    if (value.type == PACKED_INVALID) return NULL;
    if (value.type != PACKED_ARRAY && value.type != PACKED_MAP) return value.body + value.length;
    const uint8_t *at = value.body;
    size_t items = value.type == PACKED_MAP ? 2 * value.length : value.length;
    if (levels == 0 || items > *values_left) return NULL;
    *values_left -= items;
    for (; items && at; items--)
        at = end_within(packed_read(at, value.limit), levels - 1, values_left);
    return at;
}

const uint8_t *packed_end(packed value) {
    return end_within(value, PACKED_MAX_NESTING, &(size_t){PACKED_MAX_VALUES});
}

packed packed_next(packed *array) {
    if (array->type != PACKED_ARRAY || array->length == 0) return INVALID;
    packed item = packed_read(array->body, array->limit);
    array->length--;
    if (array->length) array->body = packed_end(item);
    return item;
}

packed packed_field(packed map, const char *key) {
    if (map.type != PACKED_MAP) return INVALID;
    const uint8_t *at = map.body;
    for (size_t pair = 0; pair < map.length; pair++) {
        packed name = packed_read(at, map.limit);
        packed value = packed_read(packed_end(name), map.limit);
        if (packed_is(name, key)) return value;
        at = packed_end(value);
    }
    return INVALID;
}

bool packed_is(packed value, const char *text) {
    return value.type == PACKED_STRING && value.length == strlen(text) &&
           memcmp(value.body, text, value.length) == 0;
}
