#define _GNU_SOURCE

#include "host.h"

#include <stdlib.h>

enum { ALIGNMENT = 256 };

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned word, unsigned bits) {
    return (word & bits) == bits;
}

bool host_has_avx2(void) {
    enum { SSE_AND_AVX_STATE = 6 };
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) ||
        !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) ||
        !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_AVX2 | bit_BMI | bit_BMI2) ||
        !__get_cpuid(0x80000001, &a, &b, &c, &d) || !has_all(c, bit_LZCNT))
        return false;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return has_all(a, SSE_AND_AVX_STATE);
}
#else
bool host_has_avx2(void) {
    return false;
}
#endif

#ifdef _WIN32
#include <malloc.h>
#include <windows.h>

unsigned host_processors(void) {
    DWORD_PTR own, all;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &own, &all) || !own) return 1;
    return (unsigned)__builtin_popcountll(own);
}

unsigned host_process(void) {
    return GetCurrentProcessId();
}

double host_milliseconds(void) {
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    return 1e3 * (double)now.QuadPart / (double)frequency.QuadPart;
}

void *host_allocate(size_t bytes) {
    return _aligned_malloc(bytes, ALIGNMENT);
}

void host_release(void *memory) {
    _aligned_free(memory);
}

#else
#include <sched.h>
#include <time.h>
#include <unistd.h>

unsigned host_processors(void) {
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return (unsigned)CPU_COUNT(&allowed);
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 1 ? (unsigned)online : 1;
}

unsigned host_process(void) {
    return (unsigned)getpid();
}

double host_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

void *host_allocate(size_t bytes) {
    void *memory;
    return posix_memalign(&memory, ALIGNMENT, bytes) == 0 ? memory : NULL;
}

void host_release(void *memory) {
    free(memory);
}
#endif
