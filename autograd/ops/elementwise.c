/* The elementwise ops. Values and slopes are in backends/math/elementwise.inc; here each op gets its name,
 * its gradient as text, and its second derivative, NAME_second. That is made of ops, so every higher
 * derivative follows from it. */
#include "autograd/ops/slopes.h"

static tpn_tensor unary(const elementwise_op *e, tpn_tensor x) { return tpn_apply(e, 1, &x, NULL); }

static tpn_tensor binary(const elementwise_op *e, tpn_tensor a, tpn_tensor b) {
    return tpn_apply(e, 2, (tpn_tensor[]){a, b}, NULL);
}

static tpn_tensor with_number(const elementwise_op *e, tpn_tensor x, double c) {
    return tpn_apply(e, 1, &x, &c);
}

/* ---- Linear ops, whose gradients need no values ---- */

static tpn_tensor negated_gradient(const request *r) { return tpn_neg(r->g->handle); }
static tpn_tensor sub_gradient(const request *r) { return r->input ? negated_gradient(r) : r->g->handle; }

#define LINEAR(call, name, arity, gradient, text)                                             \
    {                                                                                         \
        {call, gradient, SAVES_NOTHING, .elementwise = true, .gradient_text = (text)}, arity, \
            FORMULA_##name, .takes = NUMBERS                                                  \
    }

static const elementwise_op neg_op = LINEAR("neg", neg, 1, negated_gradient, "-g");
static const elementwise_op add_op = LINEAR("add", add, 2, tpn_pass_gradient, "g");
static const elementwise_op add_scalar_op = LINEAR("add_scalar", add, 2, tpn_pass_gradient, "g");
static const elementwise_op sub_op = LINEAR("sub", sub, 2, sub_gradient, "g; -g");

tpn_tensor tpn_neg(tpn_tensor x) { return unary(&neg_op, x); }
tpn_tensor tpn_add(tpn_tensor a, tpn_tensor b) { return binary(&add_op, a, b); }
tpn_tensor tpn_add_scalar(tpn_tensor x, double c) { return with_number(&add_scalar_op, x, c); }
tpn_tensor tpn_sub(tpn_tensor a, tpn_tensor b) { return binary(&sub_op, a, b); }

tpn_tensor tpn_add_over(tpn_tensor x, tpn_tensor y) {
    tensor *t[2] = {NULL, NULL};
    tpn_context *ctx = enter_all("add", 2, (tpn_tensor[]){x, y}, t);
    return record_over(ctx, &add_op.op, t[0], FORMULA_add, (inputs){2, t});
}

/* ---- Ops that are linear between kinks ---- */

static tpn_tensor equals_input(const request *r, int i) { return tpn_eq(upcast(r->in[0]), upcast(r->in[i])); }
static tpn_tensor at_tie(const request *r) { return equals_input(r, 1); }
static tpn_tensor at_bound(const request *r) { return tpn_maximum(equals_input(r, 1), equals_input(r, 2)); }

static const elementwise_op abs_op =
    ELEMENTWISE(abs, UNARY, NUMBERS, NULL, "g * sign($1)", .kink = {tpn_at_zero, "abs has slope 0 at 0"});
static const elementwise_op relu_op =
    ELEMENTWISE(relu, UNARY, FLOATS, NULL, "g where $1 > 0", .kink = {tpn_at_zero, "relu has slope 0 at 0"});
static const elementwise_op leaky_relu_op =
    ELEMENTWISE(leaky_relu, WITH_NUMBER, FLOATS, NULL, "g where $1 > 0, else g * $2",
                .kink = {tpn_at_zero, "at 0 the slope is the mean of the two"});
static const elementwise_op maximum_op =
    ELEMENTWISE(maximum, BINARY, ANY_DTYPE, NULL, "g where $1 > $2; g where $2 > $1",
                .kink = {at_tie, "a tie shares the gradient"});
static const elementwise_op minimum_op =
    ELEMENTWISE(minimum, BINARY, ANY_DTYPE, NULL, "g where $1 < $2; g where $2 < $1",
                .kink = {at_tie, "a tie shares the gradient"});
static const elementwise_op clamp_op =
    ELEMENTWISE(clamp, WITH_BOUNDS, NUMBERS, NULL, "g where $2 < $1 < $3",
                .kink = {at_bound, "a bound has slope 1/2, or 0 if both are equal"});

tpn_tensor tpn_abs(tpn_tensor x) { return unary(&abs_op, x); }
tpn_tensor tpn_relu(tpn_tensor x) { return unary(&relu_op, x); }
tpn_tensor tpn_maximum(tpn_tensor a, tpn_tensor b) { return binary(&maximum_op, a, b); }
tpn_tensor tpn_minimum(tpn_tensor a, tpn_tensor b) { return binary(&minimum_op, a, b); }

static tpn_tensor with_finite_number(const elementwise_op *e, tpn_tensor x, double c, const char *role) {
    const tensor *t = enter(x, e->op.name);
    if (t && !(fabs(c) <= (dtype_of(t) == TPN_F64 ? DBL_MAX : FLT_MAX)))
        tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "%s must be finite, not %g", role, c);
    return with_number(e, x, c);
}

tpn_tensor tpn_leaky_relu(tpn_tensor x, double slope) {
    return with_finite_number(&leaky_relu_op, x, slope, "the slope");
}

tpn_tensor tpn_clamp(tpn_tensor x, double low, double high) {
    const tensor *t = enter(x, "clamp");
    if (t && !(low <= high))
        tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "needs low <= high, not %g and %g", low, high);
    double most = !t ? INF : dtype_of(t) == TPN_U8 ? UINT8_MAX : dtype_of(t) == TPN_I32 ? INT32_MAX : INF;
    if (t && (low > most || high < (dtype_of(t) == TPN_U8 ? 0 : -most - 1)))
        tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "%s has no value from %g to %g", tpn_dtype_name(dtype_of(t)), low,
                 high);
    return tpn_apply(&clamp_op, 1, &x, (double[]){low, high});
}

/* ---- Steps, whose slope is 0 even at a jump ---- */

static tpn_tensor at_whole_number(const request *r) { return tpn_eq(r->in[0]->handle, r->out->handle); }
static tpn_tensor at_half(const request *r) {
    return tpn_eq_scalar(tpn_abs(tpn_sub(r->in[0]->handle, r->out->handle)), 0.5);
}

#define STEP(name, dtypes, jumps)                                         \
    {                                                                     \
        {#name,                                                           \
         tpn_slope_gradient,                                              \
         SAVES_INPUTS,                                                    \
         .elementwise = true,                                             \
         .gradient_text = "0",                                            \
         .kink = {jumps, "a jump has slope 0"}},                          \
            1, FORMULA_##name, {FORMULA_step_gradient}, .takes = (dtypes) \
    }

static const elementwise_op sign_op = STEP(sign, NUMBERS, tpn_at_zero);
static const elementwise_op floor_op = STEP(floor, FLOATS, at_whole_number);
static const elementwise_op ceil_op = STEP(ceil, FLOATS, at_whole_number);
static const elementwise_op round_op = STEP(round, FLOATS, at_half);

tpn_tensor tpn_sign(tpn_tensor x) { return unary(&sign_op, x); }
tpn_tensor tpn_floor(tpn_tensor x) { return unary(&floor_op, x); }
tpn_tensor tpn_ceil(tpn_tensor x) { return unary(&ceil_op, x); }
tpn_tensor tpn_round(tpn_tensor x) { return unary(&round_op, x); }

/* ---- Curves of one input. Each comment gives the second derivative, with s for the slope. ---- */

/* -2 s^3, which is 0 where s is */
static tpn_tensor sqrt_second(const second_request *c) {
    return tpn_mul(tpn_mul_scalar(tpn_mul(c->slope, c->slope), -2), c->slope);
}
static const singularity root_of_zero = {
    tpn_at_zero, "where it is 0",
    "work with the square, as tpn_squared_cdist and tpn_so3_exp do, or add an epsilon"};
static const elementwise_op sqrt_op =
    ELEMENTWISE(sqrt, UNARY, FLOATS, sqrt_second, "g / (2 * $y)",
                .kink = {tpn_at_zero, "the infinite slope at 0 counts as 0"}, .singularity = &root_of_zero);
tpn_tensor tpn_sqrt(tpn_tensor x) { return unary(&sqrt_op, x); }

/* s */
static tpn_tensor exp_second(const second_request *c) { return c->slope; }
static const elementwise_op exp_op = ELEMENTWISE(exp, UNARY, FLOATS, exp_second, "g * $y");
static const elementwise_op expm1_op = ELEMENTWISE(expm1, UNARY, FLOATS, exp_second, "g * exp($1)");
tpn_tensor tpn_exp(tpn_tensor x) { return unary(&exp_op, x); }
tpn_tensor tpn_expm1(tpn_tensor x) { return unary(&expm1_op, x); }

/* -s^2 */
static tpn_tensor log_second(const second_request *c) { return tpn_neg(tpn_mul(c->slope, c->slope)); }
static const elementwise_op log_op = ELEMENTWISE(log, UNARY, FLOATS, log_second, "g / $1");
static const elementwise_op log1p_op = ELEMENTWISE(log1p, UNARY, FLOATS, log_second, "g / (1 + $1)");
tpn_tensor tpn_log(tpn_tensor x) { return unary(&log_op, x); }
tpn_tensor tpn_log1p(tpn_tensor x) { return unary(&log1p_op, x); }

/* -sin(x) */
static tpn_tensor sin_second(const second_request *c) { return tpn_neg(tpn_sin(c->in[0])); }
static const elementwise_op sin_op = ELEMENTWISE(sin, UNARY, FLOATS, sin_second, "g * cos($1)");
tpn_tensor tpn_sin(tpn_tensor x) { return unary(&sin_op, x); }

/* -cos(x) */
static tpn_tensor cos_second(const second_request *c) { return tpn_neg(tpn_cos(c->in[0])); }
static const elementwise_op cos_op = ELEMENTWISE(cos, UNARY, FLOATS, cos_second, "-g * sin($1)");
tpn_tensor tpn_cos(tpn_tensor x) { return unary(&cos_op, x); }

/* 2 tan(x) s */
static tpn_tensor tan_second(const second_request *c) {
    return tpn_mul(tpn_mul_scalar(tpn_tan(c->in[0]), 2), c->slope);
}
static const elementwise_op tan_op = ELEMENTWISE(tan, UNARY, FLOATS, tan_second, "g / cos($1)^2");
tpn_tensor tpn_tan(tpn_tensor x) { return unary(&tan_op, x); }

/* x s^3, which is 0 where s is */
static tpn_tensor asin_second(const second_request *c) {
    return tpn_mul(tpn_mul(c->in[0], c->slope), tpn_mul(c->slope, c->slope));
}
static tpn_tensor at_unit(const request *r) { return tpn_eq_scalar(tpn_abs(r->in[0]->handle), 1); }
static const singularity end_of_arc = {
    at_unit, "where it is 1 or -1",
    "tpn_so3_log and tpn_quat_log are smooth at the identity, and tpn_angle_between is accurate near 0"};
static const elementwise_op asin_op =
    ELEMENTWISE(asin, UNARY, FLOATS, asin_second, "g / sqrt(1 - $1^2)",
                .kink = {at_unit, "the infinite slope at an end counts as 0"}, .singularity = &end_of_arc);
static const elementwise_op acos_op =
    ELEMENTWISE(acos, UNARY, FLOATS, asin_second, "-g / sqrt(1 - $1^2)",
                .kink = {at_unit, "the infinite slope at an end counts as 0"}, .singularity = &end_of_arc);
tpn_tensor tpn_asin(tpn_tensor x) { return unary(&asin_op, x); }
tpn_tensor tpn_acos(tpn_tensor x) { return unary(&acos_op, x); }

/* pi^2 (2 c_2 - 2 c_3 - c_1), for Stumpff's functions of (pi x)^2 */
static tpn_tensor sinc_second(const second_request *c) {
    tpn_tensor angle = tpn_mul_scalar(tpn_cast(c->in[0], TPN_F64), HALF_TURN), z = tpn_mul(angle, angle);
    tpn_tensor bend =
        tpn_sub(tpn_mul_scalar(tpn_sub(tpn_stumpff(z, 2), tpn_stumpff(z, 3)), 2), tpn_stumpff(z, 1));
    return tpn_cast(tpn_mul_scalar(bend, HALF_TURN * HALF_TURN), tpn_dtype_of(c->slope));
}
static const elementwise_op sinc_op =
    ELEMENTWISE(sinc, UNARY, FLOATS, sinc_second, "g * (cos(pi * $1) - $y) / $1");
tpn_tensor tpn_sinc(tpn_tensor x) { return unary(&sinc_op, x); }

/* -2 tanh(x) s */
static tpn_tensor tanh_second(const second_request *c) {
    return tpn_mul(tpn_mul_scalar(tpn_tanh(c->in[0]), -2), c->slope);
}
static const elementwise_op tanh_op = ELEMENTWISE(tanh, UNARY, FLOATS, tanh_second, "g * (1 - $y^2)");
tpn_tensor tpn_tanh(tpn_tensor x) { return unary(&tanh_op, x); }

/* (1 - 2 sigmoid(x)) s = tanh(-x / 2) s */
static tpn_tensor sigmoid_second(const second_request *c) {
    return tpn_mul(tpn_tanh(tpn_mul_scalar(c->in[0], -0.5)), c->slope);
}
static const elementwise_op sigmoid_op =
    ELEMENTWISE(sigmoid, UNARY, FLOATS, sigmoid_second, "g * $y * (1 - $y)");
tpn_tensor tpn_sigmoid(tpn_tensor x) { return unary(&sigmoid_op, x); }

/* sigmoid'(x) */
static tpn_tensor softplus_second(const second_request *c) { return tpn_slope(&sigmoid_op, 0, c->in); }
static const elementwise_op softplus_op =
    ELEMENTWISE(softplus, UNARY, FLOATS, softplus_second, "g * sigmoid($1)");
tpn_tensor tpn_softplus(tpn_tensor x) { return unary(&softplus_op, x); }

tpn_tensor tpn_log_sigmoid(tpn_tensor x) {
    static const op log_sigmoid = {"log_sigmoid", .gradient_text = "g * sigmoid(-$1)", .elementwise = true};
    tensor *t = enter(x, log_sigmoid.name);
    if (!t || !tpn_check_float(x.ctx, dtype_of(t))) return failed(x.ctx);
    composite parent = begin_composite(x.ctx, log_sigmoid, INPUTS(t));
    return tpn_end_composite(&parent, tpn_neg(tpn_softplus(tpn_neg(x))));
}

/* a + b x^2 */
static tpn_tensor parabola(tpn_tensor x, double a, double b) {
    return tpn_add_scalar(tpn_mul_scalar(tpn_mul(x, x), b), a);
}

/* (2 - x^2) exp(-x^2 / 2) / sqrt(2 pi) */
static tpn_tensor gelu_second(const second_request *c) {
    tpn_tensor bell = tpn_exp(parabola(c->in[0], 0, -0.5));
    return tpn_chain_mul(bell, parabola(c->in[0], 2 * NORMAL_PEAK, -NORMAL_PEAK));
}
static const elementwise_op gelu_op =
    ELEMENTWISE(gelu, UNARY, FLOATS, gelu_second, "g * (P($1) + $1 * P'($1)), for the normal distribution P");
tpn_tensor tpn_gelu(tpn_tensor x) { return unary(&gelu_op, x); }

/* Of x sigmoid(v), for v = a x + b x^3: sigmoid'(v) (2 v' + x v'' + x v'^2 tanh(-v / 2)) */
static tpn_tensor gate_second(tpn_tensor x, double a, double b) {
    x = tpn_clamp(x, -1000, 1000); /* sigmoid' is 0 beyond, and the rest stays finite */
    tpn_tensor v = tpn_mul(x, parabola(x, a, b)), rise = parabola(x, a, 3 * b);
    tpn_tensor bend = tpn_tanh(tpn_mul_scalar(v, -0.5));
    bend = tpn_mul(bend, tpn_mul(x, tpn_mul(rise, rise)));
    bend = tpn_add(bend, parabola(x, 2 * a, 12 * b));
    return tpn_mul(bend, tpn_slope(&sigmoid_op, 0, &v));
}
static tpn_tensor silu_second(const second_request *c) { return gate_second(c->in[0], 1, 0); }
static tpn_tensor gelu_tanh_second(const second_request *c) {
    return gate_second(c->in[0], GELU_LINEAR, GELU_CUBIC);
}
static const elementwise_op silu_op =
    ELEMENTWISE(silu, UNARY, FLOATS, silu_second, "g * (sigmoid($1) + $1 * sigmoid'($1))");
static const elementwise_op gelu_tanh_op =
    ELEMENTWISE(gelu_tanh, UNARY, FLOATS, gelu_tanh_second, "g * (P($1) + $1 * P'($1)), for P made of tanh");
tpn_tensor tpn_silu(tpn_tensor x) { return unary(&silu_op, x); }
tpn_tensor tpn_gelu_tanh(tpn_tensor x) { return unary(&gelu_tanh_op, x); }

/* alpha exp(x) below 0. At 0 it is half of that if the slope is continuous, and else 0, as the slope there is
 * a constant by rule. */
static tpn_tensor elu_second(const second_request *c) {
    tpn_tensor x = c->in[0], alpha = c->in[1];
    tpn_tensor below =
        tpn_slope(&clamp_op, 0, (tpn_tensor[]){x, constant_like(x, -INF), constant_like(x, 0)});
    below = tpn_where(tpn_eq_scalar(alpha, 1), below, tpn_zero_where(x, 0, below));
    return tpn_chain_mul(tpn_mul(below, alpha), tpn_exp(x));
}
static tpn_tensor at_elu_kink(const request *r) {
    return tpn_minimum(tpn_at_zero(r), tpn_ne_scalar(r->in[1]->handle, 1));
}
static const elementwise_op elu_op =
    ELEMENTWISE(elu, WITH_NUMBER, FLOATS, elu_second, "g where $1 > 0, else g * $2 * exp($1)",
                .kink = {at_elu_kink, "at 0 the slope is the mean of the two"});
tpn_tensor tpn_elu(tpn_tensor x, double alpha) { return with_finite_number(&elu_op, x, alpha, "alpha"); }

/* The slope of clamp(d, -delta, delta) */
static tpn_tensor huber_second(const second_request *c) {
    return tpn_slope(&clamp_op, 0, (tpn_tensor[]){c->in[0], tpn_neg(c->in[1]), c->in[1]});
}
static const elementwise_op huber_op =
    ELEMENTWISE(huber, WITH_NUMBER, FLOATS, huber_second, "g * clamp($1, -$2, $2)");
tpn_tensor tpn_huber_terms(tpn_tensor d, double delta) { return with_number(&huber_op, d, delta); }

/* ---- Curves of several inputs ---- */

static bool is_mixed(const second_request *c) { return c->first != c->second; }

/* mixed: 1 */
static tpn_tensor mul_second(const second_request *c) {
    return is_mixed(c) ? constant_like(c->slope, 1) : TPN_NONE;
}
static const elementwise_op mul_op = ELEMENTWISE(mul, BINARY, NUMBERS, mul_second, "g * $2; g * $1");
static const elementwise_op mul_scalar_op =
    ELEMENTWISE_AS("mul_scalar", mul, BINARY, NUMBERS, mul_second, "g * $2");
static const elementwise_op chain_mul_op = {
    {"chain", tpn_slope_gradient, SAVES_INPUTS, .elementwise = true, .gradient_text = "g * $2; g * $1"},
    2,
    FORMULA_chain_mul,
    {FORMULA_mul_gradient0, FORMULA_mul_gradient1},
    FLOATS,
    mul_second};
tpn_tensor tpn_mul(tpn_tensor a, tpn_tensor b) { return binary(&mul_op, a, b); }
tpn_tensor tpn_mul_scalar(tpn_tensor x, double c) { return with_number(&mul_scalar_op, x, c); }
tpn_tensor tpn_chain_mul(tpn_tensor a, tpn_tensor b) { return binary(&chain_mul_op, a, b); }

/* mixed: -1 / b^2;  twice by b: -2 s / b */
static tpn_tensor div_second(const second_request *c) {
    tpn_tensor b = c->in[1];
    if (is_mixed(c)) return tpn_div(tpn_div(constant_like(b, -1), b), b);
    return c->first == 0 ? TPN_NONE : tpn_mul_scalar(tpn_div(c->slope, b), -2);
}
static const elementwise_op div_op = ELEMENTWISE(div, BINARY, FLOATS, div_second, "g / $2; -g * $y / $2");
static const elementwise_op div_scalar_op =
    ELEMENTWISE_AS("div_scalar", div, BINARY, FLOATS, div_second, "g / $2");
tpn_tensor tpn_div(tpn_tensor a, tpn_tensor b) { return binary(&div_op, a, b); }
tpn_tensor tpn_div_scalar(tpn_tensor x, double c) { return with_number(&div_scalar_op, x, c); }

static tpn_tensor at_origin(const request *r) { return tpn_minimum(tpn_at_zero(r), at_tie(r)); }

/* x = 0 and 0 < y < 1 */
static tpn_tensor at_steep_zero(const request *r) {
    tpn_tensor y = upcast(r->in[1]), zero = constant_like(y, 0), one = constant_like(y, 1);
    return tpn_minimum(tpn_at_zero(r), tpn_minimum(tpn_gt(y, zero), tpn_lt(y, one)));
}

/* By the exponent, only 0^0 is singular. */
static tpn_tensor at_singular_power(const request *r) {
    return r->input == 0 ? at_steep_zero(r) : at_origin(r);
}
static const singularity power_of_zero = {at_singular_power, "where the base is 0",
                                          "add an epsilon to the base"};

static tpn_tensor pow_second(const second_request *c);
static const elementwise_op pow_op = ELEMENTWISE(
    pow, BINARY, FLOATS, pow_second, "g * $2 * $1^($2 - 1); g * $y * log($1)",
    .kink = {at_steep_zero, "the infinite slope at 0 counts as 0"}, .singularity = &power_of_zero);
static const elementwise_op pow_scalar_op = ELEMENTWISE_AS(
    "pow_scalar", pow, BINARY, FLOATS, pow_second, "g * $2 * $1^($2 - 1)",
    .kink = {at_steep_zero, "the infinite slope at 0 counts as 0"}, .singularity = &power_of_zero);
tpn_tensor tpn_pow(tpn_tensor x, tpn_tensor y) { return binary(&pow_op, x, y); }
tpn_tensor tpn_pow_scalar(tpn_tensor x, double c) { return with_number(&pow_scalar_op, x, c); }

/* Twice by y: s log(x). Otherwise, the derivative of y x^(y-1); but 0 at x = 0 for 0 <= y <= 1, where that
 * slope is a constant by rule, or finite with an infinite slope. */
static tpn_tensor pow_second(const second_request *c) {
    tpn_tensor x = c->in[0], y = c->in[1];
    if (c->first == 1 && c->second == 1) return tpn_chain_mul(c->slope, tpn_log(x));
    tpn_tensor lower[] = {x, tpn_add_scalar(y, -1)};
    tpn_tensor second_derivative = tpn_chain_mul(y, tpn_slope(&pow_op, is_mixed(c), lower));
    if (is_mixed(c)) second_derivative = tpn_add(second_derivative, tpn_pow(lower[0], lower[1]));
    second_derivative =
        tpn_where(tpn_isnan(c->slope), c->slope, second_derivative); /* y - 1 may round into the domain */
    tpn_tensor fraction = tpn_eq(tpn_clamp(y, 0, 1), y);
    return tpn_where(fraction, tpn_zero_where(x, 0, second_derivative), second_derivative);
}

static const singularity angle_of_zero = {
    at_origin, "which is the origin",
    "keep away from it; tpn_quat_log and tpn_so3_log are smooth at the identity"};

static tpn_tensor atan2_second(const second_request *c);
static const elementwise_op atan2_op =
    ELEMENTWISE(atan2, BINARY, FLOATS, atan2_second, "g * $2 / ($1^2 + $2^2); -g * $1 / ($1^2 + $2^2)",
                .kink = {at_origin, "both slopes are 0 at the origin"}, .singularity = &angle_of_zero);
tpn_tensor tpn_atan2(tpn_tensor y, tpn_tensor x) { return binary(&atan2_op, y, x); }

tpn_tensor tpn_atan(tpn_tensor x) {
    static const elementwise_op atan_op =
        ELEMENTWISE_AS("atan", atan2, BINARY, FLOATS, atan2_second, "g / (1 + $1^2)", .internal_inputs = 1);
    return with_number(&atan_op, x, 1);
}

/* With slopes u by y and v by x. Twice by y: 2 u v;  twice by x: -2 u v;  mixed: v^2 - u^2 */
static tpn_tensor atan2_second(const second_request *c) {
    tpn_tensor u = tpn_slope(&atan2_op, 0, c->in), v = tpn_slope(&atan2_op, 1, c->in);
    if (!is_mixed(c)) return tpn_mul_scalar(tpn_mul(u, v), c->first == 0 ? 2 : -2);
    tpn_tensor difference = tpn_sub(v, u);
    return tpn_chain_mul(difference, tpn_add(v, u));
}

/* By the weight and a: -1;  by the weight and b: 1 */
static tpn_tensor lerp_second(const second_request *c) {
    if (!is_mixed(c) || (c->first != 2 && c->second != 2)) return TPN_NONE;
    return constant_like(c->slope, c->first == 0 || c->second == 0 ? -1 : 1);
}
static const elementwise_op lerp_op =
    ELEMENTWISE(lerp, TERNARY, FLOATS, lerp_second, "g * (1 - $3); g * $3; g * ($2 - $1)");

tpn_tensor tpn_lerp(tpn_tensor a, tpn_tensor b, tpn_tensor weight) {
    return tpn_apply(&lerp_op, 3, (tpn_tensor[]){a, b, weight}, NULL);
}

tpn_tensor tpn_lerp_scalar(tpn_tensor a, tpn_tensor b, double weight) {
    static const elementwise_op lerp_scalar_op =
        ELEMENTWISE_AS("lerp_scalar", lerp, TERNARY, FLOATS, lerp_second, "g * (1 - $3); g * $3");
    return tpn_apply(&lerp_scalar_op, 2, (tpn_tensor[]){a, b}, &weight);
}
