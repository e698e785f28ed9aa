/* A compact build has all of float32, with the bits of any other build, and names what it lacks. */
#include "backends/compact.h"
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

#if IS_COMPACT
CPU_TEST(what_is_left_out_is_refused_by_name) {
    expect_refused(tpn_zeros(ctx, TPN_F16, TPN_SCALAR), TPN_ERROR_DTYPE, "zeros", "compact", "float16");
    expect_refused(tpn_randn(ctx, TPN_BF16, TPN_SCALAR), TPN_ERROR_DTYPE, "randn", "compact", "bfloat16");
    expect_refused(tpn_cast(F32(1), TPN_F16), TPN_ERROR_DTYPE, "cast", "compact");
    expect_refused(tpn_exp(F64(1)), TPN_ERROR_DTYPE, "exp", "compact", "float32 only");
    expect_refused(tpn_atan2(F64(1), F64(1)), TPN_ERROR_DTYPE, "atan2", "compact");
    expect_values(tpn_sqrt(tpn_add(F64(1), F64(3))), 2);
    expect_refused(tpn_trace_backward(tpn_variable(F32(1)), stdout), TPN_ERROR_ARGUMENT, "trace_backward",
                   "compact");
    expect(strstr(tpn_error_message(open_another((tpn_config){.trap_nan = true})), "compact") != NULL);
}
#endif
