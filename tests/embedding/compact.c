/* A compact build has all of float32, with the bits of any other build, and names what it lacks. */
#include "tests/op_table.h"

static void write_values(FILE *out, const char *name, tpn_tensor t) {
    const double *values = values_of(t);
    for (int64_t i = 0; out && i < tpn_numel(t); i++)
        fprintf(out, "%s %a\n", name, isnan(values[i]) ? NaN : values[i]);
}

/* With TPN_OP_VALUES=PATH this writes every result down, for a comparison of two builds. */
CPU_TEST(every_float32_op_has_two_derivatives) {
    const char *path = getenv("TPN_OP_VALUES");
    FILE *out = path ? fopen(path, "w") : NULL;
    expect(out || !path);
    reopen((tpn_config){.reproducible = true});
    for (const op_case *op = op_table; op < op_table + op_count; op++) {
        note("%s", op->name);
        tpn_tensor x[MAX_OPERANDS];
        draw_inputs(op, TPN_F32, 41, x);
        for (int i = 0; i < op->inputs; i++)
            x[i] = tpn_variable(x[i]);
        tpn_tensor y = apply_op(op, x), loss = tpn_sum(tpn_sin(y), TPN_ALL);
        tpn_backward(loss);
        write_values(out, op->name, y);
        for (int i = 0; i < op->inputs; i++) {
            write_values(out, op->name, tpn_grad(x[i]));
            write_values(out, op->name, tpn_derivative(tpn_sin(tpn_derivative(loss, x[i])), x[i]));
        }
        expect_ok();
    }
    expect(!out || fclose(out) == 0);
}

CPU_TEST(the_large_kernels_and_the_random_tools_are_there) {
    tpn_tensor line = TENSOR(TPN_F32, TPN_SHAPE(3, 1), 0, 1, 5);
    expect_values(tpn_radius(line, line, 1.5, 2, NULL).counts, 2, 2, 1);
    expect_values(tpn_sample(F32(-INF, 0, -INF), 0.7, NULL), 1);
}

CPU_TEST(so_are_the_16_bit_floats_and_traces) {
    expect_values(tpn_mul(VECTOR(TPN_F16, 1.5, 3), VECTOR(TPN_F16, 2, 0.25)), 3, 0.75);
    expect_values(tpn_cast(F32(1 + 0x1p-8, 3), TPN_BF16), 1, 3);
    tpn_tensor x = tpn_variable(F32(3));
    FILE *trace = tmpfile();
    expect(trace && tpn_trace_backward(tpn_mul(x, x), trace) == TPN_OK && ftell(trace) > 0 &&
           fclose(trace) == 0);
    expect_values(tpn_grad(x), 6);
}

#ifdef TPN_COMPACT
static void exp_of(void *x) { tpn_exp(*(tpn_tensor *)x); }

CPU_TEST(what_is_left_out_is_refused_by_name) {
    tpn_tensor x = F64(1);
    expect_refused(tpn_replay(tpn_record(ctx, exp_of, &x)), TPN_ERROR_DTYPE, "exp: a compact");
    expect_refused(tpn_exp(F64(1)), TPN_ERROR_DTYPE, "exp", "compact", "float32 only");
    expect_refused(tpn_atan2(F64(1), F64(1)), TPN_ERROR_DTYPE, "atan2", "compact");
    expect_values(tpn_sqrt(tpn_add(F64(1), F64(3))), 2);

    expect(strstr(tpn_error_message(open_another((tpn_config){.trap_nan = true})), "compact") != NULL);
}
#endif
