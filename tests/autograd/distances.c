/* cdist, and the norms that it rests on. */
#include "tests/harness.h"

#define POINT(dtype, ...) tpn_unsqueeze(VECTOR(dtype, __VA_ARGS__), 0)

static const double powers[] = {0, 0.5, 1, 2, 3, 4, INF, -0.5, -1, -1.5, -INF};

static tpn_tensor composed(tpn_tensor a, tpn_tensor b, double p) {
    return tpn_norm(tpn_sub(tpn_unsqueeze(a, -2), tpn_unsqueeze(b, -3)), p, TPN_AXES(-1));
}

/* Small whole numbers, so that ties and coincident points are common; with `wild`, a few that are not
 * finite. */
static tpn_tensor lattice(tpn_dtype dtype, tpn_shape shape, bool wild) {
    double *values = scratch(numel_of(shape), sizeof *values);
    for (int64_t i = 0; i < numel_of(shape); i++)
        values[i] =
            wild && !random_below(12) ? (double[]){INF, -INF, NaN}[random_below(3)] : random_below(5) - 2;
    return tpn_variable(
        arranged(from_doubles(dtype, shape, values), (arrangement)random_below(ARRANGEMENTS)));
}

TEST_EACH(cdist_is_the_norm_of_the_differences, COUNT(powers)) {
    for (int round = 0; round < 40; round++) {
        tpn_dtype dtype = round % 2 ? TPN_F64 : TPN_F32;
        note("p = %g, round %d", powers[_i], round);
        int64_t d = random_below(5);
        tpn_tensor x[] = {lattice(dtype, TPN_SHAPE(2, random_below(5), d), round >= 20),
                          lattice(dtype, TPN_SHAPE(2, 1 + random_below(5), d), round >= 20)};
        tpn_tensor got = tpn_cdist(x[0], x[1], powers[_i]), want = composed(x[0], x[1], powers[_i]);
        expect_close(got, want, 4 * epsilon_of(dtype), 0);
        tpn_tensor seed = random_tensor(dtype, tpn_shape_of(want), -1, 1), got_grads[2], want_grads[2];
        tpn_vjp(got, seed, 2, x, got_grads);
        tpn_vjp(want, seed, 2, x, want_grads);
        for (int i = 0; i < 2; i++)
            expect_close(got_grads[i], want_grads[i], 32 * epsilon_of(dtype), 32 * epsilon_of(dtype));
    }
}

TEST(euclidean_gradients_keep_the_strong_zero_for_any_seed) {
    for (int round = 0; round < 300; round++) {
        note("round %d", round);
        int64_t d = 1 + random_below(4);
        tpn_tensor x[] = {lattice(TPN_F32, TPN_SHAPE(17, d), true), lattice(TPN_F32, TPN_SHAPE(1, d), true)};
        double g = (double[]){0, INF, -INF, NaN}[round % 4];
        tpn_tensor seed = tpn_full(ctx, TPN_F32, TPN_SHAPE(17, 1), g), got, want;
        tpn_vjp(tpn_cdist(x[0], x[1], 2), seed, 1, x, &got);
        tpn_vjp(composed(x[0], x[1], 2), seed, 1, x, &want);
        expect_equal(got, want);
    }
}

TEST_EACH(cdist_at_edges, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor origin = tpn_variable(POINT(dtype, 0, 0));
    expect_values(tpn_cdist(POINT(dtype, NaN, 1), origin, INF), NaN);
    tpn_backward(tpn_cdist(origin, POINT(dtype, 2, 2), INF));
    tpn_backward(tpn_cdist(origin, origin, 2));
    expect_values(tpn_grad(origin), -0.5, -0.5);

    double unit = (double[]){0x1p100, 0x1p1000, 0x1p10, 0x1p100}[_i], big = 1 / epsilon_of(dtype);
    expect_near(tpn_cdist(POINT(dtype, 3 * unit, 4 * unit), origin, 2), 1e-15, 5 * unit);
    expect_near(tpn_cdist(POINT(dtype, 3 / unit, 4 / unit), origin, 2), 1e-15, 5 / unit);
    expect_values(tpn_cdist(POINT(dtype, big + 1, big), POINT(dtype, big, big), 2), 1);
}

TEST_EACH(a_distance_that_overflows_still_has_a_direction, FLOAT_DTYPES) {
    double huge = (double[]){3e38, 1.5e308, 6e4, 3e38}[_i];
    tpn_tensor a = tpn_variable(POINT((tpn_dtype)_i, huge, 0));
    tpn_tensor distance = tpn_cdist(a, POINT((tpn_dtype)_i, -huge, 0), 2);
    tpn_backward(distance);
    expect_values(distance, INF);
    expect_values(tpn_grad(a), 1, 0);
}

TEST_EACH(cdist_never_stores_the_differences, 4) {
    enum { N = 96, D = 512 };
    tpn_tensor a = tpn_variable(tpn_randn(ctx, TPN_F32, TPN_SHAPE(N, D)));
    tpn_tensor b = tpn_variable(tpn_randn(ctx, TPN_F32, TPN_SHAPE(N, D)));
    size_t before = tpn_peak_memory(ctx);
    expect(tpn_backward(tpn_sum(tpn_cdist(a, b, (double[]){1, 2, 3, INF}[_i]), TPN_ALL)) == TPN_OK);
    expect(tpn_peak_memory(ctx) - before < sizeof(float) * N * N * D / 8);
}

/* Clouds with more pairs than one block holds, against the same points in slices that need only one. */
TEST_EACH(no_bit_of_cdist_depends_on_its_blocks, 4) {
    enum { N = 1100, M = 1000, PART = 100 };
    double p = (double[]){2, 1, INF, 2}[_i];
    tpn_tensor x[] = {tpn_variable(tpn_randn(ctx, TPN_F32, TPN_SHAPE(2, N, _i == 3 ? 16 : 3))),
                      tpn_variable(tpn_randn(ctx, TPN_F32, TPN_SHAPE(M, _i == 3 ? 16 : 3)))};
    tpn_tensor whole = tpn_cdist(x[0], x[1], p), seed = tpn_randn(ctx, TPN_F32, TPN_SHAPE(2, N, M)), grads[2];
    tpn_vjp(whole, seed, 2, x, grads);
    for (int own = 0; own < 2; own++) {
        for (int64_t first = 0; first < M; first += M - PART) {
            tpn_tensor part[] = {x[0], x[1]}, grad;
            part[own] = tpn_slice(x[own], -2, first, first + PART, 1);
            tpn_tensor distances = tpn_cdist(part[0], part[1], p);
            expect_same_bits(distances, tpn_slice(whole, 1 + own, first, first + PART, 1));
            tpn_vjp(distances, tpn_slice(seed, 1 + own, first, first + PART, 1), 1, &part[own], &grad);
            expect_same_bits(grad, tpn_slice(grads[own], -2, first, first + PART, 1));
        }
    }
}

TEST(cdist_of_large_clouds_takes_a_few_times_the_memory_of_its_result) {
    enum { N = 3000 };
    tpn_tensor a = tpn_variable(tpn_randn(ctx, TPN_F32, TPN_SHAPE(N, 2)));
    size_t before = tpn_peak_memory(ctx);
    expect(tpn_backward(tpn_sum(tpn_cdist(a, a, 2), TPN_ALL)) == TPN_OK);
    expect(tpn_peak_memory(ctx) - before < 3 * sizeof(float) * N * N);
}

TEST(cdist_refuses_bad_input) {
    tpn_tensor a = POINT(TPN_F32, 1, 2);
    expect_refused(tpn_cdist(a, POINT(TPN_F32, 1), 2), TPN_ERROR_SHAPE, "cdist");
    expect_refused(tpn_cdist(a, F32(1, 2), 2), TPN_ERROR_SHAPE, "cdist");
    expect_refused(tpn_cdist(a, a, NaN), TPN_ERROR_ARGUMENT, "cdist");
    expect_refused(tpn_cdist(POINT(TPN_I64, 1), POINT(TPN_I64, 1), 2), TPN_ERROR_DTYPE, "cdist");
}

static tpn_tensor row_norms(const tpn_tensor *x, void *p) {
    return tpn_norm(x[0], *(double *)p, TPN_AXES(1));
}
static tpn_tensor within(const tpn_tensor *x, void *p) { return tpn_cdist(x[0], x[0], *(double *)p); }

TEST_EACH(norms_and_distances_pass_gradcheck_at_zeros_and_ties, COUNT(powers)) {
    tpn_tensor x = TENSOR(TPN_F64, TPN_SHAPE(4, 3), 0, 0, 0, 0, -2, 1, 3, -3, 1.5, 0.3, 0.7, -1.1);
    double p = powers[_i];
    tpn_gradcheck_report report = tpn_gradcheck(row_norms, &p, 1, &x, NULL);
    expect_that(report.passed, "norm %g: %s", p, report.message);
    report = tpn_gradcheck(within, &p, 1, &x, NULL);
    expect_that(report.passed, "cdist %g: %s", p, report.message);
}

TEST(a_squared_distance_has_its_curvature_where_points_meet) {
    tpn_tensor a = tpn_variable(TENSOR(TPN_F32, TPN_SHAPE(1, 2), 3, 4)),
               b = TENSOR(TPN_F32, TPN_SHAPE(2, 2), 3, 4, 0, 0);
    expect_values(tpn_squared_cdist(a, b), 0, 25);
    expect_values(tpn_hessian(tpn_squared_cdist(a, b), a), 4, 0, 0, 4);
    expect_refused(tpn_squared_cdist(a, F32(1, 2)), TPN_ERROR_SHAPE, "squared_cdist", "[2]");
}
