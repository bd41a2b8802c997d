#include "msgpack.h"

#include <string.h>

typedef enum { OTHER, NUMBER, TEXT, ARRAY, MAP } Kind;

typedef struct {
    Kind kind;
    uint64_t value; // The number itself, or a length.
} Head;

static const uint8_t *take(Reader *reader, uint64_t bytes) {
    if (bytes > (uint64_t)(reader->end - reader->at)) reader->has_failed = true;
    if (reader->has_failed) return NULL;
    reader->at += bytes;
    return reader->at - bytes;
}

static uint64_t big_endian(Reader *reader, unsigned bytes) {
    const uint8_t *data = take(reader, bytes);
    uint64_t value = 0;
    for (unsigned i = 0; data && i < bytes; i++)
        value = value << 8 | data[i];
    return value;
}

static Head read_head(Reader *reader) {
    unsigned tag = (unsigned)big_endian(reader, 1);
    switch (tag) {
    case 0x00 ... 0x7f: return (Head){NUMBER, tag};
    case 0x80 ... 0x8f: return (Head){MAP, tag - 0x80};
    case 0x90 ... 0x9f: return (Head){ARRAY, tag - 0x90};
    case 0xa0 ... 0xbf: return (Head){TEXT, tag - 0xa0};
    case 0xc0: // Nil, false, true and small negative numbers.
    case 0xc2 ... 0xc3:
    case 0xe0 ... 0xff: return (Head){OTHER, 0};
    case 0xca ... 0xcb: return (Head){OTHER, big_endian(reader, 4u << (tag - 0xca))};
    case 0xcc ... 0xcf: return (Head){NUMBER, big_endian(reader, 1u << (tag - 0xcc))};
    case 0xd0 ... 0xd3: return (Head){OTHER, big_endian(reader, 1u << (tag - 0xd0))};
    case 0xd9 ... 0xdb: return (Head){TEXT, big_endian(reader, 1u << (tag - 0xd9))};
    case 0xdc ... 0xdd: return (Head){ARRAY, big_endian(reader, 2u << (tag - 0xdc))};
    case 0xde ... 0xdf: return (Head){MAP, big_endian(reader, 2u << (tag - 0xde))};
    default: reader->has_failed = true; return (Head){OTHER, 0};
    }
}

static uint64_t expect(Reader *reader, Kind kind) {
    Head head = read_head(reader);
    uint64_t limit = kind == NUMBER ? UINT32_MAX : (uint64_t)(reader->end - reader->at);
    if (head.kind != kind || head.value > limit) reader->has_failed = true;
    return reader->has_failed ? 0 : head.value;
}

size_t read_map(Reader *reader) {
    return expect(reader, MAP);
}
size_t read_array(Reader *reader) {
    return expect(reader, ARRAY);
}
uint32_t read_number(Reader *reader) {
    return (uint32_t)expect(reader, NUMBER);
}

Text read_text(Reader *reader) {
    size_t bytes = expect(reader, TEXT);
    return bytes ? (Text){(const char *)take(reader, bytes), bytes} : (Text){"", 0};
}

void skip_value(Reader *reader) {
    for (uint64_t left = 1; left && !reader->has_failed; left--) {
        Head head = read_head(reader);
        if (head.kind == TEXT) take(reader, head.value);
        if (head.kind == ARRAY) left += head.value;
        if (head.kind == MAP) left += 2 * head.value;
    }
}

bool text_is(Text text, const char *word) {
    return strlen(word) == text.bytes && memcmp(text.start, word, text.bytes) == 0;
}
