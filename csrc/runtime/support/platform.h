/* Opening files and shared libraries, whatever the operating system. Paths are UTF-8 on Windows. */
#ifndef GFXPACK_PLATFORM_H
#define GFXPACK_PLATFORM_H

#include "gfxpack.h"

#include <stdio.h>

/* A pointer to any function, to be cast to its real type. */
typedef void (*any_function)(void);

/* Opens the first that loads of a NULL-terminated list, or says why the first did not.
 * Libraries stay loaded for good, since GPU drivers do not survive being unloaded. */
void *library_open(const char *const *names, gfxpack_error *reason);
any_function library_function(void *library, const char *name);

/* Opens a regular file for reading. */
gfxpack_status file_open(const char *path, FILE **file, uint64_t *bytes, gfxpack_error *error);

#endif
