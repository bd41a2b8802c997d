/* The part of HIP and of CUDA's driver API that the runtime uses, declared without their headers.
 * Tests hold this file against the real ones. Every call returns 0 or an error's number. */
#ifndef GFXPACK_DRIVER_CALLS_H
#define GFXPACK_DRIVER_CALLS_H

#include <stdalign.h>
#include <stddef.h>

/* CUlaunchAttribute and CUlaunchConfig. */
typedef struct {
    int id;
    alignas(8) int value[16];
} cuda_launch_attribute;

typedef struct {
    unsigned grid[3], block[3], lds_bytes;
    void *stream;
    const cuda_launch_attribute *attributes;
    unsigned attribute_count;
} cuda_launch_config;

// clang-format off
/* CALL(our name, HIP's, CUDA's, parameters) */
#define REQUIRED_CALLS(CALL) \
    CALL(initialize, hipInit, cuInit, (unsigned flags)) \
    CALL(count_devices, hipGetDeviceCount, cuDeviceGetCount, (int *count)) \
    CALL(allocate, hipMalloc, cuMemAlloc_v2, (void **memory, size_t bytes)) \
    CALL(release, hipFree, cuMemFree_v2, (void *memory)) \
    CALL(allocate_pinned, hipHostMalloc, cuMemHostAlloc, \
         (void **memory, size_t bytes, unsigned flags)) \
    CALL(release_pinned, hipHostFree, cuMemFreeHost, (void *memory)) \
    CALL(upload, hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, \
         (void *to, const void *from, size_t bytes, void *stream)) \
    CALL(download, hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, \
         (void *to, void *from, size_t bytes, void *stream)) \
    CALL(copy, hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, \
         (void *to, void *from, size_t bytes, void *stream)) \
    CALL(fill, hipMemsetD32Async, cuMemsetD32Async, \
         (void *to, int word, size_t count, void *stream)) \
    CALL(unload_module, hipModuleUnload, cuModuleUnload, (void *module)) \
    CALL(find_function, hipModuleGetFunction, cuModuleGetFunction, \
         (void **function, void *module, const char *symbol)) \
    CALL(launch, hipModuleLaunchKernel, cuLaunchKernel, \
         (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
          unsigned block_y, unsigned block_z, unsigned lds_bytes, void *stream, \
          void **parameters, void **extra)) \
    CALL(create_stream, hipStreamCreateWithFlags, cuStreamCreate, (void **stream, unsigned flags)) \
    CALL(destroy_stream, hipStreamDestroy, cuStreamDestroy_v2, (void *stream)) \
    CALL(synchronize, hipStreamSynchronize, cuStreamSynchronize, (void *stream)) \
    CALL(wait_event, hipStreamWaitEvent, cuStreamWaitEvent, \
         (void *stream, void *event, unsigned flags)) \
    CALL(create_event, hipEventCreateWithFlags, cuEventCreate, (void **event, unsigned flags)) \
    CALL(destroy_event, hipEventDestroy, cuEventDestroy_v2, (void *event)) \
    CALL(record_event, hipEventRecord, cuEventRecord, (void *event, void *stream)) \
    CALL(elapsed_time, hipEventElapsedTime, cuEventElapsedTime, \
         (float *milliseconds, void *start, void *stop))

/* A driver that lacks one of these launches kernels one by one. */
#define GRAPH_CALLS(CALL) \
    CALL(begin_capture, hipStreamBeginCapture, cuStreamBeginCapture_v2, (void *stream, int mode)) \
    CALL(end_capture, hipStreamEndCapture, cuStreamEndCapture, (void *stream, void **graph)) \
    CALL(destroy_graph, hipGraphDestroy, cuGraphDestroy, (void *graph)) \
    CALL(instantiate, hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, \
         (void **executable, void *graph, unsigned long long flags)) \
    CALL(replay, hipGraphLaunch, cuGraphLaunch, (void *executable, void *stream)) \
    CALL(destroy_executable, hipGraphExecDestroy, cuGraphExecDestroy, (void *executable))

/* CALL(our name, the vendor's, result, parameters) */
#define HIP_CALLS(CALL) \
    CALL(load_module, hipModuleLoadData, int, (void **module, const void *image)) \
    CALL(set_device, hipSetDevice, int, (int device)) \
    CALL(get_properties, hipGetDevicePropertiesR0600, int, (void *properties, int device)) \
    CALL(error_string, hipGetErrorString, const char *, (int error))

#define CUDA_CALLS(CALL) \
    CALL(load_module, cuModuleLoadDataEx, int, \
         (void **module, const void *image, unsigned count, int *options, void **values)) \
    CALL(get_device, cuDeviceGet, int, (int *device, int ordinal)) \
    CALL(get_name, cuDeviceGetName, int, (char *name, int bytes, int device)) \
    CALL(get_attribute, cuDeviceGetAttribute, int, (int *value, int attribute, int device)) \
    CALL(retain_context, cuDevicePrimaryCtxRetain, int, (void **context, int device)) \
    CALL(release_context, cuDevicePrimaryCtxRelease_v2, int, (int device)) \
    CALL(set_context, cuCtxSetCurrent, int, (void *context)) \
    CALL(get_function_attribute, cuFuncGetAttribute, int, \
         (int *value, int attribute, void *function)) \
    CALL(set_function_attribute, cuFuncSetAttribute, int, \
         (void *function, int attribute, int value)) \
    CALL(launch_with, cuLaunchKernelEx, int, \
         (const cuda_launch_config *config, void *function, void **parameters, void **extra)) \
    CALL(error_string, cuGetErrorString, int, (int error, const char **text))
// clang-format on

/* The two vendors agree on these. */
enum {
    DRIVER_STREAM_NON_BLOCKING = 1,
    DRIVER_EVENT_DISABLE_TIMING = 2,
    DRIVER_CAPTURE_THREAD_LOCAL = 1,
    DRIVER_LAUNCH_BUFFER = 1,
    DRIVER_LAUNCH_BUFFER_SIZE = 2,

    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_NO_DEVICE = 100,
    DRIVER_INVALID_IMAGE = 200,
    DRIVER_NO_BINARY_FOR_GPU = 209,
    DRIVER_INVALID_KERNEL_FILE = 218,
    DRIVER_NOT_FOUND = 500,
    DRIVER_ILLEGAL_ADDRESS = 700,
    DRIVER_LAUNCH_FAILURE = 719
};

enum {
    HIP_LAUNCH_END = 3,
    HIP_PROPERTIES_BYTES = 1472,
    HIP_PROPERTIES_NAME = 0,
    HIP_PROPERTIES_ARCH_NAME = 1160,
    HIP_PROPERTIES_INTEGRATED = 396,
    HIP_NAME_BYTES = 256
};
#define HIP_HOST_NON_COHERENT 0x80000000u

enum {
    CUDA_LAUNCH_END = 0,
    CUDA_ERROR_LOG = 5,
    CUDA_ERROR_LOG_BYTES = 6,
    CUDA_PROGRAMMATIC_SERIALIZATION = 6,
    CUDA_UNITS = 16,
    CUDA_INTEGRATED = 18,
    CUDA_CAPABILITY_MAJOR = 75,
    CUDA_CAPABILITY_MINOR = 76,
    CUDA_SHARED_BYTES_PER_UNIT = 81,
    CUDA_MAX_DYNAMIC_SHARED_BYTES = 8
};

#endif
