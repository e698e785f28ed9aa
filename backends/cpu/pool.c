/* The default thread pool. The caller offers task i to worker i, so that a worker meets the same part of a
 * tensor in op after op. It runs task 0 itself, and then takes back each task that its worker has not begun.
 * So it never waits for a worker that is asleep, has no core, or was left behind by a fork. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "backends/cpu/pool.h"

#ifdef TPN_WITH_THREADS
#include "backends/cpu/threads.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Ample for a kernel, even under a sanitizer. */
enum { THREAD_STACK_BYTES = 256 << 10 };

/* A thread that waits spins for long enough to bridge the small ops between two large ones, and then sleeps.
 * While it spins, it offers its core to others now and then. */
enum { YIELD_EVERY_MICROSECONDS = 50, SLEEP_AFTER_MICROSECONDS = 500, SPINS_PER_LOOK_AT_CLOCK = 32 };

enum { WORKER_ALIGNMENT = 128 }; /* processors fetch cache lines in pairs */

typedef enum { WORKER_IDLE, WORKER_OFFERED, WORKER_RUNNING, WORKER_DISMISSED } worker_state;

typedef struct {
    _Alignas(WORKER_ALIGNMENT) atomic_int state;
    atomic_bool sleeps, caller_sleeps;
    int index;
    tpn_task *task; /* these two are written while it is idle, and read while it is running */
    void *data;
    monitor monitor;
    thread_handle thread;
} worker;

struct thread_pool {
    tpn_allocator allocator;
    size_t bytes;
    int64_t process;  /* in which the workers were started */
    int started;      /* workers */
    bool was_refused; /* a worker */
    bool was_helped;  /* in the last run */
    worker *workers;
};

/* ---- Waiting ---- */

static bool spin_for_change(worker *w, int state) {
    for (int64_t began = 0, yielded = 0;;) {
        for (int i = 0; i < SPINS_PER_LOOK_AT_CLOCK; i++) {
            if (atomic_load(&w->state) != state) return true;
            relax_processor();
        }
        int64_t now = microseconds_now();
        if (!began) began = yielded = now;
        if (now - began >= SLEEP_AFTER_MICROSECONDS) return false;
        if (now - yielded >= YIELD_EVERY_MICROSECONDS) {
            yield_thread();
            yielded = now;
        }
    }
}

/* Returns once the worker has left this state, or this thread has been woken. */
static void await_change(worker *w, int state, atomic_bool *sleeps) {
    if (spin_for_change(w, state)) return;
    enter_monitor(&w->monitor);
    atomic_store(sleeps, true);
    while (atomic_load(sleeps) && atomic_load(&w->state) == state)
        wait_in_monitor(&w->monitor);
    atomic_store(sleeps, false);
    leave_monitor(&w->monitor);
}

static void wake_sleeper(worker *w, atomic_bool *sleeps) {
    if (!atomic_load(sleeps)) return;
    enter_monitor(&w->monitor);
    atomic_store(sleeps, false);
    leave_monitor(&w->monitor);
    notify_monitor(&w->monitor);
}

/* ---- Workers ---- */

/* Of the worker and the caller, only one gets an offered task. */
static bool claim_task(worker *w, int next_state) {
    int offered = WORKER_OFFERED;
    return atomic_load(&w->state) == offered &&
           atomic_compare_exchange_strong(&w->state, &offered, next_state);
}

static thread_result THREAD_CALL run_worker(void *argument) {
    worker *w = argument;
    tpn_spread_this_thread();
    while (atomic_load(&w->state) != WORKER_DISMISSED) {
        if (claim_task(w, WORKER_RUNNING)) {
            w->task(w->data, w->index);
            atomic_store(&w->state, WORKER_IDLE);
            wake_sleeper(w, &w->caller_sleeps);
        }
        await_change(w, WORKER_IDLE, &w->sleeps);
    }
    return 0;
}

static void start_worker(thread_pool *pool) {
    worker *w = &pool->workers[pool->started];
    *w = (worker){.index = pool->started + 1};
    init_monitor(&w->monitor);
    pool->was_refused = !start_thread(&w->thread, THREAD_STACK_BYTES, run_worker, w);
    if (pool->was_refused)
        destroy_monitor(&w->monitor);
    else
        pool->started++;
}

/* A forked child has none of the workers, and their monitors may be held for good. */
static void forget_workers_after_fork(thread_pool *pool) {
    int64_t process = process_id();
    if (process == pool->process) return;
    pool->process = process;
    pool->started = 0;
    pool->was_refused = false;
}

/* ---- The pool ---- */

thread_pool *tpn_pool_new(tpn_allocator allocator, int threads) {
    size_t bytes = sizeof(thread_pool) + WORKER_ALIGNMENT + (size_t)(threads - 1) * sizeof(worker);
    thread_pool *pool = allocator.allocate ? allocator.allocate(allocator.user, bytes) : malloc(bytes);
    if (!pool) return NULL;
    void *workers = (char *)(pool + 1) + (0 - (uintptr_t)(pool + 1)) % WORKER_ALIGNMENT;
    *pool = (thread_pool){.allocator = allocator, .bytes = bytes, .workers = workers};
    return pool;
}

int tpn_pool_prepare(thread_pool *pool, int threads) {
    /* To look for a fork takes a system call. While all workers are awake, a run touches no monitor, so the
     * look can wait until one has gone without help. */
    bool is_busy = pool->was_helped && pool->started >= threads - 1;
    for (int i = 0; is_busy && i < threads - 1; i++)
        is_busy = !atomic_load(&pool->workers[i].sleeps);
    if (is_busy) return threads;

    forget_workers_after_fork(pool);
    while (pool->started < threads - 1 && !pool->was_refused)
        start_worker(pool);
    return pool->started < threads ? pool->started + 1 : threads;
}

void tpn_pool_run(thread_pool *pool, int count, tpn_task *task, void *data) {
    worker *first = pool->workers, *end = first + count - 1;
    /* These stores do not wait for each other. A worker that is just falling asleep may then be missed, and
     * its task is taken back. */
    for (worker *w = first; w < end; w++) {
        w->task = task;
        w->data = data;
        atomic_store_explicit(&w->state, WORKER_OFFERED, memory_order_release);
    }
    for (worker *w = first; w < end; w++)
        wake_sleeper(w, &w->sleeps);

    task(data, 0);
    pool->was_helped = false;
    for (worker *w = first; w < end; w++) {
        if (claim_task(w, WORKER_IDLE))
            task(data, w->index);
        else
            pool->was_helped = true;
    }
    for (worker *w = first; w < end; w++)
        while (atomic_load(&w->state) == WORKER_RUNNING)
            await_change(w, WORKER_RUNNING, &w->caller_sleeps);
}

void tpn_pool_free(thread_pool *pool) {
    if (!pool) return;
    forget_workers_after_fork(pool);
    worker *first = pool->workers, *end = first + pool->started;
    for (worker *w = first; w < end; w++) {
        atomic_store(&w->state, WORKER_DISMISSED);
        wake_sleeper(w, &w->sleeps);
    }
    for (worker *w = first; w < end; w++) {
        join_thread(w->thread);
        destroy_monitor(&w->monitor);
    }
    if (pool->allocator.release)
        pool->allocator.release(pool->allocator.user, pool, pool->bytes);
    else
        free(pool);
}

#endif
