/* Linear algebra. The op table has the derivatives at ordinary points. */
#include "tests/harness.h"

#define SQUARE(dtype, n, ...) TENSOR(dtype, TPN_SHAPE(n, n), __VA_ARGS__)

static tpn_tensor transposed(tpn_tensor m) { return tpn_transpose(m, -2, -1); }
static tpn_tensor identity_for(tpn_tensor m) { return tpn_eye(m.ctx, tpn_dtype_of(m), tpn_dim(m, -1)); }

/* Its large entries are on the other diagonal, so it needs pivots. */
static tpn_tensor draw_regular(tpn_dtype dtype, int64_t batch, int64_t n) {
    tpn_tensor m =
        random_tensor(dtype, TPN_SHAPE(batch, n, n), -0.5 / sqrt((double)n), 0.5 / sqrt((double)n));
    return tpn_add(m, tpn_slice(identity_for(m), 0, -1, TPN_END, -1));
}

static tpn_tensor positive_definite(tpn_tensor m) { return tpn_matmul(m, transposed(m)); }

/* Sizes on either side of each change of kernel. */
static const int64_t rows[] = {1, 2, 6, 8, 9, 12, 13, 40, 127, 128, 300};

TEST_EACH(solutions_satisfy_their_equations, 2 * COUNT(rows)) {
    tpn_dtype dtype = (tpn_dtype)(_i % 2);
    int64_t n = rows[_i / 2], batch = n < 20 ? 19 : 2;
    double rounding = 16 * sqrt((double)n) * epsilon_of(dtype);
    tpn_tensor a = draw_regular(dtype, batch, n), square = positive_definite(a), lower = tpn_cholesky(square);
    expect_close(positive_definite(lower), square, 0, rounding);
    expect_equal(tpn_tril(lower, 0), lower);
    for (int64_t k = 1; k < 300; k = 5 * k + (k > 1 ? 250 : 0)) {
        tpn_tensor b = tpn_variable(random_tensor(dtype, TPN_SHAPE(batch, n, k), -1, 1)), x = tpn_solve(a, b),
                   h;
        expect_close(tpn_matmul(a, x), b, 0, rounding);
        tpn_vjp(x, b, 1, &b, &h);
        expect_close(tpn_matmul(transposed(a), h), b, 0, rounding);
        expect_close(tpn_matmul(lower, tpn_solve_triangular(lower, b, false)), b, 0, rounding);
        expect_close(tpn_matmul(transposed(lower), tpn_solve_triangular(transposed(lower), b, true)), b, 0,
                     rounding);
    }
    a = tpn_variable(a);
    tpn_tensor det = tpn_det(a), inverse = tpn_inverse(a);
    expect_close(tpn_matmul(inverse, a), tpn_expand(identity_for(a), tpn_shape_of(a)), 0, rounding);
    expect_close(tpn_log(tpn_abs(det)), tpn_log_abs_det(a), 0, 4 * rounding);
    expect_close(tpn_div(tpn_derivative(det, a), tpn_reshape(det, TPN_SHAPE(-1, 1, 1))), transposed(inverse),
                 0, rounding);
}

static tpn_tensor everything_of(tpn_tensor a, tpn_tensor square, tpn_tensor b) {
    a = tpn_variable(a);
    tpn_tensor x = tpn_solve(a, b), det = tpn_det(a), cofactors = tpn_derivative(det, a);
    const tpn_tensor parts[] = {x, cofactors, tpn_cholesky(square), tpn_inverse(a),
                                tpn_solve_triangular(square, b, true)};
    return tpn_concat(COUNT(parts), parts, -1);
}

TEST_EACH(bits_depend_on_no_device_or_neighbour, 2 * COUNT(rows)) {
    tpn_dtype dtype = (tpn_dtype)(_i % 2);
    int64_t n = rows[_i / 2], batch = n < 20 ? 19 : 2;
    reopen((tpn_config){.reproducible = n >= 128, .mixed_precision = true});
    tpn_context *cpu = open_another((tpn_config){.reproducible = true, .threads = 1});
    tpn_tensor a = draw_regular(dtype, batch, n), b = random_tensor(dtype, TPN_SHAPE(batch, n, 1), -1, 1);
    tpn_tensor square = positive_definite(a), all = everything_of(a, square, b);
    for (int64_t h = 0; h < batch; h += 3)
        expect_same_bits(tpn_select(all, 0, h), everything_of(tpn_to(cpu, tpn_select(a, 0, h)),
                                                              tpn_to(cpu, tpn_select(square, 0, h)),
                                                              tpn_to(cpu, tpn_select(b, 0, h))));
}

typedef struct {
    tpn_tensor a, square, b, result;
} linear_step;

static void run_linear_step(void *user) {
    linear_step *s = user;
    s->result = everything_of(s->a, s->square, s->b);
}

TEST(large_matrices_compile_to_the_eager_bits) {
    linear_step s = {.a = draw_regular(TPN_F32, 2, 200),
                     .b = random_tensor(TPN_F32, TPN_SHAPE(200, 8), -1, 1)};
    s.square = positive_definite(s.a);
    tpn_plan plan = tpn_compile(ctx, run_linear_step, &s, 1, &s.result);
    tpn_replay(plan);
    tpn_replay(plan);
    expect_same_bits(s.result, everything_of(s.a, s.square, s.b));
}

static tpn_tensor is_finite(tpn_tensor x) {
    return tpn_min(tpn_lt_scalar(tpn_abs(x), INF), TPN_AXES(-2, -1));
}

/* The second matrix has a row of zeros, or a NaN. */
TEST_EACH(a_bad_matrix_spoils_only_itself, 6) {
    int64_t n = (int64_t[]){3, 20, 260}[_i / 2];
    tpn_tensor a = draw_regular(TPN_F64, 3, n),
               b = tpn_variable(random_tensor(TPN_F64, TPN_SHAPE(n, 5), 1, 2));
    tpn_copy(tpn_slice(tpn_select(tpn_select(a, 0, 1), 0, 1), 0, 0, _i % 2 ? 1 : n, 1),
             F64(_i % 2 ? NaN : 0));
    tpn_tensor square = tpn_variable(positive_definite(a));
    a = tpn_variable(a);
    expect_values(tpn_select(tpn_det(a), 0, 1), _i % 2 ? NaN : 0);
    expect_values(tpn_select(tpn_log_abs_det(a), 0, 1), _i % 2 ? NaN : -INF);
    expect_values(is_finite(tpn_derivative(tpn_det(a), a)), 1, _i % 2 == 0, 1);
    expect_values(tpn_min(tpn_isnan(tpn_cholesky(square)), TPN_AXES(1, 2)), 0, 1, 0);
    const tpn_tensor results[] = {tpn_solve(a, b), tpn_inverse(a), tpn_cholesky(square)};
    for (int i = 0; i < COUNT(results); i++) {
        expect_values(is_finite(results[i]), 1, 0, 1);
        tpn_backward(tpn_sum(tpn_slice(results[i], 0, 0, 3, 2), TPN_ALL));
    }
    expect_values(is_finite(tpn_add(tpn_grad(a), tpn_grad(square))), 1, 1, 1);
    expect_values(is_finite(tpn_grad(b)), 1);
}

TEST_EACH(det_has_every_derivative_at_a_singular_matrix, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor a = tpn_variable(SQUARE(dtype, 3, 1, 2, 3, 2, 4, 6, 1, 0, 1));
    expect_values(tpn_det(a), 0);
    expect_values(tpn_derivative(tpn_det(a), a), 4, 4, -4, -2, -2, 2, 0, 0, 0);
    a = tpn_variable(tpn_zeros(ctx, dtype, TPN_SHAPE(2, 2)));
    expect_values(tpn_hessian(tpn_det(a), a), 0, 0, 0, 1, 0, 0, -1, 0, 0, -1, 0, 0, 1, 0, 0, 0);
    a = tpn_variable(tpn_zeros(ctx, dtype, TPN_SHAPE(3, 3)));
    tpn_tensor y = tpn_det(a);
    for (int64_t i = 0; i < 3; i++)
        y = tpn_select(tpn_select(tpn_derivative(y, a), 0, i), 0, 2 - i);
    expect_values(y, -1);
}

TEST(determinants_do_not_overflow_on_the_way) {
    tpn_tensor wide = tpn_mul(tpn_eye(ctx, TPN_F64, 4), F64(0x1p900, -0x1p900, 0x1p-900, 0x1p-900));
    expect_values(tpn_det(wide), -1);
    expect_near(tpn_log_abs_det(tpn_mul_scalar(tpn_eye(ctx, TPN_F32, 100), 1e30)), 1e-6, 100 * log(1e30));
}

TEST(a_triangular_solve_reads_one_triangle) {
    tpn_tensor a = tpn_variable(SQUARE(TPN_F32, 2, 2, NaN, 1, 1)),
               x = tpn_solve_triangular(a, F32(2, 3), false);
    expect_values(x, 1, 2);
    expect_values(tpn_derivative(x, a), 0, 0, -1, -2);
}

TEST(empty_matrices_and_batches) {
    tpn_tensor none = tpn_variable(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 0, 0))),
               batch = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 2, 2));
    expect_values(tpn_det(none), 1, 1);
    expect_values(tpn_log_abs_det(none), 0, 0);
    expect_shape(tpn_derivative(tpn_det(none), none), TPN_SHAPE(2, 0, 0));
    expect_shape(tpn_cholesky(none), TPN_SHAPE(2, 0, 0));
    expect_shape(tpn_inverse(batch), TPN_SHAPE(0, 2, 2));
    expect_shape(tpn_solve(tpn_eye(ctx, TPN_F32, 2), batch), TPN_SHAPE(0, 2, 2));
}

TEST(bad_arguments_are_named) {
    tpn_tensor a = tpn_ones(ctx, TPN_F32, TPN_SHAPE(4, 2, 2)), wide = tpn_ones(ctx, TPN_F32, TPN_SHAPE(4, 2));
    expect_refused(tpn_cholesky(wide), TPN_ERROR_SHAPE, "cholesky: needs square matrices", "[4,2]");
    expect_refused(tpn_det(F32(1)), TPN_ERROR_SHAPE, "det: needs square");
    expect_refused(tpn_inverse(tpn_cast(a, TPN_I64)), TPN_ERROR_DTYPE, "inverse", "int64");
    expect_refused(tpn_solve(a, wide), TPN_ERROR_SHAPE, "solve: a is [4,2,2]", "not [4,2]", "tpn_unsqueeze");
    expect_refused(tpn_solve(a, tpn_ones(ctx, TPN_F32, TPN_SHAPE(3, 2, 1))), TPN_ERROR_SHAPE,
                   "solve: the leading axes", "[3,2,1]");
}
