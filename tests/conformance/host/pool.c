/* Several callers share one pool. Every block must run once, in scratch memory of its own. */
#include "runtime/drivers/cpu_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

enum { CALLERS = 3, THREADS = 4, LAUNCHES = 3000, MOST_BLOCKS = 200, LAUNCHES_BETWEEN_NAPS = 100 };

static CPU_KERNEL_ABI void count(void *const *arguments, uint32_t first, uint32_t end,
                                 void *scratch) {
    int *counts = arguments[0], *own = scratch;
    for (uint32_t block = first; block < end; block++) {
        *own = counts[block];
        counts[block] = *own + 1;
    }
}

static void *call(void *pool) {
    for (uint32_t launch = 0; launch < LAUNCHES; launch++) {
        int counts[MOST_BLOCKS] = {0};
        uint32_t blocks = 1 + launch * 37 % MOST_BLOCKS;
        if (!cpu_pool_run(pool, count, (void *[]){counts}, blocks)) abort();
        for (uint32_t block = 0; block < MOST_BLOCKS; block++)
            if (counts[block] != (block < blocks)) abort();
        /* Long enough for the helpers to fall asleep. */
        if (launch % LAUNCHES_BETWEEN_NAPS == 0) nanosleep(&(struct timespec){0, 5000000}, NULL);
    }
    return NULL;
}

int main(void) {
    cpu_pool *pool = cpu_pool_create(THREADS);
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        if (!pool || pthread_create(&callers[i], NULL, call, pool)) abort();
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    cpu_pool_destroy(pool);
}
