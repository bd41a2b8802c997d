/* The fuzzers' random numbers. Each adds its seed to the state. */
#include <stdint.h>

static uint64_t state = 88172645463325252u;

static uint64_t pick(uint64_t below) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return (state >> 8) % below;
}
