#include "host_threads.h"

#ifdef _WIN32
#include <windows.h>

/* On 64-bit Windows the two kinds of function differ only in the width of an unused result. */
bool thread_start(host_thread *thread, void *(*run)(void *), void *argument) {
    *thread = CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void (*)(void))run, argument, 0, NULL);
    return *thread != NULL;
}

void thread_join(host_thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

void thread_yield(void) {
    SwitchToThread();
}

void monitor_enter(host_monitor *monitor) {
    AcquireSRWLockExclusive((SRWLOCK *)&monitor->lock);
}

void monitor_leave(host_monitor *monitor) {
    ReleaseSRWLockExclusive((SRWLOCK *)&monitor->lock);
}

void monitor_wait(host_monitor *monitor) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)&monitor->signal, (SRWLOCK *)&monitor->lock,
                              INFINITE, 0);
}

void monitor_wake_all(host_monitor *monitor) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)&monitor->signal);
}

void monitor_destroy(host_monitor *monitor) {
    (void)monitor;
}

#else
#include <sched.h>

bool thread_start(host_thread *thread, void *(*run)(void *), void *argument) {
    return pthread_create(thread, NULL, run, argument) == 0;
}

void thread_join(host_thread thread) {
    pthread_join(thread, NULL);
}

void thread_yield(void) {
    sched_yield();
}

void monitor_enter(host_monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
}

void monitor_leave(host_monitor *monitor) {
    pthread_mutex_unlock(&monitor->lock);
}

void monitor_wait(host_monitor *monitor) {
    pthread_cond_wait(&monitor->signal, &monitor->lock);
}

void monitor_wake_all(host_monitor *monitor) {
    pthread_cond_broadcast(&monitor->signal);
}

void monitor_destroy(host_monitor *monitor) {
    pthread_cond_destroy(&monitor->signal);
    pthread_mutex_destroy(&monitor->lock);
}
#endif
