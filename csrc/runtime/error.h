/* Reporting failures. */
#ifndef GFXPACK_ERROR_H
#define GFXPACK_ERROR_H

#include "gfxpack.h"

#define PRINTF_LIKE(format_index, first) __attribute__((format(__printf__, format_index, first)))

/* Passes a failure up. Functions that use it own nothing: their callers free. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        gfxpack_status status_ = (call);                                                           \
        if (status_ != GFXPACK_OK) return status_;                                                 \
    } while (0)

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define RAISE_TO(variable, value) ((variable) = (value) > (variable) ? (value) : (variable))

/* Sets the message, and returns `status`. */
gfxpack_status error_set(gfxpack_error *error, gfxpack_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);
void error_append(gfxpack_error *error, const char *format, ...) PRINTF_LIKE(2, 3);
gfxpack_status error_no_memory(gfxpack_error *error);

#endif
