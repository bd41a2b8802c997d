// A loaded code object and its kernels.
#pragma once

#include "../execute/launch.h"
#include "memory.h"
#include "metadata.h"

typedef struct CodeObject CodeObject;

typedef struct {
    const CodeObject *owner;
    const KernelMetadata *metadata;
    KernelDescriptor descriptor;
    uint64_t descriptor_address, entry_address;
    Program *program; // Decoded when it is first needed.
} Kernel;

struct CodeObject {
    const Processor *processor;
    Allocation *image;
    uint64_t text_offset, text_bytes;
    Metadata metadata;
    Kernel *kernels; // As many as the metadata lists.
};

Status load_code_object(const void *file, const Processor *processor, CodeObject **result);
void free_code_object(CodeObject *code);

Status decode_kernel(Kernel *kernel);
