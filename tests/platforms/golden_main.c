/* The golden run as a program that needs no test library, so that any platform can run it. */
#include "golden.h"

#include <stdlib.h>

static bool is_golden(const char *how, golden_result (*train)(tpn_context *), tpn_config config) {
    config.reproducible = true;
    tpn_context *ctx = tpn_open(&config);
    golden_result run = train(ctx);
    bool same = run.hash == GOLDEN_HASH && tpn_error(ctx) == TPN_OK;
    printf("%s: 0x%016llx, %s; loss %.4f to %.4f %s\n", how, (unsigned long long)run.hash,
           same ? "golden" : "NOT GOLDEN", run.first_loss, run.last_loss, tpn_error_message(ctx));
    tpn_close(ctx);
    return same;
}

int main(void) {
    static char memory[6 << 20];
    const tpn_config fixed = {.memory = memory, .memory_size = sizeof memory}, growing = {.threads = 3};
    bool all = is_golden("called, in fixed memory", golden_run, fixed);
    all &= is_golden("compiled, on the heap, with up to 3 threads", golden_run_compiled, growing);
    return all ? EXIT_SUCCESS : EXIT_FAILURE;
}
