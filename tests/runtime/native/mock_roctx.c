/* The profiler's markers, written to stderr as nested brackets. */
#include <stdio.h>

int roctxRangePushA(const char *name) {
    return fprintf(stderr, "(%s", name);
}

int roctxRangePop(void) {
    return fprintf(stderr, ")");
}
