/* Parameters and the linear layer. */
#include "tests/harness.h"

#include <stdio.h>

TEST(a_parameter_copies_its_name_and_values_and_outlives_scopes) {
    char name[] = "weight";
    tpn_scope scope = tpn_begin_inference(ctx);
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor initial = tpn_transpose(counting(TPN_F32, TPN_SHAPE(2, 2)), 0, 1),
               w = tpn_param(params, name, initial);
    tpn_copy(initial, F32(9));
    name[0] = 'x';
    tpn_end(scope);
    tpn_full(ctx, TPN_F32, TPN_SHAPE(1000), -1);

    expect(tpn_is_tracked(w));
    expect_values(w, 0, 2, 1, 3);
    expect_values(tpn_grad(w), 0, 0, 0, 0);
    expect_string(tpn_params_name(params, 0), "weight");
}

TEST(parameters_keep_their_order) {
    enum { MANY = 300 };
    char name[16];
    tpn_params *params = tpn_params_new(ctx);
    expect(tpn_params_count(params) == 0);
    for (int i = 0; i < MANY; i++) {
        (void)snprintf(name, sizeof name, "p%d", MANY - i);
        tpn_param(params, name, F32(i));
    }
    expect(tpn_params_count(params) == MANY);
    for (int i = 0; i < MANY; i += 13) {
        expect_values(tpn_params_at(params, i), i);
        expect_values(tpn_params_get(params, tpn_params_name(params, i)), i);
    }
    expect_values(tpn_params_get(params, "p1"), MANY - 1);
}

TEST(each_of_many_names_is_found_even_after_layers_that_failed) {
    enum { LAYERS = 300 };
    tpn_params *params = tpn_params_new(ctx);
    char name[32];
    for (int i = 0; i < LAYERS; i++) {
        snprintf(name, sizeof name, "%d.bias", i);
        (i % 2 ? tpn_param : tpn_buffer)(params, name, F32(i));
        snprintf(name, sizeof name, "%d", i);
        expect_refused(tpn_linear_layer(params, name, 1, 1, NULL), TPN_ERROR_ARGUMENT, "already");
    }
    for (int i = 0; i < LAYERS; i++) {
        snprintf(name, sizeof name, "%d.bias", i);
        expect_values(tpn_params_get(params, name), i);
        snprintf(name, sizeof name, "%d.weight", i);
        expect_refused(tpn_params_get(params, name), TPN_ERROR_ARGUMENT, "no parameter");
    }
}

TEST(gradients_add_up_until_they_are_zeroed) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor w = tpn_param(params, "w", F32(3)), grad = tpn_grad(w);
    for (int i = 0; i < 2; i++) {
        tpn_scope step = tpn_begin(ctx);
        tpn_backward(tpn_mul(w, w));
        tpn_end(step);
    }
    expect_values(grad, 12);
    tpn_copy(grad, F32(NaN));
    tpn_zero_grad(params);
    expect_same_bits(grad, F32(0));
    tpn_backward(tpn_mul(w, w));
    expect_values(grad, 6);
}

TEST(a_group_holds_what_matched_when_it_was_selected) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor a = tpn_param(params, "head.a", F32(1)), b = tpn_param(params, "body.head", F32(2));
    tpn_param(params, "head.b", F32(3));
    tpn_params *head = tpn_params_select(params, "head.");
    tpn_param(params, "head.late", F32(4));
    expect(tpn_params_count(head) == 2 && tpn_params_count(tpn_params_select(params, "")) == 4);
    expect_string(tpn_params_name(head, 1), "head.b");

    tpn_backward(tpn_add(a, b));
    tpn_step(tpn_sgd(head, 0.5, NULL));
    tpn_zero_grad(head);
    expect_values(tpn_concat(4, (tpn_tensor[]){a, b, tpn_grad(a), tpn_grad(b)}, 0), 0.5, 2, 0, 1);
}

TEST(a_linear_layer_starts_as_in_pytorch) {
    enum { IN = 400, OUT = 300 };
    tpn_params *params = tpn_params_new(ctx);
    tpn_layer layer = tpn_linear_layer(params, "fc", IN, OUT, NULL);
    expect_shape(layer.weight, TPN_SHAPE(OUT, IN));
    expect_shape(layer.bias, TPN_SHAPE(OUT));
    expect_same_bits(tpn_params_get(params, "fc.weight"), layer.weight);
    expect_same_bits(tpn_params_get(params, "fc.bias"), layer.bias);
    expect(tpn_params_count(params) == 2 && tpn_dtype_of(layer.weight) == TPN_F32);

    for (int i = 0; i < 2; i++) {
        tpn_tensor unit = tpn_mul_scalar(tpn_params_at(params, i), sqrt(IN));
        double count = (double)tpn_numel(unit), largest = tpn_item(tpn_norm(unit, INF, TPN_ALL));
        expect(largest > 0.95 && largest <= 1);
        ck_assert_double_eq_tol(tpn_item(tpn_mean(unit, TPN_ALL)), 0, 5 * sqrt(1 / (3 * count)));
        ck_assert_double_eq_tol(tpn_item(tpn_mean(tpn_mul(unit, unit), TPN_ALL)), 1.0 / 3,
                                5 * sqrt(4 / (45 * count)));
    }
}

TEST_EACH(a_linear_layer_takes_options, FLOAT_DTYPES) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_layer layer =
        tpn_linear_layer(params, "fc", 3, 2, &(tpn_layer_options){.dtype = (tpn_dtype)_i, .no_bias = true});
    expect(tpn_params_count(params) == 1 && layer.bias.ctx == NULL &&
           tpn_dtype_of(layer.weight) == (tpn_dtype)_i);
    expect_equal(tpn_linear(VECTOR((tpn_dtype)_i, 0, 1, 0), layer.weight, layer.bias),
                 tpn_select(layer.weight, 1, 1));
}

TEST(a_layer_without_inputs_has_a_finite_bias) {
    tpn_layer layer = tpn_linear_layer(tpn_params_new(ctx), "fc", 0, 2, NULL);
    expect_values(layer.bias, 0, 0);
}

TEST(parameters_refuse_bad_arguments) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_param(params, "fc.bias", F32(1));
    tpn_tensor foreign = tpn_ones(open_another((tpn_config){0}), TPN_F32, TPN_SCALAR);
    expect_refused(tpn_param(params, "fc.bias", F32(2)), TPN_ERROR_ARGUMENT, "param", "fc.bias");
    expect_refused(tpn_param(params, NULL, F32(2)), TPN_ERROR_ARGUMENT, "param");
    expect_refused(tpn_param(params, "count", I64(2)), TPN_ERROR_DTYPE, "param", "int64");
    expect_refused(tpn_param(params, "none", TPN_NONE), TPN_ERROR_HANDLE, "param");
    expect_refused(tpn_param(params, "foreign", foreign), TPN_ERROR_HANDLE, "param");
    expect_refused(tpn_params_get(params, "fc"), TPN_ERROR_ARGUMENT, "params_get", "fc");
    expect_refused(tpn_params_get(params, NULL), TPN_ERROR_ARGUMENT, "params_get");
    expect_refused(tpn_params_select(params, "conv"), TPN_ERROR_ARGUMENT, "params_select", "conv");
    expect_refused(tpn_params_at(params, 1), TPN_ERROR_INDEX, "params_at", "1");
    expect_string(tpn_params_name(params, -1), "");
    expect_error(TPN_ERROR_INDEX, "params_name", "-1");

    expect_refused(tpn_linear_layer(params, "fc", 2, 2, NULL), TPN_ERROR_ARGUMENT, "linear_layer", "fc.bias");
    expect_refused(tpn_linear_layer(params, NULL, 2, 2, NULL), TPN_ERROR_ARGUMENT, "linear_layer");
    expect_refused(tpn_linear_layer(params, "a", -2, 2, NULL), TPN_ERROR_SHAPE, "linear_layer", "-2");
    expect_refused(tpn_linear_layer(params, "a", 1 << 28, 1 << 28, NULL), TPN_ERROR_MEMORY, "linear_layer");
    expect_refused(tpn_linear_layer(params, "a", 2, 2, &(tpn_layer_options){.dtype = TPN_U8}),
                   TPN_ERROR_DTYPE, "linear_layer");
    expect(tpn_params_count(params) == 1);
    expect_values(tpn_params_at(params, 0), 1);
}

TEST(what_a_failed_call_returns_is_safe_to_pass_on) {
    tpn_params *failed = tpn_params_select(tpn_params_new(ctx), "absent");
    expect_error(TPN_ERROR_ARGUMENT, "params_select");
    tpn_zero_grad(failed);
    expect(tpn_params_count(failed) == 0);
    tpn_layer layer = tpn_linear_layer(failed, "fc", 2, 2, NULL);
    expect(!tpn_valid(layer.weight) && layer.bias.ctx != NULL);
    tpn_optimizer *optimizer = tpn_sgd(failed, 0.1, NULL);
    tpn_set_rate(optimizer, 1);
    expect(tpn_step(optimizer) != TPN_OK && tpn_step(NULL) != TPN_OK);
    tpn_clear_error(ctx);
}

TEST(a_group_takes_no_new_parameters) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_param(params, "a.w", F32(1));
    expect_refused(tpn_param(tpn_params_select(params, "a."), "a.b", F32(1)), TPN_ERROR_ARGUMENT, "param",
                   "group");
}

CPU_TEST(a_parameter_that_does_not_fit_gives_its_memory_back) {
    reopen((tpn_config){.memory = scratch(1 << 20, 1), .memory_size = 1 << 20});
    tpn_params *params = tpn_params_new(ctx);
    expect_refused(tpn_param(params, "w", tpn_expand(F32(1), TPN_SHAPE(300000))), TPN_ERROR_MEMORY, "param");
    expect(tpn_valid(tpn_param(params, "w", tpn_expand(F32(1), TPN_SHAPE(200000)))));
}

TEST(patterns_match_whole_names) {
    tpn_params *params = tpn_params_new(ctx);
    const char *names[] = {"a.bias", "a.weight", "a.norm.weight", "bias", "b.bias_ih"};
    for (int i = 0; i < COUNT(names); i++)
        tpn_param(params, names[i], F32(i));
    const struct {
        const char *pattern;
        int count;
    } cases[] = {{"*.bias", 1}, {"*bias", 2},         {"*bias*", 3}, {"bias", 1},
                 {"a.*t", 2},   {"*.bias|*norm*", 2}, {"**a**s|", 2}};
    for (int i = 0; i < COUNT(cases); i++) {
        note("%s", cases[i].pattern);
        expect(tpn_params_count(tpn_params_matching(params, cases[i].pattern)) == cases[i].count);
        expect(tpn_params_count(tpn_params_except(params, cases[i].pattern)) ==
               COUNT(names) - cases[i].count);
    }
    expect_refused(tpn_params_matching(params, "a."), TPN_ERROR_ARGUMENT, "params_matching", "\"a.\"");
    expect_refused(tpn_params_except(params, "*"), TPN_ERROR_ARGUMENT, "params_except", "every");
    expect_refused(tpn_params_matching(params, NULL), TPN_ERROR_ARGUMENT, "NULL");
}
