/* Answers requests on standard input, one a line, until it ends:
 *
 *   WORKLOAD NUMBER...   a line with the seconds of one step, a checksum and a norm
 *   peak MODEL BATCH     a line with the most bytes that training holds
 *   pool                 the pool's float32 numbers, as bytes
 *
 * To profile one workload: echo mlp 128 1 | perf record build/bench/worker --milliseconds 5000 */
#include "bench/bench.h"

#include <stdlib.h>
#include <string.h>

#include "examples/support/fail.h"
#include "examples/support/flags.h"

static void send_pool(const bench *b) {
    size_t bytes = (size_t)tpn_numel(b->pool) * sizeof(float);
    void *numbers = malloc(bytes);
    if (!numbers) fail("out of memory for the pool");
    tpn_read(b->pool, numbers, bytes);
    fail_on_error(b->ctx);
    if (fwrite(numbers, 1, bytes, stdout) != bytes) fail("cannot send the pool");
    free(numbers);
}

static void send_peak(const bench *b, const char *request) {
    char model[8];
    int length = 0;
    if (sscanf(request, "%7s%n", model, &length) != 1) fail("peak needs a model and a batch size");
    printf("%zu\n", peak_of_training(&b->config, model, strtoll(request + length, NULL, 10)));
}

static void run_workload(bench *b, const char *name, char *numbers) {
    workload *run = find_workload(name);
    if (!run) fail("there is no workload '%s'", name);
    double arguments[MAX_ARGUMENTS];
    for (int i = 0; i < MAX_ARGUMENTS; i++)
        arguments[i] = strtod(numbers, &numbers); /* 0 past the last one */

    b->cursor = 0;
    tpn_scope scope = tpn_begin(b->ctx);
    measurement m = run(b, arguments);
    tpn_end(scope);
    fail_on_error(b->ctx);
    printf("%.6g %.9g %.9g\n", m.seconds, m.checksum, m.norm);
}

int main(int argc, char **argv) {
    tpn_config config = {0};
    int side = 4096;
    int milliseconds = 100;
    const flag flags[] = {
        {"--device", "where to run", .device = &config.device},
        {"--threads", "on the CPU; every core if not given", .count = &config.threads},
        {"--mixed-precision", "products in bfloat16", .on = &config.mixed_precision},
        {"--side", "of the matrix that the ops take", .count = &side},
        {"--milliseconds", "to spend on a request", .count = &milliseconds},
        {0},
    };
    parse_flags(argc, argv, "Times the workloads named on standard input. scripts/bench runs this.", flags);

    bench b = {.ctx = tpn_open(&config), .config = config, .side = side, .seconds = milliseconds / 1e3};
    fill_pool(&b);
    fail_on_error(b.ctx);

    char line[256];
    while (fgets(line, sizeof line, stdin)) {
        char name[sizeof line];
        int length = 0;
        if (sscanf(line, "%255s%n", name, &length) != 1) continue;
        if (strcmp(name, "pool") == 0)
            send_pool(&b);
        else if (strcmp(name, "peak") == 0)
            send_peak(&b, line + length);
        else
            run_workload(&b, name, line + length);
        fflush(stdout);
    }
    tpn_close(b.ctx);
    return EXIT_SUCCESS;
}
