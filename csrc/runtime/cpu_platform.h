/* What the CPU device needs from the operating system and the processor. */
#ifndef GFXPACK_CPU_PLATFORM_H
#define GFXPACK_CPU_PLATFORM_H

#include <stdbool.h>
#include <stddef.h>

#ifdef _WIN32
#include <windows.h>

typedef HANDLE cpu_thread;
typedef struct {
    SRWLOCK lock;
    CONDITION_VARIABLE signal;
} cpu_monitor;
#else
#include <pthread.h>

typedef pthread_t cpu_thread;
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t signal;
} cpu_monitor;
#endif

/* The name of the target whose code this processor runs, or NULL if there is none. */
const char *cpu_target(void);
/* How many processors this process may use. */
unsigned cpu_count(void);
double cpu_milliseconds(void);

/* Aligned to GFXPACK_ALIGNMENT, or NULL. */
void *cpu_allocate(size_t bytes);
void cpu_release(void *memory);

/* An executable copy of the code, on pages that are never writable at the same time; or NULL. */
void *cpu_map_code(const void *code, size_t bytes);
void cpu_unmap_code(void *code, size_t bytes);

bool cpu_start_thread(cpu_thread *thread, void *(*run)(void *), void *argument);
void cpu_join_thread(cpu_thread thread);
void cpu_yield(void);

/* A lock, and a signal for which its holder can wait. */
void cpu_monitor_create(cpu_monitor *monitor);
void cpu_monitor_destroy(cpu_monitor *monitor);
void cpu_monitor_enter(cpu_monitor *monitor);
void cpu_monitor_leave(cpu_monitor *monitor);
void cpu_monitor_wait(cpu_monitor *monitor);
void cpu_monitor_wake_all(cpu_monitor *monitor);

#endif
