/* Runs one EPContext node, which is one entry point of a bundle. */
#include "provider.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const size_t UNUSED = SIZE_MAX;

typedef struct {
    ort_compute_info calls;
    shared_bundle *bundle;
    const gfxpack_entry *entry;
    size_t input_count, output_count;
    atomic_bool has_run; /* Then the types of its outputs are known to be right. */
    /* For each input and then each output, its place in the fused node. ONNX Runtime may reorder
     * them, merge equal inputs, and drop outputs that nothing reads. */
    size_t places[];
} partition;

/* ---- Workers ---- */

void worker_destroy(worker *self) {
    gfxpack_context_destroy(self->context);
    free(self->tensors);
    free(self->scratch);
    free(self);
}

static worker *borrow_worker(shared_bundle *bundle) {
    monitor_enter(&bundle->lock);
    worker *found = bundle->idle;
    if (found) bundle->idle = found->next;
    monitor_leave(&bundle->lock);
    return found ? found : calloc(1, sizeof *found);
}

static void return_worker(shared_bundle *bundle, worker *borrowed) {
    monitor_enter(&bundle->lock);
    borrowed->next = bundle->idle;
    bundle->idle = borrowed;
    monitor_leave(&bundle->lock);
}

static gfxpack_status reserve_tensors(worker *self, size_t count, gfxpack_error *error) {
    if (count <= self->tensor_count) return GFXPACK_OK;
    free(self->tensors);
    self->tensors = calloc(count, sizeof *self->tensors);
    self->tensor_count = self->tensors ? count : 0;
    return self->tensors ? GFXPACK_OK : error_no_memory(error);
}

static gfxpack_status reserve_scratch(worker *self, uint64_t bytes, gfxpack_error *error) {
    if (bytes <= self->scratch_bytes) return GFXPACK_OK;
    free(self->scratch);
    self->scratch = malloc((size_t)bytes);
    self->scratch_bytes = self->scratch ? bytes : 0;
    return self->scratch ? GFXPACK_OK : error_no_memory(error);
}

/* ---- Running ---- */

static gfxpack_status read_shape(const ort_shape *shape, gfxpack_tensor *tensor,
                                 gfxpack_error *error) {
    int type;
    size_t rank;
    TRY_ORT(GetTensorElementType(shape, &type));
    TRY_ORT(GetDimensionsCount(shape, &rank));
    if (rank > GFXPACK_MAX_RANK)
        return error_set(error, GFXPACK_BAD_TENSOR, "an input has more than %d axes.",
                         GFXPACK_MAX_RANK);
    tensor->dtype = (gfxpack_dtype)type;
    tensor->rank = (uint32_t)rank;
    return from_ort(ort.GetDimensions(shape, tensor->shape, rank), error);
}

static gfxpack_status describe_value(const ort_value *value, gfxpack_tensor *tensor,
                                     gfxpack_error *error) {
    ort_shape *shape;
    TRY_ORT(GetTensorTypeAndShape(value, &shape));
    gfxpack_status status = read_shape(shape, tensor, error);
    ort.ReleaseTensorTypeAndShapeInfo(shape);
    return status;
}

static gfxpack_status read_input(const ort_kernel *kernel, size_t place, gfxpack_tensor *tensor,
                                 gfxpack_error *error) {
    const ort_value *value;
    const void *data;
    size_t bytes;
    TRY_ORT(KernelContext_GetInput(kernel, place, &value));
    if (!value) return error_set(error, GFXPACK_BAD_TENSOR, "an input is missing.");
    TRY_ORT(GetTensorSizeInBytes(value, &bytes));
    TRY_ORT(GetTensorData(value, &data));
    tensor->data = (void *)data;
    tensor->bytes = bytes;
    return describe_value(value, tensor, error);
}

static uint64_t dense_bytes(const gfxpack_tensor *tensor) {
    uint64_t bytes = gfxpack_dtype_bytes(tensor->dtype);
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        bytes *= (uint64_t)tensor->shape[axis];
    return bytes;
}

/* ONNX Runtime allocates by the type that the ONNX file declares. Asking for that type costs an
 * allocation, so later runs check only the size. */
static gfxpack_status claim_output(const partition *self, ort_kernel *kernel, size_t place,
                                   const gfxpack_tensor *tensor, void **data,
                                   gfxpack_error *error) {
    ort_value *value;
    size_t bytes = 0;
    gfxpack_tensor declared = *tensor;
    TRY_ORT(KernelContext_GetOutput(kernel, place, tensor->shape, tensor->rank, &value));
    if (value) TRY_ORT(GetTensorSizeInBytes(value, &bytes));
    if (value && !self->has_run) TRY(describe_value(value, &declared, error));
    if (!value || declared.dtype != tensor->dtype || bytes != dense_bytes(tensor))
        return error_set(error, GFXPACK_BAD_TENSOR,
                         "the ONNX file and the bundle disagree about the type of an output.");
    return from_ort(ort.GetTensorMutableData(value, data), error);
}

static bool has_data_size(const gfxpack_tensor *tensor) {
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] < 0) return true;
    return false;
}

/* ONNX Runtime must be told an output's shape before it gives memory. Where the data decides that,
 * the run writes to scratch memory. */
static gfxpack_status place_outputs(const partition *self, worker *own, ort_kernel *kernel,
                                    gfxpack_error *error) {
    gfxpack_tensor *outputs = own->tensors + self->input_count;
    const size_t *places = self->places + self->input_count;
    uint64_t needed = 0, used = 0;
    for (size_t i = 0; i < self->output_count; i++)
        if (places[i] == UNUSED || has_data_size(&outputs[i])) needed += outputs[i].bytes + 1;
    TRY(reserve_scratch(own, needed, error));
    for (size_t i = 0; i < self->output_count; i++) {
        if (places[i] == UNUSED || has_data_size(&outputs[i])) {
            outputs[i].data = own->scratch + used;
            used += outputs[i].bytes + 1;
        } else {
            TRY(claim_output(self, kernel, places[i], &outputs[i], &outputs[i].data, error));
        }
    }
    return GFXPACK_OK;
}

static gfxpack_status deliver_outputs(const partition *self, const worker *own, ort_kernel *kernel,
                                      gfxpack_error *error) {
    for (size_t i = self->input_count; i < self->input_count + self->output_count; i++) {
        const gfxpack_tensor *output = &own->tensors[i];
        bool is_in_scratch = (uintptr_t)output->data - (uintptr_t)own->scratch < own->scratch_bytes;
        if (!is_in_scratch || self->places[i] == UNUSED) continue;
        void *data;
        TRY(claim_output(self, kernel, self->places[i], output, &data, error));
        if (dense_bytes(output)) memcpy(data, output->data, (size_t)dense_bytes(output));
    }
    return GFXPACK_OK;
}

static gfxpack_status run(const partition *self, worker *own, ort_kernel *kernel,
                          gfxpack_error *error) {
    if (!own) return error_no_memory(error);
    if (!own->context) TRY(gfxpack_context_create(self->bundle->model, &own->context, error));
    TRY(reserve_tensors(own, self->input_count + self->output_count, error));
    gfxpack_tensor *inputs = own->tensors, *outputs = inputs + self->input_count;
    for (size_t i = 0; i < self->input_count; i++)
        TRY(read_input(kernel, self->places[i], &inputs[i], error));
    TRY(gfxpack_describe_outputs(own->context, self->entry, inputs, self->input_count, outputs,
                                 self->output_count, error));
    TRY(place_outputs(self, own, kernel, error));
    TRY(gfxpack_run(own->context, self->entry, inputs, self->input_count, outputs,
                    self->output_count, error));
    return deliver_outputs(self, own, kernel, error);
}

static ort_status *compute(void *node, void *state, ort_kernel *kernel) {
    partition *self = node;
    gfxpack_error error;
    worker *own = borrow_worker(self->bundle);
    gfxpack_status status = run(self, own, kernel, &error);
    if (!status && !self->has_run) self->has_run = true;
    if (own) return_worker(self->bundle, own);
    return to_ort(status, &error);
}

static ort_status *create_state(void *self, void *context, void **state) {
    *state = self;
    return NULL;
}

static void release_state(void *self, void *state) {}

/* ---- Matching the node to the entry point ---- */

typedef struct {
    ort_status *(*count)(const ort_node *, size_t *);
    ort_status *(*list)(const ort_node *, const ort_value_info **, size_t);
} port_calls;

/* An optional port that a node leaves out is NULL. */
static gfxpack_status find_place(const ort_value_info *port, const ort_value_info **fused,
                                 size_t count, size_t *place, gfxpack_error *error) {
    const char *wanted, *name;
    *place = UNUSED;
    if (!port) return GFXPACK_OK;
    TRY_ORT(GetValueInfoName(port, &wanted));
    for (size_t i = 0; i < count && *place == UNUSED; i++) {
        if (!fused[i]) continue;
        TRY_ORT(GetValueInfoName(fused[i], &name));
        if (strcmp(name, wanted) == 0) *place = i;
    }
    return GFXPACK_OK;
}

static gfxpack_status mismatch(gfxpack_error *error) {
    return error_set(error, GFXPACK_BAD_ARGUMENT,
                     "an EPContext node lacks the inputs and outputs of its bundle; write the "
                     "model again with 'gfxpack build --ep-context'.");
}

static gfxpack_status find_places(port_calls ports, const ort_node *node, const ort_node *fused,
                                  size_t expected, size_t *places, gfxpack_error *error) {
    size_t count, fused_count;
    TRY(from_ort(ports.count(node, &count), error));
    TRY(from_ort(ports.count(fused, &fused_count), error));
    if (count != expected) return mismatch(error);
    const ort_value_info **own = calloc(count + fused_count + 1, sizeof *own);
    if (!own) return error_no_memory(error);
    gfxpack_status status = from_ort(ports.list(node, own, count), error);
    if (!status) status = from_ort(ports.list(fused, own + count, fused_count), error);
    for (size_t i = 0; i < count && !status; i++)
        status = find_place(own[i], own + count, fused_count, &places[i], error);
    free(own);
    return status;
}

gfxpack_status partition_create(shared_bundle *bundle, const gfxpack_entry *entry,
                                const ort_node *node, const ort_node *fused,
                                ort_compute_info **result, gfxpack_error *error) {
    size_t inputs = 0, outputs = 0;
    while (gfxpack_entry_input(entry, inputs))
        inputs++;
    while (gfxpack_entry_output(entry, outputs))
        outputs++;
    partition *self = malloc(sizeof *self + (inputs + outputs) * sizeof *self->places);
    if (!self) return error_no_memory(error);
    *self = (partition){{OLDEST_ORT_API, create_state, compute, release_state},
                        bundle,
                        entry,
                        inputs,
                        outputs,
                        false};
    *result = &self->calls;
    TRY(find_places((port_calls){ort.Node_GetNumInputs, ort.Node_GetInputs}, node, fused, inputs,
                    self->places, error));
    for (size_t i = 0; i < inputs; i++)
        if (self->places[i] == UNUSED) return mismatch(error);
    return find_places((port_calls){ort.Node_GetNumOutputs, ort.Node_GetOutputs}, node, fused,
                       outputs, self->places + inputs, error);
}
