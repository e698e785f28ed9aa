/* Jacobians of each shape, which between them take every method. */
#include "tests/harness.h"

/* The columns, the width in between, and the rows. */
static const int64_t sizes[][3] = {{3, 7, 200}, {900, 5, 6}, {40, 6, 1}, {150, 600, 160}, {2000, 40, 50}};

typedef struct {
    tpn_tensor x, first, second, y;
} network;

static network draw_network(const int64_t *size) {
    network n = {.x = tpn_variable(random_tensor(TPN_F64, TPN_SHAPE(size[0]), -1, 1))};
    n.first = tpn_variable(random_tensor(TPN_F64, TPN_SHAPE(size[1], size[0]), -0.1, 0.1));
    n.second = tpn_variable(random_tensor(TPN_F64, TPN_SHAPE(size[2], size[1]), -1, 1));
    n.y = tpn_matmul(tpn_exp(n.second), tpn_sin(tpn_matmul(n.first, n.x)));
    return n;
}

static tpn_tensor by_formula(const network *n) {
    return tpn_matmul(tpn_mul(tpn_exp(n->second), tpn_cos(tpn_matmul(n->first, n->x))), n->first);
}

TEST_EACH(a_jacobian_and_its_gradients_equal_the_formulas, COUNT(sizes)) {
    network n = draw_network(sizes[_i]);
    tpn_tensor got = tpn_jacobian(n.y, n.x), want = by_formula(&n), by_y = tpn_squared_norm(n.y, TPN_ALL);
    expect_close(got, want, 1e-11, 1e-11);
    tpn_tensor loss = tpn_add(tpn_sum(tpn_sin(got), TPN_ALL), by_y),
               same = tpn_add(tpn_sum(tpn_sin(want), TPN_ALL), by_y);
    tpn_tensor leaves[] = {n.x, n.first, n.second}, grads[3];
    tpn_vjp(loss, TPN_NONE, 3, leaves, grads);
    tpn_backward(loss);
    for (int i = 0; i < 3; i++) {
        tpn_tensor gradient = tpn_derivative(same, leaves[i]);
        expect_close(grads[i], gradient, 1e-9, 1e-8);
        expect_close(tpn_grad(leaves[i]), gradient, 1e-9, 1e-8);
        expect_close(tpn_derivative(tpn_derivative(loss, leaves[i]), n.x), tpn_derivative(gradient, n.x),
                     1e-8, 1e-6);
    }
    tpn_tensor v = random_tensor(TPN_F64, tpn_shape_of(n.x), -1, 1);
    expect_close(tpn_jvp(got, n.x, v), tpn_jvp(want, n.x, v), 1e-10, 1e-10);
}

static tpn_tensor through_two_jacobians(const tpn_tensor *x, void *user) {
    (void)user;
    tpn_tensor scale = tpn_exp(x[1]), further = tpn_mul(scale, scale), middle = tpn_mul(tpn_sin(x[0]), scale);
    tpn_tensor y = tpn_softmax(tpn_mul(tpn_add(middle, x[0]), further), 0), first = tpn_jacobian(y, middle);
    return tpn_mul(tpn_sum(tpn_jacobian(tpn_matmul(first, y), x[0]), TPN_AXES(1)), middle);
}

TEST(jacobians_nest_and_share_their_tensors) {
    tpn_tensor x[] = {F64(0.3, -0.7, 1.1), F64(0.2, 0.1, -0.4)};
    tpn_gradcheck_report report =
        tpn_gradcheck(through_two_jacobians, NULL, 2, x, &(tpn_gradcheck_options){.order = 2});
    expect_that(report.passed, "%s", report.message);
}

TEST_EACH(a_jacobian_takes_the_memory_of_a_few, 2) {
    tpn_tensor x = tpn_variable(random_tensor(TPN_F64, TPN_SHAPE(_i ? 1200 : 100), -1, 1));
    tpn_tensor y = tpn_reshape(_i ? x : tpn_expand(x, TPN_SHAPE(12, 100)), TPN_SHAPE(100, 12));
    for (int layer = 0; layer < 20; layer++)
        y = tpn_add(tpn_sin(y), y);
    y = _i ? tpn_sum(y, TPN_AXES(1)) : y;
    size_t before = tpn_peak_memory(ctx);
    tpn_tensor jacobian = tpn_jacobian(y, x);
    expect(tpn_is_tracked(jacobian));
    expect(tpn_peak_memory(ctx) - before < 4 * sizeof(double) * (size_t)tpn_numel(jacobian));
}

TEST_EACH(a_batch_has_the_blocks_of_the_whole_jacobian, 3) {
    int64_t columns = (int64_t[]){2, 300, 5}[_i], rows = (int64_t[]){9, 4, 1}[_i];
    tpn_tensor x = tpn_variable(random_tensor(TPN_F64, TPN_SHAPE(3, columns), -1, 1));
    tpn_tensor w = tpn_variable(random_tensor(TPN_F64, TPN_SHAPE(rows, columns), -0.2, 0.2));
    tpn_tensor y = tpn_tanh(tpn_linear(x, w, TPN_NONE)), got = tpn_batch_jacobian(y, x);
    tpn_tensor want = tpn_permute(tpn_diagonal(tpn_permute(tpn_jacobian(y, x), TPN_AXES(1, 3, 0, 2)), 0),
                                  TPN_AXES(2, 0, 1));
    expect_close(got, want, 1e-12, 1e-12);
    expect_close(tpn_derivative(tpn_sin(got), w), tpn_derivative(tpn_sin(want), w), 1e-10, 1e-10);
}

TEST(a_batch_needs_one_first_axis_which_may_be_empty) {
    tpn_tensor x = tpn_variable(F32(1, 2, 3)), none = tpn_variable(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 2)));
    expect_values(tpn_batch_jacobian(tpn_mul(x, x), x), 2, 4, 6);
    expect_shape(tpn_batch_jacobian(tpn_exp(none), none), TPN_SHAPE(0, 2, 2));
    expect_refused(tpn_batch_jacobian(tpn_sum(x, TPN_ALL), x), TPN_ERROR_SHAPE, "batch_jacobian", "[]",
                   "[3]");
    expect_refused(tpn_batch_jacobian(tpn_slice(x, 0, 0, 2, 1), x), TPN_ERROR_SHAPE, "first axis");
}

static tpn_tensor square_forward(tpn_custom_call *call) { return tpn_mul(call->x[0], call->x[0]); }
static void square_backward(const tpn_custom_call *call, tpn_tensor *grads) {
    expect_shape(call->g, tpn_shape_of(call->y));
    grads[0] = tpn_mul(call->g, tpn_add(call->x[0], call->x[0]));
}

TEST_EACH(a_custom_op_needs_no_tangent, 2) {
    const tpn_custom_op square = {"square", square_forward, square_backward, .higher_order = _i,
                                  .elementwise = true};
    tpn_tensor x = tpn_variable(F64(1, 2)), many = tpn_expand(x, TPN_SHAPE(50, 2));
    tpn_tensor jacobian = tpn_jacobian(tpn_custom(&square, NULL, 1, &many), x);
    expect_values(tpn_sum(jacobian, TPN_AXES(0)), 100, 0, 0, 200);
    if (_i)
        expect_values(tpn_derivative(jacobian, x), 100, 100);
    else
        expect_refused(tpn_derivative(jacobian, x), TPN_ERROR_GRADIENT, "square has no second derivative");
}

static tpn_tensor copy_forward(tpn_custom_call *call) { return tpn_clone(call->x[0]); }
static void clip_backward(const tpn_custom_call *call, tpn_tensor *grads) {
    grads[0] = tpn_clamp(call->g, -0.5, 0.5);
}
static void scale_backward(const tpn_custom_call *call, tpn_tensor *grads) {
    grads[0] = tpn_mul(call->g, *(const tpn_tensor *)call->user);
}

TEST_EACH(a_custom_backward_need_not_be_linear, 2) {
    const tpn_custom_op clip = {"clip", copy_forward, clip_backward, .higher_order = true};
    tpn_tensor x = tpn_variable(F64(1));
    tpn_tensor y = tpn_mul(tpn_custom(&clip, NULL, 1, &x), tpn_full(ctx, TPN_F64, TPN_SHAPE(50), 0.25));
    tpn_scope scope = _i ? tpn_begin_inference(ctx) : tpn_begin(ctx);
    expect_values(tpn_sum(tpn_jacobian(y, x), TPN_ALL), 12.5);
    tpn_end(scope);
}

TEST(a_custom_backward_may_read_another_variable) {
    const tpn_custom_op scale = {"scale", copy_forward, scale_backward, .higher_order = true};
    tpn_tensor gain = tpn_variable(F64(3, 4)), x = tpn_variable(F64(1, 2));
    expect_values(tpn_derivative(tpn_jacobian(tpn_custom(&scale, &gain, 1, &x), x), gain), 1, 1);
}

TEST(a_trap_judges_the_entries_of_a_jacobian_and_not_their_sums) {
    reopen((tpn_config){.trap_inf = true});
    tpn_tensor x = tpn_variable(tpn_ones(ctx, TPN_F16, TPN_SHAPE(1)));
    tpn_tensor jacobian = tpn_jacobian(tpn_mul(x, tpn_full(ctx, TPN_F16, TPN_SHAPE(1000), 100)), x);
    expect_values(tpn_max(jacobian, TPN_ALL), 100);
    x = tpn_variable(F32(0));
    expect_refused(tpn_jacobian(tpn_mul_scalar(tpn_mul_scalar(x, 1e30), 1e30), x), TPN_ERROR_TRAP,
                   "mul_scalar");
}

TEST(a_slope_may_pass_through_16_bits_that_could_not_hold_it) {
    tpn_tensor x = tpn_variable(F32(0)), narrow = tpn_cast(tpn_mul_scalar(x, 0x1p17), TPN_F16);
    tpn_tensor y = tpn_mul(tpn_cast(narrow, TPN_F32), tpn_full(ctx, TPN_F32, TPN_SHAPE(9), 0x1p-10));
    expect_values(tpn_max(tpn_jacobian(y, x), TPN_ALL), 128);
}

static size_t peak_of_jacobians(int count, bool in_one_chain) {
    tpn_context *own = open_another((tpn_config){0});
    tpn_tensor x = tpn_variable(tpn_ones(own, TPN_F64, TPN_SHAPE(3))), y = x;
    for (int i = 0; i < count; i++)
        y = tpn_add(y, in_one_chain ? tpn_sin(y) : tpn_sum(tpn_jacobian(tpn_sin(x), x), TPN_AXES(0)));
    tpn_backward(tpn_sum(in_one_chain ? tpn_jvp(tpn_jacobian(y, x), x, x) : y, TPN_ALL));
    expect(tpn_error(own) == TPN_OK);
    return tpn_peak_memory(own);
}

CPU_TEST_EACH(memory_grows_as_the_tape_does, 2) {
    expect(peak_of_jacobians(800, _i) < 5 * peak_of_jacobians(200, _i));
}

TEST(a_write_is_noticed_before_a_jacobian_and_after_it) {
    tpn_tensor x = tpn_variable(F32(1, 2)), y = tpn_sin(x), jacobian = tpn_jacobian(y, x);
    tpn_copy(x, F32(0));
    expect_refused(tpn_jacobian(y, x), TPN_ERROR_GRADIENT, "jacobian: sin saved its input");
    expect_refused(tpn_jvp(y, x, x), TPN_ERROR_GRADIENT, "jvp: sin saved its input");
    expect_refused(tpn_backward(tpn_sum(jacobian, TPN_ALL)), TPN_ERROR_GRADIENT,
                   "backward: sin saved its input");
}

typedef struct {
    network net;
    tpn_tensor results[2];
} compiled_jacobian;

static void jacobian_and_gradient(void *user) {
    compiled_jacobian *c = user;
    tpn_tensor y = tpn_matmul(c->net.second, tpn_sin(tpn_matmul(c->net.first, c->net.x)));
    c->results[0] = tpn_jacobian(y, c->net.x);
    tpn_vjp(c->results[0], TPN_NONE, 1, &c->net.first, &c->results[1]);
}

TEST_EACH(a_compiled_jacobian_has_the_eager_bits, 4) {
    compiled_jacobian eager = {.net = draw_network(sizes[_i])}, compiled = eager;
    jacobian_and_gradient(&eager);
    tpn_replay(tpn_compile(ctx, jacobian_and_gradient, &compiled, 2, compiled.results));
    for (int i = 0; i < 2; i++)
        expect_same_bits(compiled.results[i], eager.results[i]);
}

/* Returns the peak memory. */
static size_t take_jacobian_in(size_t memory_size, const int64_t *size, double *jacobian) {
    static char memory[4 << 20];
    tpn_context *fixed =
        tpn_open(&(tpn_config){.memory = memory, .memory_size = memory_size ? memory_size : sizeof memory});
    tpn_tensor x = tpn_variable(tpn_rand(fixed, TPN_F64, TPN_SHAPE(size[0]))), y = x;
    for (int i = 0; i < 20; i++)
        y = tpn_sin(y);
    y = tpn_matmul(tpn_rand(fixed, TPN_F64, TPN_SHAPE(size[1], size[0])), y);
    tpn_read(tpn_jacobian(y, x), jacobian, (size_t)(size[0] * size[1]) * sizeof *jacobian);
    ck_assert_msg(tpn_error(fixed) == TPN_OK, "%s", tpn_error_message(fixed));
    size_t peak = tpn_peak_memory(fixed);
    tpn_close(fixed);
    return peak;
}

TEST_EACH(a_small_buffer_gets_narrower_passes_with_the_same_bits, 2) {
    const int64_t size[] = {_i ? 60 : 30, _i ? 20 : 40};
    double roomy[1200], tight[1200];
    take_jacobian_in(take_jacobian_in(0, size, roomy) / 2, size, tight);
    ck_assert_mem_eq(roomy, tight, sizeof roomy);
}

/* The gradients of a product are products with one factor transposed. */
TEST(a_hessian_through_batches_of_products_agrees_with_its_product) {
    tpn_tensor x = tpn_variable(random_tensor(TPN_F64, TPN_SHAPE(10), -1, 1)),
               v = random_tensor(TPN_F64, TPN_SHAPE(10), -1, 1);
    tpn_tensor a = tpn_matmul(random_tensor(TPN_F64, TPN_SHAPE(2, 3, 4, 10), -1, 1), x);
    tpn_tensor b = tpn_matmul(random_tensor(TPN_F64, TPN_SHAPE(2, 4, 5, 10), -1, 1), x);
    tpn_tensor y = tpn_sin(tpn_matmul(a, b));
    expect_close(tpn_matmul(tpn_hessian(y, x), v), tpn_hvp(y, x, v), 1e-11, 1e-11);
}
