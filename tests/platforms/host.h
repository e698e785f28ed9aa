/* What the tests of Tapeline as a guest in a process share. */
#ifndef TAPELINE_TESTS_PLATFORMS_HOST_H
#define TAPELINE_TESTS_PLATFORMS_HOST_H

#include <stdio.h>
#include <stdlib.h>

#define require(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))

static inline _Noreturn void give_up(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
    _Exit(EXIT_FAILURE);
}

#ifdef __linux__
#include <string.h>
#include <threads.h>

/* The number after a label of /proc/self/status. */
static inline long process_status(const char *label) {
    FILE *status = fopen("/proc/self/status", "r");
    require(status);
    long number = -1;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, label, strlen(label)) == 0) number = strtol(line + strlen(label), NULL, 10);
    fclose(status);
    return number;
}

static inline void rest(long milliseconds) {
    thrd_sleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
}

/* The kernel may count a joined thread for a moment more. */
static inline int comes_to_threads(long count) {
    for (int tries = 0; tries < 500 && process_status("Threads:") != count; tries++)
        rest(10);
    return process_status("Threads:") == count;
}
#endif

#endif
