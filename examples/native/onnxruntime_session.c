/* Runs a bundle through ONNX Runtime's C API. The program links only to ONNX Runtime.
 *
 *   gfxpack build model.onnx --target gfx1151 -o model.gfxpack --ep-context model.ctx.onnx
 *   cc onnxruntime_session.c -I ORT/include -L ORT/lib -lonnxruntime -o onnxruntime_session
 *   ./onnxruntime_session SDK/libgfxpack_ort.so model.ctx.onnx auto
 *
 * docs/c-api.md says where SDK is. The model has one input and one output, both float32. The input
 * is filled with ones, and each size that varies is 1. On Windows the two paths must be wide. */
#include <onnxruntime_c_api.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 16, MAX_SHOWN = 8 };

static const char PROVIDER[] = "GfxpackExecutionProvider";
static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (!status) return;
    fprintf(stderr, "error: %s\n", ort->GetErrorMessage(status));
    exit(1);
}

/* All that an application adds for gfxpack. */
static void use_gfxpack(OrtEnv *env, OrtSessionOptions *options, const char *library,
                        const char *device) {
    const OrtEpDevice *const *devices;
    size_t count;
    const char *key = "device";
    check(ort->RegisterExecutionProviderLibrary(env, PROVIDER, library));
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (strcmp(ort->EpDevice_EpName(devices[i]), PROVIDER) == 0)
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, &key,
                                                                &device, 1));
}

static size_t floats_of(OrtValue *value, float **data) {
    size_t bytes;
    check(ort->GetTensorSizeInBytes(value, &bytes));
    check(ort->GetTensorMutableData(value, (void **)data));
    return bytes / sizeof(float);
}

static OrtValue *make_input(const OrtSession *session, OrtAllocator *allocator) {
    OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *tensor;
    int64_t shape[MAX_RANK];
    size_t rank;
    check(ort->SessionGetInputTypeInfo(session, 0, &type));
    check(ort->CastTypeInfoToTensorInfo(type, &tensor));
    check(ort->GetDimensionsCount(tensor, &rank));
    if (rank > MAX_RANK) check(ort->CreateStatus(ORT_FAIL, "the input has too many axes."));
    check(ort->GetDimensions(tensor, shape, MAX_RANK));
    ort->ReleaseTypeInfo(type);
    for (size_t axis = 0; axis < rank; axis++)
        if (shape[axis] < 0) shape[axis] = 1;

    OrtValue *input;
    float *data;
    check(ort->CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                      &input));
    for (size_t i = 0, count = floats_of(input, &data); i < count; i++)
        data[i] = 1;
    return input;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s PROVIDER_LIBRARY MODEL.ctx.onnx DEVICE\n", argv[0]);
        return 2;
    }
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
    check(ort->CreateSessionOptions(&options));
    use_gfxpack(env, options, argv[1], argv[3]);
    check(ort->CreateSession(env, argv[2], options, &session));

    OrtAllocator *allocator;
    char *input_name, *output_name;
    check(ort->GetAllocatorWithDefaultOptions(&allocator));
    check(ort->SessionGetInputName(session, 0, allocator, &input_name));
    check(ort->SessionGetOutputName(session, 0, allocator, &output_name));
    OrtValue *input = make_input(session, allocator), *output = NULL;
    check(ort->Run(session, NULL, (const char *const *)&input_name, (const OrtValue *const *)&input,
                   1, (const char *const *)&output_name, 1, &output));

    float *data;
    printf("%s:", output_name);
    for (size_t i = 0, count = floats_of(output, &data); i < count && i < MAX_SHOWN; i++)
        printf(" %g", data[i]);
    printf("\n");

    ort->ReleaseValue(output);
    ort->ReleaseValue(input);
    check(ort->AllocatorFree(allocator, input_name));
    check(ort->AllocatorFree(allocator, output_name));
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseEnv(env);
    return 0;
}
