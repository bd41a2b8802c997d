/* A hardware queue: its ring of packets, its doorbell, and the fences between host and GPU.
 *
 * Packets acquire and release for the GPU alone, which leaves its L2 cache be. The first after each
 * doorbell also acquires what the host wrote, and the barrier of a wait releases to the host. */
#ifndef _WIN32
#define _POSIX_C_SOURCE 200809L

#include "hsa_device.h"

#include <string.h>
#include <time.h>

enum { RING_PACKETS = 4096, ROOM_NAP_NS = 100000, FAULT_CHECKS_PER_SECOND = 20 };

static void on_queue_error(int status, hsa_ring *ring, void *device) {
    (void)ring;
    const char *text = "unknown error";
    hsa.status_string(status, &text);
    if (status == HSA_NO_RESOURCES)
        hsa_note_fault(device, DRIVER_OUT_OF_MEMORY, "there is no room for a kernel's scratch");
    else
        hsa_note_fault(device, DRIVER_LAUNCH_FAILURE, "%.*s", (int)strcspn(text, "."), text);
}

/* HSA gives the queue scratch when a packet first needs some. The GPU reads whether it should take
 * times only when the queue is new. */
int queue_open(hsa_queue *queue, hsa_device *device) {
    if (queue->device) return 0;
    if (!queue->arena)
        TRY_CALL(hsa_allocate_pinned(device->argument_pool, ARENA_BYTES, (void **)&queue->arena));
    if (!queue->ring)
        TRY_CALL(hsa.create_queue(device->agent, RING_PACKETS, HSA_MANY_PRODUCERS, on_queue_error,
                                  device, UINT32_MAX, UINT32_MAX, &queue->ring));
    if (!queue->own_signal) TRY_CALL(hsa.create_signal(0, 0, NULL, &queue->own_signal));
    TRY_CALL(hsa.enable_times(queue->ring, true));
    queue->lock = (host_monitor)NEW_MONITOR;
    queue->device = device;
    return 0;
}

static aql_packet *slot_of(const hsa_queue *queue, uint64_t index) {
    return (aql_packet *)queue->ring->packets + (index & (queue->ring->size - 1));
}

/* The GPU may look at a slot at any time, and takes it as soon as the first word is valid. */
static void publish(aql_packet *slot, uint32_t first_word) {
    __atomic_store_n(&slot->first_word, first_word, __ATOMIC_RELEASE);
}

void queue_ring(hsa_queue *queue) {
    if (queue->rung == queue->written) return;
    hsa.set_write_index(queue->ring, queue->written);
    publish(slot_of(queue, queue->rung), queue->held_word);
    hsa.set_signal(queue->ring->doorbell, (int64_t)queue->written - 1);
    queue->rung = queue->written;
}

int queue_append(hsa_queue *queue, const aql_packet *packet) {
    const hsa_device *device = queue->device;
    /* Like HIP, this leaves one slot empty. */
    while (!device->fault &&
           queue->written - hsa.read_index(queue->ring) >= queue->ring->size - 1) {
        queue_ring(queue);
        nanosleep(&(struct timespec){0, ROOM_NAP_NS}, NULL);
    }
    TRY_CALL(device->fault);

    bool is_first = queue->written == queue->rung;
    uint32_t scope =
        is_first || device->always_acquires_system ? AQL_SYSTEM_SCOPE : AQL_AGENT_SCOPE;
    uint32_t word = packet->first_word | AQL_AFTER_ALL_EARLIER | scope << AQL_ACQUIRE_AT;
    aql_packet *slot = slot_of(queue, queue->written++);
    memcpy((char *)slot + sizeof word, (const char *)packet + sizeof word,
           sizeof *slot - sizeof word);
    if (is_first)
        queue->held_word = word;
    else
        publish(slot, word);
    return 0;
}

/* The read index says only that a packet has started, so it cannot tell when the arena is free. */
int queue_reserve(hsa_queue *queue, size_t bytes, char **room) {
    if (queue->finished != queue->written && bytes > ARENA_BYTES - queue->arena_used)
        TRY_CALL(queue_finish(queue, false));
    if (queue->finished == queue->written) queue->arena_used = 0;
    *room = queue->arena + queue->arena_used;
    queue->arena_used += bytes;
    return 0;
}

/* A queue that has faulted completes no signal, so the wait looks up now and then. */
static int await_signal(const hsa_device *device, hsa_handle signal) {
    uint64_t ticks = hsa.ticks_per_second / FAULT_CHECKS_PER_SECOND;
    while (!device->fault && hsa.await_signal(signal, HSA_LESS_THAN, 1, ticks, HSA_MAY_SLEEP) > 0) {
    }
    return device->fault;
}

static int await_barrier(hsa_queue *queue, hsa_handle signal, bool lets_go) {
    aql_packet barrier = {
        .barrier = {.header = AQL_BARRIER_AND | AQL_SYSTEM_SCOPE << AQL_RELEASE_AT,
                    .completion_signal = signal}};
    hsa.arm_signal(signal, 1);
    TRY_CALL(queue_append(queue, &barrier));
    queue_ring(queue);
    uint64_t end = queue->written;
    if (lets_go) monitor_leave(&queue->lock);
    int result = await_signal(queue->device, signal);
    if (lets_go) monitor_enter(&queue->lock);
    if (!result) RAISE_TO(queue->finished, end);
    return result;
}

/* Only a fault may fail this, since callers free memory after it. So a wait that gets no signal for
 * itself keeps the lock, and uses the queue's. */
int queue_finish(hsa_queue *queue, bool lets_go) {
    if (queue->finished == queue->written) return queue->device->fault;
    hsa_handle signal = queue->spare_count ? queue->spare_signals[--queue->spare_count] : 0;
    if (!signal && hsa.create_signal(0, 0, NULL, &signal) != 0)
        return await_barrier(queue, queue->own_signal, false);
    int result = await_barrier(queue, signal, lets_go);
    if (queue->spare_count < COUNT_OF(queue->spare_signals))
        queue->spare_signals[queue->spare_count++] = signal;
    else
        hsa.destroy_signal(signal);
    return result;
}

int queue_await(hsa_queue *queue) {
    monitor_enter(&queue->lock);
    int result = queue_finish(queue, true);
    monitor_leave(&queue->lock);
    return result;
}

void device_finish(hsa_device *device) {
    for (size_t i = 0; i < QUEUES_PER_DEVICE; i++)
        if (device->queues[i].device) queue_await(&device->queues[i]);
}
#endif
