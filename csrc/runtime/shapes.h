/* From the shapes of a run's inputs to its dimensions, and from those to its outputs' shapes. */
#ifndef GFXPACK_SHAPES_H
#define GFXPACK_SHAPES_H

#include "manifest.h"

/* Checks the numbers of tensors and the inputs' types and shapes, and sets every dimension. */
gfxpack_status shapes_bind(const gfxpack_entry *entry, const gfxpack_tensor *inputs,
                           size_t input_count, const gfxpack_tensor *outputs, size_t output_count,
                           int64_t *dimensions, gfxpack_error *error);

/* Sets the dtype, rank, shape and bytes that the entry point's `index`th tensor has. */
gfxpack_status shapes_describe(const gfxpack_entry *entry, size_t index, const int64_t *dimensions,
                               gfxpack_tensor *result, gfxpack_error *error);

/* Fails with "the bundle `problem` when batch=3, length=7." */
gfxpack_status shapes_refuse(const gfxpack_entry *entry, const int64_t *dimensions,
                             const char *problem, gfxpack_error *error);

#endif
