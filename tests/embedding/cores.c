/* The default number of threads follows OMP_NUM_THREADS, the affinity and the CPU quota. */
#define _GNU_SOURCE

#include "backends/cpu/pool.h"
#include "src/context.h"
#include "tests/harness.h"

#if defined(TPN_WITH_THREADS) && defined(__linux__)

#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <sys/stat.h>

static int threads_of(tpn_config config) {
    reopen(config);
    return ctx->device->threads;
}

CPU_TEST(the_environment_comes_before_the_affinity) {
    cpu_set_t allowed, one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    expect(sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
           sched_setaffinity(0, sizeof one, &one) == 0);
    const struct {
        const char *text;
        int threads;
    } cases[] = {{"3", 3},  {"4,2", 4},  {" 5 ", 5}, {"99999999999999999999", 1024}, {"", 1}, {"0", 1},
                 {"-2", 1}, {"many", 1}, {"3x", 1}};
    for (int i = 0; i < COUNT(cases); i++) {
        note("'%s'", cases[i].text);
        setenv("OMP_NUM_THREADS", cases[i].text, 1);
        expect(threads_of((tpn_config){0}) == cases[i].threads &&
               threads_of((tpn_config){.threads = 2}) == 2);
    }
    unsetenv("OMP_NUM_THREADS");
    expect(threads_of((tpn_config){0}) == 1);
    expect(sched_setaffinity(0, sizeof allowed, &allowed) == 0);
    int quota = tpn_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    expect(threads_of((tpn_config){0}) == least_i64(CPU_COUNT(&allowed), quota));
}

static const struct {
    int cores;
    const char *membership, *files[4][2];
} groups[] = {
    {INT_MAX, "", {{0}}},
    {INT_MAX, "0::/\n", {{"cpu.max", "max 100000\n"}}},
    {INT_MAX, "nonsense\n0::/\n", {{"cpu.max", "100000 0\n"}}},
    {2, "0::/\n", {{"cpu.max", "200000 100000\n"}}},
    {1, "0::/\n", {{"cpu.max", "1000 100000\n"}}},
    {3, "0::/a/b:c\n", {{"a/b:c/cpu.max", "250000 100000\n"}, {"a/cpu.max", "800000 100000\n"}}},
    {2, "0::/a/b/c\n", {{"a/b/c/cpu.max", "max 100000\n"}, {"a/cpu.max", "100000 50000\n"}}},
    {INT_MAX, "3:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {INT_MAX, "3:cpuset:/\n", {{"cpu/cpu.cfs_quota_us", "100000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {4,
     "5:memory:/m\n4:cpuacct,cpu:/a/b\n0::/\n",
     {{"cpu/a/b/cpu.cfs_quota_us", "-1\n"},
      {"cpu/a/cpu.cfs_quota_us", "400000\n"},
      {"cpu/a/cpu.cfs_period_us", "100000\n"}}},
    /* Containers that are told the host's path. */
    {2,
     "4:cpu,cpuacct:/docker/1f\n",
     {{"cpu/cpu.cfs_quota_us", "150000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {1, "0::/docker/1f/job\n", {{"job/cpu.max", "100000 100000\n"}, {"cpu.max", "400000 100000\n"}}},
};

/* Makes the folders on the way too. Returns the path. */
static const char *put_file(const char *folder, const char *name, const char *text) {
    char *path = scratch(PATH_MAX, 1);
    snprintf(path, PATH_MAX, "%s/%s", folder, name);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    expect(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

CPU_TEST_EACH(the_quota_is_the_least_of_the_group_and_its_parents, COUNT(groups)) {
    char mount[] = "/tmp/tapeline-groups-XXXXXX";
    expect(mkdtemp(mount) != NULL);
    for (int i = 0; groups[_i].files[i][0]; i++)
        put_file(mount, groups[_i].files[i][0], groups[_i].files[i][1]);
    int cores = tpn_cpu_quota(put_file(mount, "membership", groups[_i].membership), mount);
    expect(nftw(mount, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    ck_assert_int_eq(cores, groups[_i].cores);
}
#endif
