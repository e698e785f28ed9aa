/* Exported C gives the bits of the same calls in a reproducible context on the CPU. */
#include "tests/export/built.h"
#include "tests/plan/programs.h"

static void expect_exports_as_called(const program *p, bool mixed_precision) {
    tpn_context *other = open_another((tpn_config){.reproducible = true, .mixed_precision = mixed_precision});
    instance compiled = instance_in(ctx, p), called = instance_in(other, p);
    tpn_seed(ctx, 1);
    tpn_seed(other, 1);
    tpn_plan plan = tpn_compile(ctx, run_instance, &compiled, MAX_PROGRAM_OUTPUTS, compiled.out);
    built b = build_export(plan, (tpn_export_options){"step", p->input_count, compiled.in},
                           MAX_PROGRAM_OUTPUTS, compiled.out);
    for (int round = 0; round < ROUNDS; round++) {
        feed(&called, 1, round);
        tpn_tensor results[MAX_PROGRAM_OUTPUTS];
        expect(run_export(&b, called.in, results) == 0);
        tpn_scope scope = tpn_begin(other);
        run_instance(&called);
        for (int i = 0; i < MAX_PROGRAM_OUTPUTS; i++)
            expect_same_bits(results[i], called.out[i]);
        tpn_end(scope);
    }
}

/* A GPU's float64 functions are not the C library's, and constants are computed on the device. */
static bool has_same_libm(const program *p) { return !on_cuda() || tpn_dtype_of(p->examples[0]) != TPN_F64; }

/* Most ops go in float32, with free axes that are longer than one chunk of a sum. The others take turns over
 * the remaining dtypes, and over mixed precision. TPN_RANDOM_PROGRAMS brings in every op in every one. */
enum { VARIANTS = FLOAT_DTYPES + 1 };

TEST_EACH(an_op_exports_with_the_bits_of_its_call, (random_program_count(0) ? VARIANTS : 1) * op_count) {
    const op_case *op = &op_table[_i % op_count];
    int variant = _i / op_count;
    if (!random_program_count(0) && _i % 3 == 0) variant = _i / 3 % VARIANTS;
    tpn_dtype dtype = (tpn_dtype)(variant % FLOAT_DTYPES);
    note("%s, %s, variant %d", op->name, tpn_dtype_name(dtype), variant);
    reopen((tpn_config){.reproducible = true, .mixed_precision = variant == FLOAT_DTYPES});
    program p = op_program(op, dtype, variant == 0 && !has_products(op) ? 1100 : 19);
    if (has_same_libm(&p)) expect_exports_as_called(&p, variant == FLOAT_DTYPES);
}

CPU_TEST_EACH(a_random_program_exports_with_the_bits_of_its_calls, random_program_count(8)) {
    reopen((tpn_config){.reproducible = true});
    program p = random_program(_i);
    expect_exports_as_called(&p, false);
}

enum { POWERS = 4 };

/* Compilers know shortcuts for these, such as x x, which round otherwise than the C library's pow. */
static void powers_with_constants(void *user) {
    tpn_tensor *t = user, x = t[POWERS];
    t[0] = tpn_pow_scalar(x, 2);
    t[1] = tpn_pow_scalar(x, -1);
    t[2] = tpn_pow_scalar(x, 0.5);
    t[3] = tpn_pow(tpn_full(x.ctx, TPN_F64, TPN_SHAPE(1), 2), x);
}

CPU_TEST(float64_powers_with_constants_keep_the_bits_of_the_c_library) {
    reopen((tpn_config){.reproducible = true});
    tpn_tensor t[POWERS + 1], *x = t + POWERS, results[POWERS];
    *x = tpn_exp(tpn_randn(ctx, TPN_F64, TPN_SHAPE(20000)));
    tpn_plan plan = tpn_compile(ctx, powers_with_constants, t, POWERS, t);
    built b = build_export(plan, (tpn_export_options){"powers", 1, x}, POWERS, t);
    expect(run_export(&b, x, results) == 0);
    powers_with_constants(t);
    for (int i = 0; i < POWERS; i++)
        expect_same_bits(results[i], t[i]);
}
