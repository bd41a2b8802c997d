/* AMD's HIP runtime, and the emulator that stands in for it. */
#include "driver.h"
#include "elf.h"

#include <string.h>

#ifdef _WIN32
static const char *const HIP_LIBRARIES[] = {"amdhip64_7.dll", "amdhip64_6.dll", NULL};
static const char *const EMULATOR_LIBRARIES[] = {"gfxpack_emulator.dll", NULL};
static const char *const MARKER_LIBRARIES[] = {NULL};
#else
/* ROCm's installer does not always put its folder on the library path. */
static const char *const HIP_LIBRARIES[] = {"libamdhip64.so.7",
                                            "libamdhip64.so.6",
                                            "libamdhip64.so",
                                            "/opt/rocm/lib/libamdhip64.so.7",
                                            "/opt/rocm/lib/libamdhip64.so.6",
                                            NULL};
static const char *const EMULATOR_LIBRARIES[] = {"libgfxpack_emulator.so", NULL};
static const char *const MARKER_LIBRARIES[] = {"librocprofiler-sdk-roctx.so.1", "libroctx64.so.4",
                                               NULL};
#endif

static void bind(driver *gpu) {
#define BIND(name, symbol, result, parameters)                                                     \
    gpu->hip.name = (result(*) parameters)driver_bind(gpu, #symbol);
    HIP_CALLS(BIND)
}

static const char *error_string(const driver *gpu, int result) {
    const char *text = gpu->hip.error_string(result);
    return text ? text : "unknown error";
}

static int describe(const driver *gpu, int ordinal, gfxpack_device_info *info) {
    _Alignas(8) char properties[HIP_PROPERTIES_BYTES + 1] = {0};
    int result = gpu->hip.get_properties(properties, ordinal);
    /* Features follow the processor: "gfx942:sramecc+:xnack-". */
    const char *arch = properties + HIP_PROPERTIES_ARCH_NAME;
    snprintf(info->target, sizeof info->target, "%.*s", (int)strcspn(arch, ":"), arch);
    snprintf(info->name, sizeof info->name, "%.*s", HIP_NAME_BYTES - 1,
             properties + HIP_PROPERTIES_NAME);
    info->is_integrated = properties[HIP_PROPERTIES_INTEGRATED] != 0;
    return result;
}

static int attach(driver *gpu) {
    void *markers = library_open(MARKER_LIBRARIES, NULL);
    if (!markers) return 0;
    gpu->push_range = (int (*)(const char *))library_function(markers, "roctxRangePushA");
    gpu->pop_range = (int (*)(void))library_function(markers, "roctxRangePop");
    return 0;
}

static int load_module(const driver *gpu, void **module, const void *image, gfxpack_error *log) {
    (void)log;
    return gpu->hip.load_module(module, image);
}

static int make_current(const driver *gpu) {
    return gpu->hip.set_device(gpu->info.ordinal);
}

#define HIP_BEHAVIOUR                                                                              \
    .launch_end = HIP_LAUNCH_END, .shared_flags = HIP_HOST_NON_COHERENT, .attach = attach,         \
    .load_module = load_module, .bind = bind, .error_string = error_string, .describe = describe,  \
    .make_current = make_current, .is_code_object = elf_is_code_object

const driver_kind HIP_DRIVER = {
    .name = "hip", .title = "HIP", .libraries = HIP_LIBRARIES, HIP_BEHAVIOUR};

const driver_kind EMULATOR_DRIVER = {.name = "emu",
                                     .title = "emulator",
                                     .libraries = EMULATOR_LIBRARIES,
                                     .is_emulator = true,
                                     HIP_BEHAVIOUR};
