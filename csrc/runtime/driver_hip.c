/* AMD's HIP runtime, and the emulator that stands in for it. */
#include "driver.h"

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

static uint64_t little_endian(const uint8_t *data, size_t bytes) {
    uint64_t value = 0;
    while (bytes--)
        value = value << 8 | data[bytes];
    return value;
}

static bool lies_within(uint64_t offset, uint64_t length, size_t bytes) {
    return offset <= bytes && length <= bytes - offset;
}

/* Where ELF64 keeps what we need of its two tables, in the file's header and in each row. */
static const struct elf_table {
    size_t start_at, row_bytes_at, count_at;
    size_t row_bytes, offset_at, length_at;
    bool has_sections;
} ELF_TABLES[] = {
    {.start_at = 32,
     .row_bytes_at = 54,
     .count_at = 56,
     .row_bytes = 56,
     .offset_at = 8,
     .length_at = 32},
    {.start_at = 40,
     .row_bytes_at = 58,
     .count_at = 60,
     .row_bytes = 64,
     .offset_at = 24,
     .length_at = 32,
     .has_sections = true},
};

static bool table_lies_within(const struct elf_table *table, const uint8_t *image, size_t bytes) {
    enum { SECTION_TYPE_AT = 4, SECTION_WITHOUT_BYTES = 8 };
    uint64_t start = little_endian(image + table->start_at, 8);
    uint64_t count = little_endian(image + table->count_at, 2);
    if (count == 0 || little_endian(image + table->row_bytes_at, 2) != table->row_bytes ||
        !lies_within(start, count * table->row_bytes, bytes))
        return false;
    for (const uint8_t *row = image + start; count; count--, row += table->row_bytes) {
        if (table->has_sections && little_endian(row + SECTION_TYPE_AT, 4) == SECTION_WITHOUT_BYTES)
            continue;
        if (!lies_within(little_endian(row + table->offset_at, 8),
                         little_endian(row + table->length_at, 8), bytes))
            return false;
    }
    return true;
}

/* hipModuleLoadData takes no length, and reads wherever the image's tables point. */
static bool is_code_object(const uint8_t *image, size_t bytes) {
    enum { HEADER_BYTES = 64, MACHINE_AT = 18, MACHINE_AMDGPU = 224 };
    return bytes >= HEADER_BYTES && memcmp(image, "\177ELF\2\1", 6) == 0 &&
           little_endian(image + MACHINE_AT, 2) == MACHINE_AMDGPU &&
           table_lies_within(&ELF_TABLES[0], image, bytes) &&
           table_lies_within(&ELF_TABLES[1], image, bytes);
}

#define HIP_BEHAVIOUR                                                                              \
    .launch_end = HIP_LAUNCH_END, .shared_flags = HIP_HOST_NON_COHERENT, .attach = attach,         \
    .load_module = load_module, .bind = bind, .error_string = error_string, .describe = describe,  \
    .make_current = make_current, .is_code_object = is_code_object

const driver_kind HIP_DRIVER = {
    .name = "hip", .title = "HIP", .libraries = HIP_LIBRARIES, HIP_BEHAVIOUR};

const driver_kind EMULATOR_DRIVER = {.name = "emu",
                                     .title = "emulator",
                                     .libraries = EMULATOR_LIBRARIES,
                                     .is_emulator = true,
                                     HIP_BEHAVIOUR};
