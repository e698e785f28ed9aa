/* Reductions, renorm and softmax against their textbook formulas. */
#include "tests/harness.h"

/* ---- References: of one slice x[0..n), or of its element i ---- */

typedef double reference(const double *x, int64_t n, double p);

static double sum_of(const double *x, int64_t n, double p) {
    (void)p;
    long double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += (long double)x[i];
    return (double)sum;
}

static double mean_of(const double *x, int64_t n, double p) { return sum_of(x, n, p) / (double)n; }

/* Of the largest element for sign 1, of the smallest for -1. */
static double index_of(const double *x, int64_t n, double sign) {
    int64_t best = 0;
    for (int64_t i = 1; i < n; i++)
        if (sign * x[i] > sign * x[best]) best = i;
    return (double)best;
}

static double extreme_of(const double *x, int64_t n, double sign) { return x[(int64_t)index_of(x, n, sign)]; }

static double norm_of(const double *x, int64_t n, double p) {
    long double sum = 0;
    double extreme = p > 0 ? 0 : INF;
    for (int64_t i = 0; i < n; i++) {
        sum += (long double)(p == 0 ? x[i] != 0 : pow(fabs(x[i]), p));
        extreme = (p > 0 ? fmax : fmin)(extreme, fabs(x[i]));
    }
    if (isinf(p)) return extreme;
    return p == 0 ? (double)sum : pow((double)sum, 1 / p);
}

static double logsumexp_of(const double *x, int64_t n, double p) {
    (void)p;
    long double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += (long double)exp(x[i]);
    return log((double)sum);
}

/* The float64 result of a reference over the axes in a mask, with those axes kept. */
static tpn_tensor reduced(reference *f, double p, tpn_tensor x, unsigned mask) {
    tpn_shape shape = tpn_shape_of(x), kept = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (mask >> axis & 1) kept.dim[axis] = 1;
    int64_t total = numel_of(shape), slices = numel_of(kept), length = total / slices;
    const double *values = values_of(x);
    double *sorted = scratch(total, sizeof *sorted), *results = scratch(slices, sizeof *results);
    int64_t *filled = scratch(slices, sizeof *filled);

    for (int64_t k = 0; k < total; k++) {
        int64_t slice = 0, stride = 1, rest = k;
        for (int axis = shape.rank - 1; axis >= 0; axis--) {
            slice += rest % shape.dim[axis] % kept.dim[axis] * stride;
            stride *= kept.dim[axis];
            rest /= shape.dim[axis];
        }
        sorted[slice * length + filled[slice]++] = values[k];
    }
    for (int64_t slice = 0; slice < slices; slice++)
        results[slice] = f(sorted + slice * length, length, p);
    return from_doubles(TPN_F64, kept, results);
}

/* ---- Over any axes ---- */

typedef struct {
    const char *name;
    tpn_tensor (*op)(tpn_tensor, tpn_axes); /* NULL for tpn_norm */
    reference *reference;
    double p;
} reduction;

static const reduction reductions[] = {
    {"sum", tpn_sum, sum_of, 0},
    {"mean", tpn_mean, mean_of, 0},
    {"max", tpn_max, extreme_of, 1},
    {"min", tpn_min, extreme_of, -1},
    {"logsumexp", tpn_logsumexp, logsumexp_of, 0},
    {"norm", NULL, norm_of, 0},
    {"norm", NULL, norm_of, 0.5},
    {"norm", NULL, norm_of, 1},
    {"norm", NULL, norm_of, 2},
    {"norm", NULL, norm_of, 3},
    {"norm", NULL, norm_of, 4},
    {"norm", NULL, norm_of, INF},
    {"norm", NULL, norm_of, -1.5},
    {"norm", NULL, norm_of, -INF},
};

static tpn_tensor reduce(const reduction *r, tpn_tensor x, tpn_axes axes) {
    return r->op ? r->op(x, axes) : tpn_norm(x, r->p, axes);
}

/* One rounding for the narrow floats; float64 sums round at every term. */
static double tolerance_of(tpn_dtype dtype) { return dtype == TPN_F64 ? 1e-13 : epsilon_of(dtype); }

static void expect_reduction(const reduction *r, tpn_tensor x, unsigned mask) {
    tpn_shape shape = tpn_shape_of(x), dropped = {0};
    tpn_axes axes = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        if (mask >> axis & 1)
            axes.axis[axes.count++] = random_below(2) ? axis : axis - shape.rank;
        else
            dropped.dim[dropped.rank++] = shape.dim[axis];
    }
    if (dropped.rank == 0 && random_below(2)) axes = TPN_ALL;

    tpn_dtype dtype = tpn_dtype_of(x);
    note("%s (%g) of %lld %s, rank %d, mask %u", r->name, r->p, (long long)numel_of(shape),
         tpn_dtype_name(dtype), shape.rank, mask);
    tpn_tensor want = reduced(r->reference, r->p, x, mask), got = reduce(r, x, axes);
    double absolute = r->reference == logsumexp_of ? tolerance_of(dtype) : 1e-12; /* terms may cancel */
    expect(tpn_dtype_of(got) == dtype);
    expect_close(got, tpn_reshape(want, dropped), tolerance_of(dtype),
                 absolute + (dtype == TPN_F16 ? 0x1p-25 : 0));
    axes.keep = true;
    expect_same_bits(reduce(r, x, axes), tpn_reshape(got, tpn_shape_of(want)));
}

TEST_EACH(reductions_over_every_set_of_axes, COUNT(reductions)) {
    for (unsigned mask = 0; mask < 8; mask++)
        expect_reduction(&reductions[_i], random_tensor(TPN_F32, TPN_SHAPE(3, 4, 5), -3, 3), mask);
    for (int round = 0; round < 32; round++) {
        tpn_dtype dtype = (tpn_dtype)(round % FLOAT_DTYPES);
        tpn_shape shape = dtype == TPN_F16 ? random_shape(3, 5) : random_shape(TPN_MAX_RANK, 3);
        tpn_tensor x = arranged(random_tensor(dtype, shape, -3, 3), (arrangement)random_below(ARRANGEMENTS));
        expect_reduction(&reductions[_i], x, (unsigned)random_below(1 << shape.rank));
    }
}

TEST_EACH(long_reductions_along_every_axis, COUNT(reductions)) {
    const int64_t lengths[] = {1023, 1024, 1025, 3100};
    for (int round = 0; round < 3 * COUNT(lengths); round++) {
        int axis = round % 3;
        tpn_shape shape = TPN_SHAPE(2, 3, 5);
        shape.dim[axis] = lengths[round / 3];
        tpn_tensor x = random_tensor(round % 2 ? TPN_F64 : TPN_F32, shape, -1, 3);
        expect_reduction(&reductions[_i], x, 1U << axis);
        expect_reduction(&reductions[_i], arranged(x, TRANSPOSED), round % 2 ? 7 : 5);
    }
}

TEST(reductions_of_more_than_1024_chunks) {
    enum { SIZE = 1024 * 1024 + 3000 };
    tpn_tensor x = tpn_variable(tpn_arange(ctx, TPN_F64, SIZE));
    expect_values(tpn_sum(x, TPN_ALL), SIZE * (SIZE - 1.0) / 2);
    expect_near(tpn_norm(x, 2, TPN_ALL), 1e-14, sqrt(SIZE * (SIZE - 1.0) * (2.0 * SIZE - 1) / 6));
    expect_near(tpn_logsumexp(x, TPN_ALL), 1e-15, SIZE - 1 - log1p(-exp(-1)));
    expect_values(tpn_max_indexed(x, 0).indices, SIZE - 1);

    tpn_tensor capped = tpn_variable(tpn_clamp(x, 0, 1000));
    expect_values(tpn_max_indexed(capped, 0).indices, 1000);
    tpn_backward(tpn_max(capped, TPN_ALL));
    expect_near(tpn_slice(tpn_grad(capped), 0, 999, 1001, 1), 1e-15, 0, 1.0 / (SIZE - 1000));
}

TEST(sums_accumulate_in_double) {
    expect_values(tpn_sum(F32(0x1p24, 1, 1, -0x1p24), TPN_ALL), 2);
    expect_values(tpn_sum(F32(3e38, 3e38, -3e38), TPN_ALL), rounded_to(TPN_F32, 3e38));
    expect_values(tpn_sum(tpn_ones(ctx, TPN_BF16, TPN_SHAPE(8192)), TPN_ALL), 8192);
    expect_values(tpn_mean(tpn_full(ctx, TPN_F16, TPN_SHAPE(70000), 3), TPN_ALL), 3);
    expect_values(tpn_sum(VECTOR(TPN_F16, 1, 0x1p-11, 0x1p-24), TPN_ALL), 1 + 0x1p-10); /* and round once */
}

TEST(the_gradient_of_a_long_float16_mean_does_not_overflow_its_count) {
    tpn_tensor x = tpn_variable(tpn_ones(ctx, TPN_F16, TPN_SHAPE(1 << 17))), grads[2];
    tpn_vjp(tpn_mean(x, TPN_ALL), TPN_NONE, 1, &x, &grads[0]);
    tpn_vjp(tpn_max(x, TPN_ALL), TPN_NONE, 1, &x, &grads[1]);
    for (int i = 0; i < 2; i++)
        expect_values(tpn_select(grads[i], 0, -1), 0x1p-17);
}

TEST_EACH(integers_reduce_too, DTYPES - FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)(FLOAT_DTYPES + _i);
    tpn_tensor x = random_tensor(dtype, TPN_SHAPE(3, 1500), -2, 200), sum = tpn_sum(x, TPN_KEEP(1));
    expect(tpn_dtype_of(sum) == TPN_I64 && tpn_dtype_of(tpn_max(x, TPN_ALL)) == dtype);
    expect_equal(sum, reduced(sum_of, 0, x, 2));
    expect_equal(tpn_max(x, TPN_KEEP(0)), reduced(extreme_of, 1, x, 1));
    expect_equal(tpn_min(x, TPN_KEEP(1)), reduced(extreme_of, -1, x, 2));
    expect_refused(tpn_mean(x, TPN_ALL), TPN_ERROR_DTYPE, "mean", tpn_dtype_name(dtype));
    expect_refused(tpn_norm(x, 2, TPN_ALL), TPN_ERROR_DTYPE, "norm");
    expect_refused(tpn_renorm(x, 2, 0, 1), TPN_ERROR_DTYPE, "renorm");
    expect_refused(tpn_logsumexp(x, TPN_ALL), TPN_ERROR_DTYPE, "logsumexp");
    expect_refused(tpn_softmax(x, 0), TPN_ERROR_DTYPE, "softmax");
}

TEST(int64_reductions_are_exact) {
    const int64_t data[] = {INT64_MAX - 1, INT64_MAX, -INT64_MAX, -INT64_MAX};
    tpn_tensor x = tpn_from(ctx, TPN_I64, TPN_SHAPE(4), data);
    expect_values(tpn_sum(x, TPN_ALL), -1);
    expect_same_bits(tpn_max(x, TPN_ALL), tpn_select(x, 0, 1));
    expect_values(tpn_max_indexed(x, 0).indices, 1);
}

/* Few distinct values, so that there are ties. */
TEST_EACH(indexed_winners_are_the_first, DTYPES) {
    for (int round = 0; round < 12; round++) {
        int axis = round % 3;
        double sign = round % 2 ? 1 : -1;
        tpn_shape shape = TPN_SHAPE(3, 4, 5);
        if (round >= 6) shape.dim[axis] = 2500;
        tpn_tensor x = tpn_cast(random_tensor(TPN_I32, shape, 0, round >= 6 ? 2000 : 3), (tpn_dtype)_i);
        x = arranged(x, (arrangement)(round % ARRANGEMENTS));
        tpn_indexed got = (sign > 0 ? tpn_max_indexed : tpn_min_indexed)(x, axis);
        note("round %d", round);
        expect(tpn_dtype_of(got.indices) == TPN_I64 && tpn_dtype_of(got.values) == (tpn_dtype)_i);
        expect_equal(got.indices, tpn_squeeze(reduced(index_of, sign, x, 1U << axis), axis));
        expect_equal(got.values, tpn_squeeze(reduced(extreme_of, sign, x, 1U << axis), axis));
    }
}

/* Row i has its winner at i. The lengths leave every lane, and what remains after the lanes, its turn. */
TEST_EACH(a_winner_is_found_in_every_place, FLOAT_DTYPES) {
    static const int64_t lengths[] = {127, 128, 150};
    static const double winners[] = {2, -2, INF, -INF, NaN, -NaN};
    for (int round = 0; round < COUNT(lengths) * COUNT(winners); round++) {
        int64_t n = lengths[round / COUNT(winners)];
        double winner = winners[round % COUNT(winners)], *values = scratch(n * n, sizeof *values);
        for (int64_t i = 0; i < n * n; i++)
            values[i] = i / n == i % n ? winner : random_between(-1, 1);
        tpn_tensor x = from_doubles((tpn_dtype)_i, TPN_SHAPE(n, n), values);
        tpn_indexed got = (round % 2 ? tpn_min_indexed : tpn_max_indexed)(x, 1);
        note("%g among %d", winner, (int)n);
        expect_equal(got.indices, counting(TPN_I64, TPN_SHAPE(n)));
        expect_equal(got.values, tpn_full(ctx, TPN_F64, TPN_SHAPE(n), winner));
    }
}

/* ---- Ops that give a value for each element ---- */

TEST_EACH(softmax_along_every_axis, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    for (int round = 0; round < 6; round++) {
        int axis = round % 3;
        tpn_shape shape = TPN_SHAPE(3, 4, 5);
        if (round >= 3) shape.dim[axis] = 1100;
        note("round %d", round);
        tpn_tensor x = arranged(random_tensor(dtype, shape, -1, 1), (arrangement)(round % ARRANGEMENTS));
        tpn_tensor want = tpn_sub(tpn_cast(x, TPN_F64), reduced(logsumexp_of, 0, x, 1U << axis));
        expect_close(tpn_log_softmax(x, axis), want, 2 * tolerance_of(dtype), 0);
        expect_close(tpn_softmax(x, axis), tpn_exp(want), 2 * tolerance_of(dtype), 0);
    }
}

TEST_EACH(renorm_divides_by_the_norm_where_it_is_too_large, FLOAT_DTYPES) {
    const double powers[] = {0.5, 1, 2, 3, 4, INF};
    const tpn_shape shapes[] = {TPN_SHAPE(3, 9), TPN_SHAPE(1100, 9), TPN_SHAPE(2, 6, 3)};
    tpn_dtype dtype = (tpn_dtype)_i;
    for (int round = 0; round < 3 * COUNT(powers); round++) {
        double p = powers[round / 3];
        tpn_shape shape = shapes[round % 3];
        note("p = %g, round %d", p, round);
        tpn_tensor x = arranged(random_tensor(dtype, shape, -1.2, 1.2), (arrangement)(round % ARRANGEMENTS));
        tpn_tensor divisor = tpn_clamp(reduced(norm_of, p, x, 5), 1, INF);
        expect_close(tpn_renorm(x, p, 1, 1), tpn_div(tpn_cast(x, TPN_F64), divisor), 2 * tolerance_of(dtype),
                     dtype == TPN_F16 ? 0x1p-24 : 0);
    }
    expect_values(tpn_renorm(VECTOR(dtype, -4, 0.5, 2), 2, 0, 1), -1, 0.5, 1);
    expect_values(tpn_renorm(VECTOR(dtype, -4, 0.5), 2, -1, INF), -4, 0.5);
}

TEST(reductions_refuse_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3));
    for (const reduction *r = reductions; r < reductions + COUNT(reductions); r++) {
        expect_refused(reduce(r, x, TPN_AXES(5)), TPN_ERROR_AXIS, r->name, "5");
        expect_refused(reduce(r, x, TPN_AXES(1, -1)), TPN_ERROR_AXIS, r->name, "twice");
        expect_refused(reduce(r, x, (tpn_axes){.count = 99}), TPN_ERROR_AXIS, r->name);
        expect_refused(reduce(r, x, (tpn_axes){.count = -2}), TPN_ERROR_AXIS, r->name);
    }
    expect_refused(tpn_max_indexed(x, -3), TPN_ERROR_AXIS, "max_indexed", "-3");
    expect_refused(tpn_softmax(x, 2), TPN_ERROR_AXIS, "softmax");
    expect_refused(tpn_log_softmax(tpn_scalar(ctx, TPN_F32, 1), 0), TPN_ERROR_AXIS, "log_softmax");
    expect_refused(tpn_norm(x, NaN, TPN_ALL), TPN_ERROR_ARGUMENT, "norm");
    expect_refused(tpn_renorm(x, 0, 0, 1), TPN_ERROR_ARGUMENT, "renorm");
    expect_refused(tpn_renorm(x, NaN, 0, 1), TPN_ERROR_ARGUMENT, "renorm");
    expect_refused(tpn_renorm(x, 2, 0, -1), TPN_ERROR_ARGUMENT, "renorm", "max_norm");
    expect_refused(tpn_renorm(x, 2, 0, NaN), TPN_ERROR_ARGUMENT, "renorm", "max_norm");
    expect_refused(tpn_renorm(x, 2, 2, 1), TPN_ERROR_AXIS, "renorm");
}
