/* A result depends on neither the CPU's instruction set nor the tape. For strides, threads and devices, see
 * agreement.c. */
#include "backends/cpu/cpu.h"
#include "src/context.h"
#include "tests/op_table.h"

typedef struct {
    const op_case *op;
    tpn_tensor x[MAX_OPERANDS], seed;
    op_result want;
} trial;

/* An op's result in ctx. Where there are special values, they fill half of the first 40 places of each
 * input. */
static trial new_trial(const op_case *op, tpn_dtype dtype, int64_t free_size, bool special) {
    trial t = {.op = op};
    draw_inputs(op, dtype, free_size, t.x);
    for (int i = 0; i < op->inputs && special; i++) {
        tpn_tensor start = tpn_slice(tpn_reshape(t.x[i], TPN_SHAPE(-1)), 0, 0, 40, 1);
        tpn_copy(start, special_tensor(dtype, tpn_shape_of(start)));
    }
    t.seed = random_tensor(dtype, tpn_shape_of(apply_op(op, t.x)), -2, 2);
    t.want = differentiate(apply_op, op, t.x, t.seed);
    return t;
}

static void expect_repeated(const trial *t, tpn_context *context, arrangement how) {
    tpn_scope scope = tpn_begin(context);
    tpn_tensor x[MAX_OPERANDS];
    for (int i = 0; i < t->op->inputs; i++)
        x[i] = arranged(tpn_to(context, t->x[i]), how);
    op_result got = differentiate(apply_op, t->op, x, arranged(tpn_to(context, t->seed), how));
    expect_same_bits(got.value, t->want.value);
    for (int i = 0; i < t->op->inputs; i++)
        expect_same_bits(got.grads[i], t->want.grads[i]);
    tpn_end(scope);
}

static const tpn_dtype narrow_floats[] = {TPN_F32, TPN_F16, TPN_BF16};

CPU_TEST_EACH(whatever_the_instruction_set, op_count) {
    reopen((tpn_config){.reproducible = true});
    tpn_context *lowered = open_another((tpn_config){.reproducible = true});
    for (int round = 0; round < 4 * COUNT(narrow_floats); round++) {
        trial t = new_trial(&op_table[_i], narrow_floats[round / 4], round % 2 ? 1100 : 45, round % 4 < 2);
        for (instruction_set isa = ISA_PLAIN; isa <= ((cpu_device *)ctx->device)->isa; isa++) {
            note("%s, round %d, instruction set %d", t.op->name, round, (int)isa);
            ((cpu_device *)lowered->device)->isa = isa;
            expect_repeated(&t, lowered, round % 3 ? CONTIGUOUS : TRANSPOSED);
        }
    }
}

/* Some ops take a shorter way where no gradient is needed. */
TEST_EACH(whether_or_not_it_is_recorded, op_count) {
    for (int round = 0; round < 2 * FLOAT_DTYPES; round++) {
        note("%s, round %d", op_table[_i].name, round);
        trial t = new_trial(&op_table[_i], (tpn_dtype)(round / 2), 45, round % 2);
        expect_same_bits(apply_op(t.op, t.x), t.want.value);
    }
}

/* Random draws and optimizers, which the table of ops lacks. */
static tpn_tensor trained_noise(tpn_context *context) {
    tpn_params *params = tpn_params_new(context);
    tpn_tensor w = tpn_param(params, "w", tpn_randn(context, TPN_F32, TPN_SHAPE(100003)));
    tpn_optimizer *adamw = tpn_adamw(params, 0.1, NULL),
                  *sgd = tpn_sgd(params, 0.1, &(tpn_sgd_options){0.9, 0.1, true});
    for (int step = 0; step < 4; step++) {
        tpn_copy(tpn_grad(w), tpn_rand(context, TPN_F32, tpn_shape_of(w)));
        tpn_step(step % 2 ? adamw : sgd);
    }
    return w;
}

TEST(training_repeats_on_every_cpu) {
    tpn_tensor want = trained_noise(ctx);
    for (instruction_set isa = ISA_PLAIN; isa <= ISA_AVX512; isa++) {
        tpn_context *host = open_another((tpn_config){.threads = 1 + (int)isa});
        cpu_device *cpu = (cpu_device *)host->device;
        if (isa < cpu->isa) cpu->isa = isa;
        expect_same_bits(trained_noise(host), want);
    }
}

/* A context that may allocate keeps longer rows of partial sums than one in fixed memory. */
CPU_TEST_EACH(sums_down_columns_do_not_depend_on_where_their_rows_lie, 3) {
    enum { MEMORY = 16 << 20 };
    reopen((tpn_config){.threads = 1 + 3 * _i});
    tpn_tensor x = random_tensor(TPN_F32, TPN_SHAPE(_i == 1 ? 1100 : 70, _i == 1 ? 1601 : 9001), -1, 1);
    tpn_context *fixed = open_another((tpn_config){.memory = scratch(MEMORY, 1), .memory_size = MEMORY});
    expect_same_bits(tpn_sum(x, TPN_AXES(0)), tpn_sum(tpn_to(fixed, x), TPN_AXES(0)));
}
