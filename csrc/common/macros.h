/* What C lacks, for the runtime and the emulator alike. */
#ifndef GFXPACK_MACROS_H
#define GFXPACK_MACROS_H

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define RAISE_TO(variable, value) ((variable) = MAX(variable, value))

/* The parameter of this number, from 1, is a format for those after it. */
#define FORMATS(number) __attribute__((format(__printf__, number, number + 1)))

#endif
