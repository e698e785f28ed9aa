/* No trap and no trace changes a bit of a run. */
#include "tests/op_table.h"
#include "tests/printed.h"

typedef enum { UNWATCHED, TRAPPED, SINGULAR, TRACED, WATCHERS } watcher;

static tpn_context *open_watched(watcher w) {
    tpn_config config = {.device = tpn_device_of(ctx), .reproducible = true};
    config.trap_nan = config.trap_inf = w == TRAPPED;
    config.trap_singular = w == SINGULAR;
    return open_another(config);
}

static void backward_under(watcher w, tpn_tensor loss) {
    if (w == TRACED)
        printed(tpn_trace_backward, loss);
    else
        tpn_backward(loss);
}

/* The weight and a hidden state are each used several times, so products add to gradients that have begun. */
static tpn_tensor recurrent_loss(tpn_tensor weight, tpn_tensor x) {
    tpn_tensor h = tpn_tanh(tpn_linear(x, weight, TPN_NONE));
    for (int step = 0; step < 3; step++) {
        tpn_tensor gate = tpn_layer_norm(tpn_matmul(h, weight), TPN_NONE, TPN_NONE, 1e-5);
        tpn_tensor mixed = tpn_linear(h, weight, TPN_NONE);
        h = tpn_add(tpn_mul(gate, tpn_sin(mixed)), h);
    }
    return tpn_sum(tpn_sin(h), TPN_ALL);
}

TEST_EACH(a_weight_that_is_used_again_gets_the_same_bits, FLOAT_DTYPES) {
    tpn_tensor values = random_tensor((tpn_dtype)_i, TPN_SHAPE(16, 16), -0.3, 0.3);
    tpn_tensor x = random_tensor((tpn_dtype)_i, TPN_SHAPE(8, 16), -1, 1), got[WATCHERS][3];
    for (watcher w = UNWATCHED; w < WATCHERS; w++) {
        tpn_context *watched = open_watched(w);
        tpn_tensor weight = tpn_variable(tpn_to(watched, values)),
                   loss = recurrent_loss(weight, tpn_to(watched, x));
        backward_under(w, loss);
        got[w][0] = tpn_grad(weight);
        tpn_vjp(loss, TPN_NONE, 1, &weight, &got[w][1]);
        got[w][2] = tpn_hvp(loss, weight, tpn_detach(weight));
        for (int i = 0; i < 3; i++) {
            note("watcher %d, result %d", (int)w, i);
            expect_same_bits(got[w][i], got[UNWATCHED][i]);
        }
    }
}

TEST_EACH(so_does_each_op_that_is_used_twice, op_count) {
    const op_case *op = &op_table[_i];
    tpn_tensor values[MAX_OPERANDS], leaves[WATCHERS][MAX_OPERANDS] = {0};
    draw_inputs(op, TPN_F32, 20, values);
    for (watcher w = UNWATCHED; w < WATCHERS; w += TRACED) {
        tpn_context *watched = open_watched(w);
        tpn_tensor x[MAX_OPERANDS];
        for (int i = 0; i < op->inputs; i++)
            x[i] = tpn_clone(leaves[w][i] = tpn_variable(tpn_to(watched, values[i])));
        tpn_tensor first = tpn_sin(apply_op(op, x));
        backward_under(w, tpn_sum(tpn_mul(first, tpn_cos(apply_op(op, x))), TPN_ALL));
        note("%s", op->name);
        for (int i = 0; i < op->inputs; i++)
            expect_same_bits(tpn_grad(leaves[w][i]), tpn_grad(leaves[UNWATCHED][i]));
    }
}
