/* gradcheck. The inputs' elements form one vector on the host. Backward gives the whole Jacobian there, and
 * each entry is checked against the range of slopes that the function's values allow. */
#include "tapeline/gradcheck.h"

#include "inspect/trap.h"
#include "tapeline/ops.h"

#include <float.h>

enum { MOST_ENTRIES = 1 << 26, STEPS = 3 };

/* What the values say of one derivative. */
typedef struct {
    tpn_point_kind kind;
    double low, high, error;        /* the one-sided slopes in order, and how far off they may be */
    double reach;                   /* how far the values moved */
    bool overflows, settled, rough; /* rough: at some step they moved no less than at a longer one */
} estimate;

#define UNRESOLVED ((estimate){.kind = TPN_AT_UNRESOLVED, .low = NOT_A_NUMBER, .high = NOT_A_NUMBER})

typedef struct {
    double *y, *jacobian; /* [outputs], [outputs, elements] */
} sample;

typedef struct {
    tpn_context *ctx;
    tpn_function *f;
    void *user;
    int count, order; /* order 2 has one more input, the weights */
    bool recorded;    /* which of the two backward paths is under test */
    tpn_gradcheck_options options;
    tpn_tensor *given, *leaves, *grads, random_state;
    int64_t *start; /* of each input in `at` */
    int64_t elements, outputs;
    double *at, *nearby; /* the point; the outputs at [side, step] from it */
    double substitute;   /* for the infinite inputs, or 0 */
    bool second_look;
    const double *beside[2]; /* the Jacobians a few roundings to either side, on a second look at a kink */
    bool bends, faint;       /* some value has a kink or a jump; some pass needed the absolute tolerance */
    double worst;
    estimate shown;
    char singular[160]; /* after a failure, the singular point that f passes through, if it does */
    tpn_gradcheck_report report;
} checker;

static void *zeroed(const checker *c, int64_t count, size_t size) {
    void *memory = allocate(c->ctx, &c->ctx->scoped.host, (uint64_t)count * size);
    return memory ? memset(memory, 0, (size_t)count * size) : NULL;
}

static int input_count(const checker *c) { return c->count + c->order - 1; }
static bool varies(const checker *c, int input) { return is_float(tpn_dtype_of(c->given[input])); }

/* ---- Running the function ---- */

/* The gradients of sum(y seed), end to end. */
static tpn_tensor gradients(const checker *c, tpn_tensor y, tpn_tensor seed, int count, bool recorded) {
    int floats = 0;
    for (int i = 0; i < count; i++)
        if (varies(c, i)) c->grads[floats++] = c->leaves[i];
    tpn_gradients_of("gradcheck", y, seed, floats, c->grads, c->grads, recorded);
    for (int i = 0; i < floats; i++)
        c->grads[i] = tpn_reshape(c->grads[i], TPN_SHAPE(-1));
    return tpn_concat(floats, c->grads, 0);
}

/* The vector under test: f's result, or at order 2 its weighted gradient. */
static tpn_tensor call(const checker *c, const double *at) {
    for (int i = 0; i < input_count(c); i++) {
        tpn_tensor x = c->given[i];
        if (varies(c, i)) x = tpn_variable(tpn_from(c->ctx, TPN_F64, tpn_shape_of(x), at + c->start[i]));
        c->leaves[i] = x;
    }
    if (c->ctx->status) return failed(c->ctx);
    tpn_tensor y = c->f(c->leaves, c->user);
    const tensor *t = begin_call(c->ctx, "gradcheck") ? operand(c->ctx, y) : NULL;
    if (t && dtype_of(t) != TPN_F64)
        tpn_fail(c->ctx, TPN_ERROR_DTYPE, "f must return float64, as its inputs are, not %s",
                 tpn_dtype_name(dtype_of(t)));
    int64_t expected = c->order == 2 ? tpn_numel(c->given[c->count]) : c->outputs;
    if (t && expected >= 0 && count_of(t) != expected)
        tpn_fail(c->ctx, TPN_ERROR_SHAPE, "the size of f's result changes from call to call");
    y = tpn_reshape(handle_of(c->ctx, t), TPN_SHAPE(-1));
    tpn_copy(c->ctx->random_state->handle, c->random_state);
    return c->order == 2 ? gradients(c, y, c->leaves[c->count], c->count, true) : y;
}

/* The seed is not 1, which would hide a formula that misuses it. */
static void evaluate(const checker *c, const double *at, double *y, double *jacobian) {
    const double seed_size = -0.5;
    tpn_scope scope = tpn_begin(c->ctx);
    tpn_tensor result = call(c, at);
    tpn_read(result, y, (size_t)c->outputs * sizeof *y);
    for (int64_t o = 0; jacobian && o < c->outputs && !c->ctx->status; o++) {
        tpn_scope row_scope = tpn_begin(c->ctx);
        double *row = jacobian + o * c->elements;
        tpn_tensor seed = tpn_zeros(c->ctx, TPN_F64, TPN_SHAPE(c->outputs));
        tpn_write(tpn_select(seed, 0, o), &seed_size, sizeof seed_size);
        tpn_read(gradients(c, result, seed, input_count(c), c->recorded), row,
                 (size_t)c->elements * sizeof *row);
        for (int64_t k = 0; k < c->elements; k++)
            row[k] = row[k] / seed_size + 0.0;
        tpn_end(row_scope);
    }
    tpn_end(scope);
}

static sample sample_at(const checker *c, const double *at) {
    sample s = {zeroed(c, c->outputs, sizeof(double)), zeroed(c, c->outputs * c->elements, sizeof(double))};
    if (!c->ctx->status) evaluate(c, at, s.y, s.jacobian);
    return s;
}

/* The point, with +-size for each infinity. */
static double *finite_point(const checker *c, double size) {
    double *at = zeroed(c, c->elements, sizeof *at);
    for (int64_t k = 0; at && k < c->elements; k++)
        at[k] = isinf(c->at[k]) ? copysign(size, c->at[k]) : c->at[k];
    return at;
}

/* ---- Slopes from values ---- */

static double tolerance(const checker *c, double slope) {
    return c->options.absolute + (isfinite(slope) ? c->options.relative * fabs(slope) : 0);
}

static double width(const estimate *e) {
    return isfinite(e->high - e->low) ? e->high - e->low + 2 * e->error : HUGE_VAL;
}

/* The limit of the difference quotients q at h, 2h and 4h. Their gaps halve with the step where the function
 * is smooth, shrink more slowly for the like of x^1.5, and do not shrink at an infinite slope. */
static double extrapolate(const double *q, double rounding, double negligible, double *error) {
    if (!isfinite(q[0] + q[1] + q[2]))
        return isnan(q[1] + q[2]) && !isinf(q[0]) ? NOT_A_NUMBER : q[0] * HUGE_VAL;
    double gap = q[1] - q[0], next_gap = q[2] - q[1];
    double ratio = fabs(gap) > rounding + negligible ? next_gap / gap : 2;
    if (ratio > 0 && ratio <= 1) return copysign(HUGE_VAL, -gap);
    double tail = ratio > 1 && ratio < 1.9 ? fabs(gap) / (ratio - 1) : 0;
    *error = fmax(*error, rounding + fabs(next_gap - 2 * gap) + tail);
    return q[0] - gap;
}

/* Takes in one output's values at step h, unless a longer step gave the better estimate. That one is void if
 * the values move about as far now: it skipped over what they do, as a whole period of a sine would. */
static void refine(const checker *c, estimate *e, int64_t output, double y, double x, double h, bool first) {
    double cap = x > 0 ? x : HUGE_VAL; /* near a tiny |x|, a tiny gap may still be a jump */
    estimate next = {.kind = TPN_AT_SMOOTH};
    double slope[2], rounding = 32 * (DBL_EPSILON * fabs(y) + DBL_TRUE_MIN) / h;
    for (int side = 0; side < 2; side++) {
        double q[STEPS];
        for (int i = 0; i < STEPS; i++) {
            double rise = c->nearby[(side * STEPS + i) * c->outputs + output] - y;
            next.reach = fmax(next.reach, fabs(rise));
            q[i] = rise / ldexp(side ? h : -h, i);
        }
        slope[side] = extrapolate(q, rounding, fmin(tolerance(c, q[0]) / 16, cap), &next.error);
        next.overflows |= isinf(q[0]);
    }
    next.low = fmin(slope[0], slope[1]); /* a side outside the domain is NaN, and drops out */
    next.high = fmax(slope[0], slope[1]);
    double size = fmax(fabs(next.low), fabs(next.high));
    if (isnan(size))
        next.kind = isinf(y) ? TPN_AT_UNRESOLVED : TPN_AT_NAN;
    else if (isinf(size))
        next.kind = TPN_AT_INFINITE_SLOPE;
    else if (next.high - next.low > 2 * next.error + tolerance(c, size))
        next.kind = TPN_AT_KINK;
    else if (next.error > fmax(size, 1) / 64)
        next.kind = TPN_AT_UNRESOLVED;

    bool drowned = isfinite(width(e)) && rounding > e->error + (e->high - e->low) / 64;
    bool noisier = width(&next) > width(e) && width(e) < fabs(e->low) / 16;
    bool steep = next.kind == TPN_AT_INFINITE_SLOPE && e->kind == next.kind;
    bool skipped = !first && !steep && next.reach > e->reach / 2 + rounding * h + c->options.absolute;
    next.rough = !first && (skipped || e->rough);
    if (first || skipped || !(e->settled || drowned || noisier)) {
        *e = next;
        e->settled =
            isnan(y) || width(e) < c->options.relative * size + c->options.absolute / fmax(1, h * 256);
    } else {
        e->settled = true;
    }
}

/* Every output's slope as the listed elements move together. No one step suits all functions, so it falls
 * from well under the larger of |x| and 1 to far under the smaller, until each output has settled and the
 * step is well under 1. A second look takes every step. */
static void measure(const checker *c, const double *y, int64_t count, const int64_t *moving, estimate *e) {
    double size = 0, *moved = c->at + c->elements; /* a second copy of the point */
    for (int64_t i = 0; i < count; i++)
        if (isfinite(c->at[moving[i]])) size = fmax(size, fabs(c->at[moving[i]]));
    int scale = size > 0 ? ilogb(size) : 0, coarsest = (scale > 0 ? scale : 0) - 8;
    int finest = (int)fmax(fmax(fmin(scale, 0) - 24, scale - 44), DBL_MIN_EXP - DBL_MANT_DIG);
    bool done = false;
    for (int power = coarsest; power >= finest && !done && !c->ctx->status; power -= 4) {
        double h = ldexp(1, power);
        for (int n = 0; n < 2 * STEPS; n++) {
            for (int64_t i = 0; i < count; i++)
                moved[moving[i]] = c->at[moving[i]] + ldexp(n < STEPS ? -h : h, n % STEPS);
            evaluate(c, moved, c->nearby + n * c->outputs, NULL);
        }
        done = power <= -4 && !c->second_look;
        for (int64_t o = 0; o < c->outputs; o++) {
            refine(c, &e[o], o, y[o], size, h, power == coarsest);
            done &= e[o].settled;
        }
    }
    for (int64_t o = 0; o < c->outputs; o++)
        if (e[o].rough && !e[o].settled) e[o] = UNRESOLVED;
    for (int64_t i = 0; i < count; i++)
        moved[moving[i]] = c->at[moving[i]];
}

/* Where a sequence is heading, from a far term and a much farther one. */
static double limit_of(const checker *c, double far, double farther) {
    if (fabs(farther) < fabs(far) / 1.5) return 0;
    return fabs(farther) > 1.5 * fabs(far) + c->options.absolute ? farther * HUGE_VAL : farther;
}

/* ---- Verdicts ---- */

static_assert(TPN_AT_SMOOTH == 0 && TPN_AT_KINK == 1 && TPN_AT_INFINITY == 2 && TPN_AT_NAN == 3 &&
                  TPN_AT_UNRESOLVED == 4 && TPN_AT_INFINITE_SLOPE == 5,
              "the texts below, and comparisons of kinds, rely on this order");

static void describe(checker *c) {
    static const char *const places[] = {
        "a smooth point",   "a kink", "an infinite input", "a NaN", "a point that its values cannot resolve",
        "an infinite slope"};
    static const char *const remedies[] = {
        "check the backward formula, and look for a detach",
        "stay between the slopes, share a tie, and compose no kinks that cancel",
        "return the limit",
        "a derivative must be NaN outside the domain, and must not hide a NaN input",
        "check the backward formula, and look for a detach",
        "return 0 where the value is finite, and the infinity at a pole"};
    tpn_gradcheck_report *r = &c->report;
    const char *advice = remedies[r->kind];
    if (isnan(r->analytic)) advice = "look for 0 * inf, inf / inf or inf - inf in the backward formula";
    if (r->passed)
        advice = r->kind > TPN_AT_INFINITY ? "numbers say little here, so check nearby too" : "all agree";
    if (r->passed && c->faint) advice = "only the absolute tolerance let a slope through, so lower it";
    char by[64] = "all the kinks together", slopes[48], substitute[48] = "";
    if (r->input >= 0)
        (void)snprintf(by, sizeof by, "input %d, element %lld", r->input, (long long)r->element);
    if (r->kind == TPN_AT_KINK)
        (void)snprintf(slopes, sizeof slopes, "%.9g to %.9g", c->shown.low, c->shown.high);
    else
        (void)snprintf(slopes, sizeof slopes, "%.9g", r->numeric);
    if (!r->passed && c->substitute > 0)
        (void)snprintf(substitute, sizeof substitute, ", with %g for inf", c->substitute);
    int length =
        snprintf(r->message, sizeof r->message,
                 "gradcheck %s: order %d, output %lld by %s: analytic %.9g, numeric %s, at %s%s; %s%s%s",
                 r->passed ? "passed" : "failed", r->order, (long long)r->output, by, r->analytic, slopes,
                 places[r->kind], substitute, c->singular, *c->singular ? "; or else " : "", advice);
    if (length >= (int)sizeof r->message)
        memcpy(r->message + sizeof r->message - sizeof "...", "...", sizeof "...");
}

/* How many tolerances g lies outside the estimate. */
static double excess(const checker *c, const estimate *e, double y, double g) {
    if (e->kind == TPN_AT_NAN) return isnan(g) || g == 0 ? 0 : HUGE_VAL;
    if (isnan(g)) return HUGE_VAL;
    if (e->kind == TPN_AT_UNRESOLVED && isnan(e->low)) return 0;
    if (e->kind == TPN_AT_INFINITE_SLOPE && isfinite(y) && (isfinite(g) || !e->overflows))
        return isfinite(g) ? 0 : HUGE_VAL;
    if (g >= e->low && g <= e->high) return 0;
    double nearest = g < e->low ? e->low : e->high;
    return fabs(g - nearest) / (tolerance(c, nearest) + e->error);
}

/* Keeps the worst derivative. A failure is worse than every pass, and passes are ordered by their kind. */
static void note(checker *c, int64_t output, int64_t k, double g, const estimate *e, double off) {
    bool passed = off <= 1;
    double badness = passed ? ((int)e->kind + off / 2) / 8 : off;
    c->faint |= e->kind == TPN_AT_SMOOTH && fabs(e->low) > 16 * width(e) &&
                fabs(g - e->low) > c->options.relative * fabs(e->low) + 16 * width(e);
    if (badness <= c->worst || (passed && c->substitute > 0)) return;
    int input = -1;
    while (input + 1 < input_count(c) && c->start[input + 1] <= k)
        input++;
    double middle = e->low / 2 + e->high / 2;
    c->worst = badness;
    c->report = (tpn_gradcheck_report){passed,
                                       c->order,
                                       input,
                                       input < 0 ? -1 : k - c->start[input],
                                       output,
                                       g,
                                       isnan(middle) ? e->high : middle,
                                       e->kind,
                                       ""};
    c->shown = *e;
}

/* Whether other numbers in the place of element k give the output different finite values. */
static bool is_to_blame(const checker *c, int64_t k, int64_t output) {
    static const double others[] = {0.25, 0.75, 3, 50, 1e6, -0.25, -0.75, -3, -50, -1e6};
    double *moved = c->at + c->elements, low = HUGE_VAL, high = -HUGE_VAL;
    for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
        moved[k] = others[i];
        evaluate(c, moved, c->nearby, NULL);
        if (!isfinite(c->nearby[output])) continue;
        low = fmin(low, c->nearby[output]);
        high = fmax(high, c->nearby[output]);
    }
    moved[k] = c->at[k];
    return low < high;
}

/* An output that is NaN must show it: as a NaN if an element is outside the domain, and at least as a
 * gradient that is not all zeros if the element is NaN itself, like the winner of a max. */
static void judge_nan(checker *c, int64_t output, const double *row) {
    const estimate e = {.kind = TPN_AT_NAN, .low = NOT_A_NUMBER, .high = NOT_A_NUMBER};
    bool all_zeros = true, all_finite = true;
    for (int64_t k = 0; k < c->elements; k++) {
        all_zeros &= row[k] == 0;
        all_finite &= isfinite(row[k]) != 0;
    }
    for (int64_t k = 0; k < c->elements; k++) {
        bool suspect =
            isfinite(c->at[k]) ? all_zeros || (all_finite && row[k] != 0) : all_zeros && isnan(c->at[k]);
        note(c, output, k, row[k], &e,
             suspect && c->report.passed && is_to_blame(c, k, output) ? HUGE_VAL : 0);
    }
}

/* Backward at two far points gives the limit; check() compares it with the values at a nearer one. */
static void judge_limit(checker *c, const sample *s, int64_t output, int64_t k, int64_t infinities) {
    int64_t entry = output * c->elements + k;
    double y = s[0].y[output], g = s[0].jacobian[entry],
           y_limit = limit_of(c, s[1].y[output], s[2].y[output]);
    double limit = limit_of(c, s[1].jacobian[entry], s[2].jacobian[entry]);
    bool known = !isnan(limit) && (y == y_limit || fabs(y - y_limit) <= tolerance(c, y));
    estimate e = known ? (estimate){.kind = TPN_AT_INFINITY, .low = limit, .high = limit} : UNRESOLVED;
    bool absent = g == 0 && y == -HUGE_VAL && c->at[k] == -HUGE_VAL;
    bool indeterminate = isnan(g) && isinf(y) && infinities > 1;
    note(c, output, k, g, &e, absent || indeterminate ? 0 : excess(c, &e, y, g));
}

/* Each of two tied elements may have any slope from 0 to 1, but moved together they must add up to 1. */
static void judge_together(checker *c, const sample *s, int64_t count, const int64_t *kinks, estimate *e) {
    measure(c, s->y, count, kinks, e);
    for (int64_t o = 0; o < c->outputs; o++) {
        double sum = 0;
        for (int64_t i = 0; i < count; i++) {
            sum += s->jacobian[o * c->elements + kinks[i]];
            e[o].error += tolerance(c, s->jacobian[o * c->elements + kinks[i]]);
        }
        if (e[o].kind > TPN_AT_KINK || !isfinite(sum)) continue;
        e[o].kind = TPN_AT_KINK;
        double off = excess(c, &e[o], s->y[o], sum);
        if (off > 1) note(c, o, -1, sum, &e[o], off);
    }
}

/* Moving along a curved kink, as along the surface of a ball, shows the slope on one side of it alone. If
 * backward has that slope on one side, the slope that it has on the other is as good. */
static void allow_other_side(const checker *c, estimate *e, double y, int64_t entry) {
    double a = c->beside[0][entry], b = c->beside[1][entry];
    bool one_slope = e->kind == TPN_AT_SMOOTH || (e->kind == TPN_AT_KINK && width(e) < fabs(e->low) / 4);
    if (!one_slope || !isfinite(a + b) || (excess(c, e, y, a) > 1) == (excess(c, e, y, b) > 1)) return;
    e->kind = TPN_AT_KINK;
    e->low = fmin(e->low, fmin(a, b));
    e->high = fmax(e->high, fmax(a, b));
}

/* s[0] is the point itself; s[1] and s[2] are far points, if it has infinities. */
static void look(checker *c, const sample *s, int64_t infinities) {
    estimate *e = zeroed(c, c->outputs, sizeof *e);
    int64_t *kinks = zeroed(c, c->elements, sizeof *kinks), kink_count = 0;
    if (!s->y || !s->jacobian || !e || !kinks) return;
    memcpy(c->at + c->elements, c->at, (size_t)c->elements * sizeof *c->at);
    for (int64_t k = 0; k < c->elements && !c->ctx->status; k++) {
        measure(c, s->y, 1, &k, e);
        bool bends = false;
        for (int64_t o = 0; o < c->outputs; o++) {
            double y = s->y[o], g = s->jacobian[o * c->elements + k];
            if (isnan(y)) continue;
            bends |= e[o].kind == TPN_AT_KINK;
            c->bends |= bends || e[o].kind == TPN_AT_INFINITE_SLOPE;
            if (c->beside[1]) allow_other_side(c, &e[o], y, o * c->elements + k);
            if (infinities && (isinf(c->at[k]) || isinf(y) || e[o].overflows))
                judge_limit(c, s, o, k, infinities);
            else
                note(c, o, k, g, &e[o], excess(c, &e[o], y, g));
        }
        if (bends) kinks[kink_count++] = k;
    }
    for (int64_t o = 0; o < c->outputs; o++)
        if (isnan(s->y[o])) judge_nan(c, o, s->jacobian + o * c->elements);
    if (kink_count > 1 && c->report.passed) judge_together(c, s, kink_count, kinks, e);
}

/* A failure stands only after a second look, which costs more. */
static void judge(checker *c, const sample *s, int64_t infinities) {
    checker second = *c;
    look(c, s, infinities);
    if (c->report.passed || c->ctx->status) return;
    for (int side = 0; side < 2 && c->bends; side++) {
        double *moved = c->at + c->elements, step = side ? 0x1p-48 : -0x1p-48;
        for (int64_t k = 0; k < c->elements; k++) /* by unequal steps, which part ties */
            moved[k] = c->at[k] + step * (double)(1 + k % 61) * (isnormal(c->at[k]) ? fabs(c->at[k]) : 1);
        second.beside[side] = sample_at(c, moved).jacobian;
    }
    second.second_look = true;
    look(&second, s, infinities);
    *c = second;
    c->second_look = c->bends = false;
    c->beside[0] = c->beside[1] = NULL;
}

/* ---- One order, by one backward path ---- */

static bool check_size(const checker *c) {
    begin_call(c->ctx, "gradcheck");
    if ((double)c->elements * fmax(1, (double)c->outputs) > MOST_ENTRIES || c->outputs > MOST_ENTRIES)
        tpn_fail(c->ctx, TPN_ERROR_ARGUMENT,
                 "the Jacobian has more than 2^26 entries; check smaller tensors");
    return !c->ctx->status;
}

/* Reads the inputs, and calls f once to count the outputs. */
static bool load(checker *c) {
    c->elements = 0;
    c->outputs = -1;
    for (int i = 0; i < input_count(c) && check_size(c); i++) {
        c->start[i] = c->elements;
        c->elements += varies(c, i) ? tpn_numel(c->given[i]) : 0;
    }
    c->at = check_size(c) ? zeroed(c, 2 * c->elements, sizeof *c->at) : NULL;
    if (!c->at) return false;
    for (int i = 0; i < input_count(c); i++)
        if (varies(c, i))
            tpn_read(tpn_cast(c->given[i], TPN_F64), c->at + c->start[i],
                     (size_t)tpn_numel(c->given[i]) * sizeof *c->at);
    c->outputs = tpn_numel(call(c, c->at));
    c->nearby = check_size(c) ? zeroed(c, c->outputs * 2 * STEPS, sizeof *c->nearby) : NULL;
    return c->nearby != NULL;
}

/* Runs backward once more, with that trap alone. */
static void find_singular_point(checker *c) {
    tpn_context *ctx = c->ctx;
    tpn_tensor y = call(c, c->at);
    for (int i = 0; i < input_count(c); i++) {
        char name[24];
        (void)snprintf(name, sizeof name, "input %d", i);
        if (varies(c, i)) tpn_name(c->leaves[i], name);
    }
    if (ctx->status) return;
    bool trap_nan = ctx->trap_nan, trap_inf = ctx->trap_inf, trap_singular = ctx->trap_singular;
    ctx->trap_nan = ctx->trap_inf = false;
    ctx->trap_singular = true;
    ctx->traps = tpn_trap_hooks();
    gradients(c, y, TPN_NONE, input_count(c), false);
    ctx->traps = NULL;
    ctx->trap_nan = trap_nan;
    ctx->trap_inf = trap_inf;
    ctx->trap_singular = trap_singular;
    if (ctx->status != TPN_ERROR_TRAP) return;
    (void)snprintf(c->singular, sizeof c->singular, "%s", strchr(ctx->message, ' ') + 1);
    char *remedy = strchr(c->singular, ';');
    if (remedy && strlen(c->singular) + 1 == sizeof c->singular) *remedy = '\0'; /* half of one is no help */
    tpn_clear_error(ctx);
}

static void check(checker *c, int order, bool recorded) {
    if (c->ctx->status || !c->report.passed) return;
    tpn_scope scope = tpn_begin(c->ctx);
    c->order = order;
    c->recorded = recorded;
    c->substitute = 0;
    if (load(c)) {
        int64_t infinities = 0;
        double largest = 1;
        for (int64_t k = 0; k < c->elements; k++) {
            if (isinf(c->at[k]))
                infinities++;
            else
                largest = fmax(largest, fabs(c->at[k]));
        }
        sample s[3] = {sample_at(c, c->at)};
        for (int i = 1; infinities && i < 3; i++)
            s[i] = sample_at(c, finite_point(c, fmin(ldexp(largest, 100 * i), ldexp(1, 980 + 20 * i))));
        judge(c, s, infinities);
        if (infinities && c->report.passed && !c->ctx->status) {
            c->substitute = fmin(4 * largest, DBL_MAX);
            for (int64_t k = 0; k < c->elements; k++)
                if (isinf(c->at[k])) c->at[k] = copysign(c->substitute, c->at[k]);
            s[0] = sample_at(c, c->at);
            judge(c, s, 0);
        }
        if (!c->report.passed) find_singular_point(c);
    }
    tpn_end(scope);
}

static bool check_arguments(const checker *c, const tpn_tensor *x) {
    const tpn_gradcheck_options *o = &c->options;
    bool any_float = false;
    for (int i = 0; x && i < c->count && operand(c->ctx, x[i]); i++)
        any_float |= is_float(tpn_dtype_of(x[i]));
    if (!c->f) tpn_fail(c->ctx, TPN_ERROR_ARGUMENT, "f is NULL");
    if (!any_float) tpn_fail(c->ctx, TPN_ERROR_DTYPE, "no input is a float tensor");
    if (o->order < 0 || o->order > 2)
        tpn_fail(c->ctx, TPN_ERROR_ARGUMENT, "the order is %d, not 1 or 2", o->order);
    if (!(o->relative >= 0 && o->absolute >= 0 && isfinite(o->relative + o->absolute)))
        tpn_fail(c->ctx, TPN_ERROR_ARGUMENT, "a tolerance is negative or not finite");
    return !c->ctx->status;
}

static void check_orders(checker *c, const tpn_tensor *x) {
    int64_t slots = (int64_t)c->count + 1;
    c->given = zeroed(c, 3 * slots, sizeof *c->given);
    c->start = zeroed(c, slots, sizeof *c->start);
    if (c->ctx->status) return;
    memcpy(c->given, x, (size_t)c->count * sizeof *x);
    c->leaves = c->given + slots;
    c->grads = c->leaves + slots;
    c->random_state = tpn_clone(c->ctx->random_state->handle);
    check(c, 1, false);
    if (c->options.order < 2 || c->ctx->status) return;
    check(c, 1, true);
    /* Weights from 1/2 to 5/2 with no simple ratios, so that errors do not cancel. */
    c->given[c->count] = tpn_add_scalar(tpn_sin(tpn_arange(c->ctx, TPN_F64, c->outputs)), 1.5);
    check(c, 2, false);
}

tpn_gradcheck_report tpn_gradcheck(tpn_function *f, void *user, int count, const tpn_tensor *x,
                                   const tpn_gradcheck_options *options) {
    if (!x || count < 1)
        return (tpn_gradcheck_report){.input = -1, .message = "gradcheck: x is NULL, or count is under 1"};
    checker c = {.f = f, .user = user, .count = count, .worst = -1};
    c.report = (tpn_gradcheck_report){
        .passed = true, .order = 1, .input = -1, .message = "gradcheck passed: there are no derivatives"};
    for (int i = 0; i < count && !c.ctx; i++)
        c.ctx = x[i].ctx;
    c.ctx = or_no_context(c.ctx);
    if (options) c.options = *options;
    if (c.options.relative == 0) c.options.relative = 1e-6;
    if (c.options.absolute == 0) c.options.absolute = 1e-9;
    if (begin_call(c.ctx, "gradcheck") && check_arguments(&c, x)) {
        tpn_scope scope = tpn_begin(c.ctx);
        if (!c.ctx->status)
            c.ctx->recording = true; /* until the scope ends, even inside an inference scope */
        const trap_hooks *traps = suspend_traps(c.ctx); /* it goes looking for edges */
        check_orders(&c, x);
        c.ctx->traps = traps;
        tpn_end(scope);
    }
    if (c.worst >= 0) describe(&c);
    if (!c.ctx->status) return c.report;
    c.report = (tpn_gradcheck_report){.input = -1};
    (void)snprintf(c.report.message, sizeof c.report.message, "%.319s", tpn_error_message(c.ctx));
    return c.report;
}
