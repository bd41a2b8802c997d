/* NVIDIA's driver, which compiles PTX as it loads it. */
#include "driver.h"

#include <string.h>

#ifdef _WIN32
static const char *const LIBRARIES[] = {"nvcuda.dll", NULL};
#else
static const char *const LIBRARIES[] = {"libcuda.so.1", NULL};
#endif

/* Blocks on each unit. With more, one block too many on a unit matters little. */
enum { MOST_SPREAD_BLOCKS = 4 };

static void bind(driver *gpu) {
#define BIND(name, symbol, result, parameters)                                                     \
    gpu->cuda.name = (result(*) parameters)driver_bind(gpu, #symbol);
    CUDA_CALLS(BIND)
}

static const char *error_string(const driver *gpu, int result) {
    const char *text = NULL;
    gpu->cuda.error_string(result, &text);
    return text ? text : "unknown error";
}

static int describe(const driver *gpu, int ordinal, gfxpack_device_info *info) {
    int device, major = 0, minor = 0, is_integrated = 0;
    int result = gpu->cuda.get_device(&device, ordinal);
    if (!result) result = gpu->cuda.get_name(info->name, sizeof info->name, device);
    if (!result) result = gpu->cuda.get_attribute(&major, CUDA_CAPABILITY_MAJOR, device);
    if (!result) result = gpu->cuda.get_attribute(&minor, CUDA_CAPABILITY_MINOR, device);
    if (!result) result = gpu->cuda.get_attribute(&is_integrated, CUDA_INTEGRATED, device);
    info->is_integrated = is_integrated != 0;
    snprintf(info->target, sizeof info->target, "sm_%d%d", major, minor);
    return result;
}

/* The primary context is the one that other libraries use, so their pointers are valid in it. */
static int attach(driver *gpu) {
    int result = gpu->cuda.get_device(&gpu->cuda.device, gpu->info.ordinal);
    int device = gpu->cuda.device, *lds_bytes = &gpu->cuda.lds_bytes_per_unit;
    if (!result) result = gpu->cuda.get_attribute(&gpu->cuda.units, CUDA_UNITS, device);
    if (!result) result = gpu->cuda.get_attribute(lds_bytes, CUDA_SHARED_BYTES_PER_UNIT, device);
    return result ? result : gpu->cuda.retain_context(&gpu->cuda.context, device);
}

static void detach(driver *gpu) {
    gpu->cuda.release_context(gpu->cuda.device);
}

static int make_current(const driver *gpu) {
    return gpu->cuda.set_context(gpu->cuda.context);
}

/* Images are kept with a NUL after them. */
static bool is_code_object(const uint8_t *image, size_t bytes) {
    return bytes > 0 && strstr((const char *)image, ".version");
}

static int load_module(const driver *gpu, void **module, const void *image, gfxpack_error *log) {
    int options[] = {CUDA_ERROR_LOG, CUDA_ERROR_LOG_BYTES};
    void *values[] = {log->message, (void *)(uintptr_t)(sizeof log->message - 1)};
    return gpu->cuda.load_module(module, image, COUNT_OF(options), options, values);
}

/* Enough LDS that, with the 1 KB that the driver adds, no unit has room for more than its share of
 * the blocks. Otherwise the units that the earlier kernel leaves first would take them all. */
static uint32_t spreading_lds(const driver *gpu, int64_t blocks) {
    int64_t share = (blocks - 1) / gpu->cuda.units + 1;
    if (blocks < 2 || share > MOST_SPREAD_BLOCKS) return 0;
    return (uint32_t)(gpu->cuda.lds_bytes_per_unit / (share + 1));
}

/* A function gets 48 KB of shared memory unless it asks for more. */
static int allow_dynamic_lds(const driver *gpu, void *function, uint32_t bytes) {
    RAISE_TO(bytes, spreading_lds(gpu, 2)); /* The smallest grids ask for the most. */
    int allowed;
    int result =
        gpu->cuda.get_function_attribute(&allowed, CUDA_MAX_DYNAMIC_SHARED_BYTES, function);
    if (result || (int)bytes <= allowed) return result;
    return gpu->cuda.set_function_attribute(function, CUDA_MAX_DYNAMIC_SHARED_BYTES, (int)bytes);
}

/* NVIDIA calls this a programmatic dependent launch. */
static int launch_early(const driver *gpu, void *function, const int64_t *grid, uint32_t threads,
                        uint32_t lds_bytes, void *stream, void **extra) {
    cuda_launch_attribute early = {CUDA_PROGRAMMATIC_SERIALIZATION, {1}};
    cuda_launch_config config = {
        .grid = {(unsigned)grid[0], (unsigned)grid[1], (unsigned)grid[2]},
        .block = {threads, 1, 1},
        .lds_bytes = MAX(lds_bytes, spreading_lds(gpu, grid[0])),
        .stream = stream,
        .attributes = &early,
        .attribute_count = 1,
    };
    return gpu->cuda.launch_with(&config, function, NULL, extra);
}

const driver_kind CUDA_DRIVER = {
    .name = "cuda",
    .title = "CUDA",
    .has_independent_streams = true,
    .libraries = LIBRARIES,
    .has_cuda_names = true,
    .launch_end = CUDA_LAUNCH_END,
    .bind = bind,
    .error_string = error_string,
    .describe = describe,
    .attach = attach,
    .detach = detach,
    .make_current = make_current,
    .is_code_object = is_code_object,
    .load_module = load_module,
    .allow_dynamic_lds = allow_dynamic_lds,
    .waiting_instruction = "griddepcontrol.wait;",
    .launch_early = launch_early,
};
