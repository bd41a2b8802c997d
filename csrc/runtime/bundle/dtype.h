/* The element types of inputs and outputs. */
#ifndef GFXPACK_DTYPE_H
#define GFXPACK_DTYPE_H

#include "decoder.h"

gfxpack_dtype dtype_field(decoder *in, packed map);

#endif
