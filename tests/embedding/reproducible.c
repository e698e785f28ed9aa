/* The golden run, on the device under test. */
#include "backends/cpu/cpu.h"
#include "src/context.h"
#include "tests/harness.h"
#include "tests/platforms/golden.h"

static void expect_golden(void) {
    golden_result run = golden_run(ctx);
    expect_ok();
    expect(run.last_loss < 0.75 * run.first_loss);
    expect_that(run.hash == GOLDEN_HASH, "the hash is 0x%016llx", (unsigned long long)run.hash);
}

TEST(a_training_run_ends_in_the_golden_hash) {
    reopen((tpn_config){.reproducible = true});
    expect_golden();
}

static const int thread_counts[] = {1, 2, 3, 7};

CPU_TEST_EACH(whatever_the_threads_and_instruction_set, COUNT(thread_counts)) {
    for (int isa = (int)((cpu_device *)ctx->device)->isa; isa >= ISA_PLAIN; isa--) {
        note("instruction set %d", isa);
        reopen((tpn_config){.reproducible = true, .threads = thread_counts[_i]});
        ((cpu_device *)ctx->device)->isa = (instruction_set)isa;
        expect_golden();
    }
}
