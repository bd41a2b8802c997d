/* AMD's GPUs through libhsa-runtime64 alone: finding them, their memory, and loading code. */
#ifndef _WIN32
#include "elf.h"
#include "hsa_device.h"
#include "hsa_transfer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEVICES = 64, CACHED_BY_THE_GPU = 1 };

/* The build generates this list, which ends with an empty row. */
extern const transfer_code TRANSFER_CODES[] __attribute__((weak));
extern const unsigned char PACKED_TRANSFER_CODES[] __attribute__((weak));

typedef struct function {
    hsa_kernel kernel;
    struct function *next;
} function;

typedef struct {
    hsa_handle reader, executable;
    function *functions;
} module;

hsa_library hsa;
host_monitor hsa_lock = NEW_MONITOR;
_Thread_local hsa_device *hsa_current;

static void *bound_library;
static hsa_handle agents[MAX_DEVICES]; /* Every GPU. */
static uint32_t agent_count;
static hsa_device *devices; /* Those that are visible. */
static int device_count;

void hsa_note_fault(hsa_device *device, int result, const char *format, ...) {
    static host_monitor noting = NEW_MONITOR;
    va_list arguments;
    va_start(arguments, format);
    monitor_enter(&noting);
    if (!device->fault) {
        vsnprintf(device->fault_text, sizeof device->fault_text, format, arguments);
        device->fault = result;
    }
    monitor_leave(&noting);
    va_end(arguments);
}

static bool is_busy(const hsa_device *device) {
    for (size_t i = 0; i < QUEUES_PER_DEVICE; i++)
        if (device->queues[i].rung > device->queues[i].finished) return true;
    return false;
}

/* HSA ends the process unless a handler succeeds, so this one succeeds only for our own faults. */
static int on_system_event(const hsa_system_event *event, void *user) {
    (void)user;
    for (hsa_device *device = devices; device < devices + device_count; device++) {
        if (device->agent != event->agent) continue;
        bool is_ours = is_busy(device);
        if (event->type == HSA_MEMORY_FAULT)
            hsa_note_fault(device, DRIVER_ILLEGAL_ADDRESS, "a memory fault at address 0x%" PRIx64,
                           event->address);
        if (event->type == HSA_GPU_RESET)
            hsa_note_fault(device, DRIVER_LAUNCH_FAILURE, "the GPU hung, and was reset");
        if (is_ours && device->fault) return 0;
    }
    return HSA_FAILED;
}

static int note_agent(hsa_handle agent, void *user) {
    (void)user;
    int type;
    TRY_CALL(hsa.agent_info(agent, HSA_AGENT_TYPE, &type));
    if (type == HSA_GPU && agent_count < MAX_DEVICES) agents[agent_count++] = agent;
    return 0;
}

/* A GPU is named by its number, or by the start of its UUID. */
static hsa_handle agent_named(const char *name, size_t length) {
    for (uint32_t i = 0; i < agent_count && length; i++) {
        char number[16], uuid[HSA_NAME_BYTES] = "";
        snprintf(number, sizeof number, "%u", i);
        hsa.agent_info(agents[i], HSA_AGENT_UUID, uuid);
        bool is_number = length == strlen(number) && strncmp(name, number, length) == 0;
        if (is_number || (length > strlen("GPU-") && strncmp(name, uuid, length) == 0))
            return agents[i];
    }
    return 0;
}

static void show(hsa_handle agent) {
    for (int i = 0; i < device_count; i++)
        if (devices[i].agent == agent) return;
    devices[device_count++].agent = agent;
}

/* HSA knows only ROCR_VISIBLE_DEVICES, but a GPU that is hidden from HIP must not be taken here.
 * As in HIP, the list ends at the first name of no GPU. */
static void choose_visible(void) {
    const char *list = getenv("HIP_VISIBLE_DEVICES");
    if (!list) list = getenv("CUDA_VISIBLE_DEVICES");
    for (uint32_t i = 0; !list && i < agent_count; i++)
        show(agents[i]);
    for (hsa_handle agent; list && (agent = agent_named(list, strcspn(list, ",")));) {
        show(agent);
        if ((list = strchr(list, ','))) list++;
    }
}

static int start(void) {
    if (devices) return 0;
    int result = hsa.initialize();
    /* HSA reports a missing /dev/kfd as a lack of resources. */
    if (result) return result == HSA_NO_RESOURCES ? DRIVER_NO_DEVICE : result;
    agent_count = 0;
    TRY_CALL(hsa.system_info(HSA_TICKS_PER_SECOND, &hsa.ticks_per_second));
    TRY_CALL(hsa.visit_agents(note_agent, NULL));
    if (!(devices = calloc(agent_count + 1, sizeof *devices))) return DRIVER_OUT_OF_MEMORY;
    choose_visible();
    return 0;
}

static int handle_events(void) {
    static bool has_handler;
    if (!has_handler) TRY_CALL(hsa.handle_events(on_system_event, NULL));
    has_handler = true;
    return 0;
}

static int initialize(unsigned flags) {
    (void)flags;
    monitor_enter(&hsa_lock);
    int result = start();
    if (!result) result = handle_events();
    monitor_leave(&hsa_lock);
    return result;
}

static int refuse_other_library(unsigned flags) {
    (void)flags;
    return OTHER_LIBRARY;
}

static int count_devices(int *count) {
    *count = device_count;
    return 0;
}

static int describe(const driver *gpu, int ordinal, gfxpack_device_info *info) {
    (void)gpu;
    _Static_assert(sizeof info->target >= HSA_NAME_BYTES, "HSA writes all of a name's bytes");
    hsa_handle agent = devices[ordinal].agent;
    uint8_t memory[8] = {0};
    /* ROCm 6.0 lacks this attribute, and its APUs then pass for discrete GPUs, which works too. */
    hsa.agent_info(agent, HSA_AGENT_MEMORY, memory);
    info->is_integrated = memory[HSA_IS_APU / 8] >> HSA_IS_APU % 8 & 1;
    TRY_CALL(hsa.agent_info(agent, HSA_AGENT_NAME, info->target));
    return hsa.agent_info(agent, HSA_AGENT_PRODUCT, info->name);
}

static int allocate_from(hsa_handle pool, size_t bytes, void **memory) {
    int result = hsa.allocate(pool, bytes, 0, memory);
    if (result) *memory = NULL;
    bool is_full = result == HSA_NO_RESOURCES || result == HSA_BAD_ALLOCATION;
    return is_full ? DRIVER_OUT_OF_MEMORY : result;
}

/* As with HIP, every GPU may use it. */
int hsa_allocate_pinned(hsa_handle pool, size_t bytes, void **memory) {
    TRY_CALL(allocate_from(pool, bytes, memory));
    if (hsa.allow_access(agent_count, agents, NULL, *memory) == 0) return 0;
    hsa.release(*memory);
    *memory = NULL;
    return DRIVER_OUT_OF_MEMORY;
}

static int allocate_pinned(void **memory, size_t bytes, unsigned flags) {
    bool is_cached = flags & CACHED_BY_THE_GPU;
    return hsa_allocate_pinned(is_cached ? hsa_current->cached_pool : hsa_current->coherent_pool,
                               bytes, memory);
}

/* An integrated GPU goes on in system memory, since its own share is small and no faster. */
int hsa_allocate_on_device(void **memory, size_t bytes) {
    int result = allocate_from(hsa_current->device_pool, bytes, memory);
    if (result != DRIVER_OUT_OF_MEMORY || !hsa_current->is_integrated) return result;
    return allocate_pinned(memory, bytes, CACHED_BY_THE_GPU);
}

/* Like hipFree, this first waits for all work. After a fault the GPU has stopped anyway. */
int hsa_release(void *memory) {
    device_finish(hsa_current);
    return hsa.release(memory);
}

static void unload_code(const module *loaded) {
    if (loaded->executable) hsa.destroy_executable(loaded->executable);
    if (loaded->reader) hsa.destroy_reader(loaded->reader);
}

static int unload_module(void *handle) {
    module *loaded = handle;
    if (loaded->functions) device_finish(hsa_current);
    unload_code(loaded);
    for (function *each = loaded->functions, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    free(loaded);
    return 0;
}

static int try_loading(module *loaded, const void *image) {
    int profile;
    TRY_CALL(hsa.agent_info(hsa_current->agent, HSA_AGENT_PROFILE, &profile));
    TRY_CALL(hsa.create_reader(image, elf_bytes(image), &loaded->reader));
    TRY_CALL(hsa.create_executable(profile, HSA_DEFAULT_ROUNDING, NULL, &loaded->executable));
    TRY_CALL(hsa.load_code(loaded->executable, hsa_current->agent, loaded->reader, NULL, NULL));
    return hsa.freeze(loaded->executable, NULL);
}

static int load_code(module *loaded, const void *image) {
    int result = try_loading(loaded, image);
    if (result == HSA_NO_RESOURCES) return DRIVER_OUT_OF_MEMORY;
    return result == HSA_INCOMPATIBLE ? DRIVER_NO_BINARY_FOR_GPU : result;
}

static int load_module(const driver *gpu, void **handle, const void *image, gfxpack_error *log) {
    (void)gpu, (void)log;
    module *loaded = *handle = calloc(1, sizeof *loaded);
    if (!loaded) return DRIVER_OUT_OF_MEMORY;
    int result = load_code(loaded, image);
    if (result) unload_module(loaded);
    return result;
}

static int find_kernel(const module *loaded, const char *descriptor_name, hsa_kernel *kernel) {
    hsa_handle symbol;
    if (hsa.find_symbol(loaded->executable, descriptor_name, &hsa_current->agent, &symbol) != 0)
        return DRIVER_NOT_FOUND;
    TRY_CALL(hsa.symbol_info(symbol, HSA_KERNEL_ARGUMENT_BYTES, &kernel->argument_bytes));
    TRY_CALL(hsa.symbol_info(symbol, HSA_KERNEL_LDS_BYTES, &kernel->lds_bytes));
    TRY_CALL(hsa.symbol_info(symbol, HSA_KERNEL_SCRATCH_BYTES, &kernel->scratch_bytes));
    return hsa.symbol_info(symbol, HSA_KERNEL_DESCRIPTOR, &kernel->descriptor);
}

static int find_function(void **handle, void *owner, const char *symbol) {
    module *loaded = owner;
    function *found = *handle = calloc(1, sizeof *found + strlen(symbol) + sizeof ".kd");
    if (!found) return DRIVER_OUT_OF_MEMORY;
    found->next = loaded->functions;
    loaded->functions = found;
    return find_kernel(loaded, strcat(strcpy((char *)(found + 1), symbol), ".kd"), &found->kernel);
}

static void unpack(const uint8_t *packed, uint8_t *codes, size_t bytes) {
    for (uint8_t *end = codes + bytes; codes < end;) {
        size_t count = *packed & 127;
        bool repeats = *packed++ > 127;
        const uint8_t *from = repeats ? codes - (packed[0] | packed[1] << 8) : packed;
        packed += repeats ? 2 : count;
        while (count-- && codes < end)
            *codes++ = *from++;
    }
}

/* Older versions of ROCm refuse code for a whole family, so the copy names this one processor. */
static int load_transfer_kernel(hsa_device *device, const char *processor) {
    const transfer_code *row = TRANSFER_CODES;
    while (row && *row->processor && strcmp(row->processor, processor) != 0)
        row++;
    if (!row || !*row->processor) return NO_TRANSFER_KERNEL;
    uint8_t *image = malloc(row->start + row->bytes);
    if (!image) return DRIVER_OUT_OF_MEMORY;
    unpack(PACKED_TRANSFER_CODES, image, row->start + row->bytes);
    memmove(image, image + row->start, row->bytes);
    elf_name_machine(image, row->machine);
    module loaded = {0};
    int result = load_code(&loaded, image);
    if (!result) result = find_kernel(&loaded, "transfer.kd", &device->transfer);
    if (!result) {
        device->transfer_image = image;
        return 0;
    }
    unload_code(&loaded);
    free(image);
    return result;
}

typedef struct {
    uint32_t flags;
    hsa_handle *pool;
} pool_search;

static int consider_pool(hsa_handle pool, void *user) {
    const pool_search *search = user;
    int segment;
    uint32_t flags;
    TRY_CALL(hsa.pool_info(pool, HSA_POOL_SEGMENT, &segment));
    if (segment != HSA_GLOBAL_SEGMENT || *search->pool) return 0;
    TRY_CALL(hsa.pool_info(pool, HSA_POOL_FLAGS, &flags));
    if ((flags & search->flags) == search->flags) *search->pool = pool;
    return 0;
}

static int find_pool(hsa_handle agent, uint32_t flags, hsa_handle *pool) {
    TRY_CALL(hsa.visit_pools(agent, consider_pool, &(pool_search){flags, pool}));
    return *pool ? 0 : HSA_NO_RESOURCES;
}

static int open_device(hsa_device *device, const gfxpack_device_info *info) {
    if (device->transfer_image) return 0;
    hsa_handle cpu;
    TRY_CALL(hsa.agent_info(device->agent, HSA_AGENT_NEAREST_CPU, &cpu));
    TRY_CALL(find_pool(device->agent, HSA_COARSE_GRAINED, &device->device_pool));
    TRY_CALL(find_pool(cpu, HSA_FOR_ARGUMENTS, &device->argument_pool));
    TRY_CALL(find_pool(cpu, HSA_FINE_GRAINED, &device->coherent_pool));
    TRY_CALL(find_pool(cpu, HSA_COARSE_GRAINED, &device->cached_pool));
    device->is_integrated = info->is_integrated;
    /* HIP gives every kernel this fence on RDNA 4, and says that it is needed there. */
    device->always_acquires_system = strncmp(info->target, "gfx120", 6) == 0;
    return load_transfer_kernel(device, info->target);
}

static int make_current(const driver *gpu) {
    hsa_current = &devices[gpu->info.ordinal];
    return hsa_current->fault;
}

static int attach(driver *gpu) {
    TRY_CALL(make_current(gpu));
    monitor_enter(&hsa_lock);
    int result = open_device(hsa_current, &gpu->info);
    monitor_leave(&hsa_lock);
    return result;
}

static const char *error_string(const driver *gpu, int result) {
    (void)gpu;
    if (hsa_current && result == hsa_current->fault) return hsa_current->fault_text;
    const char *text = "unknown error";
    switch (result) {
    case DRIVER_OUT_OF_MEMORY: return "out of memory";
    case DRIVER_NO_DEVICE: return "none is available";
    case DRIVER_INVALID_IMAGE: return "the kernel has too many arguments";
    case DRIVER_NO_BINARY_FOR_GPU: return "the code does not suit this GPU";
    case DRIVER_NOT_FOUND: return "there is no such kernel";
    case NOT_OUR_STREAM: return "HSA has no streams of HIP's; pass stream 0, or use the device hip";
    case BAD_GRID: return "the grid or the block is too large";
    case NO_TRANSFER_KERNEL: return "this runtime is older than the GPU; upgrade it, or use HIP";
    case OTHER_LIBRARY: return "this process already uses another HSA library";
    default: hsa.status_string(result, &text); return text;
    }
}

static void bind(driver *gpu) {
    monitor_enter(&hsa_lock);
    if (!bound_library) {
#define BIND(name, symbol, result, parameters)                                                     \
    hsa.name = (result(*) parameters)driver_bind(gpu, #symbol);
        HSA_CALLS(BIND)
        if (!gpu->missing_call) bound_library = gpu->library;
    }
    gpu->initialize = gpu->library == bound_library ? initialize : refuse_other_library;
    monitor_leave(&hsa_lock);
    gpu->count_devices = count_devices;
    gpu->allocate = hsa_allocate_on_device;
    gpu->allocate_pinned = allocate_pinned;
    gpu->release = gpu->release_pinned = hsa_release;
    gpu->unload_module = unload_module;
    gpu->find_function = find_function;
    hsa_bind_streams(gpu);
}

static const char *const HSA_LIBRARIES[] = {"libhsa-runtime64.so.1", NULL};

const driver_kind HSA_DRIVER = {
    .name = "hsa",
    .title = "HSA",
    .libraries = HSA_LIBRARIES,
    .binds_all_calls = true,
    .is_of_rocm = true,
    .shared_flags = CACHED_BY_THE_GPU,
    .bind = bind,
    .error_string = error_string,
    .describe = describe,
    .attach = attach,
    .make_current = make_current,
    .is_code_object = elf_is_code_object,
    .load_module = load_module,
};

#else
#include "driver.h"

static void bind_nothing(driver *gpu) {
    gpu->remedy = "use --device hip";
}

static const char *error_string(const driver *gpu, int result) {
    (void)gpu, (void)result;
    return "HSA needs Linux";
}

const driver_kind HSA_DRIVER = {
    .name = "hsa", .title = "HSA", .bind = bind_nothing, .error_string = error_string};
#endif
