#include "model.h"

#include "../drivers/cpu_instructions.h"
#include "../tools/tools.h"
#include "device.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    gfxpack_model *model;
    bundle_file bundle;
    uint64_t code_bytes, weight_bytes;
    gfxpack_error *error;
} loader;

static uint64_t aligned(uint64_t bytes) {
    return (bytes | 255) + 1;
}

bool model_can_run(const gfxpack_model *model, const program *candidate) {
    return strcmp(candidate->target, model->gpu.info.target) == 0;
}

static gfxpack_status for_each_program(loader *load,
                                       gfxpack_status (*visit)(loader *, const program *)) {
    const manifest *contents = &load->model->contents;
    for (size_t entry = 0; entry < contents->entry_count; entry++) {
        const program *programs = contents->entries[entry].programs;
        for (size_t i = 0; i < contents->entries[entry].program_count; i++)
            if (model_can_run(load->model, &programs[i])) TRY(visit(load, &programs[i]));
    }
    return GFXPACK_OK;
}

static gfxpack_status check_instructions(loader *load, const program *chosen) {
    for (size_t i = 0; i < chosen->instruction_count; i++) {
        const char *name = chosen->instructions[i];
        extension_status status = cpu_find_extension(name);
        if (status == EXTENSION_UNKNOWN)
            return error_set(load->error, GFXPACK_UNSUPPORTED,
                             "'%s' needs the instructions '%s', which this runtime cannot look "
                             "for; upgrade the runtime.",
                             load->bundle.path, name);
        if (status == EXTENSION_ABSENT)
            return error_set(load->error, GFXPACK_NO_PROGRAM,
                             "'%s' needs the instructions '%s', which this processor lacks; build "
                             "it with --target %s, not with a target file.",
                             load->bundle.path, name, chosen->target);
    }
    return GFXPACK_OK;
}

static gfxpack_status reserve_code(loader *load, size_t index) {
    uint64_t bytes = load->model->contents.buffers[index].bytes;
    loaded_buffer *loaded = &load->model->buffers[index];
    if (loaded->code) return GFXPACK_OK;
    load->code_bytes += bytes;
    if (load->code_bytes > MAX_CODE_BYTES)
        return error_set(load->error, GFXPACK_BAD_BUNDLE,
                         "'%s' is past a limit: it has more than %d MiB of code.",
                         load->bundle.path, MAX_CODE_BYTES >> 20);
    loaded->code = calloc((size_t)bytes + 1, 1); /* PTX needs a NUL after it. */
    return loaded->code ? GFXPACK_OK : error_no_memory(load->error);
}

/* Each constant is an allocation of its own, so that the emulator sees a read past its end. A CPU
 * has them in one, which is large enough for the large pages that it reads faster. */
static gfxpack_status allocate_constants(loader *load) {
    gfxpack_model *model = load->model;
    if (model->gpu.kind == &CPU_DRIVER)
        TRY(driver_allocate(&model->gpu, &model->weights, load->weight_bytes, "weights",
                            load->error));
    for (uint64_t i = 0, offset = 0; i < model->contents.buffer_count; i++) {
        if (!model->buffers[i].is_constant) continue;
        uint64_t bytes = model->contents.buffers[i].bytes;
        void **constant = &model->buffers[i].constant;
        if (model->weights)
            *constant = (char *)model->weights + offset;
        else
            TRY(driver_allocate(&model->gpu, constant, bytes, "weights", load->error));
        offset += aligned(bytes);
    }
    return GFXPACK_OK;
}

static gfxpack_status reserve_memory(loader *load, const program *chosen) {
    gfxpack_model *model = load->model;
    for (size_t i = 0; i < chosen->constant_count; i++) {
        size_t index = chosen->constants[i];
        if (model->buffers[index].is_constant) continue;
        model->buffers[index].is_constant = true;
        load->weight_bytes += aligned(model->contents.buffers[index].bytes);
    }
    for (size_t i = 0; i < chosen->kernel_count; i++)
        TRY(reserve_code(load, chosen->kernels[i].code));

    RAISE_TO(model->needs.arena_bytes, chosen->arena_bytes);
    if (!chosen->part_count) RAISE_TO(model->needs.fixed_arena_bytes, chosen->arena_bytes);
    if (chosen->draws) model->needs.block_words = FIRST_DRAW_WORD + DRAW_WORDS;
    RAISE_TO(model->needs.streams, chosen->stream_count);
    RAISE_TO(model->needs.events, chosen->event_count);
    RAISE_TO(model->needs.steps, chosen->step_count);
    RAISE_TO(model->needs.host_steps, chosen->host_step_count);
    return GFXPACK_OK;
}

static gfxpack_status load_kernel(loader *load, const kernel *wanted) {
    const driver *gpu = &load->model->gpu;
    loaded_buffer *loaded = &load->model->buffers[wanted->code];
    if (!loaded->module) {
        if (!gpu->kind->is_code_object(loaded->code,
                                       (size_t)load->model->contents.buffers[wanted->code].bytes))
            return bundle_file_damaged(&load->bundle, "a code object is malformed", load->error);
        void *module;
        TRY(driver_load_module(gpu, &module, loaded->code, wanted->symbol, load->error));
        loaded->module = module;
        const char *wait = gpu->kind->waiting_instruction;
        loaded->starts_early = wait && strstr((const char *)loaded->code, wait);
    }
    void **function = &load->model->functions[wanted->number];
    int result = gpu->find_function(function, loaded->module, wanted->symbol);
    if (!result && gpu->kind->allow_dynamic_lds)
        result = gpu->kind->allow_dynamic_lds(gpu, *function, wanted->dynamic_lds_bytes);
    return driver_check(gpu, result, load->error, "preparing kernel '%s'", wanted->symbol);
}

static gfxpack_status load_kernels(loader *load, const program *chosen) {
    for (size_t i = 0; i < chosen->kernel_count; i++)
        TRY(load_kernel(load, &chosen->kernels[i]));
    return GFXPACK_OK;
}

static gfxpack_status load_model(loader *load, const char *path, const gfxpack_options *options) {
    gfxpack_model *model = load->model;
    manifest *contents = &model->contents;
    driver *gpu = &model->gpu;

    device_request request;
    TRY(device_parse(options->device, &request, load->error));
    request.library = options->driver_library;
    TRY(bundle_file_open(&load->bundle, path, options, contents, load->error));
    TRY(device_choose(&request, path, contents, gpu, load->error));
    if (gpu->kind == &CPU_DRIVER) TRY(for_each_program(load, check_instructions));
    TRY(driver_check(gpu, gpu->kind->attach(gpu), load->error, "opening %s", gpu->info.device));
    model->is_attached = true;
    model->uses_graphs = gpu->has_graphs && !options->plain_launches;
    TRY(driver_make_current(gpu, load->error));
    TRY(driver_create_stream(gpu, &model->copy_stream, load->error));

    model->buffers = calloc(contents->buffer_count + 1, sizeof *model->buffers);
    model->functions = calloc(contents->kernel_count + 1, sizeof *model->functions);
    if (!model->buffers || !model->functions) return error_no_memory(load->error);
    for (size_t i = 0; i < contents->entry_count; i++) {
        const gfxpack_entry *entry = &contents->entries[i];
        RAISE_TO(model->needs.block_words, 1 + entry->dimension_count);
        RAISE_TO(model->needs.tensors, entry->tensor_count);
    }
    TRY(for_each_program(load, reserve_memory));
    TRY(allocate_constants(load));
    /* No code reaches the driver until the whole file has passed its checksums. */
    TRY(model_fill_buffers(model, &load->bundle, options, load->error));
    return for_each_program(load, load_kernels);
}

gfxpack_status adopt_structure(const void *given, void *own, size_t bytes, const char *name,
                               gfxpack_error *error) {
    memset(own, 0, bytes);
    if (!given) return GFXPACK_OK;
    size_t struct_size = *(const size_t *)given;
    if (struct_size < sizeof struct_size)
        return error_set(error, GFXPACK_BAD_ARGUMENT, "set struct_size to sizeof(%s).", name);
    for (size_t i = bytes; i < struct_size; i++)
        if (((const uint8_t *)given)[i])
            return error_set(error, GFXPACK_UNSUPPORTED,
                             "an option is newer than this runtime; upgrade the runtime.");
    memcpy(own, given, MIN(struct_size, bytes));
    return GFXPACK_OK;
}

gfxpack_status gfxpack_load(const char *path, const gfxpack_options *given, gfxpack_model **model,
                            gfxpack_error *error) {
    if (model) *model = NULL;
    if (!path || !model)
        return error_set(error, GFXPACK_BAD_ARGUMENT, "gfxpack_load was given NULL.");
    gfxpack_options options;
    TRY(adopt_structure(given, &options, sizeof options, "gfxpack_options", error));

    loader load = {.model = calloc(1, sizeof(gfxpack_model)), .error = error};
    if (!load.model) return error_no_memory(error);
    atomic_init(&load.model->references, 1);
    gfxpack_status status = load_model(&load, path, &options);
    bundle_file_close(&load.bundle);
    if (status)
        gfxpack_unload(load.model);
    else
        *model = load.model;
    return status;
}

void gfxpack_unload(gfxpack_model *model) {
    if (!model || atomic_fetch_sub(&model->references, 1) > 1) return;
    driver *gpu = &model->gpu;
    if (driver_is_inherited(gpu)) return;
    if (model->copy_stream) {
        driver_make_current(gpu, NULL);
        gpu->destroy_stream(model->copy_stream);
    }
    for (size_t i = 0; model->buffers && i < model->contents.buffer_count; i++) {
        if (model->buffers[i].module) gpu->unload_module(model->buffers[i].module);
        if (model->buffers[i].constant && !model->weights) gpu->release(model->buffers[i].constant);
        free(model->buffers[i].code);
    }
    if (model->weights) gpu->release(model->weights);
    if (model->is_attached && gpu->kind->detach) gpu->kind->detach(gpu);
    free(model->buffers);
    free(model->functions);
    pool_free(model->contents.memory);
    free(model);
}

const gfxpack_device_info *gfxpack_model_device(const gfxpack_model *model) {
    return &model->gpu.info;
}

const gfxpack_metadata_info *gfxpack_model_metadata(const gfxpack_model *model, size_t index) {
    return index < model->contents.metadata_count ? &model->contents.metadata[index] : NULL;
}

const char *gfxpack_tools_build_id(const gfxpack_model *model) {
    return model->contents.build_id;
}

const gfxpack_entry *gfxpack_model_entry(const gfxpack_model *model, size_t index) {
    return index < model->contents.entry_count ? &model->contents.entries[index] : NULL;
}
