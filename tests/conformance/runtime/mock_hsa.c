/* HSA's side of the mock driver, with one GPU. It takes packets as late as a GPU may: only while
 * the host waits for a signal. So the sanitizer sees memory that is freed with work under way. */
#define _POSIX_C_SOURCE 200809L

#include "common/aql.h"
#include "common/macros.h"
#include "kernels.h"
#include "mock_driver.h"
#include "runtime/drivers/hsa_calls.h"
#include "runtime/drivers/hsa_transfer.h"

#include <assert.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE(name, symbol, result, parameters) result symbol parameters;
HSA_CALLS(DECLARE)

enum { CPU = 1, GPU, MAX_QUEUES = 4, RING_PACKETS = 4096, ARGUMENT_BYTES = 4 << 20 };
enum { TRANSFER = 1, ADD, LOOK_UP, APPEND };
static const char *const SYMBOLS[] = {"", "transfer.kd", "add.kd", "look_up.kd", "append.kd"};

typedef struct {
    hsa_ring ring;
    aql_packet packets[RING_PACKETS];
    int64_t doorbell, taken;
} queue;

/* What the driver keeps for good is not on the heap, where it would pass for a leak. */
static queue queues[MAX_QUEUES];
static char arguments[MAX_QUEUES][ARGUMENT_BYTES];
static bool has_owner[MAX_QUEUES];
static int64_t signals[64];
static size_t queue_count, signal_count;

typedef struct {
    void *start;
    size_t bytes;
} allocation;

static allocation allocations[256];
static bool has_handler;

#define MAY_FAIL()                                                                                 \
    if (mock_fails()) return HSA_NO_RESOURCES

static void dispatch(const aql_dispatch *packet) {
    if (packet->descriptor_address == TRANSFER) {
        const transfer_arguments *move = (void *)packet->kernarg_address;
        if (move->from) memmove(move->to, move->from, move->bytes);
        for (size_t i = 0; !move->from && i < move->bytes; i++)
            move->to[i] = (char)(move->word >> i % 4 * 8);
        return;
    }
    void (*bodies[])(int *, int *, int *, int *) = {[ADD] = add, look_up, append};
    int **at = (void *)packet->kernarg_address;
    for (ELEMENT = 0; ELEMENT < (int)packet->threads[0]; ELEMENT++)
        bodies[packet->descriptor_address](at[0], at[1], at[2], at[3]);
}

int64_t hsa_signal_wait_scacquire(hsa_handle signal, int condition, int64_t value, uint64_t ticks,
                                  int manner) {
    for (size_t i = 0; i < queue_count && ticks; i++)
        while (*(int64_t *)signal >= value && queues[i].taken <= queues[i].doorbell) {
            aql_dispatch *packet = &queues[i].packets[queues[i].taken++ % RING_PACKETS].dispatch;
            if ((packet->header & AQL_TYPE) == AQL_DISPATCH) dispatch(packet);
            if (packet->completion_signal) --*(int64_t *)packet->completion_signal;
        }
    assert(!ticks || *(int64_t *)signal < value); /* Else the wait would never end. */
    return *(int64_t *)signal;
}

int hsa_init(void) {
    return mock_fails() ? HSA_FAILED : 0;
}

int hsa_status_string(int status, const char **text) {
    *text = "the mock says no";
    return 0;
}

int hsa_system_get_info(int attribute, void *value) {
    MAY_FAIL();
    *(uint64_t *)value = 1000;
    return 0;
}

int hsa_amd_register_system_event_handler(hsa_event_handler handler, void *user) {
    MAY_FAIL();
    assert(!has_handler);
    has_handler = true;
    return 0;
}

int hsa_iterate_agents(hsa_visitor visit, void *user) {
    MAY_FAIL();
    int result = visit(CPU, user);
    return result ? result : visit(GPU, user);
}

int hsa_agent_get_info(hsa_handle agent, int attribute, void *value) {
    MAY_FAIL();
    switch (attribute) {
    case HSA_AGENT_TYPE: *(int *)value = agent == GPU ? HSA_GPU : 0; break;
    case HSA_AGENT_PROFILE: *(int *)value = 0; break;
    case HSA_AGENT_NEAREST_CPU: *(hsa_handle *)value = CPU; break;
    case HSA_AGENT_MEMORY: *(uint8_t *)value = (mock.integrated_devices & 1) << HSA_IS_APU; break;
    default: strncpy(value, mock.processors[0], HSA_NAME_BYTES);
    }
    return 0;
}

/* A pool's handle is its flags. */
int hsa_amd_agent_iterate_memory_pools(hsa_handle agent, hsa_visitor visit, void *user) {
    MAY_FAIL();
    int result = 0;
    for (hsa_handle pool = HSA_FOR_ARGUMENTS; pool <= HSA_COARSE_GRAINED && !result; pool *= 2)
        result = visit(pool, user);
    return result;
}

int hsa_amd_memory_pool_get_info(hsa_handle pool, int attribute, void *value) {
    MAY_FAIL();
    *(int *)value = attribute == HSA_POOL_SEGMENT ? HSA_GLOBAL_SEGMENT : (int)pool;
    return 0;
}

/* NULL finds a free place. */
static allocation *find_allocation(const void *memory) {
    for (allocation *each = allocations; each < allocations + COUNT_OF(allocations); each++)
        if (memory == each->start || (uintptr_t)memory - (uintptr_t)each->start < each->bytes)
            return each;
    return NULL;
}

int hsa_amd_memory_pool_allocate(hsa_handle pool, size_t bytes, uint32_t flags, void **memory) {
    MAY_FAIL();
    if (pool == HSA_FOR_ARGUMENTS) {
        bool *place = memchr(has_owner, false, sizeof has_owner);
        assert(place && bytes <= ARGUMENT_BYTES);
        *place = true;
        *memory = arguments[place - has_owner];
        return 0;
    }
    if (posix_memalign(memory, 256, bytes)) return HSA_NO_RESOURCES;
    *find_allocation(NULL) = (allocation){*memory, bytes};
    return 0;
}

int hsa_amd_memory_pool_free(void *memory) {
    size_t index = ((uintptr_t)memory - (uintptr_t)arguments) / ARGUMENT_BYTES;
    if (index < MAX_QUEUES) return has_owner[index] = false;
    *find_allocation(memory) = (allocation){0};
    free(memory);
    return 0;
}

int hsa_amd_agents_allow_access(uint32_t count, const hsa_handle *agents, const uint32_t *flags,
                                const void *memory) {
    MAY_FAIL();
    return 0;
}

int hsa_amd_pointer_info(const void *memory, hsa_pointer_facts *facts, void *(*allocate)(size_t),
                         uint32_t *agent_count, hsa_handle **agents) {
    MAY_FAIL();
    facts->type = find_allocation(memory) ? HSA_ALLOCATED : 0;
    return 0;
}

static int create(hsa_handle *handle) {
    MAY_FAIL();
    *handle = (hsa_handle)malloc(1);
    return 0;
}

static int destroy(hsa_handle handle) {
    free((void *)handle);
    return 0;
}

int hsa_code_object_reader_create_from_memory(const void *image, size_t bytes, hsa_handle *reader) {
    return create(reader);
}

int hsa_executable_create_alt(int profile, int rounding, const char *options, hsa_handle *made) {
    return create(made);
}

int hsa_code_object_reader_destroy(hsa_handle) __attribute__((alias("destroy")));
int hsa_executable_destroy(hsa_handle) __attribute__((alias("destroy")));

int hsa_executable_load_agent_code_object(hsa_handle executable, hsa_handle agent,
                                          hsa_handle reader, const char *options,
                                          hsa_handle *loaded) {
    MAY_FAIL();
    return 0;
}

int hsa_executable_freeze(hsa_handle executable, const char *options) {
    MAY_FAIL();
    return 0;
}

int hsa_executable_get_symbol_by_name(hsa_handle executable, const char *name,
                                      const hsa_handle *agent, hsa_handle *symbol) {
    MAY_FAIL();
    for (*symbol = TRANSFER; *symbol < COUNT_OF(SYMBOLS); ++*symbol)
        if (strcmp(name, SYMBOLS[*symbol]) == 0) return 0;
    return HSA_FAILED;
}

int hsa_executable_symbol_get_info(hsa_handle symbol, int attribute, void *value) {
    MAY_FAIL();
    if (attribute == HSA_KERNEL_DESCRIPTOR)
        *(uint64_t *)value = symbol;
    else
        *(uint32_t *)value = attribute == HSA_KERNEL_ARGUMENT_BYTES ? 4 * sizeof(void *) : 0;
    return 0;
}

int hsa_queue_create(hsa_handle agent, uint32_t size, uint32_t type, hsa_queue_handler handler,
                     void *user, uint32_t scratch_bytes, uint32_t lds_bytes, hsa_ring **ring) {
    MAY_FAIL();
    /* Without a handler, a kernel's fault would end the process. */
    assert(has_handler && queue_count < MAX_QUEUES && size == RING_PACKETS);
    queue *made = &queues[queue_count++];
    made->doorbell = -1;
    made->ring = (hsa_ring){type, 0, made->packets, (hsa_handle)&made->doorbell, size};
    *ring = &made->ring;
    return 0;
}

uint64_t hsa_queue_load_read_index_scacquire(const hsa_ring *ring) {
    return (uint64_t)((const queue *)ring)->taken;
}

void hsa_queue_store_write_index_screlease(const hsa_ring *ring, uint64_t index) {}

int hsa_amd_profiling_set_profiler_enabled(hsa_ring *ring, int is_on) {
    MAY_FAIL();
    return 0;
}

int hsa_amd_profiling_get_dispatch_time(hsa_handle agent, hsa_handle signal, hsa_times *times) {
    MAY_FAIL();
    *times = (hsa_times){0};
    return 0;
}

int hsa_signal_create(int64_t value, uint32_t count, const hsa_handle *users, hsa_handle *signal) {
    MAY_FAIL();
    assert(signal_count < COUNT_OF(signals));
    *signal = (hsa_handle)&signals[signal_count++];
    hsa_signal_store_screlease(*signal, value);
    return 0;
}

int hsa_signal_destroy(hsa_handle signal) {
    ASAN_POISON_MEMORY_REGION((void *)signal, sizeof *signals);
    return 0;
}

void hsa_signal_store_screlease(hsa_handle signal, int64_t value) {
    *(int64_t *)signal = value;
}

void hsa_signal_silent_store_relaxed(hsa_handle signal, int64_t value) {
    *(int64_t *)signal = value;
}
