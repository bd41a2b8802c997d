/* Machine code for the host's own processor. */
#ifndef GFXPACK_CPU_CODE_H
#define GFXPACK_CPU_CODE_H

#include <stddef.h>

/* The name of the target whose code this processor runs, or NULL if there is none. */
const char *cpu_target(void);

/* An executable copy of the code, on pages that are never writable at the same time; or NULL. */
void *cpu_map_code(const void *code, size_t bytes);
void cpu_unmap_code(void *code, size_t bytes);

#endif
