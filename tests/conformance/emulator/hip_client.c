// A HIP program that knows only AMD's own header: it shows the emulator's devices, and runs the
// kernel of a code object, which must double 64 words, from a captured graph.
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 64 };

static void check(hipError_t status) {
    if (status == hipSuccess) return;
    printf("%s\n", hipGetErrorString(status));
    exit(1);
}

static int attribute(hipDeviceAttribute_t which, int device) {
    int value;
    check(hipDeviceGetAttribute(&value, which, device));
    return value;
}

static void show_device(int device) {
    hipDeviceProp_t properties;
    check(hipGetDeviceProperties(&properties, device));
    printf("%s %d %d %d %d %d %d\n", properties.gcnArchName, properties.warpSize,
           (int)properties.sharedMemPerBlock, properties.multiProcessorCount,
           properties.maxThreadsPerBlock, properties.integrated, properties.canMapHostMemory);
    printf("attributes %d %d %d %d %d %d\n", attribute(hipDeviceAttributeWarpSize, device),
           attribute(hipDeviceAttributeMaxSharedMemoryPerBlock, device),
           attribute(hipDeviceAttributeMultiprocessorCount, device),
           attribute(hipDeviceAttributeMaxThreadsPerBlock, device),
           attribute(hipDeviceAttributeIntegrated, device),
           attribute(hipDeviceAttributeCanMapHostMemory, device));
}

static hipFunction_t load_kernel(const char *path) {
    static char image[1 << 16];
    hipModule_t module;
    hipFunction_t kernel;
    FILE *file = fopen(path, "rb");
    if (!file || !fread(image, 1, sizeof image, file)) exit(2);
    fclose(file);
    check(hipModuleLoadData(&module, image));
    check(hipModuleGetFunction(&kernel, module, "kernel"));
    return kernel;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    check(hipSetDevice(atoi(arguments[1])));
    show_device(atoi(arguments[1]));
    hipFunction_t kernel = load_kernel(arguments[2]);

    unsigned words[WORDS], sum = 0;
    for (unsigned i = 0; i < WORDS; i++)
        words[i] = i;
    void *buffer;
    check(hipMalloc(&buffer, sizeof words));
    check(hipMemcpy(buffer, words, sizeof words, hipMemcpyHostToDevice));

    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t executable;
    size_t bytes = sizeof buffer;
    void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &buffer, HIP_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                     HIP_LAUNCH_PARAM_END};
    check(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    check(hipStreamBeginCapture(stream, hipStreamCaptureModeThreadLocal));
    check(hipModuleLaunchKernel(kernel, WORDS / 8, 1, 1, 8, 1, 1, 0, stream, NULL, extra));
    check(hipStreamEndCapture(stream, &graph));
    check(hipGraphInstantiateWithFlags(&executable, graph, 0));
    check(hipGraphLaunch(executable, stream));
    check(hipMemcpyAsync(words, buffer, sizeof words, hipMemcpyDeviceToHost, stream));
    check(hipStreamSynchronize(stream));
    for (unsigned i = 0; i < WORDS; i++)
        sum += words[i];
    printf("sum %u\n", sum);

    hipError_t overrun = hipModuleLaunchKernel(kernel, 9, 1, 1, 8, 1, 1, 0, stream, NULL, extra);
    return overrun == hipErrorLaunchFailure ? 0 : 3;
}
