#define _GNU_SOURCE
#include "platform.h"

#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#ifdef _WIN32
#include <malloc.h>
#include <windows.h>
#else
#include <pthread.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>
#endif

enum { MAX_THREADS = 256, VECTOR_ALIGNMENT = 64 };

typedef struct {
    void (*work)(void *);
    void *context;
} Job;

bool use_avx2;

bool cpu_has_avx2(void) {
#ifdef __x86_64__
    const unsigned basic = bit_FMA | bit_F16C | bit_OSXSAVE;
    const unsigned extended = bit_AVX2 | bit_BMI | bit_BMI2;
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & basic) != basic) return false;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || (ebx & extended) != extended)
        return false;
    // The operating system must also save the upper halves of the registers.
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return (eax & 6) == 6;
#else
    return false;
#endif
}

bool grow_array(void *array, size_t count, size_t element_bytes) {
    // The capacity is the next power of two, so it needs no field of its own.
    if (count & (count - 1)) return true;
    void *elements;
    memcpy(&elements, array, sizeof elements);
    elements = realloc(elements, (count ? 2 * count : 1) * element_bytes);
    if (elements) memcpy(array, &elements, sizeof elements);
    return elements != NULL;
}

#ifdef _WIN32

static SRWLOCK lock = SRWLOCK_INIT;

void lock_emulator(void) {
    AcquireSRWLockExclusive(&lock);
}
void unlock_emulator(void) {
    ReleaseSRWLockExclusive(&lock);
}
unsigned available_cores(void) {
    return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}
void *allocate_aligned(size_t bytes) {
    return _aligned_malloc(bytes, VECTOR_ALIGNMENT);
}
void free_aligned(void *memory) {
    _aligned_free(memory);
}

double milliseconds_now(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return 1e3 * (double)ticks.QuadPart / (double)per_second.QuadPart;
}

static DWORD WINAPI run_job(void *argument) {
    Job *job = argument;
    job->work(job->context);
    return 0;
}

typedef HANDLE Thread;

static bool start_thread(Thread *thread, Job *job) {
    *thread = CreateThread(NULL, 0, run_job, job, 0, NULL);
    return *thread != NULL;
}

static void join_thread(Thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

#else

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void lock_emulator(void) {
    pthread_mutex_lock(&lock);
}
void unlock_emulator(void) {
    pthread_mutex_unlock(&lock);
}
void free_aligned(void *memory) {
    free(memory);
}

void *allocate_aligned(size_t bytes) {
    void *memory;
    return posix_memalign(&memory, VECTOR_ALIGNMENT, bytes) == 0 ? memory : NULL;
}

unsigned available_cores(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return (unsigned)CPU_COUNT(&allowed);
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (unsigned)online : 1;
}

double milliseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static void *run_job(void *argument) {
    Job *job = argument;
    job->work(job->context);
    return NULL;
}

typedef pthread_t Thread;

static bool start_thread(Thread *thread, Job *job) {
    return pthread_create(thread, NULL, run_job, job) == 0;
}

static void join_thread(Thread thread) {
    pthread_join(thread, NULL);
}

#endif

// Threads live for one call: there is no pool to outlive a fork or an unloaded library.
void run_on_threads(unsigned threads, void (*work)(void *), void *context) {
    Job job = {work, context};
    Thread others[MAX_THREADS];
    unsigned started = 0;
    while (started + 1 < MIN(threads, MAX_THREADS) && start_thread(&others[started], &job))
        started++;
    work(context);
    while (started)
        join_thread(others[--started]);
}
