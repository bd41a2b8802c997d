/* The host's processors, clock and memory, whatever its operating system. */
#ifndef GFXPACK_HOST_H
#define GFXPACK_HOST_H

#include <stdbool.h>
#include <stddef.h>

/* Whether this is an x86-64 of the level v3, under a system that saves the wide registers. */
bool host_has_avx2(void);
/* How many processors this process may use. */
unsigned host_processors(void);
/* The number of this process, which a fork changes. */
unsigned host_process(void);
double host_milliseconds(void);

/* Aligned to 256 bytes, as a GPU's memory is; or NULL. */
void *host_allocate(size_t bytes);
void host_release(void *memory);

#endif
