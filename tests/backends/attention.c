/* Every attention kernel has the bits of the serial definition, which is also the compact build's kernel. */
#include "backends/cpu/attention_blocks.h"
#include "backends/cpu/gemm.h"
#include "src/context.h"
#undef INF
#include "tests/harness.h"

#define real float
#define F(name) name##_f32
#define FUSED fused_f32
#include "backends/math/attention_serial.inc"

enum { QUERIES = 21, KEYS = 250, WIDTH = 19, SEED = 9 };

/* Gives the head a matrix of random numbers, of which a few may be special, and returns a copy. */
static tpn_tensor new_operand(attention_head *h, int operand, int64_t rows, int64_t columns, int specials) {
    float *data = scratch(rows * columns, sizeof *data);
    double *values = scratch(rows * columns, sizeof *values);
    for (int64_t i = 0; i < rows * columns; i++) {
        bool is_special = random_below((int)(rows * columns)) < specials;
        data[i] = (float)(is_special ? special_value(random_below(SPECIAL_VALUES)) : random_between(-3, 3));
        values[i] = data[i];
    }
    h->at[operand] = (head_matrix){data, columns, 1, TPN_F32};
    return from_doubles(TPN_F32, TPN_SHAPE(rows, columns), values);
}

static void expect_operand(tpn_tensor got, const attention_head *h, int operand) {
    expect_same_bits(got, tpn_from(ctx, TPN_F32, tpn_shape_of(got), h->at[operand].data));
}

static void compare_with_definition(attention_spec spec, int specials) {
    attention_head h = {.spec = spec, .queries = QUERIES, .keys = KEYS, .width = WIDTH, .value_width = WIDTH};
    tpn_tensor x[3], gradients[3];
    for (int i = 0; i < 3; i++) {
        x[i] = tpn_variable(new_operand(&h, ATTENTION_QUERY + i, i ? KEYS : QUERIES, WIDTH, specials));
        new_operand(&h, ATTENTION_QUERY_GRADIENT + i, i ? KEYS : QUERIES, WIDTH, 0);
    }
    new_operand(&h, ATTENTION_RESULT, QUERIES, WIDTH, 0);
    tpn_tensor g = new_operand(&h, ATTENTION_G, QUERIES, WIDTH, specials);
    tpn_tensor mask = new_operand(&h, ATTENTION_MASK, QUERIES, KEYS, 8 * specials);
    double saved[QUERIES][SAVED_PER_ROW];
    int64_t states[QUERIES];
    for (int64_t i = 0; i < QUERIES; i++)
        states[i] = (int64_t)skip_draws((int64_t)scramble(SEED), i * KEYS);
    h.at[ATTENTION_SAVED] = (head_matrix){saved, SAVED_PER_ROW, 1, TPN_F64};
    h.at[ATTENTION_DRAWS] = (head_matrix){states, 1, 0, TPN_I64};
    serial_attention_f32(&h);
    serial_attention_gradient_f32(&h);

    tpn_seed(ctx, SEED);
    tpn_attention_options o = {spec.causal, mask, spec.scale, spec.dropout, spec.query_offset};
    tpn_tensor y = tpn_attention(x[0], x[1], x[2], &o);
    tpn_vjp(y, g, 3, x, gradients);
    expect_operand(y, &h, ATTENTION_RESULT);
    for (int i = 0; i < 3; i++)
        expect_operand(gradients[i], &h, ATTENTION_QUERY_GRADIENT + i);
}

/* On a CPU, for each instruction set that it has. */
TEST_EACH(attention_has_the_bits_of_its_serial_definition, 2 * (ISA_AVX512 + 1)) {
    bool mixed = _i % 2;
    reopen((tpn_config){.threads = 2, .reproducible = true, .mixed_precision = mixed});
    if (!on_cuda()) {
        cpu_device *cpu = (cpu_device *)ctx->device;
        cpu->isa = (instruction_set)least_i64(cpu->isa, _i / 2);
    }
    for (int round = 0; round < 24; round++) {
        note("round %d", round);
        attention_spec spec = {.scale = round % 5 ? 0.3 : 4, .dropout = round % 3 ? 0 : 0.2};
        spec.mixed_precision = mixed;
        spec.causal = round % 2;
        if (spec.causal) spec.query_offset = round % 4 == 1 ? -3 : KEYS - QUERIES;
        compare_with_definition(spec, round / 6);
    }
}

static float fused_exp(float x) {
    float power, argument = fused_exp_argument(x, 1, &power);
    return fused_exp_series(argument, power);
}

TEST(the_exponentials_of_attention_are_within_two_ulp) {
    for (int i = 0; i <= 140000; i++) {
        float below = (float)i / -1000;
        expect(is_close(attention_exp_f32(below, 0), exp((double)below), 0x1p-23, 0x1p-149));
        expect(is_close(fused_exp(below), exp((double)below), 0x1p-23, 0x1p-149));
    }
    expect(fused_exp(0) == 1 && fused_exp(-1e30F) == 0 && fused_exp(-INFINITY) == 0);
}
