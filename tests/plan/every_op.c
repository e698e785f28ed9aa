/* Each op of the op table, with its first and second derivatives, called and replayed. */
#include "tests/op_table.h"
#include "tests/plan/program.h"

static int op_and_derivatives(const void *user, const tpn_tensor *in, tpn_tensor *out) {
    const op_case *op = user;
    tpn_tensor x[MAX_OPERANDS] = {{0}};
    for (int i = 0; i < op->inputs; i++)
        x[i] = tpn_variable(in[i]);
    int count = 0;
    out[count++] = apply_op(op, in); /* off the tape, where some ops take a shorter way */
    tpn_tensor y = out[count++] = apply_op(op, x), loss = tpn_sum(tpn_sin(y), TPN_ALL);
    tpn_backward(loss);
    for (int i = 0; i < op->inputs; i++) {
        out[count++] = tpn_grad(x[i]);
        out[count++] = tpn_derivative(tpn_sin(tpn_derivative(loss, x[i])), x[i]);
    }
    return count;
}

/* In float32, the free axes are longer than one chunk of a sum. */
TEST_EACH(an_op_replays_with_the_bits_of_its_call, op_count) {
    const op_case *op = &op_table[_i];
    for (int dtype = 0; dtype < FLOAT_DTYPES; dtype++) {
        note("%s, %s", op->name, tpn_dtype_name((tpn_dtype)dtype));
        tpn_scope scope = tpn_begin(ctx);
        program p = {op_and_derivatives, op, .input_count = op->inputs};
        draw_inputs(op, (tpn_dtype)dtype, dtype == TPN_F32 ? 1100 : 9, p.examples);
        expect(expect_replays_as_called(&p) > 0);
        tpn_end(scope);
    }
}
