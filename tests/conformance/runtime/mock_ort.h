/* A stand-in for ONNX Runtime with a model of one EPContext node. Its calls fail with the mock
 * driver's. ../provider has the tests with the real one. */
#include "gfxpack.h"

#include <stdbool.h>

enum { MAX_TEXT_BYTES = 8192, MAX_PORTS = 4, MAX_SETTINGS = 3 };
enum { SOURCE, PARTITION_NAME, NOTES, EP_CACHE_CONTEXT, ATTRIBUTES };

typedef struct {
    char data[MAX_TEXT_BYTES + 1]; /* With a NUL after it. */
    size_t bytes;
    bool is_absent;
} text;

typedef struct {
    const char *names[MAX_PORTS];
    size_t count;
} port_list;

typedef struct {
    port_list inputs, outputs;
} mock_node;

typedef struct {
    text attributes[ATTRIBUTES], model_path;
    text setting_names[MAX_SETTINGS], setting_values[MAX_SETTINGS];
    mock_node node, fused;
    gfxpack_dtype output_types[MAX_PORTS]; /* These and the tensors are in the order of `fused`. */

    gfxpack_tensor inputs[MAX_PORTS], outputs[MAX_PORTS];
    gfxpack_error logged;
    void *provider, *computing;
} mock_session;

void text_set(text *changed, const char *value);

/* For the tests' bundle "controller", with the build's id "build". */
void session_describe(mock_session *session, const char *bundle, const char *device);
/* A session that fails to open, or that the provider does not claim, is closed already. */
gfxpack_status session_open(mock_session *session, gfxpack_error *error);
/* The outputs last until the next run, or until the session is closed. */
gfxpack_status session_run(mock_session *session, gfxpack_error *error);
void session_close(mock_session *session);
