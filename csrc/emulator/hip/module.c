// Loading code objects and launching their kernels.
#include "handles.h"
#include "lock.h"
#include "stream.h"

#include <stdlib.h>
#include <string.h>

enum { EXTRA_BUFFER = 1, EXTRA_BUFFER_SIZE = 2, EXTRA_END = 3 };

typedef struct {
    CodeObject *code;
    void *functions[]; // A handle for each kernel that has been asked for.
} Module;

EXPORTED Status hipModuleLoadData(void **handle, const void *image) {
    HOLD_LOCK;
    CodeObject *code;
    TRY(require(handle));
    TRY(require(image));
    TRY(load_code_object(image, &processors[current_device], &code));
    Module *module = calloc(1, sizeof *module + code->metadata.kernel_count * sizeof(void *));
    if (!module || open_handle(MODULE, module, handle) != SUCCESS) {
        free(module);
        free_code_object(code);
        return out_of_memory();
    }
    module->code = code;
    return SUCCESS;
}

EXPORTED Status hipModuleUnload(void *handle) {
    HOLD_LOCK;
    Module *module;
    TRY(look_up(MODULE, handle, &module));
    for (size_t i = 0; i < module->code->metadata.kernel_count; i++)
        close_handle(module->functions[i]);
    close_handle(handle);
    free_code_object(module->code);
    free(module);
    return SUCCESS;
}

EXPORTED Status hipModuleGetFunction(void **function, void *handle, const char *name) {
    HOLD_LOCK;
    Module *module;
    TRY(require(function));
    TRY(require(name));
    TRY(look_up(MODULE, handle, &module));
    for (size_t i = 0; i < module->code->metadata.kernel_count; i++) {
        Kernel *kernel = &module->code->kernels[i];
        if (strcmp(kernel->metadata->name, name) != 0) continue;
        if (!module->functions[i]) TRY(open_handle(FUNCTION, kernel, &module->functions[i]));
        *function = module->functions[i];
        return SUCCESS;
    }
    return fail(NOT_FOUND, "the code object has no kernel named '%s'", name);
}

static Status read_extra(void **extra, const uint8_t **buffer, size_t *bytes) {
    if ((uintptr_t)extra[0] != EXTRA_BUFFER || (uintptr_t)extra[2] != EXTRA_BUFFER_SIZE ||
        (uintptr_t)extra[4] != EXTRA_END || !extra[1] || !extra[3])
        return fail(INVALID_VALUE, "a launch's 'extra' must be {1, buffer, 2, &size, 3}");
    *buffer = extra[1];
    *bytes = *(const size_t *)extra[3];
    return SUCCESS;
}

static Status gather_arguments(const KernelMetadata *metadata, void **parameters, void **extra,
                               uint8_t *segment) {
    const uint8_t *buffer = NULL;
    size_t bytes = 0;
    if (parameters && extra) return fail(INVALID_VALUE, "a launch has its arguments twice");
    if (extra) TRY(read_extra(extra, &buffer, &bytes));
    for (size_t i = 0, number = 0; i < metadata->argument_count; i++) {
        const Argument *argument = &metadata->arguments[i];
        if (argument->kind != EXPLICIT_ARGUMENT) continue;
        const void *value = parameters ? parameters[number] : NULL;
        if (buffer && argument->offset + argument->bytes <= bytes)
            value = buffer + argument->offset;
        number++;
        if (!value)
            return fail(INVALID_VALUE, "the launch of kernel '%s' lacks its argument number %u",
                        metadata->name, (unsigned)number);
        memcpy(segment + argument->offset, value, argument->bytes);
    }
    return SUCCESS;
}

EXPORTED Status hipModuleLaunchKernel(void *function, unsigned grid_x, unsigned grid_y,
                                      unsigned grid_z, unsigned block_x, unsigned block_y,
                                      unsigned block_z, unsigned lds_bytes, void *stream_handle,
                                      void **parameters, void **extra) {
    HOLD_LOCK;
    Kernel *kernel;
    Stream *stream;
    TRY(look_up(FUNCTION, function, &kernel));
    TRY(find_stream(stream_handle, &stream));
    if (kernel->owner->processor != &processors[stream->device])
        return fail(INVALID_DEVICE, "kernel '%s' was loaded on %s, and the stream is on %s",
                    kernel->metadata->name, kernel->owner->processor->name,
                    processors[stream->device].name);
    Command launch = {
        .kind = LAUNCH,
        .function = function,
        .geometry = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, lds_bytes},
        .bytes = kernel->metadata->kernarg_bytes};
    TRY(check_geometry(kernel, &launch.geometry));

    if (!(launch.arguments = calloc(launch.bytes + 1, 1))) return out_of_memory();
    Status status = gather_arguments(kernel->metadata, parameters, extra, launch.arguments);
    if (status == SUCCESS) status = enqueue(stream, &launch);
    free(launch.arguments);
    return status;
}
