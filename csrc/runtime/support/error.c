#include "error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

gfxpack_status error_set(gfxpack_error *error, gfxpack_status status, const char *format, ...) {
    if (!error) return status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return status;
}

void error_append(gfxpack_error *error, const char *format, ...) {
    if (!error) return;
    size_t used = strlen(error->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
    va_end(arguments);
}

gfxpack_status error_no_memory(gfxpack_error *error) {
    return error_set(error, GFXPACK_OUT_OF_MEMORY, "the host is out of memory.");
}
