// Allocating, copying and filling.
#include "capture.h"
#include "handles.h"
#include "lock.h"

typedef enum { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, ANY_WAY } Direction;

static Status allocate(const char *call, MemoryKind kind, void **memory, size_t bytes) {
    HOLD_LOCK;
    TRY(require(memory));
    *memory = NULL;
    TRY(refuse_during_capture(call));
    if (!bytes) return SUCCESS;
    Allocation *allocation;
    TRY(create_allocation(kind, bytes, &allocation));
    *memory = (void *)(uintptr_t)allocation->address;
    return SUCCESS;
}

static Status release(const char *call, MemoryKind kind, void *memory) {
    HOLD_LOCK;
    if (!memory) return SUCCESS;
    TRY(refuse_during_capture(call));
    Allocation *allocation = find_allocation((uintptr_t)memory, 1);
    if (!allocation || allocation->address != (uintptr_t)memory || allocation->kind != kind)
        return fail(INVALID_VALUE, "%s was given an address that is not its to free", call);
    finish_operations(NULL); // Freeing waits for the device.
    destroy_allocation(allocation);
    return SUCCESS;
}

EXPORTED Status hipMalloc(void **memory, size_t bytes) {
    return allocate("hipMalloc", DEVICE_MEMORY, memory, bytes);
}

// Pinned memory is mapped and coherent whatever the flags.
EXPORTED Status hipHostMalloc(void **memory, size_t bytes, UNUSED unsigned flags) {
    return allocate("hipHostMalloc", PINNED_MEMORY, memory, bytes);
}

EXPORTED Status hipFree(void *memory) {
    return release("hipFree", DEVICE_MEMORY, memory);
}
EXPORTED Status hipHostFree(void *memory) {
    return release("hipHostFree", PINNED_MEMORY, memory);
}

EXPORTED Status hipHostGetDevicePointer(void **device, void *host, unsigned flags) {
    HOLD_LOCK;
    TRY(require(device));
    if (flags || !find_pinned((uintptr_t)host))
        return fail(INVALID_VALUE, "hipHostGetDevicePointer takes pinned memory, and no flags");
    *device = host;
    return SUCCESS;
}

static Status check_end(uint64_t address, uint64_t bytes, const char *verb, bool is_device) {
    Allocation *allocation;
    if (is_device) return find_range(address, bytes, verb, &allocation);
    if (!is_device_address(address)) return SUCCESS;
    return fail(INVALID_VALUE, "a copy %s device memory where it names the host's", verb);
}

static Status check_command(const Command *command, Direction direction) {
    if ((unsigned)direction > ANY_WAY)
        return fail(INVALID_VALUE, "unknown direction %d for a copy", (int)direction);
    if (direction == ANY_WAY) return SUCCESS;
    TRY(check_end(command->to, command->bytes, "writes", direction & HOST_TO_DEVICE));
    if (command->kind == FILL) return SUCCESS;
    return check_end(command->from, command->bytes, "reads", direction & DEVICE_TO_HOST);
}

static Status submit(Command command, Direction direction, void *stream_handle) {
    HOLD_LOCK;
    Stream *stream;
    TRY(find_stream(stream_handle, &stream));
    if (!command.bytes) return SUCCESS;
    TRY(check_command(&command, direction));
    return enqueue(stream, &command);
}

static Status submit_and_wait(Command command, Direction direction) {
    HOLD_LOCK;
    Stream *stream;
    TRY(break_all_captures());
    TRY(find_stream(NULL, &stream));
    if (!command.bytes) return SUCCESS;
    TRY(check_command(&command, direction));
    TRY(enqueue(stream, &command));
    // Work within the device stays on the null stream: the host does not wait for it.
    if (!is_device_address(command.to) ||
        (command.kind == COPY && !is_device_address(command.from)))
        finish_operations(&stream->clock);
    return SUCCESS;
}

static Command copy(void *to, const void *from, size_t bytes) {
    return (Command){.kind = COPY, .to = (uintptr_t)to, .from = (uintptr_t)from, .bytes = bytes};
}

static Command fill_words(void *to, uint32_t pattern, size_t bytes) {
    return (Command){.kind = FILL, .to = (uintptr_t)to, .pattern = pattern, .bytes = bytes};
}

static Command fill_bytes(void *to, int value, size_t bytes) {
    return fill_words(to, (uint8_t)value * 0x01010101u, bytes);
}

EXPORTED Status hipMemcpy(void *to, const void *from, size_t bytes, Direction direction) {
    return submit_and_wait(copy(to, from, bytes), direction);
}

EXPORTED Status hipMemcpyHtoD(void *to, const void *from, size_t bytes) {
    return submit_and_wait(copy(to, from, bytes), HOST_TO_DEVICE);
}

EXPORTED Status hipMemcpyDtoH(void *to, void *from, size_t bytes) {
    return submit_and_wait(copy(to, from, bytes), DEVICE_TO_HOST);
}

EXPORTED Status hipMemcpyDtoD(void *to, void *from, size_t bytes) {
    return submit_and_wait(copy(to, from, bytes), DEVICE_TO_DEVICE);
}

EXPORTED Status hipMemcpyAsync(void *to, const void *from, size_t bytes, Direction direction,
                               void *stream) {
    return submit(copy(to, from, bytes), direction, stream);
}

EXPORTED Status hipMemcpyHtoDAsync(void *to, const void *from, size_t bytes, void *stream) {
    return submit(copy(to, from, bytes), HOST_TO_DEVICE, stream);
}

EXPORTED Status hipMemcpyDtoHAsync(void *to, void *from, size_t bytes, void *stream) {
    return submit(copy(to, from, bytes), DEVICE_TO_HOST, stream);
}

EXPORTED Status hipMemcpyDtoDAsync(void *to, void *from, size_t bytes, void *stream) {
    return submit(copy(to, from, bytes), DEVICE_TO_DEVICE, stream);
}

EXPORTED Status hipMemset(void *to, int value, size_t bytes) {
    return submit_and_wait(fill_bytes(to, value, bytes), HOST_TO_DEVICE);
}

EXPORTED Status hipMemsetAsync(void *to, int value, size_t bytes, void *stream) {
    return submit(fill_bytes(to, value, bytes), HOST_TO_DEVICE, stream);
}

EXPORTED Status hipMemsetD8Async(void *to, unsigned char value, size_t bytes, void *stream) {
    return submit(fill_bytes(to, value, bytes), HOST_TO_DEVICE, stream);
}

EXPORTED Status hipMemsetD32Async(void *to, int value, size_t words, void *stream) {
    size_t bytes = MIN(words, SIZE_MAX / 4) * 4;
    return submit(fill_words(to, (uint32_t)value, bytes), HOST_TO_DEVICE, stream);
}
