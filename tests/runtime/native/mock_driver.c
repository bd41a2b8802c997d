/* A HIP and CUDA library that runs kernels.h on the host, counts what is alive, and fails on
 * request. It is synchronous, but for captures, which it records and replays. Its clock gains a
 * millisecond for each block or copy. */
#define _POSIX_C_SOURCE 200809L

#include "mock_driver.h"

#include "kernels.h"
#include "runtime/drivers/calls.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { INVALID_VALUE = 1, MAX_NODES = 256, DEFAULT_SHARED_BYTES = 48 << 10 };
/* A launch with a grid of this height spoils the driver for good, as a real fault does; or kills.
 */
enum { FAULTING_HEIGHT = 13, FATAL_HEIGHT = 14 };

mock_controls mock = {.device_count = 1, .processors = {"gfx1151"}};

typedef struct {
    void (*body)(int *, int *, int *, int *);
    int max_shared_bytes;
} function;

/* A launch, or a copy from arguments[1] to arguments[0]. */
typedef struct {
    const function *kernel;
    void *arguments[4];
    size_t count;
} node;

typedef struct {
    node nodes[MAX_NODES];
    size_t count;
} graph;

static _Thread_local graph *capture;
static _Thread_local bool has_device;
static _Thread_local long clock_now;
static atomic_bool has_faulted;

static const char *const SYMBOLS[] = {"add", "look_up", "append"};

bool mock_fails(void) {
    long call = ++mock.calls;
    return mock.failing_call &&
           (mock.keeps_failing ? call >= mock.failing_call : call == mock.failing_call);
}

#define MAY_FAIL_WITHOUT_DEVICE()                                                                  \
    if (mock_fails()) return (int)mock.failure
#define MAY_FAIL()                                                                                 \
    MAY_FAIL_WITHOUT_DEVICE();                                                                     \
    if (has_faulted) return DRIVER_LAUNCH_FAILURE;                                                 \
    if (!has_device) return INVALID_VALUE

static int create(void **handle, size_t bytes) {
    MAY_FAIL();
    if (posix_memalign(handle, 256, bytes)) return DRIVER_OUT_OF_MEMORY;
    mock.alive++;
    mock.allocations++;
    return 0;
}

static int destroy(void *handle) {
    if (!handle || !has_device) return INVALID_VALUE;
    free(handle);
    mock.alive--;
    return 0;
}

static int perform(const node *work) {
    if (capture) {
        if (capture->count == MAX_NODES) return DRIVER_OUT_OF_MEMORY;
        capture->nodes[capture->count++] = *work;
    } else if (work->kernel) {
        mock.last_grid = (long)work->count / 64;
        mock.last_written = (long)work->arguments[3];
        clock_now += (long)work->count / 64;
        void *const *at = work->arguments;
        for (ELEMENT = 0; (size_t)ELEMENT < work->count && !mock.skips_kernels; ELEMENT++)
            work->kernel->body(at[0], at[1], at[2], at[3]);
    } else {
        clock_now++;
        memmove(work->arguments[0], work->arguments[1], work->count);
    }
    return 0;
}

static int mock_initialize(unsigned flags) {
    MAY_FAIL_WITHOUT_DEVICE();
    return mock.device_count ? 0 : DRIVER_NO_DEVICE;
}

static int mock_count_devices(int *count) {
    MAY_FAIL_WITHOUT_DEVICE();
    *count = (int)mock.device_count;
    return 0;
}

static int mock_allocate(void **memory, size_t bytes) {
    if (bytes > (mock.max_bytes ? (size_t)mock.max_bytes : 1 << 30)) return DRIVER_OUT_OF_MEMORY;
    return bytes && !capture ? create(memory, bytes) : INVALID_VALUE;
}

static int mock_allocate_pinned(void **memory, size_t bytes, unsigned flags) {
    return mock_allocate(memory, bytes);
}

static int mock_copy(void *to, void *from, size_t bytes, void *stream) {
    MAY_FAIL();
    return bytes && stream ? perform(&(node){.arguments = {to, from}, .count = bytes})
                           : INVALID_VALUE;
}

static int mock_download(void *to, void *from, size_t bytes, void *stream) {
    mock.transfers++;
    return mock_copy(to, from, bytes, stream);
}

static int mock_upload(void *to, const void *from, size_t bytes, void *stream) {
    return mock_download(to, (void *)from, bytes, stream);
}

static int mock_fill(void *to, int word, size_t count, void *stream) {
    MAY_FAIL();
    if (!count || !stream || capture) return INVALID_VALUE;
    mock.fills++;
    mock.filled_words += (long)count;
    /* A sweep of the caches need only be counted. */
    for (size_t i = 0; i < count && count < 1 << 24; i++)
        ((int *)to)[i] = word;
    return 0;
}

int hipModuleLoadData(void **module, const void *image) {
    const function functions[] = {{add, DEFAULT_SHARED_BYTES},
                                  {look_up, DEFAULT_SHARED_BYTES},
                                  {append, DEFAULT_SHARED_BYTES}};
    mock.modules_loaded++;
    int result = create(module, sizeof functions);
    if (!result) memcpy(*module, functions, sizeof functions);
    return result;
}

int cuModuleLoadDataEx(void **module, const void *image, unsigned count, int *options,
                       void **values) {
    if (count != 2 || options[0] != 5 || options[1] != 6) return INVALID_VALUE;
    if (!strstr(image, "nonsense")) return hipModuleLoadData(module, image);
    strncpy(values[0], "ptxas: line 1 is nonsense", (size_t)values[1]);
    return DRIVER_INVALID_KERNEL_FILE;
}

static int mock_find_function(void **found, void *module, const char *symbol) {
    MAY_FAIL();
    for (size_t i = 0; i < sizeof SYMBOLS / sizeof *SYMBOLS; i++) {
        *found = (function *)module + i;
        if (strcmp(symbol, SYMBOLS[i]) == 0) return 0;
    }
    return DRIVER_NOT_FOUND;
}

static int mock_launch(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned lds_bytes,
                       void *stream, void **parameters, void **extra) {
    MAY_FAIL();
    node work = {.kernel = kernel, .count = (size_t)grid_x * block_x};
    uintptr_t end = mock.processors[0][0] == 's' ? CUDA_LAUNCH_END : HIP_LAUNCH_END;
    if (!grid_x || !grid_y || !grid_z || !stream || parameters || !extra ||
        (uintptr_t)extra[0] != 1 || (uintptr_t)extra[2] != 2 || (uintptr_t)extra[4] != end ||
        *(size_t *)extra[3] != sizeof work.arguments ||
        (int)lds_bytes > work.kernel->max_shared_bytes)
        return INVALID_VALUE;
    memcpy(work.arguments, extra[1], sizeof work.arguments);
    if (grid_y == FATAL_HEIGHT) _Exit(1);
    if (grid_y == FAULTING_HEIGHT) has_faulted = true;
    mock.launches += !capture;
    return perform(&work);
}

static int mock_create_event(void **event, unsigned flags) {
    return create(event, sizeof clock_now);
}

static int mock_create_stream(void **stream, unsigned flags) {
    mock.streams_created++;
    return mock.refuses_streams ? DRIVER_OUT_OF_MEMORY : create(stream, 1);
}

static int mock_synchronize(void *stream) {
    MAY_FAIL();
    mock.waits++;
    return stream && !capture ? 0 : INVALID_VALUE;
}

static int mock_wait_event(void *stream, void *event, unsigned flags) {
    MAY_FAIL();
    return event && stream ? 0 : INVALID_VALUE;
}

static int mock_record_event(void *event, void *stream) {
    if (event) *(long *)event = clock_now;
    return mock_wait_event(stream, event, 0);
}

static int mock_elapsed_time(float *milliseconds, void *start, void *stop) {
    MAY_FAIL();
    *milliseconds = (float)(*(long *)stop - *(long *)start);
    return 0;
}

static int mock_begin_capture(void *stream, int mode) {
    if (mock.refuses_capture || capture) return INVALID_VALUE;
    int result = create((void **)&capture, sizeof *capture);
    if (result) return result;
    capture->count = 0;
    mock.overlapping_captures += mock.capturing++ > 0;
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL); /* Time for another thread to begin. */
    return 0;
}

static int mock_end_capture(void *stream, void **captured) {
    graph *finished = capture;
    capture = NULL;
    mock.capturing--;
    int result = mock_fails() ? (int)mock.failure : 0;
    if (result)
        destroy(finished);
    else
        *captured = finished;
    return result;
}

static int mock_instantiate(void **executable, void *captured, unsigned long long flags) {
    int result = create(executable, sizeof(graph));
    if (!result) memcpy(*executable, captured, sizeof(graph));
    return result;
}

static int mock_replay(void *executable, void *stream) {
    MAY_FAIL();
    const graph *work = executable;
    mock.replays++;
    mock.last_stream = (long)stream;
    for (size_t i = 0; i < work->count; i++)
        perform(&work->nodes[i]);
    return 0;
}

#define mock_release destroy
#define mock_release_pinned destroy
#define mock_unload_module destroy
#define mock_destroy_stream destroy
#define mock_destroy_event destroy
#define mock_destroy_graph destroy
#define mock_destroy_executable destroy

#define TEXT(name) #name
#define EXPANDED_TEXT(name) TEXT(name)
#define EXPORT(name, hip, cuda, parameters)                                                        \
    int hip parameters __attribute__((alias(EXPANDED_TEXT(mock_##name))));                         \
    int cuda parameters __attribute__((alias(EXPANDED_TEXT(mock_##name))));
REQUIRED_CALLS(EXPORT)
GRAPH_CALLS(EXPORT)

/* The device is selected even if the call fails, since the calls that free cannot report that. */
static int select_device(bool exists) {
    has_device |= exists;
    MAY_FAIL_WITHOUT_DEVICE();
    return exists ? 0 : INVALID_VALUE;
}

int hipSetDevice(int device) {
    return select_device(device < mock.device_count);
}

int hipGetDevicePropertiesR0600(char *properties, int device) {
    MAY_FAIL_WITHOUT_DEVICE();
    strcpy(properties, "Mock GPU");
    properties[396] = mock.integrated_devices >> device & 1;
    strcpy(properties + 1160, mock.processors[device]);
    return 0;
}

int hipRuntimeGetVersion(int *version) {
    *version = (int)mock.version;
    return 0;
}

const char *hipGetErrorString(int error) {
    return "the mock says no";
}

int cuGetErrorString(int error, const char **text) {
    *text = hipGetErrorString(error);
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    MAY_FAIL_WITHOUT_DEVICE();
    *device = ordinal;
    return 0;
}

int cuDeviceGetName(char *name, int bytes, int device) {
    MAY_FAIL_WITHOUT_DEVICE();
    strcpy(name, "Mock GPU");
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    MAY_FAIL_WITHOUT_DEVICE();
    int capability = atoi(mock.processors[device] + strlen("sm_"));
    *value = attribute == 75 ? capability / 10 : capability % 10;
    if (attribute == 16) *value = 2;
    if (attribute == 81) *value = 120000;
    if (attribute == 18) *value = mock.integrated_devices >> device & 1;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    MAY_FAIL_WITHOUT_DEVICE();
    *context = &mock;
    mock.alive++;
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    mock.alive--;
    return 0;
}

int cuCtxSetCurrent(void *context) {
    return select_device(context == &mock);
}

int cuFuncGetAttribute(int *value, int attribute, function *kernel) {
    MAY_FAIL();
    *value = kernel->max_shared_bytes;
    return 0;
}

int cuFuncSetAttribute(function *kernel, int attribute, int value) {
    MAY_FAIL();
    kernel->max_shared_bytes = value;
    return 0;
}

int cuLaunchKernelEx(const cuda_launch_config *config, void *kernel, void **parameters,
                     void **extra) {
    const cuda_launch_attribute *attribute = config->attributes;
    const unsigned *grid = config->grid, *block = config->block;
    if (config->attribute_count != 1 || attribute->id != 6 || attribute->value[0] != 1)
        return INVALID_VALUE;
    mock.early_launches++;
    mock.last_early_lds_bytes = config->lds_bytes;
    return mock_launch(kernel, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                       config->lds_bytes, config->stream, parameters, extra);
}
