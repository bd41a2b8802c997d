// Reads the part of msgpack that code objects use. After an error every read gives zero.
#pragma once

#include "../support/platform.h"

typedef struct {
    const uint8_t *at, *end;
    bool has_failed;
} Reader;

typedef struct {
    const char *start;
    size_t bytes;
} Text;

// These two give the number of pairs or elements that follow.
size_t read_map(Reader *reader);
size_t read_array(Reader *reader);

Text read_text(Reader *reader);
uint32_t read_number(Reader *reader);
void skip_value(Reader *reader);

bool text_is(Text text, const char *word);
