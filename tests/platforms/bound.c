/* A host whose own OpenMP binds its main thread to one core. Run it with OMP_PROC_BIND=true. */
#define _GNU_SOURCE

#include "host.h"
#include "large_ops.h"

#include <dirent.h>
#include <sched.h>

int omp_get_num_places(void);
int omp_get_place_num_procs(int place);

/* The most cores that any thread of the process may use. */
static int widest_affinity(void) {
    DIR *tasks = opendir("/proc/self/task");
    require(tasks != NULL);
    int widest = 0;
    for (const struct dirent *task; (task = readdir(tasks));) {
        cpu_set_t allowed;
        long id = strtol(task->d_name, NULL, 10);
        if (id > 0 && sched_getaffinity((pid_t)id, sizeof allowed, &allowed) == 0 &&
            CPU_COUNT(&allowed) > widest)
            widest = CPU_COUNT(&allowed);
    }
    closedir(tasks);
    return widest;
}

int main(void) {
    int cores = 0;
    for (int place = 0; place < omp_get_num_places(); place++)
        cores += omp_get_place_num_procs(place);
    tpn_context *ctx = tpn_open(&(tpn_config){.threads = 2});
    require(computes_rightly(ctx, THREADED_SIDE));
    for (int tries = 0; tries < 100 && widest_affinity() < cores; tries++)
        rest(100);
    require(cores > 0 && widest_affinity() == cores);
    tpn_close(ctx);
    return 0;
}
