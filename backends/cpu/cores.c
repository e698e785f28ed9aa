/* How many threads a context has by default. Nothing here allocates, as the host may have an allocator. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "backends/cpu/pool.h"

#ifdef TPN_WITH_THREADS
#include "backends/cpu/threads.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 1024 }; /* that tpn_open takes */

#ifdef __linux__
#include <fcntl.h>

/* The start of a file as a string, which is empty if the file cannot be read. */
static char *read_start_of(const char *path, char *text, size_t size) {
    size_t length = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        for (ssize_t got; (got = read(file, text + length, size - 1 - length)) > 0;)
            length += (size_t)got;
        close(file);
    }
    text[length] = '\0';
    return text;
}

static char *read_setting(const char *folder, const char *name, char *text, size_t size) {
    char path[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    return read_start_of(fits ? path : "", text, size);
}

/* Version 2 has the quota and the period in one file, and version 1 in two. No quota is "max" or -1. */
static int quota_of_group(const char *folder, bool is_version_2) {
    char text[64], *rest;
    const char *name = is_version_2 ? "cpu.max" : "cpu.cfs_quota_us";
    long long quota = strtoll(read_setting(folder, name, text, sizeof text), &rest, 10);
    if (quota <= 0) return INT_MAX;
    if (!is_version_2) rest = read_setting(folder, "cpu.cfs_period_us", text, sizeof text);
    long long period = strtoll(rest, NULL, 10);
    return period > 0 && quota / period < INT_MAX ? (int)((quota - 1) / period + 1) : INT_MAX;
}

/* The least quota from the group up to the root of its hierarchy. */
static int quota_of_hierarchy(const char *mount, const char *group, bool is_version_2) {
    const char *hierarchy = is_version_2 ? "" : "/cpu";
    char folder[PATH_MAX];
    /* A container may have its own group mounted as the root, and yet be told the host's whole path. */
    for (;; group = strchrnul(group + 1, '/')) {
        snprintf(folder, sizeof folder, "%s%s%s", mount, hierarchy, group);
        if (!*group || access(folder, F_OK) == 0) break;
    }
    int least = INT_MAX;
    for (const char *root_end = folder + strlen(mount) + strlen(hierarchy);;) {
        int quota = quota_of_group(folder, is_version_2);
        if (quota < least) least = quota;
        char *slash = strrchr(root_end, '/');
        if (!slash) return least;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0) return true;
    return false;
}

/* A line is "number:controllers:group", and version 2 names no controllers. */
int tpn_cpu_quota(const char *membership, const char *mount) {
    char text[8192];
    int least = INT_MAX;
    for (char *lines = read_start_of(membership, text, sizeof text); lines;) {
        char *line = strsep(&lines, "\n");
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line) continue;
        bool is_version_2 = !*controllers;
        int quota =
            is_version_2 || lists_cpu(controllers) ? quota_of_hierarchy(mount, line, is_version_2) : INT_MAX;
        if (quota < least) least = quota;
    }
    return least;
}

/* These are NULL unless the host has OpenMP's runtime. */
__attribute__((weak)) int omp_get_num_places(void);
__attribute__((weak)) int omp_get_place_num_procs(int place);
__attribute__((weak)) void omp_get_place_proc_ids(int place, int *cores);

/* On request, a host's OpenMP binds the main thread to one place. All its places are still the program's. */
static void add_openmp_places(cpu_set_t *allowed, size_t size) {
    if (!omp_get_num_places ||
        !(getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY")))
        return;
    int cores[MOST_THREADS];
    for (int place = 0; place < omp_get_num_places(); place++) {
        int count = omp_get_place_num_procs(place);
        if (count > MOST_THREADS) continue;
        omp_get_place_proc_ids(place, cores);
        for (int i = 0; i < count; i++)
            CPU_SET_S((size_t)cores[i], size, allowed);
    }
}

/* The set needs a bit for every core that the kernel could have. */
static bool get_allowed_cores(cpu_set_t *allowed, size_t size) {
    if (sched_getaffinity(0, size, allowed) != 0) return false;
    add_openmp_places(allowed, size);
    return true;
}

void tpn_spread_this_thread(void) {
    cpu_set_t allowed[8];
    if (omp_get_num_places && get_allowed_cores(allowed, sizeof allowed))
        sched_setaffinity(0, sizeof allowed, allowed);
}

static long usable_cores(void) {
    cpu_set_t allowed[8];
    int cores = get_allowed_cores(allowed, sizeof allowed) ? CPU_COUNT_S(sizeof allowed, allowed) : 1;
    int quota = tpn_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    return quota < cores ? quota : cores;
}

#elif defined(_WIN32)

static long usable_cores(void) {
    DWORD_PTR allowed = 0, all = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    long cores = 0;
    for (; allowed; allowed &= allowed - 1)
        cores++;
    return cores ? cores : (long)GetActiveProcessorCount(0); /* a process in several groups has no mask */
}

#else

static long usable_cores(void) { return sysconf(_SC_NPROCESSORS_ONLN); }

#endif

#ifndef __linux__
void tpn_spread_this_thread(void) {}
#endif

/* A list, such as "4,2", is for nested loops, of which ours are the outermost. Returns 0 for no number. */
static long threads_from_environment(void) {
    const char *text = getenv("OMP_NUM_THREADS");
    if (!text) return 0;
    char *rest;
    long threads = strtol(text, &rest, 10);
    rest += strspn(rest, " \t\r\n");
    return *rest == '\0' || *rest == ',' ? threads : 0;
}

int tpn_default_threads(void) {
    long threads = threads_from_environment();
    if (threads < 1) threads = usable_cores();
    if (threads < 1) return 1;
    return threads < MOST_THREADS ? (int)threads : MOST_THREADS;
}

#endif
