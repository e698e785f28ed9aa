/* The threads of a context that was given no job system. Only a build with TPN_WITH_THREADS has them. */
#ifndef TAPELINE_CPU_POOL_H
#define TAPELINE_CPU_POOL_H

#include "tapeline/context.h"

typedef struct thread_pool thread_pool;

/* A pool for up to `threads` threads, counting the caller's. It starts none yet. A zeroed allocator means
 * malloc. Returns NULL if memory has run out. */
thread_pool *tpn_pool_new(tpn_allocator allocator, int threads);

/* Starts the workers that `threads` threads need. Returns how many threads the next run may have, which is
 * fewer if the system has refused one. */
int tpn_pool_prepare(thread_pool *pool, int threads);

/* Calls task(data, i) for each i < count, where count is what tpn_pool_prepare has just returned. */
void tpn_pool_run(thread_pool *pool, int count, tpn_task *task, void *data);

/* Joins the workers, and frees the pool, which may be NULL. */
void tpn_pool_free(thread_pool *pool);

/* OMP_NUM_THREADS if it is set, and otherwise the cores that the affinity and the CPU quota allow. */
int tpn_default_threads(void);

/* Lets a new worker run on all the cores that were counted, even if the thread that made it is bound to one.
 */
void tpn_spread_this_thread(void);

/* On Linux, the least CPU quota of the process's control groups and their parents, in cores rounded up, or
 * INT_MAX without one. `membership` is /proc/self/cgroup and `mount` is /sys/fs/cgroup, but in tests. */
int tpn_cpu_quota(const char *membership, const char *mount);

#endif
