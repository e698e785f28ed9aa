/* Ops that users write. */
#include "tests/printed.h"

/* a b^2, of one shape. `user` counts the calls of backward. */
static tpn_tensor cubic_forward(tpn_custom_call *c) { return tpn_mul(c->x[0], tpn_mul(c->x[1], c->x[1])); }

static void cubic_backward(const tpn_custom_call *c, tpn_tensor *grads) {
    tpn_tensor gb = tpn_mul(c->g, c->x[1]);
    grads[0] = tpn_mul(gb, c->x[1]);
    grads[1] = tpn_mul_scalar(tpn_mul(gb, c->x[0]), 2);
    if (c->user) ++*(int *)c->user;
}

static const tpn_custom_op cubic = {"cubic", cubic_forward, cubic_backward,
                                    true,    true,          "g * $2^2; 2 * g * $1 * $2"};

static tpn_tensor apply_two(const tpn_tensor *x, void *op) { return tpn_custom(op, NULL, 2, x); }

static tpn_tensor total(tpn_tensor y) { return tpn_sum(y, TPN_ALL); }

TEST(one_backward_serves_all_inputs) {
    int calls = 0;
    tpn_tensor x[] = {leaf("a", F32(1, 2)), leaf("b", F32(3, 4))}, y = tpn_custom(&cubic, &calls, 2, x);
    expect_values(y, 9, 32);
    char *trace = printed(tpn_trace_backward, total(y));
    expect_holds(trace, "t0 = cubic(a, b), with g = [1 1]\n    a gets [9 16], which is g * b^2\n");
    expect_values(tpn_grad(x[1]), 6, 16);
    expect(calls == 1);
    expect(!tpn_is_tracked(apply_two((tpn_tensor[]){F32(1), F32(2)},
                                     &(tpn_custom_op){"c", cubic_forward, .backward = cubic_backward})));
}

TEST(a_backward_of_ops_has_derivatives) {
    tpn_tensor x[] = {leaf("a", F64(1, 2)), leaf("b", F64(3, 4))};
    tpn_custom_op op = cubic;
    expect(tpn_gradcheck(apply_two, &op, 2, x, &(tpn_gradcheck_options){.order = 2}).passed);
    expect_values(tpn_hessian(apply_two(x, &op), x[1]), 2, 0, 0, 4);
    op.higher_order = false;
    expect_values(tpn_derivative(apply_two(x, &op), x[1]), 6, 16);
    expect_refused(tpn_hessian(apply_two(x, &op), x[1]), TPN_ERROR_GRADIENT,
                   "hessian: cubic has no second derivative", "set higher_order");
    expect_refused(tpn_jvp(apply_two(x, &op), x[1], x[0]), TPN_ERROR_GRADIENT, "cubic has no second");
}

/* exp(x), which saves its slope: as a tensor apart if there is user data, else as the result itself. */
static tpn_tensor saving_forward(tpn_custom_call *c) {
    tpn_tensor y = tpn_exp(c->x[0]);
    c->saved[3] = c->user ? tpn_clone(y) : y;
    if (c->user) *(tpn_tensor *)c->user = tpn_name(c->saved[3], "slope");
    return y;
}

static void saving_backward(const tpn_custom_call *c, tpn_tensor *grads) {
    grads[0] = tpn_mul(c->g, c->saved[3]);
}

static const tpn_custom_op saving = {"saving", saving_forward, saving_backward, .higher_order = true};

TEST(a_saved_tensor_never_passes_for_a_constant) {
    tpn_tensor x = leaf("x", F32(0)), slope;
    expect_values(tpn_hessian(tpn_custom(&saving, NULL, 1, &x), x), 1);
    tpn_tensor y = tpn_custom(&saving, &slope, 1, &x);
    expect_holds(printed(table, y), "saving(x) ");
    expect_values(tpn_derivative(y, x), 1);
    expect_refused(tpn_hessian(y, x), TPN_ERROR_GRADIENT, "saving has no second derivative",
                   "compute that again");
}

TEST_EACH(what_backward_reads_is_checked, 3) {
    tpn_tensor t[3] = {leaf("x", F32(0))};
    t[1] = tpn_custom(&saving, &t[2], 1, t);
    tpn_copy(t[_i], F32(5));
    const char *roles[] = {"input x", "output", "tensor slope"};
    expect_refused(tpn_backward(t[1]), TPN_ERROR_GRADIENT, "backward: saving saved its", roles[_i]);
}

static tpn_tensor raw_forward(tpn_custom_call *c) {
    tpn_tensor y = tpn_clone(c->x[0]);
    double *values = tpn_data(y);
    for (int64_t i = 0; i < tpn_numel(y); i++)
        values[i] = sinh(values[i]);
    return y;
}

static void raw_backward(const tpn_custom_call *c, tpn_tensor *grads) {
    grads[0] = tpn_clone(c->x[0]);
    const double *g = tpn_data(c->g);
    double *values = tpn_data(grads[0]);
    for (int64_t i = 0; i < tpn_numel(c->g); i++)
        values[i] = g[i] * cosh(values[i]);
}

static tpn_tensor apply_one(const tpn_tensor *x, void *op) { return tpn_custom(op, NULL, 1, x); }

CPU_TEST(an_op_may_work_on_raw_data) {
    tpn_custom_op op = {"sinh", raw_forward, .backward = raw_backward};
    tpn_tensor x = leaf("x", F64(0, 1, -2));
    tpn_backward(total(apply_one(&x, &op)));
    expect_near(tpn_grad(x), 1e-15, 1, cosh(1), cosh(2));
    expect(tpn_gradcheck(apply_one, &op, 1, &x, NULL).passed);
    expect_refused(tpn_hessian(apply_one(&x, &op), x), TPN_ERROR_GRADIENT, "sinh has no second derivative");
}

static tpn_tensor sum_forward(tpn_custom_call *c) { return tpn_add(tpn_add(c->x[0], c->x[1]), c->x[2]); }

static void sum_backward(const tpn_custom_call *c, tpn_tensor *grads) {
    grads[0] = grads[1] = grads[2] = tpn_clone(c->g);
}

/* Large enough for the pass to recycle and overwrite its temporaries. */
TEST(one_gradient_may_serve_several_inputs) {
    tpn_custom_op op = {"sum3", sum_forward, .backward = sum_backward};
    tpn_tensor x = leaf("x", counting(TPN_F32, TPN_SHAPE(500))), a = tpn_mul_scalar(x, 2),
               b = tpn_mul_scalar(x, 10);
    tpn_backward(total(tpn_mul_scalar(tpn_custom(&op, NULL, 3, (tpn_tensor[]){a, a, b}), 3)));
    expect_equal(tpn_grad(x), tpn_full(ctx, TPN_F32, TPN_SHAPE(500), 42));
}

typedef enum { WRONG_SHAPE, WRONG_DTYPE, STALE, FAILS, NESTS, WRITES, ENDS_SCOPE, MISTAKES } mistake;

typedef struct {
    mistake kind;
    tpn_scope outer;
} mistaken;

static tpn_tensor same_forward(tpn_custom_call *c) { return c->x[0]; }

static void mistaken_backward(const tpn_custom_call *c, tpn_tensor *grads) {
    const mistaken *m = c->user;
    tpn_scope own = tpn_begin(c->ctx);
    grads[0] = m->kind == WRONG_SHAPE   ? total(c->g)
               : m->kind == WRONG_DTYPE ? tpn_cast(c->g, TPN_F64)
                                        : tpn_neg(c->g);
    if (m->kind == STALE) tpn_end(own);
    if (m->kind == FAILS) tpn_add(c->g, F32(1, 2, 3));
    if (m->kind == NESTS) tpn_derivative(c->x[0], c->x[0]);
    if (m->kind == WRITES) tpn_copy(c->x[0], c->g);
    if (m->kind == ENDS_SCOPE) tpn_end(m->outer);
}

TEST_EACH(a_mistake_in_backward_bears_the_name, MISTAKES) {
    static const struct {
        tpn_status status;
        const char *message;
    } wanted[] = {
        {TPN_ERROR_SHAPE, "backward: mine: grads[0] is float32 [], but x[0] is float32 [2]; sum it"},
        {TPN_ERROR_DTYPE, "backward: mine: grads[0] is float64 [2], but x[0] is float32 [2]; convert"},
        {TPN_ERROR_HANDLE, "backward: mine: grads[0]: a tensor is stale"},
        {TPN_ERROR_SHAPE, "backward: mine: in its backward: add: "},
        {TPN_ERROR_GRADIENT, "backward: mine: in its backward: derivative: one backward pass cannot start"},
        {TPN_ERROR_READ_ONLY, "backward: mine: its backward wrote to a tensor"},
        {TPN_ERROR_SCOPE, "backward: mine: in its backward: end: "},
    };
    mistaken m = {(mistake)_i, tpn_begin(ctx)};
    tpn_tensor x = leaf("x", F32(1, 2));
    tpn_tensor y =
        tpn_custom(&(tpn_custom_op){"mine", same_forward, .backward = mistaken_backward}, &m, 1, &x);
    expect_refused(tpn_backward(total(y)), wanted[_i].status, wanted[_i].message);
    tpn_backward(total(x));
    expect_values(tpn_grad(x), 1, 1);
    tpn_end(m.outer);
}

static tpn_tensor no_forward(tpn_custom_call *c) { return c->y; }

/* The identity, with a made-up slope of x^2. */
static tpn_tensor saving_same_forward(tpn_custom_call *c) { return c->saved[0] = c->x[0]; }

static void square_backward(const tpn_custom_call *c, tpn_tensor *grads) {
    grads[0] = tpn_mul(c->g, tpn_mul(c->saved[0], c->saved[0]));
}

TEST(a_saved_input_stays_the_input_when_it_is_returned) {
    tpn_custom_op op = {"same", saving_same_forward, square_backward, .higher_order = true};
    tpn_tensor x = leaf("x", F32(1, 2, 3));
    expect_values(tpn_derivative(tpn_derivative(apply_one(&x, &op), x), x), 2, 4, 6);
}

static void zeros_backward(const tpn_custom_call *c, tpn_tensor *grads) {
    grads[0] = tpn_zeros(c->ctx, tpn_dtype_of(c->g), tpn_shape_of(c->g));
}

TEST(a_gradient_that_ignores_g_has_advice_of_its_own) {
    tpn_custom_op op = {"flat", same_forward, zeros_backward, .higher_order = true};
    tpn_tensor x = leaf("x", F32(1));
    expect_refused(tpn_hessian(tpn_exp(apply_one(&x, &op)), x), TPN_ERROR_GRADIENT, "or TPN_NONE for zero");
}

TEST(an_op_with_a_broken_backward_can_be_drawn) {
    mistaken m = {.kind = WRONG_SHAPE};
    tpn_tensor x = leaf("x", F32(1, 2));
    tpn_custom_op op = {"mine", same_forward, .backward = mistaken_backward};
    char *text = printed(tpn_write_dot, tpn_custom(&op, &m, 1, &x));
    expect_holds(text, "No gradients: mine: grads[0] is float32 []");
    expect_holds(text, "mine(x)");
}

/* Saves a stale tensor if there is user data, and else returns one. */
static tpn_tensor stale_forward(tpn_custom_call *c) {
    tpn_scope own = tpn_begin(c->ctx);
    c->saved[2] = tpn_neg(c->x[0]);
    tpn_end(own);
    return c->user ? c->x[0] : c->saved[2];
}

TEST(a_stale_tensor_from_forward_is_named) {
    tpn_custom_op op = {"mine", stale_forward, .backward = zeros_backward};
    tpn_tensor x = F32(1);
    expect_refused(apply_one(&x, &op), TPN_ERROR_HANDLE,
                   "mine: the result of its forward: a tensor is stale");
    expect_refused(tpn_custom(&op, &x, 1, &x), TPN_ERROR_HANDLE, "mine: saved[2]: a tensor is stale");
}

TEST(a_mistake_in_forward_bears_the_name) {
    tpn_custom_op op = cubic;
    tpn_tensor x[] = {F32(1, 2), F32(1, 2, 3)};
    expect_refused(apply_two(x, &op), TPN_ERROR_SHAPE, "cubic: in its forward: mul: ");
    op.forward = same_forward;
    expect_refused(apply_two(x, &op), TPN_ERROR_SHAPE, "cubic: x[1] of an elementwise op");
    op.forward = no_forward;
    expect_refused(apply_two(x, &op), TPN_ERROR_HANDLE, "cubic: its forward returned TPN_NONE");
    expect_refused(apply_two(x, NULL), TPN_ERROR_ARGUMENT, "custom: the op needs a name");
    expect(!tpn_valid(tpn_custom(&cubic, NULL, 0, x)));
}

TEST(a_trap_blames_the_custom_op) {
    reopen((tpn_config){.trap_inf = true});
    tpn_tensor x[] = {leaf("a", F32(1, 1)), leaf("b", F32(1, 1e20))}, slope;
    expect_refused(tpn_custom(&cubic, NULL, 2, x), TPN_ERROR_TRAP, "cubic: inf at [1] from a = 1, b = 1e20");
    expect_refused(tpn_custom(&saving, &slope, 1, x + 1), TPN_ERROR_TRAP,
                   "saving: inf at [1] from b[1] = 1e20");
    x[0] = leaf("a", F32(3e38));
    x[1] = leaf("b", F32(1));
    expect_refused(tpn_backward(tpn_custom(&cubic, NULL, 2, x)), TPN_ERROR_TRAP,
                   "backward: cubic: inf at [0] in the gradient of b");
}

static void step(void *x) { tpn_backward(tpn_custom(&cubic, NULL, 2, x)); }

TEST(an_op_made_of_ops_can_be_replayed) {
    tpn_tensor x[] = {leaf("a", F32(1)), leaf("b", F32(3))};
    tpn_plan plan = tpn_record(ctx, step, x);
    tpn_replay(plan);
    tpn_copy(x[1], F32(4));
    tpn_replay(plan);
    expect_values(tpn_grad(x[0]), 9 + 16);
}

static tpn_tensor picky_forward(tpn_custom_call *c) {
    return tpn_item(c->x[0]) < 0 ? tpn_custom_fail(c, TPN_ERROR_ARGUMENT, "100% negative")
                                 : tpn_clone(c->x[0]);
}

static void picky_backward(const tpn_custom_call *c, tpn_tensor *grads) {
    grads[0] = c->g;
    tpn_custom_fail(c, TPN_ERROR_GRADIENT, "the solver diverged");
}

TEST(an_op_reports_its_own_errors) {
    const tpn_custom_op picky = {"picky", picky_forward, .backward = picky_backward};
    tpn_tensor bad = F32(-1), x = leaf("x", F32(1));
    expect_refused(tpn_custom(&picky, NULL, 1, &bad), TPN_ERROR_ARGUMENT,
                   "picky: in its forward: 100% negative");
    expect_refused(tpn_backward(tpn_custom(&picky, NULL, 1, &x)), TPN_ERROR_GRADIENT,
                   "picky: in its backward", "the solver diverged");
    expect_values(tpn_grad(x), 0);
}
