/* Elementwise ops, for float and double: each one's value, its slope (derivative) in each input, and its row
 * in a table at the end. formulas.h explains `real`, F, LIBM and WIDE. */

/* The multiplication of the chain rule. It has strong zeros: 0 times anything, even NaN or infinity, is 0. */
INLINE real F(chain_mul)(real a, real b) {
    real product = a * b;
    product = a == 0 ? 0 : product;
    return b == 0 ? 0 : product;
}

/* NaN wins, and -0 orders below +0. The two picks differ only for those, and OR keeps a NaN or a minus. */
INLINE real F(least)(real a, real b) { return F(from_bits)(F(bits)(a < b ? a : b) | F(bits)(b < a ? b : a)); }
INLINE real F(greatest)(real a, real b) { return -F(least)(-a, -b); }

/* 1 if x ties with the winner of a min or max that it took part in, else 0. */
INLINE real F(wins)(real x, real winner) { return x != x ? 1 : x == winner ? 1 : 0; }

/* ---- One input ---- */

INLINE real F(abs_value)(real x) { return LIBM(fabs)(x); }
INLINE real F(abs_slope)(real x) { return x > 0 ? 1 : x < 0 ? -1 : LIBM(fabs)(x); }

/* A finite value with an infinite slope has derivative 0. */
INLINE real F(sqrt_value)(real x) { return LIBM(sqrt)(x); }
INLINE real F(sqrt_slope)(real x) { return x == 0 ? 0 : (real)0.5 / LIBM(sqrt)(x); }

INLINE real F(exp_value)(real x) { return F(exp)(x); }
INLINE real F(exp_slope)(real x) { return F(exp)(x); }

INLINE real F(expm1_value)(real x) { return (real)WIDE(expm1)(x); }
INLINE real F(expm1_slope)(real x) { return F(exp)(x); }

/* A pole keeps its infinity, at -0 too. */
INLINE real F(log_value)(real x) { return (real)WIDE(log)(x); }
INLINE real F(log_slope)(real x) { return x < 0 ? (real)NAN : 1 / LIBM(fabs)(x); }

INLINE real F(log1p_value)(real x) { return (real)WIDE(log1p)(x); }
INLINE real F(log1p_slope)(real x) { return F(log_slope)(1 + x); }

INLINE real F(sin_value)(real x) { return (real)WIDE(sin)(x); }
INLINE real F(sin_slope)(real x) { return (real)WIDE(cos)(x); }

INLINE real F(cos_value)(real x) { return (real)WIDE(cos)(x); }
INLINE real F(cos_slope)(real x) { return (real)-WIDE(sin)(x); }

INLINE real F(tan_value)(real x) { return (real)(WIDE(sin)(x) / WIDE(cos)(x)); }
INLINE real F(tan_slope)(real x) {
    double secant = 1 / WIDE(cos)(x);
    return (real)(secant * secant);
}

/* sqrt(1 - x^2), without cancelling near 1. The infinite slopes at -1 and 1 count as 0. */
INLINE double F(other_leg)(double x) { return sqrt((1 - x) * (1 + x)); }
INLINE real F(asin_value)(real x) { return (real)WIDE(atan2)(x, F(other_leg)(x)); }
INLINE real F(asin_slope)(real x) { return LIBM(fabs)(x) == 1 ? 0 : (real)(1 / F(other_leg)(x)); }
INLINE real F(acos_value)(real x) { return (real)WIDE(atan2)(F(other_leg)(x), x); }
INLINE real F(acos_slope)(real x) { return -F(asin_slope)(x); }

INLINE real F(sinc_value)(real x) { return (real)sinc_of(x); }
INLINE real F(sinc_slope)(real x) { return (real)slope_of_sinc(x); }

/* The slopes are from x, since y (1 - y) and 1 - y^2 would cancel to 0 in the tails. */
INLINE real F(sigmoid_value)(real x) { return F(sigmoid)(x); }
INLINE real F(sigmoid_slope)(real x) { return F(sigmoid_bell)(x, 1); }

INLINE real F(tanh_value)(real x) { return F(tanh)(x); }
INLINE real F(tanh_slope)(real x) { return F(sigmoid_bell)(2 * x, 4); }

INLINE real F(relu_value)(real x) { return x <= 0 ? 0 : x; }
INLINE real F(relu_slope)(real x) { return (real)(x <= 0 ? 0 : 1); }

INLINE real F(softplus_value)(real x) {
    quotient_parts small = WIDE(decay)(-LIBM(fabs)(x));
    return (real)(F(relu_value)(x) + WIDE(log1p)(small.top / small.bottom));
}
INLINE real F(softplus_slope)(real x) { return F(sigmoid_value)(x); }

/* gelu(x) = relu(x) - z P(-z), for z = |x| and the normal distribution P. Its tail is 0 at this depth. */
INLINE real F(tail_depth)(real x) {
    const real depth = sizeof(real) < sizeof(double) ? 15 : 40;
    return F(choose)(LIBM(fabs)(x) > depth, depth, LIBM(fabs)(x));
}
INLINE real F(gelu_value)(real x) {
    return LIBM(copysign)(F(relu_value)(x) - F(gelu_tail)(F(tail_depth)(x)), x);
}
INLINE real F(gelu_slope)(real x) {
    real left = F(gelu_tail_slope)(F(tail_depth)(x));
    return F(choose)(x < 0, left, 1 - left);
}

INLINE double F(wide_sigmoid)(double x) {
    quotient_parts small = WIDE(decay)(-fabs(x));
    return choose(x < 0, small.top, small.bottom) / (small.bottom + small.top);
}

/* x times a weight that falls to 0 faster than x grows. */
INLINE double F(gated)(double x, double weight) { return choose(weight == 0, copysign(0.0, x), x * weight); }

/* The slope of x sigmoid(v), given x times v's slope. */
INLINE real F(gate_slope)(double v, double x_times_slope) {
    quotient_parts small = WIDE(decay)(-fabs(v));
    double share = 1 / (small.bottom + small.top), low = small.top * share, high = small.bottom * share;
    return (real)(choose(v < 0, low, high) + F(gated)(x_times_slope, low * high));
}

INLINE real F(silu_value)(real x) { return (real)F(gated)(x, F(wide_sigmoid)(x)); }
INLINE real F(silu_slope)(real x) { return F(gate_slope)(x, x); }

/* (1 + tanh(u)) / 2 = sigmoid(2 u), and here 2 u = GELU_LINEAR x + GELU_CUBIC x^3. */
#define GELU_LINEAR (4 * NORMAL_PEAK)
#define GELU_CUBIC (0.044715 * GELU_LINEAR)
INLINE double F(gelu_cubic)(double x, double weight) {
    return x * (GELU_LINEAR + weight * GELU_CUBIC * x * x);
}
INLINE real F(gelu_tanh_value)(real x) { return (real)F(gated)(x, F(wide_sigmoid)(F(gelu_cubic)(x, 1))); }
INLINE real F(gelu_tanh_slope)(real x) { return F(gate_slope)(F(gelu_cubic)(x, 1), F(gelu_cubic)(x, 3)); }

/* ---- One input and a number ---- */

INLINE real F(leaky_relu_value)(real x, real leak) { return x <= 0 ? F(chain_mul)(x, leak) : x; }
INLINE real F(leaky_relu_slope)(real x, real leak) { return x < 0 ? leak : x == 0 ? (1 + leak) / 2 : 1; }

INLINE real F(elu_value)(real x, real alpha) { return F(choose)(x > 0, x, alpha * F(expm1_value)(x)); }
INLINE real F(elu_slope)(real x, real alpha) {
    return F(choose)(x > 0, 1, F(choose)(x == 0, (1 + alpha) / 2, alpha * F(exp)(x)));
}

INLINE real F(huber_slope)(real d, real delta) { return F(least)(F(greatest)(d, -delta), delta); }
INLINE real F(huber_value)(real d, real delta) {
    real slope = F(huber_slope)(d, delta);
    return slope * (slope == d ? d / 2 : d - slope / 2);
}

/* ---- Two inputs: slope0 is in the first, slope1 in the second ---- */

INLINE real F(mul_value)(real a, real b) { return a * b; }
INLINE real F(mul_slope0)(real a, real b) { return (void)a, b; }
INLINE real F(mul_slope1)(real a, real b) { return (void)b, a; }

INLINE real F(div_value)(real a, real b) { return a / b; }
INLINE real F(div_slope0)(real a, real b) { return (void)a, 1 / b; }
INLINE real F(div_slope1)(real a, real b) { return -(a / b) / b; }

INLINE real F(pow_value)(real x, real y) { return (real)WIDE(pow)(x, y); }
/* y - 1 may round, so the sign and the domain are y's to decide. */
INLINE real F(pow_slope0)(real x, real y) {
    double size = WIDE(pow)(LIBM(fabs)(x), (double)y - 1), half = 0.5 * (double)y;
    double whole = choose(rint(half) == half, copysign(size, x), size);
    double fractional = choose(choose(x > -(real)INFINITY, x, 0) < 0, NOT_A_NUMBER, size);
    double slope = choose(size == 0, 0, y) * choose(LIBM(rint)(y) == y, whole, fractional);
    slope = choose(choose(x == 0, y, 0) > 0, choose(y < 1, 0, slope), slope);
    return (real)choose(y == 0, 0, slope);
}
INLINE real F(pow_slope1)(real x, real y) {
    double power = WIDE(pow)(x, y), slope = power * WIDE(log)(x);
    slope = power == 0 ? (x < 0 ? NOT_A_NUMBER : 0) : slope;
    return (y == 0 ? x : 1) == 0 ? 0 : (real)slope;
}

/* x / (x^2 + y^2), scaled so that the squares cannot overflow; 0 at the origin and at infinity. */
INLINE real F(atan2_value)(real y, real x) { return (real)WIDE(atan2)(y, x); }
INLINE real F(atan2_slope0)(real y, real x) {
    double scale = F(greatest)(LIBM(fabs)(x), LIBM(fabs)(y)), u = (double)x / scale, v = (double)y / scale;
    double slope = scale == INF ? 0 : u / (u * u + v * v) / scale;
    return scale == 0 ? 0 : (real)slope;
}
INLINE real F(atan2_slope1)(real y, real x) { return -F(atan2_slope0)(x, y); }

/* a's part of the gradient: all of it alone, half in a tie. */
INLINE real F(tie_weight)(real a, real b, real winner) {
    return F(wins)(a, winner) * (1 - F(wins)(b, winner) / 2);
}

INLINE real F(maximum_value)(real a, real b) { return F(greatest)(a, b); }
INLINE real F(maximum_slope0)(real a, real b) { return F(tie_weight)(a, b, F(greatest)(a, b)); }
INLINE real F(maximum_slope1)(real a, real b) { return F(maximum_slope0)(b, a); }

INLINE real F(minimum_value)(real a, real b) { return F(least)(a, b); }
INLINE real F(minimum_slope0)(real a, real b) { return F(tie_weight)(a, b, F(least)(a, b)); }
INLINE real F(minimum_slope1)(real a, real b) { return F(minimum_slope0)(b, a); }

/* ---- Three inputs ---- */

INLINE real F(clamp_value)(real x, real low, real high) { return F(least)(F(greatest)(x, low), high); }
/* The mean of the slopes just left and just right of x. Infinity has only one side. */
INLINE real F(clamp_slope)(real x, real low, real high) {
    real left = F(choose)(x > low, F(choose)(x <= high, 1, 0), 0),
         right = F(choose)(x < high, F(choose)(x >= low, 1, 0), 0);
    real slope = (left + right) * F(choose)(LIBM(fabs)(x) == (real)INFINITY, 1, (real)0.5);
    return F(choose)(x != x, 1, slope);
}

/* For floats, the weighted sum in double is far more exact than a step in the weight, and so monotone. A
 * limit on the weight keeps an infinite one from making NaN. */
INLINE double F(weighted)(double a, double b, double w) { return (1 - w) * a + w * b; }

/* For doubles it is monotone only between ends of opposite sign, or where b - a overflows or is NaN.
 * Otherwise this steps from the nearer end, and keeps the far half from falling behind the middle. */
INLINE double F(stepped)(double a, double b, double w) {
    double span = b - a, middle = a + 0.5 * span;
    double from = choose(w < 0.5, a, b), distance = choose(w < 0.5, w, w - 1), y = from + distance * span;
    y = choose(fabs(y) == INF, 2 * (0.5 * from + 0.5 * distance * span), y);
    y = choose(choose(w < 0.5, 0, choose(span > 0, middle - y, y - middle)) > 0, middle, y);
    double opposed = choose(copysign(1.0, a) * b < 0, choose(a == 0, 0, INF), span);
    return choose(fabs(opposed) < INF, y, F(weighted)(a, b, w));
}

INLINE real F(lerp_value)(real a, real b, real w) {
    real y =
        (real)(sizeof(real) < sizeof(double) ? F(weighted)(a, b, within(w, 0x1p400)) : F(stepped)(a, b, w));
    y = F(choose)(a == b, F(choose)(w != w, w, a), y);
    return F(choose)(w == 0, a, F(choose)(w == 1, b, y));
}
INLINE real F(lerp_slope0)(real a, real b, real w) { return (void)a, (void)b, 1 - w; }
INLINE real F(lerp_slope1)(real a, real b, real w) { return (void)a, (void)b, w; }
INLINE real F(lerp_slope2)(real a, real b, real w) { return (void)w, b - a; }

/* ---- One coordinate of a turned pair, whose other coordinate is `partner`. The sign is 1 or -1. ---- */

INLINE real F(turn)(real x, real partner, real cosine, real sine, real sign) {
    return x * cosine + sign * partner * sine;
}
INLINE real F(chain_turn)(real x, real partner, real cosine, real sine, real sign) {
    return F(chain_mul)(x, cosine) + F(chain_mul)(sign * partner, sine);
}

/* ---- The tables ----
 * Each of the next macros stands for several rows: an op's value, and then its gradient for each input that
 * can have one. A gradient is the slope times g, the gradient that arrives at the op's result. */

#define UNARY(X, op) X(op, (x), F(op##_value)(x)) X(op##_gradient, (x, g), F(chain_mul)(g, F(op##_slope)(x)))
#define WITH_NUMBER(X, op)                       \
    X(op, (x, number), F(op##_value)(x, number)) \
    X(op##_gradient, (x, number, g), F(chain_mul)(g, F(op##_slope)(x, number)))
#define WITH_BOUNDS(X, op)                             \
    X(op, (x, low, high), F(op##_value)(x, low, high)) \
    X(op##_gradient, (x, low, high, g), F(chain_mul)(g, F(op##_slope)(x, low, high)))
#define BINARY(X, op)                                                   \
    X(op, (x, y), F(op##_value)(x, y))                                  \
    X(op##_gradient0, (x, y, g), F(chain_mul)(g, F(op##_slope0)(x, y))) \
    X(op##_gradient1, (x, y, g), F(chain_mul)(g, F(op##_slope1)(x, y)))
#define TERNARY(X, op)                                                        \
    X(op, (x, y, z), F(op##_value)(x, y, z))                                  \
    X(op##_gradient0, (x, y, z, g), F(chain_mul)(g, F(op##_slope0)(x, y, z))) \
    X(op##_gradient1, (x, y, z, g), F(chain_mul)(g, F(op##_slope1)(x, y, z))) \
    X(op##_gradient2, (x, y, z, g), F(chain_mul)(g, F(op##_slope2)(x, y, z)))

/* In float64, these call the C library's exp, log, sin and so on. */
#define TRANSCENDENTAL_FORMULAS(X) \
    UNARY(X, exp)                  \
    UNARY(X, expm1)                \
    UNARY(X, log)                  \
    UNARY(X, log1p)                \
    UNARY(X, sin)                  \
    UNARY(X, cos)                  \
    UNARY(X, tan)                  \
    UNARY(X, asin)                 \
    UNARY(X, acos)                 \
    UNARY(X, sigmoid)              \
    UNARY(X, tanh)                 \
    UNARY(X, softplus)             \
    UNARY(X, gelu)                 \
    UNARY(X, silu)                 \
    UNARY(X, gelu_tanh)            \
    WITH_NUMBER(X, elu)            \
    BINARY(X, pow)                 \
    BINARY(X, atan2)

#define BASIC_FORMULAS(X)                                                                                   \
    UNARY(X, abs)                                                                                           \
    UNARY(X, sqrt)                                                                                          \
    UNARY(X, relu)                                                                                          \
    UNARY(X, sinc)                                                                                          \
    WITH_NUMBER(X, leaky_relu)                                                                              \
    WITH_NUMBER(X, huber)                                                                                   \
    WITH_BOUNDS(X, clamp)                                                                                   \
    BINARY(X, mul)                                                                                          \
    BINARY(X, div)                                                                                          \
    BINARY(X, maximum)                                                                                      \
    BINARY(X, minimum)                                                                                      \
    TERNARY(X, lerp)                                                                                        \
    X(sign, (x), F(abs_slope)(x))                                                                           \
    X(floor, (x), LIBM(floor)(x))                                                                           \
    X(ceil, (x), LIBM(ceil)(x))                                                                             \
    X(round, (x), LIBM(rint)(x))                                                                            \
    X(step_gradient, (x, g), F(chain_mul)(g, x != x ? x : 0))                                               \
    X(copy, (x), x)                                                                                         \
    X(neg, (x), -x)                                                                                         \
    X(add, (x, y), x + y)                                                                                   \
    X(sub, (x, y), x - y)                                                                                   \
    X(chain_mul, (x, y), F(chain_mul)(x, y))                                                                \
    X(turn, (x, partner, cosine, sine, sign), F(turn)(x, partner, cosine, sine, sign))                      \
    X(chain_turn, (x, partner, cosine, sine, sign), F(chain_turn)(x, partner, cosine, sine, sign))          \
    X(where, (condition, x, y), condition != 0 ? x : y)                                                     \
    X(eq, (x, y), x == y ? 1 : 0)                                                                           \
    X(ne, (x, y), x != y ? 1 : 0)                                                                           \
    X(lt, (x, y), x < y ? 1 : 0)                                                                            \
    X(le, (x, y), x <= y ? 1 : 0)                                                                           \
    X(isinf, (x), LIBM(fabs)(x) == (real)INFINITY ? 1 : 0)                                                  \
    X(mse_gradient, (prediction, target, g, half_count), F(chain_mul)(prediction - target, g / half_count)) \
    X(master_value, (master, x, is_f16), round_alike(master, x, is_f16 != 0) ? master : x)                  \
    X(where_equal, (x, y, g), x == y ? g : 0)                                                               \
    X(where_winner, (x, winner, g), F(wins)(x, winner) != 0 ? g : 0)
