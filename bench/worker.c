/* Answers requests on standard input, one a line, until it ends:
 *
 *   WORKLOAD NUMBER...        a line with the seconds of one step, a checksum and a norm
 *   peak WORKLOAD NUMBER...   the same in a new context, and then the most bytes that it held
 *   pool                      the pool's float32 numbers, as bytes
 *
 * To profile one workload: echo mlp 128 1 | perf record build/bench/worker --milliseconds 5000 */
#include "bench/bench.h"

#include <stdlib.h>
#include <string.h>

#include "examples/support/fail.h"
#include "examples/support/flags.h"

static void send_pool(const bench *b) {
    size_t count = (size_t)tpn_numel(b->pool);
    float *numbers = read_floats(b->pool);
    if (fwrite(numbers, sizeof *numbers, count, stdout) != count) fail("cannot send the pool");
    free(numbers);
}

static void run_workload(bench b, char *request, bool weighing) {
    char name[32] = "";
    int length = 0;
    workload *run = sscanf(request, "%31s%n", name, &length) == 1 ? find_workload(name) : NULL;
    if (!run) fail("there is no workload '%s'", name);
    char *numbers = request + length;
    double arguments[MAX_ARGUMENTS];
    for (int i = 0; i < MAX_ARGUMENTS; i++)
        arguments[i] = strtod(numbers, &numbers); /* 0 past the last one */

    tpn_scope scope = tpn_begin(b.ctx);
    b.weighing = weighing;
    if (weighing) b.ctx = tpn_open(&b.config); /* a context's peak never falls */
    measurement m = run(&b, arguments);
    fail_on_error(b.ctx);
    if (weighing) tpn_close(b.ctx);
    tpn_end(scope);

    printf("%.6g %.9g %.9g", m.seconds, m.checksum, m.norm);
    if (weighing) printf(" %zu", m.peak);
    printf("\n");
}

int main(int argc, char **argv) {
    tpn_config config = {0};
    int side = 4096;
    int milliseconds = 100;
    bool prints_plans = false;
    const flag flags[] = {
        {"--device", "where to run", .device = &config.device},
        {"--threads", "on the CPU; every core if not given", .count = &config.threads},
        {"--mixed-precision", "products in bfloat16", .on = &config.mixed_precision},
        {"--side", "of the matrix that the ops take", .count = &side},
        {"--milliseconds", "to spend on a request", .count = &milliseconds},
        {"--print-plans", "of compiled steps, to standard error", .on = &prints_plans},
        {0},
    };
    parse_flags(argc, argv, "Times the workloads named on standard input. scripts/bench runs this.", flags);

    bench b = {.ctx = tpn_open(&config),
               .config = config,
               .side = side,
               .seconds = milliseconds / 1e3,
               .prints_plans = prints_plans};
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
            run_workload(b, line + length, true);
        else
            run_workload(b, line, false);
        fflush(stdout);
    }
    tpn_close(b.ctx);
    return EXIT_SUCCESS;
}
