/* The optimizers' updates of one weight. Compiled for float and double, as `real`. */

/* What all the weights of one parameter share in one step. */
typedef struct {
    real rate;          /* Adam's is divided by 1 - beta1^t */
    real decay, shrink; /* g += decay w;  w *= shrink */
    real keep_mean, take_mean, keep_square, take_square;
    real unbias, epsilon; /* 1 / sqrt(1 - beta2^t) */
    bool nesterov;
} F(update_terms);

INLINE F(update_terms)
    F(prepare_update)(update_rule rule, update_settings s, double rate, step_counter counter) {
    bool adam = rule == UPDATE_ADAM;
    F(update_terms) t;
    t.rate = (real)(adam ? rate / (1 - counter.beta1_power) : rate);
    t.decay = (real)(s.decoupled ? 0 : s.weight_decay);
    t.shrink = (real)(s.decoupled ? 1 - rate * s.weight_decay : 1);
    t.keep_mean = (real)s.beta1;
    t.take_mean = (real)(1 - s.beta1);
    t.keep_square = (real)s.beta2;
    t.take_square = (real)(1 - s.beta2);
    t.unbias = (real)(1 / sqrt(1 - counter.beta2_power));
    t.epsilon = (real)s.epsilon;
    t.nesterov = s.nesterov;
    return t;
}

/* Returns the new weight. Only the state that the rule has is touched. */
INLINE real F(update_weight)(update_rule rule, F(update_terms) t, real w, real g, real *mean, real *square) {
    g = t.decay == 0 ? g : g + t.decay * w;
    if (rule == UPDATE_SGD) return w - t.rate * g;
    if (rule == UPDATE_MOMENTUM) {
        real velocity = *mean = t.keep_mean * *mean + g;
        return w - t.rate * (t.nesterov ? g + t.keep_mean * velocity : velocity);
    }
    /* Adam's step hardly depends on the scale of a huge gradient, but a square that overflowed would stay. */
    const real most = F(largest_gradient)();
    g = LIBM(fabs)(g) > most && LIBM(fabs)(g) < HIGHEST ? LIBM(copysign)(most, g) : g;
    real m = *mean = t.keep_mean * *mean + t.take_mean * g;
    real v = *square = t.keep_square * *square + t.take_square * g * g;
    real step = m / (LIBM(sqrt)(v) * t.unbias + t.epsilon);
    return w * t.shrink - t.rate * (m == 0 ? 0 : step);
}
