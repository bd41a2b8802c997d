/* What the parts of the HSA driver share. Like HIP's, its state is the process's, and lasts as
 * long. Functions that return int return 0, a DRIVER_ error, one of those below, or HSA's own
 * status. */
#ifndef GFXPACK_HSA_DEVICE_H
#define GFXPACK_HSA_DEVICE_H

#include "../../common/aql.h"
#include "../../common/host_threads.h"
#include "driver.h"
#include "hsa_calls.h"

#include <stdatomic.h>

enum { NOT_OUR_STREAM = 400, BAD_GRID, NO_TRANSFER_KERNEL, OTHER_LIBRARY };

/* A GPU has few hardware queues, for all processes together. HIP too takes four. */
enum { QUEUES_PER_DEVICE = 4, ARENA_BYTES = 4 << 20 };

typedef struct {
    HSA_CALLS(DECLARE_VENDOR_CALL)
    uint64_t ticks_per_second;
} hsa_library;
extern hsa_library hsa;

typedef struct {
    uint64_t descriptor;
    uint32_t argument_bytes, lds_bytes, scratch_bytes;
} hsa_kernel;

typedef struct hsa_device hsa_device;

/* Each packet waits for all that are before it. The lock guards every field but `streams`. */
typedef struct {
    host_monitor lock;
    hsa_device *_Atomic device; /* NULL until it is open. */
    hsa_ring *ring;
    unsigned streams;                         /* How many use it. */
    _Atomic uint64_t written, rung, finished; /* Numbers of packets, as far as the host knows. */
    uint32_t held_word; /* The first word of the first packet that is not rung. */
    char *arena;        /* Pinned, for arguments and for copies of pageable memory. */
    size_t arena_used;
    hsa_handle own_signal; /* For a wait that can get no other. */
    hsa_handle spare_signals[8];
    size_t spare_count;
} hsa_queue;

struct hsa_device {
    hsa_handle agent;
    hsa_handle device_pool, argument_pool, coherent_pool, cached_pool;
    bool is_integrated, always_acquires_system;
    hsa_kernel transfer;
    void *transfer_image; /* Once the kernel is loaded. HSA may read it at any time. */
    hsa_queue queues[QUEUES_PER_DEVICE];
    atomic_int fault; /* As in HIP, nothing works after one. */
    char fault_text[256];
};

/* Guards what is set up at first use, and the list of streams. */
extern host_monitor hsa_lock;
extern _Thread_local hsa_device *hsa_current;

/* Passes a failure up, from a function that owns nothing. */
#define TRY_CALL(call)                                                                             \
    do {                                                                                           \
        int result_ = (call);                                                                      \
        if (result_) return result_;                                                               \
    } while (0)

/* hsa.c */
int hsa_allocate_pinned(hsa_handle pool, size_t bytes, void **memory);
int hsa_allocate_on_device(void **memory, size_t bytes);
int hsa_release(void *memory);
void hsa_note_fault(hsa_device *device, int result, const char *format, ...) FORMATS(3);

/* hsa_queue.c */
int queue_open(hsa_queue *queue, hsa_device *device);
/* These four need the queue's lock. The GPU sees no packet until the doorbell is rung. */
int queue_append(hsa_queue *queue, const aql_packet *packet);
void queue_ring(hsa_queue *queue);
/* Room in the arena for the packet that is appended next. This may wait for earlier ones. */
int queue_reserve(hsa_queue *queue, size_t bytes, char **room);
/* Waits for all packets, and shows the host what they wrote. Others may append meanwhile, if the
 * caller `lets_go` of the lock. */
int queue_finish(hsa_queue *queue, bool lets_go);

/* These take the locks themselves. */
int queue_await(hsa_queue *queue);
void device_finish(hsa_device *device);

/* hsa_stream.c */
void hsa_bind_streams(driver *gpu);

#endif
