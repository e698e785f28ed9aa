/* Steps whose constants are mostly zeros and ones, which export with a line for each scalar. */
#include "tests/export/built.h"
#include "tests/plan/programs.h"

enum { JOINTS = 5, SIDE = 4, RESULTS = 2 };

typedef struct {
    tpn_tensor q, parts[3], out[RESULTS];
    int variant;
} chain;

/* Like a robot's transform: one entry in `one_in` is 1, -1 or another number. */
static tpn_tensor sparse_constant(tpn_dtype dtype, int one_in) {
    tpn_shape shape = TPN_SHAPE(JOINTS, SIDE, SIDE);
    tpn_tensor numbers = tpn_clamp(random_tensor(dtype, shape, -2, 2), -1, 1);
    return tpn_where(tpn_lt_scalar(random_tensor(dtype, shape, 0, one_in), 1), numbers,
                     tpn_scalar(ctx, dtype, 0));
}

static void pose_and_jacobian(void *user) {
    chain *c = user;
    tpn_tensor q = tpn_variable(c->q), each = tpn_reshape(q, TPN_SHAPE(JOINTS, 1, 1));
    tpn_tensor angle = c->variant % 3 == 1 ? tpn_mul_scalar(each, 0.5) : each;
    tpn_tensor joints = tpn_add(c->parts[0], tpn_mul(tpn_cos(angle), c->parts[1]));
    joints = tpn_sub(joints, tpn_mul(c->variant % 3 == 2 ? each : tpn_sin(angle), c->parts[2]));
    tpn_tensor pose = tpn_select(joints, 0, 0);
    for (int i = 1; i < JOINTS; i++)
        pose = tpn_matmul(pose, tpn_select(joints, 0, i));
    tpn_tensor tip = c->variant % 5 < 2 ? tpn_sum(pose, TPN_AXES(1)) : tpn_select(pose, 1, 0);
    c->out[0] = c->variant % 5 == 4 ? tpn_atan2(tip, tpn_neg(tpn_select(q, 0, 0))) : tpn_cast(tip, TPN_F32);
    c->out[1] = tpn_jacobian(tip, q);
}

CPU_TEST_EACH(a_shortcut_has_the_bits_of_the_calls_on_any_input, random_program_count(10)) {
    const double special[] = {0, -0.0, NaN, INF, -INF, 1, -1, 1e30, -1e9, 1e300, 1e-30, -1e-44, -1e-320};
    reopen((tpn_config){.reproducible = true});
    tpn_dtype dtype = _i % 2 ? TPN_F32 : TPN_F64;
    chain compiled = {tpn_zeros(ctx, dtype, TPN_SHAPE(JOINTS)), .variant = _i};
    for (int i = 0; i < 3; i++)
        compiled.parts[i] = sparse_constant(dtype, i ? 12 : 6);
    tpn_plan plan = tpn_compile(ctx, pose_and_jacobian, &compiled, RESULTS, compiled.out);
    built b = build_export(plan, (tpn_export_options){"chain", 1, &compiled.q}, RESULTS, compiled.out);
    if (_i < 4) expect(strstr(b.source, "if (shortcut(") != NULL);

    for (int round = 0; round < 20 * COUNT(special); round++) {
        chain called = compiled;
        called.q = random_tensor(dtype, TPN_SHAPE(JOINTS), -3, 3);
        int64_t first = round / COUNT(special) % JOINTS, count = round / COUNT(special) / JOINTS;
        tpn_copy(tpn_slice(called.q, 0, first, first + count * count, 1),
                 tpn_scalar(ctx, dtype, special[round % COUNT(special)]));
        tpn_tensor results[RESULTS];
        expect(run_export(&b, &called.q, results) == 0);
        pose_and_jacobian(&called);
        for (int i = 0; i < RESULTS; i++)
            expect_same_bits(results[i], called.out[i]);
    }
}
