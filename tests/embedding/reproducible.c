/* The golden run, on the device under test. */
#include "backends/cpu/gemm.h"
#include "src/context.h"
#include "tests/harness.h"
#include "tests/platforms/golden.h"

static void expect_golden(void) {
    golden_result run = golden_run(ctx);
    expect_ok();
    expect(run.last_loss < 0.75 * run.first_loss);
    expect_that(run.hash == GOLDEN_HASH, "the hash is 0x%016llx", (unsigned long long)run.hash);
}

TEST(a_compiled_training_run_ends_in_the_golden_hash) {
    reopen((tpn_config){.reproducible = true});
    expect(golden_run_compiled(ctx).hash == GOLDEN_HASH);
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

static void expect_fused(float x, float y, float z) {
    float got = fused_f32(x, y, z), want = fmaf(x, y, z);
    expect_that(isnan(want) ? isnan(got) : bits_f32(got) == bits_f32(want), "%a %a + %a gives %a, not %a", x,
                y, z, got, want);
}

/* The products lie a hair inside half of z's last place, so that a sum in double would fall on a tie. */
CPU_TEST(the_portable_multiply_add_rounds_once) {
    for (int i = 0; i < 100000; i++) {
        float z = from_bits_f32((uint32_t)random_bits()), hair = (float)random_below(64) * 0x1p-23F;
        float half_place = (nextafterf(z, random_below(2) ? INFINITY : -INFINITY) - z) * 0x1p+9F;
        expect_fused(half_place * (1 + hair), 0x1p-10F * (1 - hair), z);
        expect_fused(from_bits_f32((uint32_t)random_bits()), from_bits_f32((uint32_t)random_bits()), z);
    }
    for (int i = 0; i < SPECIAL_VALUES * SPECIAL_VALUES * SPECIAL_VALUES; i++)
        expect_fused((float)special_value(i % SPECIAL_VALUES),
                     (float)special_value(i / SPECIAL_VALUES % SPECIAL_VALUES),
                     (float)special_value(i / SPECIAL_VALUES / SPECIAL_VALUES));
}
