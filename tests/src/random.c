/* The random stream. A statistic may stray five standard errors; the seeds are fixed. */
#include "tests/harness.h"

enum { DRAWS = 100000 };

static double moment(const double *x, int power, double center) {
    double sum = 0;
    for (int i = 0; i < DRAWS; i++)
        sum += pow(x[i] - center, power);
    return sum / DRAWS;
}

static double five_errors(double variance) { return 5 * sqrt(variance / DRAWS); }

TEST_EACH(rand_is_uniform_below_one, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    const double *x = values_of(tpn_rand(ctx, dtype, TPN_SHAPE(DRAWS)));
    for (int i = 0; i < DRAWS; i++)
        expect(x[i] >= 0 && x[i] < 1);
    double grid = epsilon_of(dtype) / 2; /* draws lie on a grid that holds 0 and lacks 1 */
    ck_assert_double_eq_tol(moment(x, 1, 0), 0.5, five_errors(1.0 / 12) + grid / 2);
    ck_assert_double_eq_tol(moment(x, 2, 0.5), 1.0 / 12, five_errors(1.0 / 180));
}

TEST_EACH(randn_is_standard_normal, FLOAT_DTYPES) {
    const double *x = values_of(tpn_randn(ctx, (tpn_dtype)_i, TPN_SHAPE(DRAWS)));
    ck_assert_double_eq_tol(moment(x, 1, 0), 0, five_errors(1));
    ck_assert_double_eq_tol(moment(x, 2, 0), 1, five_errors(2));
    ck_assert_double_eq_tol(moment(x, 3, 0), 0, five_errors(15));
    ck_assert_double_eq_tol(moment(x, 4, 0), 3, five_errors(96));

    double neighbours = 0;
    for (int i = 1; i < DRAWS; i++)
        neighbours += x[i - 1] * x[i];
    ck_assert_double_eq_tol(neighbours / DRAWS, 0, five_errors(1));
}

TEST(randint_covers_its_range_evenly) {
    tpn_tensor drawn = tpn_randint(ctx, TPN_SHAPE(DRAWS), -3, 4);
    expect(tpn_dtype_of(drawn) == TPN_I64);
    const double *x = values_of(drawn);
    double share[7] = {0};
    for (int i = 0; i < DRAWS; i++) {
        expect(x[i] >= -3 && x[i] < 4);
        share[(int)x[i] + 3] += 1.0 / DRAWS;
    }
    for (int i = 0; i < 7; i++)
        ck_assert_double_eq_tol(share[i], 1.0 / 7, five_errors(6.0 / 49));
}

TEST(randint_takes_the_widest_and_narrowest_ranges) {
    int64_t top[2];
    tpn_read(tpn_randint(ctx, TPN_SHAPE(2), INT64_MAX - 1, INT64_MAX), top, sizeof top);
    expect(top[0] == INT64_MAX - 1 && top[1] == INT64_MAX - 1);
    const double *x = values_of(tpn_randint(ctx, TPN_SHAPE(DRAWS), INT64_MIN, INT64_MAX));
    ck_assert_double_eq_tol(moment(x, 1, 0) / 0x1p63, 0, five_errors(1.0 / 3));
    ck_assert_double_eq_tol(moment(x, 2, 0) / 0x1p126, 1.0 / 3, five_errors(4.0 / 45));
}

TEST(randperm_is_a_permutation) {
    const int sizes[] = {0, 1, 2, 3, 17, 64, 1025, 60000};
    for (int s = 0; s < COUNT(sizes); s++) {
        int n = sizes[s], unmoved = 0;
        tpn_tensor order = tpn_randperm(ctx, n);
        expect_shape(order, TPN_SHAPE(n));
        expect(tpn_dtype_of(order) == TPN_I64);
        const double *x = values_of(order);
        bool *seen = scratch(n, sizeof *seen);
        for (int i = 0; i < n; i++) {
            expect(x[i] >= 0 && x[i] < n && !seen[(int)x[i]]);
            seen[(int)x[i]] = true;
            unmoved += x[i] == i;
        }
        expect(unmoved < 10);
    }
}

CPU_TEST_EACH(every_order_is_equally_likely, 3) {
    enum { ROUNDS = 24000 };
    const int n = 3 + _i, orders = (int[]){6, 24, 120}[_i];
    int *counts = scratch(1 << 15, sizeof *counts);
    for (int round = 0; round < ROUNDS; round++) {
        tpn_scope scope = tpn_begin(ctx);
        int64_t order[5] = {0}, code = 0;
        tpn_read(tpn_randperm(ctx, n), order, sizeof order);
        for (int i = 0; i < n; i++)
            code = 8 * code + order[i];
        counts[code]++;
        tpn_end(scope);
    }
    double mean = (double)ROUNDS / orders, chi_squared = -ROUNDS;
    for (int code = 0; code < 1 << 15; code++)
        chi_squared += (double)counts[code] * counts[code] / mean;
    ck_assert_double_lt(chi_squared, orders - 1 + 5 * sqrt(2.0 * (orders - 1)));
}

static tpn_tensor one_of_each(tpn_context *context) {
    tpn_tensor parts[4];
    parts[0] = tpn_rand(context, TPN_F32, TPN_SHAPE(50));
    parts[1] = tpn_randn(context, TPN_F32, TPN_SHAPE(70000));
    parts[2] = tpn_cast(tpn_randint(context, TPN_SHAPE(50), 0, 1000), TPN_F32);
    parts[3] = tpn_cast(tpn_randperm(context, 50), TPN_F32);
    return tpn_concat(4, parts, 0);
}

static double matches(tpn_tensor a, tpn_tensor b) { return tpn_item(tpn_sum(tpn_eq(a, b), TPN_ALL)); }

TEST(a_seed_fixes_the_stream_on_every_device) {
    reopen((tpn_config){.seed = 7});
    tpn_tensor first = one_of_each(ctx);
    expect_same_bits(first, one_of_each(open_another((tpn_config){.seed = 7, .threads = 1})));
    expect(matches(first, one_of_each(ctx)) < 10);

    tpn_seed(ctx, 7);
    expect_same_bits(one_of_each(ctx), first);
    tpn_seed(ctx, 8);
    expect(matches(first, one_of_each(ctx)) < 10);
    tpn_seed(ctx, 7 + (UINT64_C(1) << 32));
    expect(matches(first, one_of_each(ctx)) < 10);
}

TEST(the_stream_goes_on_across_scopes) {
    double draws[2];
    for (int i = 0; i < 2; i++) {
        tpn_scope scope = tpn_begin(ctx);
        draws[i] = tpn_item(tpn_rand(ctx, TPN_F64, TPN_SCALAR));
        tpn_end(scope);
    }
    expect(draws[0] != draws[1]);
}

TEST(random_tensors_refuse_bad_arguments) {
    expect_refused(tpn_rand(ctx, TPN_I32, TPN_SHAPE(2)), TPN_ERROR_DTYPE, "rand", "int32");
    expect_refused(tpn_randn(ctx, TPN_BOOL, TPN_SHAPE(2)), TPN_ERROR_DTYPE, "randn", "bool");
    expect_refused(tpn_randint(ctx, TPN_SHAPE(2), 5, 5), TPN_ERROR_ARGUMENT, "randint", "5");
    expect_refused(tpn_randperm(ctx, -2), TPN_ERROR_SHAPE, "randperm", "-2");
    expect_shape(tpn_randn(ctx, TPN_F32, TPN_SHAPE(0, 3)), TPN_SHAPE(0, 3));
}
