#include "size.h"

enum { MAX_OPERANDS = 1024 };

static const char *const OPERATORS[] = {
    [SIZE_DIMENSION] = "dim", [SIZE_SUM] = "+",       [SIZE_PRODUCT] = "*",
    [SIZE_QUOTIENT] = "//",   [SIZE_REMAINDER] = "%", [SIZE_MINIMUM] = "min",
    [SIZE_MAXIMUM] = "max",
};

static size_expression decode_term(decoder *in, packed value, const char *what,
                                   size_t dimension_count) {
    if (value.type == PACKED_INTEGER) return (size_expression){.value = value.integer};

    size_expression size = {.kind = SIZE_DIMENSION};
    packed items = decode_array(in, value, what, 1 + MAX_OPERANDS);
    packed name = packed_next(&items);
    while (size.kind < COUNT_OF(OPERATORS) && !packed_is(name, OPERATORS[size.kind]))
        size.kind++;
    if (size.kind == COUNT_OF(OPERATORS))
        decoder_unsupported(in, "operator", decode_string(in, name, what));

    if (size.kind == SIZE_DIMENSION) {
        decoder_require(in, items.length == 1, what);
        size.value = (int64_t)decode_index(in, packed_next(&items), "dim", dimension_count);
        return size;
    }
    decoder_require(in, items.length >= 2, what);
    size.operands = decoder_allocate_items(in, items, sizeof *size.operands, &size.operand_count);
    for (size_t i = 0; i < size.operand_count; i++)
        size.operands[i] = decode_term(in, packed_next(&items), what, dimension_count);
    return size;
}

size_expression size_decode(decoder *in, packed value, const char *what, size_t dimension_count) {
    size_expression size = decode_term(in, value, what, dimension_count);
    decoder_require(in, size.value >= 0, what);
    return size;
}

static bool combine(size_kind kind, int64_t left, int64_t right, int64_t *result) {
    switch (kind) {
    case SIZE_SUM: return !__builtin_add_overflow(left, right, result);
    case SIZE_PRODUCT: return !__builtin_mul_overflow(left, right, result);
    case SIZE_MINIMUM: *result = MIN(left, right); return true;
    case SIZE_MAXIMUM: *result = MAX(left, right); return true;
    default: break;
    }
    if (left == INT64_MIN && right == -1) return false;
    /* Only an empty tensor's sizes divide by zero. */
    if (right == 0) left = 0, right = 1;
    /* C rounds towards zero, and the format rounds down. */
    bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
    if (kind == SIZE_QUOTIENT)
        *result = left / right - rounded_up;
    else
        *result = left % right + (rounded_up ? right : 0);
    return true;
}

static bool evaluate(const size_expression *size, const int64_t *dimensions, int64_t *result) {
    if (size->operand_count == 0) {
        *result = size->kind == SIZE_NUMBER ? size->value : dimensions[size->value];
        return true;
    }
    bool is_defined = evaluate(&size->operands[0], dimensions, result);
    for (size_t i = 1; i < size->operand_count && is_defined; i++) {
        int64_t operand;
        is_defined = evaluate(&size->operands[i], dimensions, &operand) &&
                     combine(size->kind, *result, operand, result);
    }
    return is_defined;
}

int64_t size_evaluate(const size_expression *size, const int64_t *dimensions) {
    int64_t result;
    return evaluate(size, dimensions, &result) ? result : -1;
}

void size_mark_dimensions(const size_expression *size, bool *is_used) {
    if (size->kind == SIZE_DIMENSION) is_used[size->value] = true;
    for (size_t i = 0; i < size->operand_count; i++)
        size_mark_dimensions(&size->operands[i], is_used);
}
