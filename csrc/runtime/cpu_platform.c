#define _GNU_SOURCE

#include "cpu_platform.h"

#include "gfxpack.h"

#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned word, unsigned bits) {
    return (word & bits) == bits;
}

/* The level x86-64-v3, and a system that saves the wide registers. */
const char *cpu_target(void) {
    enum { SSE_AND_AVX_STATE = 6 };
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) ||
        !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) ||
        !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_AVX2 | bit_BMI | bit_BMI2) ||
        !__get_cpuid(0x80000001, &a, &b, &c, &d) || !has_all(c, bit_LZCNT))
        return NULL;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return has_all(a, SSE_AND_AVX_STATE) ? "cpu" : NULL;
}
#elif defined(__aarch64__)
const char *cpu_target(void) {
    return "cpu-aarch64";
}
#else
const char *cpu_target(void) {
    return NULL;
}
#endif

#ifdef _WIN32
#include <malloc.h>

unsigned cpu_count(void) {
    DWORD_PTR own, all;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &own, &all) || !own) return 1;
    return (unsigned)__builtin_popcountll(own);
}

double cpu_milliseconds(void) {
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    return 1e3 * (double)now.QuadPart / (double)frequency.QuadPart;
}

void *cpu_allocate(size_t bytes) {
    return _aligned_malloc(bytes, GFXPACK_ALIGNMENT);
}

void cpu_release(void *memory) {
    _aligned_free(memory);
}

void *cpu_map_code(const void *code, size_t bytes) {
    DWORD before;
    void *pages = VirtualAlloc(NULL, bytes, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
    if (!pages) return NULL;
    memcpy(pages, code, bytes);
    if (VirtualProtect(pages, bytes, PAGE_EXECUTE_READ, &before) &&
        FlushInstructionCache(GetCurrentProcess(), pages, bytes))
        return pages;
    cpu_unmap_code(pages, bytes);
    return NULL;
}

void cpu_unmap_code(void *code, size_t bytes) {
    (void)bytes;
    VirtualFree(code, 0, MEM_RELEASE);
}

/* On 64-bit Windows the two kinds of function differ only in the width of an unused result. */
bool cpu_start_thread(cpu_thread *thread, void *(*run)(void *), void *argument) {
    *thread = CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void (*)(void))run, argument, 0, NULL);
    return *thread != NULL;
}

void cpu_join_thread(cpu_thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

void cpu_yield(void) {
    SwitchToThread();
}

void cpu_monitor_create(cpu_monitor *monitor) {
    *monitor = (cpu_monitor){SRWLOCK_INIT, CONDITION_VARIABLE_INIT};
}

void cpu_monitor_destroy(cpu_monitor *monitor) {
    (void)monitor;
}

void cpu_monitor_enter(cpu_monitor *monitor) {
    AcquireSRWLockExclusive(&monitor->lock);
}

void cpu_monitor_leave(cpu_monitor *monitor) {
    ReleaseSRWLockExclusive(&monitor->lock);
}

void cpu_monitor_wait(cpu_monitor *monitor) {
    SleepConditionVariableSRW(&monitor->signal, &monitor->lock, INFINITE, 0);
}

void cpu_monitor_wake_all(cpu_monitor *monitor) {
    WakeAllConditionVariable(&monitor->signal);
}

#else
#include <sched.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

unsigned cpu_count(void) {
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return (unsigned)CPU_COUNT(&allowed);
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 1 ? (unsigned)online : 1;
}

double cpu_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

void *cpu_allocate(size_t bytes) {
    void *memory;
    return posix_memalign(&memory, GFXPACK_ALIGNMENT, bytes) == 0 ? memory : NULL;
}

void cpu_release(void *memory) {
    free(memory);
}

void *cpu_map_code(const void *code, size_t bytes) {
    char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return NULL;
    memcpy(pages, code, bytes);
    __builtin___clear_cache(pages, pages + bytes);
    if (mprotect(pages, bytes, PROT_READ | PROT_EXEC) == 0) return pages;
    cpu_unmap_code(pages, bytes);
    return NULL;
}

void cpu_unmap_code(void *code, size_t bytes) {
    munmap(code, bytes);
}

bool cpu_start_thread(cpu_thread *thread, void *(*run)(void *), void *argument) {
    return pthread_create(thread, NULL, run, argument) == 0;
}

void cpu_join_thread(cpu_thread thread) {
    pthread_join(thread, NULL);
}

void cpu_yield(void) {
    sched_yield();
}

void cpu_monitor_create(cpu_monitor *monitor) {
    *monitor = (cpu_monitor){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}

void cpu_monitor_destroy(cpu_monitor *monitor) {
    pthread_cond_destroy(&monitor->signal);
    pthread_mutex_destroy(&monitor->lock);
}

void cpu_monitor_enter(cpu_monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
}

void cpu_monitor_leave(cpu_monitor *monitor) {
    pthread_mutex_unlock(&monitor->lock);
}

void cpu_monitor_wait(cpu_monitor *monitor) {
    pthread_cond_wait(&monitor->signal, &monitor->lock);
}

void cpu_monitor_wake_all(cpu_monitor *monitor) {
    pthread_cond_broadcast(&monitor->signal);
}
#endif
