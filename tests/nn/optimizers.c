/* SGD, Adam and AdamW against their formulas in double. */
#include "src/tensor.h"
#include "tests/harness.h"

typedef enum { SGD, ADAM, ADAMW } method;

typedef struct {
    method method;
    bool defaults; /* pass NULL for the options */
    tpn_sgd_options sgd;
    tpn_adam_options adam;
} recipe;

static const recipe recipes[] = {
    {SGD, .defaults = true},
    {SGD, .sgd = {0.9, 0, false}},
    {SGD, .sgd = {0, 0.1, false}},
    {SGD, .sgd = {0.8, 0.1, true}},
    {ADAM, .defaults = true, .adam = {0.9, 0.999, 1e-8, 0}},
    {ADAM, .adam = {0.5, 0.75, 0.1, 0.2}},
    {ADAM, .adam = {0, 0, 1e-3, 0}},
    {ADAMW, .defaults = true, .adam = {0.9, 0.999, 1e-8, 0.01}},
    {ADAMW, .adam = {0.5, 0.75, 0.1, 0.2}},
};

static tpn_optimizer *optimizer_of(const recipe *r, tpn_params *params, double rate) {
    if (r->method == SGD) return tpn_sgd(params, rate, r->defaults ? NULL : &r->sgd);
    return (r->method == ADAM ? tpn_adam : tpn_adamw)(params, rate, r->defaults ? NULL : &r->adam);
}

typedef struct {
    double mean, square;
} moments;

static double updated(const recipe *r, double w, double g, moments *m, double rate, int step) {
    if (r->method == SGD) {
        g += r->sgd.weight_decay * w;
        m->mean = r->sgd.momentum * m->mean + g;
        return w - rate * (r->sgd.nesterov ? g + r->sgd.momentum * m->mean : m->mean);
    }
    tpn_adam_options o = r->adam;
    if (r->method == ADAM) g += o.weight_decay * w;
    if (r->method == ADAMW) w *= 1 - rate * o.weight_decay;
    m->mean = o.beta1 * m->mean + (1 - o.beta1) * g;
    m->square = o.beta2 * m->square + (1 - o.beta2) * g * g;
    return w - rate * m->mean / (1 - pow(o.beta1, step)) /
                   (sqrt(m->square / (1 - pow(o.beta2, step))) + o.epsilon);
}

/* One optimizer over parameters of every float dtype and of very different sizes. Each step starts from the
 * weights that the last one left, so that only its own rounding counts. A 16-bit parameter's are those of its
 * master copy. */
TEST_EACH(steps_follow_the_formulas, COUNT(recipes)) {
    const int64_t sizes[] = {70001, 37, 37, 37, 0, 1};
    tpn_params *params = tpn_params_new(ctx);
    moments *state[COUNT(sizes)];
    for (int p = 0; p < COUNT(sizes); p++) {
        tpn_param(params, (char[]){(char)('a' + p), 0},
                  random_tensor((tpn_dtype)(p % FLOAT_DTYPES), TPN_SHAPE(sizes[p]), -2, 2));
        state[p] = scratch(sizes[p], sizeof(moments));
    }
    double rate = 0.125, *want[COUNT(sizes)];
    tpn_scope scope = tpn_begin(ctx);
    tpn_optimizer *optimizer = optimizer_of(&recipes[_i], params, rate);
    tpn_end(scope);

    for (int step = 1; step <= 6; step++) {
        if (step == 4) tpn_set_rate(optimizer, rate = 0.3);
        for (int p = 0; p < COUNT(sizes); p++) {
            tpn_tensor w = tpn_params_at(params, p),
                       g = random_tensor(tpn_dtype_of(w), tpn_shape_of(w), -1, 1);
            const double *gradient = values_of(g);
            tpn_copy(tpn_grad(w), g);
            want[p] = values_of(step > 1 && look_up(w)->master ? look_up(w)->master->handle : w);
            for (int64_t k = 0; k < sizes[p]; k++)
                want[p][k] = updated(&recipes[_i], want[p][k], gradient[k], &state[p][k], rate, step);
        }
        expect(tpn_step(optimizer) == TPN_OK);
        for (int p = 0; p < COUNT(sizes); p++) {
            note("step %d, parameter %d", step, p);
            tpn_tensor w = tpn_params_at(params, p);
            tpn_dtype dtype = tpn_dtype_of(w);
            expect_array(w, want[p], epsilon_of(dtype), dtype == TPN_F64 ? 1e-13 : 4 * epsilon_of(TPN_F32));
        }
    }
}

TEST(the_defaults_are_pytorchs) {
    tpn_adam_options adam = tpn_adam_defaults(), adamw = tpn_adamw_defaults();
    expect(adam.beta1 == 0.9 && adam.beta2 == 0.999 && adam.epsilon == 1e-8 && adam.weight_decay == 0);
    expect(adamw.beta1 == 0.9 && adamw.beta2 == 0.999 && adamw.epsilon == 1e-8 && adamw.weight_decay == 0.01);
}

TEST(float16_weights_have_float32_state) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor w = tpn_param(params, "w", VECTOR(TPN_F16, 1, 1));
    tpn_copy(tpn_grad(w), VECTOR(TPN_F16, 0, 1e-3));
    tpn_step(tpn_adam(params, 0.125, NULL));
    expect_values(w, 1, 0.875);
}

TEST(a_step_leaves_gradients_and_later_parameters_alone) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor w = tpn_param(params, "w", F32(1));
    tpn_optimizer *sgd = tpn_sgd(params, 0.25, &(tpn_sgd_options){.weight_decay = 1});
    tpn_tensor late = tpn_param(params, "late", F32(1));
    tpn_backward(tpn_add(w, late));
    tpn_step(sgd);
    expect_values(tpn_concat(3, (tpn_tensor[]){w, tpn_grad(w), late}, 0), 0.5, 1, 1);
}

TEST(one_optimizer_steps_hundreds_of_parameters) {
    enum { MANY = 200 };
    char name[16];
    tpn_tensor all[MANY];
    tpn_params *params = tpn_params_new(ctx);
    for (int i = 0; i < MANY; i++) {
        (void)snprintf(name, sizeof name, "p%d", i);
        all[i] = tpn_param(params, name, F32(i));
    }
    tpn_backward(tpn_sum(tpn_concat(MANY, all, 0), TPN_ALL));
    tpn_step(tpn_adam(params, 1, NULL));
    expect_close(tpn_concat(MANY, all, 0), tpn_add_scalar(counting(TPN_F32, TPN_SHAPE(MANY)), -1), 0, 1e-6);
}

TEST(a_step_counts_as_a_write_for_the_tape) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor w = tpn_param(params, "w", F32(3)), loss = tpn_mul(w, w);
    tpn_backward(loss);
    tpn_step(tpn_sgd(params, 0.1, NULL));
    expect_refused(tpn_backward(loss), TPN_ERROR_GRADIENT, "backward", "mul");
}

/* The error is the host's, or a bad label that on a GPU only the device has seen. Afterwards the first true
 * step must be a first step: the moments and the count have not moved. */
TEST_EACH(nothing_changes_after_an_error, 2) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor w = tpn_param(params, "w", F32(1, 2)), label = tpn_scalar(ctx, TPN_I64, 9);
    tpn_optimizer *adam = tpn_adam(params, 0.5, NULL);
    tpn_copy(tpn_grad(w), F32(4, -4));

    if (_i)
        tpn_cross_entropy(w, label);
    else
        tpn_dim(w, 9);
    tpn_set_rate(adam, 100);
    tpn_step(adam);
    tpn_zero_grad(params);
    expect_error(_i ? TPN_ERROR_INDEX : TPN_ERROR_AXIS, "9");
    expect_values(w, 1, 2);
    expect_values(tpn_grad(w), 4, -4);

    tpn_copy(tpn_grad(w), F32(-1, 1));
    tpn_step(adam);
    expect_near(w, 1e-6, 1.5, 1.5);
}

TEST(a_small_network_learns_xor) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_layer hidden = tpn_linear_layer(params, "hidden", 2, 16, NULL),
              output = tpn_linear_layer(params, "output", 16, 2, NULL);
    tpn_optimizer *adam = tpn_adam(params, 0.05, NULL);
    tpn_tensor x = TENSOR(TPN_F32, TPN_SHAPE(4, 2), 0, 0, 0, 1, 1, 0, 1, 1), labels = I64(0, 1, 1, 0),
               loss = TPN_NONE;
    tpn_scope loop = tpn_begin(ctx);
    for (int step = 0; step < 80; step++) {
        tpn_tensor h = tpn_tanh(tpn_linear(x, hidden.weight, hidden.bias));
        loss = tpn_cross_entropy(tpn_linear(h, output.weight, output.bias), labels);
        tpn_zero_grad(params);
        tpn_backward(loss);
        tpn_step(adam);
        tpn_restart(loop, 1, &loss);
    }
    expect(tpn_item(loss) < 0.01);
    tpn_end(loop);
}

TEST(optimizers_refuse_bad_arguments) {
    const double rates[] = {-1, NaN, INF};
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor w = tpn_param(params, "w", F32(1));
    tpn_optimizer *sgd = tpn_sgd(params, 0.25, NULL);
    for (int i = 0; i < COUNT(rates); i++) {
        double bad = rates[i];
        expect_refused(tpn_sgd(params, bad, NULL), TPN_ERROR_ARGUMENT, "sgd", "rate");
        expect_refused(tpn_adamw(params, bad, NULL), TPN_ERROR_ARGUMENT, "adamw", "rate");
        expect_refused(tpn_set_rate(sgd, bad), TPN_ERROR_ARGUMENT, "set_rate");
        expect_refused(tpn_sgd(params, 1, &(tpn_sgd_options){.momentum = bad}), TPN_ERROR_ARGUMENT,
                       "momentum");
        expect_refused(tpn_sgd(params, 1, &(tpn_sgd_options){.weight_decay = bad}), TPN_ERROR_ARGUMENT,
                       "weight_decay");
        expect_refused(tpn_adam(params, 1, &(tpn_adam_options){.beta1 = bad}), TPN_ERROR_ARGUMENT, "beta1");
        expect_refused(tpn_adam(params, 1, &(tpn_adam_options){.epsilon = bad}), TPN_ERROR_ARGUMENT,
                       "epsilon");
    }
    expect_refused(tpn_adam(params, 1, &(tpn_adam_options){.beta2 = 1}), TPN_ERROR_ARGUMENT, "adam", "beta2");
    tpn_backward(w);
    tpn_step(sgd);
    expect_values(w, 0.75);
}

CPU_TEST(an_optimizer_that_does_not_fit_gives_its_memory_back) {
    reopen((tpn_config){.memory = scratch(1 << 20, 1), .memory_size = 1 << 20});
    tpn_params *params = tpn_params_new(ctx);
    tpn_param(params, "w", tpn_expand(F32(1), TPN_SHAPE(70000)));
    expect_refused(tpn_adam(params, 0.1, NULL), TPN_ERROR_MEMORY, "adam");
    expect(tpn_step(tpn_sgd(params, 0.1, &(tpn_sgd_options){.momentum = 0.9})) == TPN_OK);
}
