/* What tests read and set in the mock driver. */
#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    atomic_long calls, alive, launches, replays, allocations, modules_loaded, last_grid;
    atomic_long transfers, waits, last_stream, last_written, filled_words, last_early_lds_bytes;
    atomic_long fills, streams_created, capturing, overlapping_captures, early_launches;
    /* `integrated_devices` has a bit for each. */
    long failing_call, failure, device_count, refuses_capture, integrated_devices, skips_kernels,
        max_bytes;
    long version, refuses_streams, keeps_failing;
    char processors[4][64];
} mock_controls;

extern mock_controls mock;

/* Counts a call that can fail, and says whether it should. */
bool mock_fails(void);
