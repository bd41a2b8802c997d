#include "status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local Status last_status;
static _Thread_local char last_message[MESSAGE_BYTES];

Status fail(Status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_message, sizeof last_message, format, arguments);
    va_end(arguments);
    return last_status = status;
}

Status out_of_memory(void) {
    return fail(OUT_OF_MEMORY, "the emulator is out of memory");
}

const char *explain(Status status) {
    if (status == SUCCESS) return "no error";
    return status == last_status ? last_message : "an earlier call failed";
}
