#include "driver.h"

#include <inttypes.h>
#include <stdarg.h>

any_function driver_bind(driver *gpu, const char *symbol) {
    any_function function = library_function(gpu->library, symbol);
    if (!function && !gpu->missing_call) gpu->missing_call = symbol;
    return function;
}

static void bind_calls(driver *gpu) {
#define BIND(name, hip, cuda, parameters)                                                          \
    gpu->name = (int(*) parameters)driver_bind(gpu, gpu->kind->has_cuda_names ? #cuda : #hip);
    GRAPH_CALLS(BIND)
    gpu->has_graphs = !gpu->missing_call;
    gpu->missing_call = NULL;
    REQUIRED_CALLS(BIND)
    gpu->kind->bind(gpu);
}

static gfxpack_status open_built_in(driver *gpu, const driver_kind *kind, gfxpack_error *error) {
    *gpu = (driver){.kind = kind};
    kind->bind(gpu);
    if (gpu->device_count) return GFXPACK_OK;
    return error_set(error, GFXPACK_NO_DEVICE, "%s", kind->error_string(gpu, DRIVER_NO_DEVICE));
}

gfxpack_status driver_open(driver *gpu, const driver_kind *kind, const char *library,
                           gfxpack_error *error) {
    if (!kind->libraries) return open_built_in(gpu, kind, error);
    gfxpack_error reason;
    const char *const chosen[] = {library, NULL};
    *gpu = (driver){.kind = kind,
                    .library = library_open(library ? chosen : kind->libraries, &reason)};
    if (!gpu->library)
        return error_set(error, GFXPACK_NO_DEVICE, "no %s library could be loaded (%s)",
                         kind->title, reason.message);
    bind_calls(gpu);
    if (gpu->missing_call)
        return error_set(error, GFXPACK_NO_DEVICE, "the %s library is too old: it lacks %s",
                         kind->title, gpu->missing_call);

    int result = gpu->initialize(0);
    if (!result) result = gpu->count_devices(&gpu->device_count);
    if (!result && gpu->device_count < 1) result = DRIVER_NO_DEVICE;
    if (!result) return GFXPACK_OK;
    return error_set(error, GFXPACK_NO_DEVICE, "%s finds no GPU (error %d: %s)", kind->title,
                     result, kind->error_string(gpu, result));
}

static const char *advice(int result) {
    switch (result) {
    case DRIVER_OUT_OF_MEMORY:
        return "; free some memory, or build with lower bounds or a smaller --precision";
    case DRIVER_INVALID_IMAGE:
    case DRIVER_NO_BINARY_FOR_GPU:
    case DRIVER_INVALID_KERNEL_FILE: return "; the code is for another GPU, or for a newer driver";
    case DRIVER_NOT_FOUND: return "; the bundle names a kernel that its code lacks";
    case DRIVER_ILLEGAL_ADDRESS:
    case DRIVER_LAUNCH_FAILURE:
        return "; a kernel faulted, and 'gfxpack verify --device emu' may say where";
    default: return "";
    }
}

gfxpack_status driver_check(const driver *gpu, int result, gfxpack_error *error, const char *format,
                            ...) {
    if (!result) return GFXPACK_OK;
    char activity[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(activity, sizeof activity, format, arguments);
    va_end(arguments);
    /* The emulator's own words are more exact than any advice. */
    return error_set(
        error, result == DRIVER_OUT_OF_MEMORY ? GFXPACK_OUT_OF_MEMORY : GFXPACK_DEVICE_FAILED,
        "%s failed: %s (%s error %d)%s.", activity, gpu->kind->error_string(gpu, result),
        gpu->kind->title, result, gpu->kind->is_emulator ? "" : advice(result));
}

gfxpack_status driver_make_current(const driver *gpu, gfxpack_error *error) {
    return driver_check(gpu, gpu->kind->make_current(gpu), error, "selecting %s", gpu->info.device);
}

gfxpack_status driver_allocate(const driver *gpu, void **memory, uint64_t bytes,
                               const char *purpose, gfxpack_error *error) {
    int result = gpu->allocate(memory, bytes ? (size_t)bytes : 1);
    if (result) *memory = NULL;
    return driver_check(gpu, result, error, "allocating %" PRIu64 " bytes for %s", bytes, purpose);
}

gfxpack_status driver_allocate_pinned(const driver *gpu, void **memory, uint64_t bytes,
                                      const char *purpose, gfxpack_error *error) {
    unsigned flags = gpu->info.is_integrated ? gpu->kind->shared_flags : 0;
    int result = gpu->allocate_pinned(memory, bytes ? (size_t)bytes : 1, flags);
    if (result) *memory = NULL;
    return driver_check(gpu, result, error, "pinning %" PRIu64 " bytes for %s", bytes, purpose);
}

gfxpack_status driver_load_module(const driver *gpu, void **module, const void *image,
                                  const char *symbol, gfxpack_error *error) {
    gfxpack_error log = {0};
    int result = gpu->kind->load_module(gpu, module, image, &log);
    gfxpack_status status = driver_check(gpu, result, error, "loading kernel '%s'", symbol);
    if (status && log.message[0]) error_append(error, "\n  %s", log.message);
    return status;
}

gfxpack_status driver_create_stream(const driver *gpu, void **stream, gfxpack_error *error) {
    int result = gpu->create_stream(stream, DRIVER_STREAM_NON_BLOCKING);
    if (result) *stream = NULL;
    return driver_check(gpu, result, error, "creating a stream");
}

gfxpack_status driver_create_event(const driver *gpu, void **event, unsigned flags,
                                   gfxpack_error *error) {
    int result = gpu->create_event(event, flags);
    if (result) *event = NULL;
    return driver_check(gpu, result, error, "creating an event");
}
