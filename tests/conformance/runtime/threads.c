/* Eight threads make contexts of one model, and run the diamond at varying lengths.
 * usage: threads MOCK_LIBRARY BUNDLE RUNS_EACH */
#include "gfxpack.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 8, MAX_LENGTH = 100, RUNS_PER_CONTEXT = 250 };

static gfxpack_model *model;
static int runs_each;
static pthread_barrier_t all_have_contexts;

static void require(gfxpack_status status, const gfxpack_error *error) {
    if (!status) return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

static void run_once(gfxpack_context *context, const gfxpack_entry *entry, int seed) {
    int x[MAX_LENGTH], y[MAX_LENGTH], copy[MAX_LENGTH], length = 1 + seed * 7 % MAX_LENGTH;
    for (int i = 0; i < length; i++)
        x[i] = (seed + i) % 10;
    gfxpack_tensor input = {x, sizeof x, GFXPACK_HOST, GFXPACK_INT32, 1, {length}};
    gfxpack_tensor outputs[] = {{.data = y, .bytes = sizeof y},
                                {.data = copy, .bytes = sizeof copy}};
    gfxpack_error error;
    require(gfxpack_run(context, entry, &input, 1, outputs, 2, &error), &error);
    for (int i = 0; i < length; i++)
        if (y[i] != x[i] * x[i] + x[i] + i % 7 || copy[i] != x[i]) abort();
}

/* The model is unloaded while the last contexts run, so whichever thread ends last frees it. */
static void *work(void *first_seed) {
    const gfxpack_entry *entry = gfxpack_model_entry(model, 0);
    for (int done = 0; done < runs_each; done += RUNS_PER_CONTEXT) {
        gfxpack_context *context;
        gfxpack_error error;
        require(gfxpack_context_create(model, &context, &error), &error);
        if (done + RUNS_PER_CONTEXT >= runs_each) pthread_barrier_wait(&all_have_contexts);
        for (int run = 0; run < RUNS_PER_CONTEXT; run++)
            run_once(context, entry, (int)(intptr_t)first_seed + done + run);
        gfxpack_context_destroy(context);
    }
    return NULL;
}

int main(int argc, char **argv) {
    gfxpack_options options = {.struct_size = sizeof options, .driver_library = argv[1]};
    gfxpack_error error;
    runs_each = atoi(argv[3]);
    require(gfxpack_load(argv[2], &options, &model, &error), &error);
    pthread_barrier_init(&all_have_contexts, NULL, THREADS + 1);
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)(i * 13));
    pthread_barrier_wait(&all_have_contexts);
    gfxpack_unload(model);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}
