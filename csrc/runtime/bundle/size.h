/* Sizes: integer expressions over an entry point's dimensions. */
#ifndef GFXPACK_SIZE_H
#define GFXPACK_SIZE_H

#include "decoder.h"

typedef enum {
    SIZE_NUMBER,
    SIZE_DIMENSION,
    SIZE_SUM,
    SIZE_PRODUCT,
    SIZE_QUOTIENT,
    SIZE_REMAINDER,
    SIZE_MINIMUM,
    SIZE_MAXIMUM
} size_kind;

typedef struct size_expression {
    size_kind kind;
    int64_t value; /* The number, or the dimension's index. */
    size_t operand_count;
    struct size_expression *operands;
} size_expression;

size_expression size_decode(decoder *in, packed value, const char *what, size_t dimension_count);

/* Returns -1 on overflow. No negative result is a valid size. */
int64_t size_evaluate(const size_expression *size, const int64_t *dimensions);

/* Sets `is_used` for each dimension that the size mentions. */
void size_mark_dimensions(const size_expression *size, bool *is_used);

#endif
