#include "code_object.h"

#include "elf.h"

#include <stdlib.h>
#include <string.h>

enum { ENTRY_ALIGNMENT = 256 };

static Status find_kernel(const Elf *elf, Kernel *kernel) {
    const char *name = kernel->metadata->name;
    const Allocation *image = elf->image;
    uint64_t offset;
    if (!find_symbol(elf, kernel->metadata->symbol, &offset) || offset > image->bytes ||
        sizeof kernel->descriptor > image->bytes - offset)
        return fail(INVALID_IMAGE, "kernel '%s' has no descriptor", name);
    memcpy(&kernel->descriptor, image->host + offset, sizeof kernel->descriptor);

    uint64_t entry = offset + (uint64_t)kernel->descriptor.entry_offset;
    if (entry - elf->text_offset >= elf->text_bytes || entry % ENTRY_ALIGNMENT)
        return fail(INVALID_IMAGE, "kernel '%s' starts outside the code, or is misaligned", name);
    kernel->descriptor_address = image->address + offset;
    kernel->entry_address = image->address + entry;
    return SUCCESS;
}

static Status fill(CodeObject *code, const void *file) {
    Elf elf;
    Status status = load_elf(file, code->processor, &elf);
    code->image = elf.image;
    TRY(status);
    code->text_offset = elf.text_offset;
    code->text_bytes = elf.text_bytes;
    TRY(read_metadata(elf.metadata, elf.metadata_bytes, &code->metadata));

    code->kernels = calloc(code->metadata.kernel_count + 1, sizeof(Kernel));
    if (!code->kernels) return out_of_memory();
    for (size_t i = 0; i < code->metadata.kernel_count; i++) {
        code->kernels[i] = (Kernel){.owner = code, .metadata = &code->metadata.kernels[i]};
        TRY(find_kernel(&elf, &code->kernels[i]));
    }
    return SUCCESS;
}

Status load_code_object(const void *file, const Processor *processor, CodeObject **result) {
    CodeObject *code = calloc(1, sizeof *code);
    if (!code) return out_of_memory();
    code->processor = processor;
    Status status = fill(code, file);
    if (status == SUCCESS)
        *result = code;
    else
        free_code_object(code);
    return status;
}

void free_code_object(CodeObject *code) {
    for (size_t i = 0; code->kernels && i < code->metadata.kernel_count; i++)
        free_program(code->kernels[i].program);
    free(code->kernels);
    free_metadata(&code->metadata);
    destroy_allocation(code->image);
    free(code);
}

Status decode_kernel(Kernel *kernel) {
    if (kernel->program) return SUCCESS;
    const CodeObject *code = kernel->owner;
    kernel->program = decode_program(
        code->processor, &kernel->descriptor, code->image->host + code->text_offset,
        code->text_bytes, code->image->address + code->text_offset, kernel->entry_address);
    return kernel->program ? SUCCESS : out_of_memory();
}
