/* What the library's threads need of the system, on Windows and on POSIX. Its includer defines _GNU_SOURCE.
 */
#ifndef TAPELINE_CPU_THREADS_H
#define TAPELINE_CPU_THREADS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Tells the processor that this is a spin loop. */
static inline void relax_processor(void) {
#if defined(__GNUC__) && (defined(__x86_64__) || defined(__i386__))
    __builtin_ia32_pause();
#elif defined(__GNUC__) && defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#define NOUSER
#include <process.h>
#include <windows.h>

typedef HANDLE thread_handle;
typedef unsigned thread_result;
#define THREAD_CALL __stdcall

static inline bool start_thread(thread_handle *t, size_t stack_bytes, thread_result(THREAD_CALL *run)(void *),
                                void *argument) {
    uintptr_t handle =
        _beginthreadex(NULL, (unsigned)stack_bytes, run, argument, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    *t = (HANDLE)handle;
    return handle != 0;
}

static inline void join_thread(thread_handle t) {
    WaitForSingleObject(t, INFINITE);
    CloseHandle(t);
}

static inline void yield_thread(void) { SwitchToThread(); }
static inline int64_t process_id(void) { return GetCurrentProcessId(); }

static inline int64_t microseconds_now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (int64_t)((double)ticks.QuadPart * 1e6 / (double)rate.QuadPart);
}

typedef struct {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
} monitor;

static inline void init_monitor(monitor *m) { *m = (monitor){SRWLOCK_INIT, CONDITION_VARIABLE_INIT}; }
static inline void destroy_monitor(monitor *m) { (void)m; }
static inline void enter_monitor(monitor *m) { AcquireSRWLockExclusive(&m->lock); }
static inline void leave_monitor(monitor *m) { ReleaseSRWLockExclusive(&m->lock); }
static inline void wait_in_monitor(monitor *m) {
    SleepConditionVariableSRW(&m->changed, &m->lock, INFINITE, 0);
}
static inline void notify_monitor(monitor *m) { WakeAllConditionVariable(&m->changed); }

#else

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

typedef pthread_t thread_handle;
typedef void *thread_result;
#define THREAD_CALL

#ifdef __GLIBC__
#include <link.h>

static inline int add_thread_locals(struct dl_phdr_info *module, size_t size, void *bytes) {
    (void)size;
    for (int i = 0; i < module->dlpi_phnum; i++)
        if (module->dlpi_phdr[i].p_type == PT_TLS) *(size_t *)bytes += module->dlpi_phdr[i].p_memsz;
    return 0;
}
#endif

/* glibc takes the whole program's thread-local variables out of each thread's stack. */
static inline size_t with_thread_locals(size_t bytes) {
#ifdef __GLIBC__
    dl_iterate_phdr(add_thread_locals, &bytes);
#endif
    return bytes;
}

/* The thread blocks the signals that are sent to the process, which are the host's to handle. Those that it
 * raises itself stay open, for the host's crash handler. */
static inline bool start_thread(thread_handle *t, size_t stack_bytes, thread_result (*run)(void *),
                                void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    sigset_t blocked, before;
    sigfillset(&blocked);
    const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    bool started = pthread_attr_setstacksize(&attributes, with_thread_locals(stack_bytes)) == 0 &&
                   pthread_create(t, &attributes, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

static inline void join_thread(thread_handle t) { pthread_join(t, NULL); }
static inline void yield_thread(void) { sched_yield(); }
static inline int64_t process_id(void) { return getpid(); }

static inline int64_t microseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
} monitor;

static inline void init_monitor(monitor *m) {
    pthread_mutex_init(&m->lock, NULL);
    pthread_cond_init(&m->changed, NULL);
}

static inline void destroy_monitor(monitor *m) {
    pthread_cond_destroy(&m->changed);
    pthread_mutex_destroy(&m->lock);
}

static inline void enter_monitor(monitor *m) { pthread_mutex_lock(&m->lock); }
static inline void leave_monitor(monitor *m) { pthread_mutex_unlock(&m->lock); }
static inline void wait_in_monitor(monitor *m) { pthread_cond_wait(&m->changed, &m->lock); }
static inline void notify_monitor(monitor *m) { pthread_cond_broadcast(&m->changed); }

#endif

#endif
