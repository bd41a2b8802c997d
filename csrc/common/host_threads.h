/* The host's threads, whatever its operating system. */
#ifndef GFXPACK_HOST_THREADS_H
#define GFXPACK_HOST_THREADS_H

#include <stdbool.h>

/* A monitor is a lock, and a signal for which its holder can wait. */
#ifdef _WIN32
/* Each of Windows' types is one pointer, so its header and all of its macros can stay out. */
typedef void *host_thread;
typedef struct {
    void *lock, *signal;
} host_monitor;
#define NEW_MONITOR {0, 0}
#else
#include <pthread.h>

typedef pthread_t host_thread;
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t signal;
} host_monitor;
#define NEW_MONITOR {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}
#endif

bool thread_start(host_thread *thread, void *(*run)(void *), void *argument);
void thread_join(host_thread thread);
void thread_yield(void);

void monitor_enter(host_monitor *monitor);
void monitor_leave(host_monitor *monitor);
void monitor_wait(host_monitor *monitor);
void monitor_wake_all(host_monitor *monitor);
void monitor_destroy(host_monitor *monitor);

#endif
