/* The element types of inputs and outputs. */
#ifndef GFXPACK_DTYPE_H
#define GFXPACK_DTYPE_H

#include "gfxpack.h"

/* Returns 0 for an unknown name. */
gfxpack_dtype dtype_from_name(const char *name);

#endif
