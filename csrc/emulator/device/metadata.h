// The msgpack note of a code object, which lists its kernels and their arguments.
#pragma once

#include "../support/status.h"

// Hidden arguments that are not named here, such as global offsets, are zero.
typedef enum {
    EXPLICIT_ARGUMENT,
    HIDDEN_ZERO,
    HIDDEN_BLOCK_COUNT,
    HIDDEN_GROUP_SIZE,
    HIDDEN_GRID_DIMS,
    HIDDEN_DYNAMIC_LDS_SIZE,
} ArgumentKind;

typedef struct {
    ArgumentKind kind;
    unsigned axis;
    uint32_t offset, bytes;
} Argument;

typedef struct {
    char *name, *symbol;
    uint32_t kernarg_bytes, max_threads;
    uint32_t required_block[3]; // Zeros if any will do.
    Argument *arguments;        // Each lies within `kernarg_bytes`.
    size_t argument_count;
} KernelMetadata;

typedef struct {
    KernelMetadata *kernels;
    size_t kernel_count;
} Metadata;

// The caller frees `metadata` even after a failure.
Status read_metadata(const uint8_t *note, size_t bytes, Metadata *metadata);
void free_metadata(Metadata *metadata);
