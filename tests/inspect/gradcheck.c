/* gradcheck accepts what is right, and catches what is wrong. */
#include "autograd/tape.h"
#include "tests/edge_cases.h"

static const tpn_gradcheck_options both_orders = {.order = 2};

typedef tpn_tensor unary(tpn_tensor x);

static tpn_tensor call_unary(const tpn_tensor *x, void *user) { return (*(unary **)user)(x[0]); }

static tpn_gradcheck_report check(unary *f, tpn_tensor x, const tpn_gradcheck_options *options) {
    return tpn_gradcheck(call_unary, &f, 1, &x, options);
}

#define expect_report(call, passes, point)                                                \
    do {                                                                                  \
        tpn_gradcheck_report got_ = (call);                                               \
        expect_that(got_.passed == (passes) && got_.kind == (point), "%s", got_.message); \
        expect_ok();                                                                      \
    } while (0)

static tpn_tensor square(tpn_tensor x) { return tpn_mul(x, x); }
static tpn_tensor largest(tpn_tensor x) { return tpn_max(x, TPN_ALL); }
static tpn_tensor length(tpn_tensor x) { return tpn_norm(x, 2, TPN_ALL); }
static tpn_tensor shares(tpn_tensor x) { return tpn_softmax(x, 0); }
static tpn_tensor one(tpn_tensor x) { return tpn_ones(ctx, TPN_F64, tpn_shape_of(x)); }
static tpn_tensor zero(tpn_tensor x) { return tpn_zeros(ctx, TPN_F64, tpn_shape_of(x)); }
static tpn_tensor reciprocal(tpn_tensor x) { return tpn_div(one(x), x); }

/* ---- Right answers ---- */

static tpn_tensor three_halves(tpn_tensor x) { return tpn_pow_scalar(x, 1.5); }
static tpn_tensor barely_smooth(tpn_tensor x) { return tpn_pow_scalar(tpn_abs(x), 1.05); }
static tpn_tensor wiggle(tpn_tensor x) { return tpn_sin(tpn_mul_scalar(x, 3000)); }
static tpn_tensor offset(tpn_tensor x) { return tpn_add_scalar(tpn_sin(x), 1e20); }
static tpn_tensor cancelling(tpn_tensor x) { return tpn_add_scalar(tpn_add_scalar(tpn_sin(x), 1e6), -1e6); }
static tpn_tensor constant(tpn_tensor x) { return tpn_add_scalar(tpn_sum(shares(x), TPN_ALL), -1); }
static tpn_tensor step(tpn_tensor x) { return tpn_cast(tpn_gt(x, zero(x)), TPN_F64); }

TEST(it_names_the_kind_of_point) {
    expect_report(check(tpn_tanh, F64(-3, 0, 0.5), &both_orders), true, TPN_AT_SMOOTH);
    expect_report(check(tpn_abs, F64(1, 0), NULL), true, TPN_AT_KINK);
    expect_report(check(largest, F64(2, 2, 2), NULL), true, TPN_AT_KINK);
    expect_report(check(shares, F64(INF, 1, INF), NULL), true, TPN_AT_INFINITY);
    expect_report(check(tpn_sqrt, F64(-1, 4), NULL), true, TPN_AT_NAN);
    expect_report(check(offset, F64(1), NULL), true, TPN_AT_UNRESOLVED);
    expect_report(check(tpn_exp, F64(1000), NULL), true, TPN_AT_UNRESOLVED);
    unary *const steep[] = {tpn_sqrt, tpn_log, reciprocal, step};
    for (int i = 0; i < COUNT(steep); i++) {
        expect_report(check(steep[i], F64(1, 0), NULL), true, TPN_AT_INFINITE_SLOPE);
        expect(strstr(check(steep[i], F64(1, 0), NULL).message, "an infinite slope") != NULL);
    }
}

TEST(functions_that_are_hard_on_finite_differences_pass) {
    unary *const hard[] = {three_halves, barely_smooth, wiggle,  cancelling, constant,
                           reciprocal,   tpn_relu,      tpn_log, length,     tpn_sin};
    const double places[] = {0, 1e-200, 1e-9, -1e-5, 0.003, 1, -700.1, 1e6};
    for (int i = 0; i < COUNT(hard); i++) {
        for (int p = 0; p < COUNT(places) + 30; p++) {
            double at = p < COUNT(places) ? places[p] : random_between(-4, 4);
            tpn_gradcheck_report report = check(hard[i], F64(at, 0.7), NULL);
            expect_that(report.passed, "function %d at %.17g: %s", i, at, report.message);
        }
    }
}

/* Long steps jump whole periods, and some make a slow wave of it. From about 1e13 even the shortest does. */
TEST(a_sine_passes_at_every_size) {
    for (int i = 0; i < 200; i++) {
        double at = pow(10, i < 160 ? i / 8.0 : 7 * (i - 157));
        tpn_gradcheck_report report = check(tpn_sin, F64(at), i % 4 ? NULL : &both_orders);
        expect_that(report.passed, "at %.17g: %s", at, report.message);
    }
    const double resolved[] = {281838.29, 1e9}, unresolved[] = {1e13, 1e15, 1e18};
    for (int i = 0; i < COUNT(resolved); i++)
        expect_report(check(tpn_sin, F64(resolved[i]), NULL), true, TPN_AT_SMOOTH);
    for (int i = 0; i < COUNT(unresolved); i++)
        expect_report(check(tpn_sin, F64(unresolved[i]), NULL), true, TPN_AT_UNRESOLVED);
}

static tpn_tensor into_ball(tpn_tensor x) { return tpn_renorm(tpn_unsqueeze(x, 0), 2, 0, 1); }
static tpn_tensor over_parabola(tpn_tensor x) {
    return tpn_relu(tpn_add(square(tpn_select(x, 0, 0)), tpn_select(x, 0, 1)));
}

TEST(a_point_on_a_curved_kink_passes) {
    expect_report(check(into_ball, F64(1e-8, 1), NULL), true, TPN_AT_KINK);
    expect(check(into_ball, F64(0, 1), &both_orders).passed);
    expect(check(over_parabola, F64(0, 0), &both_orders).passed);
    for (int i = 0; i < 48; i++) {
        tpn_gradcheck_report report = check(into_ball, F64(pow(10, -i / 4.0), 1), &both_orders);
        expect_that(report.passed, "at 10^%g: %s", -i / 4.0, report.message);
    }
}

/* A line of edge_table.tsv. `factor` scales the gradient alone. */
typedef struct {
    const edge_case *line;
    double factor;
} table_op;

static tensor *live(tpn_tensor handle) {
    tensor *t = operand(ctx, handle);
    expect_that(t != NULL, "%s", tpn_error_message(ctx));
    return t;
}

static tpn_tensor scaled_gradient(const request *r) {
    return tpn_mul_scalar(r->g->handle, *(const double *)r->args);
}

static tpn_tensor call_table_op(const tpn_tensor *x, void *user) {
    static const op scale = {.name = "scale", .gradient = scaled_gradient, .saves = SAVES_NOTHING};
    const table_op *t = user;
    tpn_tensor y = apply_edge_case(t->line, x, 1);
    return record_with(ctx, &scale, live(tpn_clone(tpn_detach(y))), INPUTS(live(y)), &t->factor, 0);
}

/* A gradient that is 1% too large must fail wherever the right one is smooth and not 0. */
TEST(every_float64_line_of_the_edge_table_passes_and_fails_when_spoilt) {
    const edge_case *cases = read_edge_cases();
    int checked = 0;
    for (const edge_case *c = cases; c < cases + EDGE_CASES; c++) {
        if (c->dtype != TPN_F64) continue;
        note("line %d, %s", c->line, c->op);
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor x[EDGE_INPUTS];
        for (int i = 0; i < c->inputs; i++)
            x[i] = from_doubles(TPN_F64, TPN_SHAPE(1, c->input[i].length), c->input[i].at);
        tpn_gradcheck_report right = tpn_gradcheck(call_table_op, &(table_op){c, 1}, c->inputs, x, NULL);
        expect_that(right.passed, "%s", right.message);
        if (right.kind == TPN_AT_SMOOTH && fabs(right.analytic) > 1e-3)
            expect(!tpn_gradcheck(call_table_op, &(table_op){c, 1.01}, c->inputs, x, NULL).passed);
        checked++;
        tpn_end(scope);
    }
    expect(checked == EDGE_CASES / 2);
}

/* ---- Wrong formulas ---- */

/* An op with the value f(x), and the gradient g slope(x) or, if there is no slope, pull(g). */
typedef struct {
    unary *f, *slope, *pull;
} formula_pair;

static tpn_tensor claimed_gradient(const request *r) {
    const formula_pair *p = r->args;
    if (!p->slope) return p->pull(r->g->handle);
    tpn_tensor g = r->g->handle, product = tpn_mul(g, p->slope(r->in[0]->handle));
    return tpn_where(tpn_eq(g, zero(g)), zero(product), product);
}

static tpn_tensor call_claimed(const tpn_tensor *x, void *user) {
    static const op claimed = {.name = "claimed", .gradient = claimed_gradient, .saves = SAVES_INPUTS};
    const formula_pair *p = user;
    tensor *y = live(tpn_clone(p->f(tpn_detach(x[0]))));
    return record_with(ctx, &claimed, y, INPUTS(live(x[0])), p, 0);
}

static tpn_gradcheck_report check_slope(unary *f, unary *slope, tpn_tensor x) {
    return tpn_gradcheck(call_claimed, &(formula_pair){f, slope, NULL}, 1, &x, NULL);
}

static tpn_gradcheck_report check_pull(unary *f, unary *pull, tpn_tensor x, int order) {
    return tpn_gradcheck(call_claimed, &(formula_pair){f, NULL, pull}, 1, &x,
                         &(tpn_gradcheck_options){.order = order});
}

static tpn_tensor nearly_cos(tpn_tensor x) { return tpn_mul_scalar(tpn_cos(x), 1.00001); }
static tpn_tensor reversed(tpn_tensor x) { return tpn_slice(x, 0, -1, TPN_END, -1); }
static tpn_tensor minus_square(tpn_tensor x) { return tpn_neg(square(x)); }
static tpn_tensor twice(tpn_tensor x) { return tpn_mul_scalar(x, 2); }
static tpn_tensor sign_by_division(tpn_tensor x) { return tpn_div(x, tpn_abs(x)); }
static tpn_tensor sign_by_tests(tpn_tensor x) { return tpn_sub(step(x), step(tpn_neg(x))); }
static tpn_tensor direction(tpn_tensor x) { return tpn_div(x, length(x)); }
static tpn_tensor every_winner(tpn_tensor x) { return tpn_cast(tpn_eq(x, largest(x)), TPN_F64); }
static tpn_tensor bare_sqrt_slope(tpn_tensor x) { return reciprocal(twice(tpn_sqrt(x))); }
static tpn_tensor guarded_reciprocal(tpn_tensor x) { return reciprocal(tpn_add_scalar(x, 1e-12)); }
static tpn_tensor finite_sign(tpn_tensor x) { return tpn_where(tpn_isinf(x), zero(x), sign_by_tests(x)); }
static tpn_tensor bare_sigmoid_slope(tpn_tensor x) {
    return tpn_div(tpn_exp(x), square(tpn_add_scalar(tpn_exp(x), 1)));
}

TEST(it_catches_wrong_formulas_at_smooth_points) {
    expect_report(check_slope(tpn_sin, tpn_cos, F64(0.3, 2)), true, TPN_AT_SMOOTH);
    expect_report(check_slope(tpn_sin, nearly_cos, F64(0.3, 2)), false, TPN_AT_SMOOTH);
    expect_report(check_pull(tpn_clone, reversed, F64(1, 2), 1), false, TPN_AT_SMOOTH); /* right in sum */
    expect_report(check_pull(tpn_clone, one, F64(1), 1), false, TPN_AT_SMOOTH);
    expect_report(check_pull(tpn_neg, minus_square, F64(1), 1), false, TPN_AT_SMOOTH); /* right for seed 1 */
    expect_report(check_slope(tpn_sin, zero, F64(1e9)), false, TPN_AT_SMOOTH);
    expect_report(check_slope(cancelling, nearly_cos, F64(0.3)), false, TPN_AT_SMOOTH);
    expect_report(check(tpn_detach, F64(1), NULL), false, TPN_AT_SMOOTH);
    expect_report(check_slope(tpn_relu, zero, F64(1e-200)), false, TPN_AT_SMOOTH);
    expect_report(check_slope(tpn_exp, zero, F64(1e-200)), false, TPN_AT_SMOOTH);
    expect_report(check_slope(length, one, F64(3e200, 4e200)), false, TPN_AT_SMOOTH);
}

static tpn_tensor steep_step(tpn_tensor x) { return tpn_mul_scalar(step(tpn_add_scalar(x, 1e-300)), 100); }
static tpn_tensor cancelling_kinks(tpn_tensor x) {
    return tpn_add(tpn_sub(tpn_relu(x), tpn_relu(tpn_neg(x))), tpn_abs(reversed(x)));
}

TEST(it_catches_wrong_formulas_at_kinks) {
    expect_report(check_slope(tpn_relu, steep_step, F64(0, 0)), false, TPN_AT_KINK);
    expect_report(check_slope(tpn_clone, step, F64(0)), false, TPN_AT_SMOOTH);
    expect_report(check(cancelling_kinks, F64(0, 0), NULL), false, TPN_AT_SMOOTH);
    expect_report(check_slope(tpn_relu, one, F64(0)), true, TPN_AT_KINK);
    expect_report(check_slope(tpn_relu, nearly_cos, F64(0)), false, TPN_AT_KINK);
    expect_report(check_slope(tpn_abs, sign_by_division, F64(0)), false, TPN_AT_KINK);
    expect_report(check_slope(length, direction, F64(0, 0)), false, TPN_AT_KINK);
    expect_report(check_slope(largest, every_winner, F64(3, 1, 3)), false, TPN_AT_KINK);
    expect_report(check_slope(largest, zero, F64(3, 3)), false, TPN_AT_KINK);
}

TEST(it_catches_wrong_formulas_at_infinities) {
    expect_report(check_slope(tpn_abs, sign_by_tests, F64(INF, -INF)), true, TPN_AT_INFINITY);
    expect_report(check_slope(tpn_abs, finite_sign, F64(-INF)), false, TPN_AT_INFINITY);
    expect_report(check_slope(tpn_abs, sign_by_division, F64(INF)), false, TPN_AT_INFINITY);
    expect_report(check_slope(length, direction, F64(INF, 1)), false, TPN_AT_INFINITY);
    expect(!check_slope(tpn_sigmoid, bare_sigmoid_slope, F64(INF)).passed);
    expect(!check_slope(tpn_tanh, one, F64(INF)).passed);
    expect_report(check_slope(tpn_sqrt, bare_sqrt_slope, F64(0)), false, TPN_AT_INFINITE_SLOPE);
    expect_report(check_slope(tpn_log, guarded_reciprocal, F64(0)), false, TPN_AT_INFINITE_SLOPE);
    expect_report(check_slope(tpn_log, reciprocal, F64(-0.0)), false, TPN_AT_INFINITE_SLOPE);
}

static tpn_tensor bare_log_pull(tpn_tensor g) { return tpn_mul(g, F64(NaN, 1)); }
static tpn_tensor plus_nan(tpn_tensor x) { return tpn_add_scalar(x, NaN); }

TEST(it_tells_a_nan_that_must_be_there_from_one_that_must_not) {
    expect_report(check(tpn_log, F64(-2, NaN, 1), NULL), true, TPN_AT_NAN);
    expect_report(check(plus_nan, F64(1), NULL), true, TPN_AT_NAN);
    expect_report(check_slope(tpn_log, reciprocal, F64(-2)), false, TPN_AT_NAN);
    expect_report(check_slope(tpn_sqrt, zero, F64(-2)), false, TPN_AT_NAN);
    expect_report(check_slope(tpn_abs, sign_by_tests, F64(NaN)), false, TPN_AT_NAN);
    expect_report(check_slope(largest, every_winner, F64(1, NaN)), false, TPN_AT_NAN);
    expect_report(check_pull(tpn_log, bare_log_pull, F64(-2, 1), 1), false, TPN_AT_SMOOTH); /* it spreads */
}

static tpn_tensor detached_cos(tpn_tensor x) { return tpn_detach(tpn_cos(x)); }
static tpn_tensor wrong_when_recorded(tpn_tensor g) { return ctx->recording ? twice(g) : g; }

TEST(the_second_order_catches_what_the_first_cannot) {
    tpn_tensor x = F64(0.3, 2);
    expect_report(check_slope(tpn_sin, detached_cos, x), true, TPN_AT_SMOOTH);
    tpn_gradcheck_report report =
        tpn_gradcheck(call_claimed, &(formula_pair){tpn_sin, detached_cos, NULL}, 1, &x, &both_orders);
    expect(!report.passed && report.order == 2 && report.input == 0);

    report = check_pull(tpn_clone, tpn_detach, x, 2);
    expect(!report.passed && report.order == 2 && report.input == 1);
    expect(check_pull(tpn_clone, wrong_when_recorded, x, 1).passed);
    expect(!check_pull(tpn_clone, wrong_when_recorded, x, 2).passed);
}

/* ---- The report, the options and the caller's state ---- */

/* take(a, indices) + b^2, with half of the square's gradient missing. */
static tpn_tensor half_detached(const tpn_tensor *x, void *user) {
    (void)user;
    return tpn_add(tpn_take(x[0], 0, x[1]), tpn_mul(x[2], tpn_detach(x[2])));
}

TEST_EACH(the_report_names_the_worst_derivative, FLOAT_DTYPES) {
    tpn_tensor x[] = {VECTOR((tpn_dtype)_i, 1, 2), I64(1, 0, 1),
                      arranged(VECTOR((tpn_dtype)_i, 0, 0, 3), REVERSED)};
    tpn_gradcheck_report r = tpn_gradcheck(half_detached, NULL, 3, x, NULL);
    expect(!r.passed && r.order == 1 && r.input == 2 && r.element == 2 && r.output == 2);
    expect(r.analytic == 3 && is_close(r.numeric, 6, 1e-9, 0));
    expect_string(r.message,
                  "gradcheck failed: order 1, output 2 by input 2, element 2: analytic 3, numeric 6, "
                  "at a smooth point; check the backward formula, and look for a detach");
}

static tpn_tensor faint(tpn_tensor x) { return tpn_mul_scalar(x, 1e-12); }

TEST(the_tolerances_can_be_set) {
    tpn_tensor x = F64(1);
    formula_pair close = {tpn_sin, nearly_cos, NULL}, lost = {faint, zero, NULL};
    expect(tpn_gradcheck(call_claimed, &close, 1, &x, &(tpn_gradcheck_options){.relative = 1e-4}).passed);
    expect(tpn_gradcheck(call_claimed, &lost, 1, &x, NULL).passed);
    expect(!tpn_gradcheck(call_claimed, &lost, 1, &x, &(tpn_gradcheck_options){.absolute = 1e-20}).passed);
}

static tpn_tensor lifted(tpn_tensor x) { return tpn_add_scalar(x, 1e11); }

#define expect_advice(call, passes, words)                                                       \
    do {                                                                                         \
        tpn_gradcheck_report got_ = (call);                                                      \
        expect_that(got_.passed == (passes) && strstr(got_.message, words), "%s", got_.message); \
    } while (0)

TEST(the_advice_fits_the_case) {
    expect_advice(check_slope(tpn_log, zero, F64(1e12)), true, "only the absolute tolerance");
    expect_advice(check_slope(tpn_log, zero, F64(1e12, 0.5e12, INF)), true, "only the absolute tolerance");
    expect_advice(check(tpn_log, F64(1e12), &both_orders), true, "all agree");
    expect_advice(check(constant, F64(0.3, 0.7), &both_orders), true, "all agree");
    expect_advice(check_slope(lifted, zero, F64(1)), false, "look for a detach");
    expect_advice(check_slope(tpn_abs, sign_by_division, F64(0)), false, "0 * inf");
    expect_advice(check_slope(tpn_abs, sign_by_division, F64(INF)), false, "inf / inf");
}

TEST(it_suspends_the_traps) {
    reopen((tpn_config){.trap_nan = true, .trap_inf = true});
    expect_report(check(tpn_log, F64(1e-9, 0, -1), &both_orders), true, TPN_AT_INFINITE_SLOPE);
    expect_report(check_slope(tpn_abs, sign_by_division, F64(0)), false, TPN_AT_KINK);
    expect_refused(tpn_log(F64(0)), TPN_ERROR_TRAP, "inf");
    expect_refused(check(tpn_exp, F64(1), &(tpn_gradcheck_options){.order = 3}), TPN_ERROR_ARGUMENT, "order");
    expect_refused(tpn_log(F64(-1)), TPN_ERROR_TRAP, "NaN");
}

static tpn_tensor noisy(const tpn_tensor *x, void *weight) {
    return tpn_mul(tpn_sin(tpn_mul(x[0], *(tpn_tensor *)weight)), tpn_randn(ctx, TPN_F64, TPN_SHAPE(2)));
}

TEST(it_repeats_random_draws_and_leaves_everything_as_it_was) {
    tpn_tensor x = tpn_variable(F64(1, 2)), weight = tpn_variable(F64(3, 4));
    tpn_tensor loss = tpn_sum(tpn_mul(x, weight), TPN_ALL), first_draw = tpn_rand(ctx, TPN_F64, TPN_SHAPE(3));
    tpn_seed(ctx, 0);
    uint32_t tensors = ctx->scoped.count;
    expect_report(tpn_gradcheck(noisy, &weight, 1, &x, &both_orders), true, TPN_AT_SMOOTH);
    size_t peak = tpn_peak_memory(ctx);
    expect_report(tpn_gradcheck(noisy, &weight, 1, &x, &both_orders), true, TPN_AT_SMOOTH);
    expect(ctx->scoped.count == tensors && tpn_peak_memory(ctx) == peak);

    expect_same_bits(tpn_rand(ctx, TPN_F64, TPN_SHAPE(3)), first_draw);
    tpn_backward(loss);
    expect_values(tpn_grad(x), 3, 4);
    expect_values(tpn_grad(weight), 1, 2);
}

TEST(it_works_in_an_inference_scope_and_on_empty_tensors) {
    tpn_scope scope = tpn_begin_inference(ctx);
    expect_report(check(tpn_exp, F32(1, 2), &both_orders), true, TPN_AT_SMOOTH);
    expect(!tpn_is_tracked(tpn_exp(tpn_variable(F32(1)))));
    tpn_end(scope);
    expect(check(tpn_exp, tpn_zeros(ctx, TPN_F64, TPN_SHAPE(0)), &both_orders).passed);
    expect(check(length, tpn_zeros(ctx, TPN_F64, TPN_SHAPE(0)), &both_orders).passed);
}

static tpn_tensor narrowed(tpn_tensor x) { return tpn_cast(x, TPN_F32); }
static tpn_tensor mismatched(tpn_tensor x) { return tpn_add(x, F64(1, 2, 3)); }
static tpn_tensor shifty(tpn_tensor x) { return tpn_expand(x, TPN_SHAPE(tpn_item(x) > 1 ? 2 : 1)); }
static tpn_tensor nothing(tpn_tensor x) { return tpn_valid(x) ? TPN_NONE : x; }

TEST(bad_arguments_are_errors_and_failed_reports) {
    tpn_tensor x = F64(1);
    expect(!tpn_gradcheck(call_unary, NULL, 1, NULL, NULL).passed);
    expect(!tpn_gradcheck(call_unary, NULL, 0, &x, NULL).passed);
    expect(!check(tpn_exp, TPN_NONE, NULL).passed);
    expect_refused(tpn_gradcheck(NULL, NULL, 1, &x, NULL).passed, TPN_ERROR_ARGUMENT, "gradcheck", "NULL");
    expect_refused(check(tpn_exp, I64(1), NULL), TPN_ERROR_DTYPE, "gradcheck", "float");
    expect_refused(check(tpn_exp, x, &(tpn_gradcheck_options){.order = 3}), TPN_ERROR_ARGUMENT, "order");
    expect_refused(check(tpn_exp, x, &(tpn_gradcheck_options){.relative = NaN}), TPN_ERROR_ARGUMENT,
                   "tolerance");
    expect_refused(check(narrowed, x, NULL), TPN_ERROR_DTYPE, "gradcheck", "float32");
    expect_refused(check(shifty, x, NULL), TPN_ERROR_SHAPE, "gradcheck", "changes");
    expect_refused(check(nothing, x, NULL), TPN_ERROR_HANDLE, "gradcheck");
    expect_refused(check(tpn_exp, tpn_expand(x, TPN_SHAPE(10000)), NULL), TPN_ERROR_ARGUMENT, "2^26");
    expect_refused(check(length, tpn_expand(x, TPN_SHAPE(1LL << 40)), NULL), TPN_ERROR_ARGUMENT, "2^26");

    tpn_gradcheck_report report = check(mismatched, F64(1, 2), NULL);
    expect(!report.passed);
    expect_string(report.message, tpn_error_message(ctx));
    expect_error(TPN_ERROR_SHAPE, "add");
}

CPU_TEST(fixed_memory_of_any_size_gives_a_pass_or_an_error) {
    bool passed = false;
    for (size_t size = 4096; !passed; size += 256) {
        void *memory = scratch((int64_t)size, 1);
        tpn_context *small = tpn_open(&(tpn_config){.memory = memory, .memory_size = size});
        passed =
            check(tpn_tanh, tpn_from(small, TPN_F64, TPN_SHAPE(2), (double[]){1, INF}), &both_orders).passed;
        expect(tpn_error(small) == (passed ? TPN_OK : TPN_ERROR_MEMORY));
        tpn_close(small);
    }
}
