#include "dtype.h"

#include "../support/error.h"

#include <string.h>

static const struct {
    const char *name;
    size_t bytes;
} DTYPES[] = {
    [GFXPACK_BOOL] = {"bool", 1},
    [GFXPACK_INT8] = {"int8", 1},
    [GFXPACK_INT16] = {"int16", 2},
    [GFXPACK_INT32] = {"int32", 4},
    [GFXPACK_INT64] = {"int64", 8},
    [GFXPACK_UINT8] = {"uint8", 1},
    [GFXPACK_UINT16] = {"uint16", 2},
    [GFXPACK_UINT32] = {"uint32", 4},
    [GFXPACK_UINT64] = {"uint64", 8},
    [GFXPACK_FLOAT16] = {"float16", 2},
    [GFXPACK_BFLOAT16] = {"bfloat16", 2},
    [GFXPACK_FLOAT32] = {"float32", 4},
    [GFXPACK_FLOAT64] = {"float64", 8},
    [GFXPACK_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1},
    [GFXPACK_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1},
    [GFXPACK_FLOAT8_E5M2] = {"float8_e5m2", 1},
    [GFXPACK_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1},
    [GFXPACK_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 1},
    [GFXPACK_FLOAT4_E2M1FN] = {"float4_e2m1fn", 1},
    [GFXPACK_INT4] = {"int4", 1},
    [GFXPACK_UINT4] = {"uint4", 1},
    [GFXPACK_INT2] = {"int2", 1},
    [GFXPACK_UINT2] = {"uint2", 1},
};

const char *gfxpack_dtype_name(gfxpack_dtype dtype) {
    return (size_t)dtype < COUNT_OF(DTYPES) ? DTYPES[dtype].name : NULL;
}

size_t gfxpack_dtype_bytes(gfxpack_dtype dtype) {
    return (size_t)dtype < COUNT_OF(DTYPES) ? DTYPES[dtype].bytes : 0;
}

gfxpack_dtype dtype_field(decoder *in, packed map) {
    const char *name = string_field(in, map, "dtype");
    for (size_t dtype = 0; dtype < COUNT_OF(DTYPES); dtype++)
        if (DTYPES[dtype].name && strcmp(DTYPES[dtype].name, name) == 0) return dtype;
    decoder_unsupported(in, "type", name);
    return 0;
}
