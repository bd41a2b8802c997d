// The opaque values that HIP's calls hand out. None is used twice, so a stale one is always caught.
#pragma once

#include "../support/status.h"

typedef enum { STREAM, EVENT, MODULE, FUNCTION, GRAPH, EXECUTABLE_GRAPH } HandleKind;

Status open_handle(HandleKind kind, void *object, void **handle);
void close_handle(const void *handle);

// `object` is the address of a pointer to the kind's type.
Status look_up(HandleKind kind, const void *handle, void *object);

Status require(const void *pointer);
