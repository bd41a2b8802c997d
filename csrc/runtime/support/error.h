/* Reporting failures. */
#ifndef GFXPACK_ERROR_H
#define GFXPACK_ERROR_H

#include "../../common/macros.h"
#include "gfxpack.h"

/* Passes a failure up. Functions that use it own nothing: their callers free. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        gfxpack_status status_ = (call);                                                           \
        if (status_ != GFXPACK_OK) return status_;                                                 \
    } while (0)

/* Sets the message, and returns `status`. */
gfxpack_status error_set(gfxpack_error *error, gfxpack_status status, const char *format, ...)
    FORMATS(3);
void error_append(gfxpack_error *error, const char *format, ...) FORMATS(2);
gfxpack_status error_no_memory(gfxpack_error *error);

#endif
