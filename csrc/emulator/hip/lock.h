// One lock serialises all HIP calls.
#pragma once

#include "../../common/host_threads.h"
#include "../support/compiler.h"

extern host_monitor emulator_lock;

INLINE void unlock_at_end(UNUSED const bool *guard) {
    monitor_leave(&emulator_lock);
}

// Takes the lock until the end of the block.
#define HOLD_LOCK                                                                                  \
    UNUSED __attribute__((cleanup(unlock_at_end))) const bool guard =                              \
        (monitor_enter(&emulator_lock), true)
