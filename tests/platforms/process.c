/* The thread pool as a guest in a Linux process. The argument names one check. */
#define _GNU_SOURCE

#include "host.h"
#include "large_ops.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* glibc takes this out of each worker's stack, which must still be enough. */
static _Thread_local volatile char thread_locals[240 << 10];

static tpn_context *open_and_use(int threads) {
    tpn_context *ctx = tpn_open(&(tpn_config){.threads = threads});
    require(computes_rightly(ctx, THREADED_SIDE));
    return ctx;
}

/* Workers start on first need and end with the context. OpenBLAS adds none, and the affinity stays. */
static void check_lifetime(void) {
    tpn_close(open_and_use(2)); /* a sanitizer starts a thread of its own with the first */
    rest(200);
    long before = process_status("Threads:");
    cpu_set_t allowed, allowed_after;
    require(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    for (int threads = 1; threads <= 4; threads++) {
        tpn_context *ctx = tpn_open(&(tpn_config){.threads = threads});
        require(computes_rightly(ctx, 10) && process_status("Threads:") == before);
        require(computes_rightly(ctx, threads <= 2 ? OPENBLAS_SIDE : THREADED_SIDE));
        require(process_status("Threads:") == before + threads - 1);
        tpn_close(ctx);
        require(comes_to_threads(before));
    }
    require(sched_getaffinity(0, sizeof allowed, &allowed_after) == 0 && CPU_EQUAL(&allowed, &allowed_after));
}

/* With the signal blocked here, a worker that did not block it would take it, and end the process. */
static void check_signals(void) {
    tpn_context *ctx = open_and_use(4);
    sigset_t user, before;
    sigemptyset(&user);
    sigaddset(&user, SIGUSR1);
    require(pthread_sigmask(SIG_BLOCK, &user, &before) == 0 && !sigismember(&before, SIGUSR1));
    require(kill(getpid(), SIGUSR1) == 0 && computes_rightly(ctx, THREADED_SIDE));
    int taken = 0;
    require(sigwait(&user, &taken) == 0 && taken == SIGUSR1);
    tpn_close(ctx);
}

static void run_child(tpn_context *inherited, int round) {
    alarm(120);
    if (round % 4 != 3) {
        require(computes_rightly(inherited, round == 0 ? OPENBLAS_SIDE : THREADED_SIDE));
        require(process_status("Threads:") == 2); /* with a worker of its own */
    }
    if (round % 4 == 2) tpn_close(open_and_use(3));
    tpn_close(inherited);
    require(comes_to_threads(1));
    _exit(EXIT_SUCCESS);
}

/* A child uses or just closes what it inherits, forked while the worker spins and while it sleeps. */
static void check_fork(void) {
    tpn_context *ctx = open_and_use(2);
    for (int round = 0; round < 24; round++) {
        require(computes_rightly(ctx, round == 0 ? OPENBLAS_SIDE : THREADED_SIDE));
        if (round % 8 >= 4) rest(20);
        pid_t child = fork();
        if (child == 0) run_child(ctx, round);
        int status = -1;
        require(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    }
    tpn_close(ctx);
}

/* The address space has room for the tensors, but for few stacks and for none of OpenBLAS's buffers. */
static void check_memory_limit(void) {
    rlim_t bytes = ((rlim_t)process_status("VmSize:") + 40000) << 10;
    require(setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}) == 0);
    tpn_context *ctx = open_and_use(2);
    require(computes_rightly(ctx, OPENBLAS_SIDE));
    tpn_close(ctx);

    ctx = tpn_open(&(tpn_config){.threads = 500});
    tpn_tensor x = tpn_ones(ctx, TPN_F32, TPN_SHAPE(1 << 21));
    const float *ones = tpn_data(x);
    require(ones && process_status("Threads:") < 500);
    for (int i = 0; i < 1 << 21; i++)
        require(ones[i] == 1);
    tpn_close(ctx);
    require(comes_to_threads(1));
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } checks[] = {{"lifetime", check_lifetime},
                  {"signals", check_signals},
                  {"fork", check_fork},
                  {"memory_limit", check_memory_limit}};
    thread_locals[0] = 1;
    for (size_t i = 0; argc == 2 && i < sizeof checks / sizeof *checks; i++) {
        if (strcmp(argv[1], checks[i].name) != 0) continue;
        checks[i].run();
        return EXIT_SUCCESS;
    }
    return EXIT_FAILURE;
}
