#define _POSIX_C_SOURCE 200809L

#include "mock_ort.h"

#include "mock_driver.h"
#include "provider/provider.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

ort_status *CreateEpFactories(const char *, const ort_api_base *, const ort_logger *,
                              ort_factory **, size_t, size_t *);

static const char *const ATTRIBUTE_NAMES[] = {"source", "partition_name", "notes",
                                              "ep_cache_context"};

/* Only one is in use at a time. */
static mock_session *current;
static ort_factory *factory;
static bool is_claimed;
static void *calls[512], *provider_calls[8];

/* Handles that the provider must release are on the heap, where the sanitizer keeps count. */
static void *copy_of(const void *data, size_t bytes) {
    void *copy;
    if (posix_memalign(&copy, sizeof copy, bytes)) abort();
    return data ? memcpy(copy, data, bytes) : copy;
}

static ort_status *CreateStatus(int code, const char *message) {
    return strdup(message);
}

#define MAY_FAIL()                                                                                 \
    if (mock_fails()) return CreateStatus(STATUS_FAIL, "the mock says no")

/* Defines a call that has one result, at its last parameter. */
#define GETTER(name, value, ...)                                                                   \
    static ort_status *name(__VA_ARGS__) {                                                         \
        MAY_FAIL();                                                                                \
        *result = (value);                                                                         \
        return NULL;                                                                               \
    }

typedef const gfxpack_tensor value;

GETTER(GetTensorData, of->data, value *of, void **result)
GETTER(GetTensorSizeInBytes, of->bytes, value *of, size_t *result)
GETTER(GetTensorTypeAndShape, copy_of(of, sizeof *of), value *of, ort_shape **result)
GETTER(GetTensorElementType, of->dtype, value *of, int *result)
GETTER(GetDimensionsCount, of->rank, value *of, size_t *result)
GETTER(GetValueInfoName, info, const char *info, const char **result)
GETTER(Graph_GetModelPath, current->model_path.data, void *graph, const char **result)
GETTER(Graph_GetNumNodes, 1, void *graph, size_t *result)
GETTER(Graph_GetParentNode, NULL, void *graph, void **result)
GETTER(Graph_GetNodes, &current->node, void *graph, mock_node **result, size_t room)
GETTER(Node_GetOperatorType, "EPContext", void *node, const char **result)
GETTER(Node_GetNumInputs, node->inputs.count, mock_node *node, size_t *result)
GETTER(Node_GetNumOutputs, node->outputs.count, mock_node *node, size_t *result)
GETTER(GetSessionOptionsConfigEntries, copy_of(NULL, 1), void *options, void **result)
GETTER(KernelContext_GetInput, place < current->fused.inputs.count ? &current->inputs[place] : NULL,
       void *kernel, size_t place, value **result)

static ort_status *GetDimensions(value *of, int64_t *sizes, size_t rank) {
    MAY_FAIL();
    memcpy(sizes, of->shape, rank * sizeof *sizes);
    return NULL;
}

static ort_status *KernelContext_GetOutput(void *kernel, size_t place, const int64_t *sizes,
                                           size_t rank, value **result) {
    MAY_FAIL();
    gfxpack_tensor *output = &current->outputs[place];
    assert(place < current->fused.outputs.count);
    *result = output;
    if (output->data) return NULL;
    *output = (gfxpack_tensor){.dtype = current->output_types[place], .rank = (uint32_t)rank};
    output->bytes = gfxpack_dtype_bytes(output->dtype);
    for (size_t axis = 0; axis < rank; axis++)
        output->bytes *= (uint64_t)(output->shape[axis] = sizes[axis]);
    output->data = copy_of(NULL, output->bytes);
    return NULL;
}

static ort_status *list_ports(const port_list *ports, const char **names, size_t room) {
    MAY_FAIL();
    assert(room == ports->count);
    memcpy(names, ports->names, room * sizeof *names);
    return NULL;
}

static ort_status *Node_GetInputs(const mock_node *node, const char **names, size_t room) {
    return list_ports(&node->inputs, names, room);
}

static ort_status *Node_GetOutputs(const mock_node *node, const char **names, size_t room) {
    return list_ports(&node->outputs, names, room);
}

static ort_status *Node_GetAttributeByName(void *node, const char *name, text **result) {
    MAY_FAIL();
    *result = NULL;
    for (size_t i = 0; i < ATTRIBUTES; i++)
        if (strcmp(name, ATTRIBUTE_NAMES[i]) == 0 && !current->attributes[i].is_absent)
            *result = &current->attributes[i];
    return NULL;
}

/* Like the real one, it writes no NUL, and gives the length even of a text that does not fit. */
static ort_status *ReadOpAttr(const text *from, int type, void *to, size_t room, size_t *bytes) {
    MAY_FAIL();
    if ((*bytes = from->bytes) > room) return CreateStatus(STATUS_INVALID_ARGUMENT, "too small");
    memcpy(to, from->data, from->bytes);
    return NULL;
}

static void GetKeyValuePairs(void *pairs, const char ***keys, const char ***values, size_t *count) {
    static const char *names[MAX_SETTINGS], *texts[MAX_SETTINGS];
    *keys = names, *values = texts, *count = 0;
    for (size_t i = 0; i < MAX_SETTINGS; i++) {
        names[*count] = current->setting_names[i].data;
        texts[*count] = current->setting_values[i].data;
        *count += !current->setting_values[i].is_absent;
    }
}

static ort_status *Logger_LogMessage(void *logger, int level, const char *message, const char *file,
                                     int line, const char *function) {
    MAY_FAIL();
    error_set(&current->logged, GFXPACK_OK, "%s", message);
    return NULL;
}

static ort_status *EpGraphSupportInfo_AddNodesToFuse(void *support, void *nodes, size_t count,
                                                     void *options) {
    MAY_FAIL();
    is_claimed = true;
    return NULL;
}

static const char *GetErrorMessage(const char *status) {
    return status;
}

static const void *GetEpApi(void) {
    return provider_calls;
}

static const void *GetApi(uint32_t version) {
    return calls;
}

#define GetTensorMutableData GetTensorData
#define ReleaseStatus free
#define ReleaseTensorTypeAndShapeInfo free
#define ReleaseKeyValuePairs free
#define HardwareDevice_Type abort
#define CreateEpDevice abort
#define LIST(name, place, result, parameters) table[place] = name;

static void register_provider(void) {
    void **table = calls;
    ORT_CALLS(LIST)
    table = provider_calls;
    ORT_EP_CALLS(LIST)
    CreateEpFactories(PROVIDER_NAME, &(ort_api_base){GetApi}, NULL, &factory, 1, &(size_t){0});
}

static gfxpack_status take_status(ort_status *status, gfxpack_error *error) {
    if (status) error_set(error, GFXPACK_OK, "%s", GetErrorMessage(status));
    free(status);
    return status ? GFXPACK_BAD_ARGUMENT : GFXPACK_OK;
}

void text_set(text *changed, const char *value) {
    changed->is_absent = !value;
    changed->bytes = strlen(strcpy(changed->data, value ? value : ""));
}

void session_describe(mock_session *session, const char *bundle, const char *device) {
    const char *attributes[] = {PROVIDER_NAME, "main", "build", bundle};
    const char *settings[][2] = {{"ep.gfxpackexecutionprovider.device", device},
                                 {"ep.gfxpackexecutionprovider.trusted_keys", NULL},
                                 {"ep.context_file_path", NULL}};
    for (size_t i = 0; i < ATTRIBUTES; i++)
        text_set(&session->attributes[i], attributes[i]);
    for (size_t i = 0; i < MAX_SETTINGS; i++) {
        text_set(&session->setting_names[i], settings[i][0]);
        text_set(&session->setting_values[i], settings[i][1]);
    }
    text_set(&session->model_path, "model.onnx");
    session->node = (mock_node){{{"x", "count", "twice"}, 3}, {{"doubled", "rest", "turns"}, 3}};
    /* ONNX Runtime may reorder ports, and drop an output. */
    session->fused = (mock_node){session->node.inputs, {{"rest", "doubled"}, 2}};
    session->output_types[0] = session->output_types[1] = GFXPACK_INT32;
}

static gfxpack_status compile(mock_session *session, gfxpack_error *error) {
    TRY(take_status(factory->CreateEp(factory, NULL, NULL, 0, NULL, NULL, &session->provider),
                    error));
    ort_ep *provider = session->provider;
    is_claimed = false;
    TRY(take_status(provider->GetCapability(provider, session, NULL), error));
    if (!is_claimed) return error_set(error, GFXPACK_UNSUPPORTED, "no provider takes the node.");
    const void *graph = session, *fused = &session->fused;
    ort_compute_info **result = (ort_compute_info **)&session->computing;
    return take_status(provider->Compile(provider, &graph, &fused, 1, result, NULL), error);
}

gfxpack_status session_open(mock_session *session, gfxpack_error *error) {
    if (!factory) register_provider();
    current = session;
    gfxpack_status status = compile(session, error);
    if (status) session_close(session);
    return status;
}

static void free_outputs(mock_session *session) {
    for (size_t i = 0; i < MAX_PORTS; i++) {
        free(session->outputs[i].data);
        session->outputs[i].data = NULL;
    }
}

gfxpack_status session_run(mock_session *session, gfxpack_error *error) {
    ort_compute_info *node = session->computing;
    free_outputs(session);
    return take_status(node->Compute(node, node, session), error);
}

void session_close(mock_session *session) {
    ort_ep *provider = session->provider;
    if (session->computing)
        provider->ReleaseNodeComputeInfos(provider, (ort_compute_info **)&session->computing, 1);
    if (provider) factory->ReleaseEp(factory, provider);
    session->provider = NULL;
    free_outputs(session);
}
