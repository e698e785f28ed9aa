/* Opening contexts, and the sticky error. */
#include "tests/harness.h"

TEST(a_fresh_context_has_no_error) {
    expect(tpn_device_of(ctx) == (on_cuda() ? TPN_CUDA : TPN_CPU));
    expect(tpn_error(ctx) == TPN_OK && tpn_sync(ctx) == TPN_OK);
    expect_string(tpn_error_message(ctx), "");
}

CPU_TEST(no_config_means_the_defaults) {
    tpn_context *plain = tpn_open(NULL);
    expect(tpn_device_of(plain) == TPN_CPU);
    expect_same_bits(tpn_rand(plain, TPN_F32, TPN_SHAPE(4)), tpn_rand(ctx, TPN_F32, TPN_SHAPE(4)));
    tpn_close(plain);
}

/* Every kind of call, none of which may crash or repair the context. */
static void expect_dead(tpn_context *dead, tpn_status status) {
    expect_that(tpn_error(dead) == status, "status %d \"%s\"", (int)tpn_error(dead), tpn_error_message(dead));
    expect(strstr(tpn_error_message(dead), "open") != NULL);
    tpn_clear_error(dead);
    tpn_seed(dead, 1);

    tpn_scope scope = tpn_begin(dead);
    tpn_params *params = tpn_params_new(dead);
    tpn_layer layer = tpn_linear_layer(params, "fc", 2, 2, NULL);
    tpn_tensor x = tpn_variable(tpn_ones(dead, TPN_F32, TPN_SHAPE(2)));
    tpn_tensor loss = tpn_sum(tpn_linear(x, layer.weight, layer.bias), TPN_ALL);
    expect(!tpn_valid(loss) && isnan(tpn_item(loss)) && tpn_numel(loss) == 0);
    expect(tpn_backward(loss) == status);
    expect(tpn_step(tpn_adam(params, 0.1, NULL)) != TPN_OK);
    tpn_restart(scope, 1, &loss);
    tpn_end(scope);

    expect(tpn_sync(dead) == status);
    expect(tpn_peak_memory(dead) == 0);
}

CPU_TEST(a_context_that_could_not_open_is_in_error_for_good) {
    void *memory = scratch(1 << 16, 1);
    expect_dead(open_another((tpn_config){.threads = -1}), TPN_ERROR_ARGUMENT);
    expect_dead(open_another((tpn_config){.device = (tpn_device)7}), TPN_ERROR_ARGUMENT);
    expect_dead(open_another((tpn_config){.memory = memory, .memory_size = 8}), TPN_ERROR_MEMORY);
    expect_dead(open_another((tpn_config){.memory = memory, .memory_size = 1 << 16, .threads = 2}),
                TPN_ERROR_ARGUMENT);
    expect_dead(open_another((tpn_config){.memory = memory, .memory_size = 1 << 16, .device = TPN_CUDA}),
                TPN_ERROR_ARGUMENT);
}

CPU_TEST(asking_for_a_gpu_works_or_says_why_not) {
    tpn_context *gpu = open_another((tpn_config){.device = TPN_CUDA});
    if (tpn_error(gpu) == TPN_OK) {
        expect_values(tpn_ones(gpu, TPN_F32, TPN_SHAPE(2)), 1, 1);
        return;
    }
    expect(strstr(tpn_error_message(gpu), "CUDA") != NULL);
    expect_dead(gpu, TPN_ERROR_DEVICE);
}

CPU_TEST(a_null_context_does_not_crash) {
    tpn_tensor t = tpn_zeros(NULL, TPN_F32, TPN_SHAPE(2));
    expect(!tpn_valid(t) && !tpn_valid(tpn_exp(t)));
    expect(tpn_error(NULL) != TPN_OK && *tpn_error_message(NULL) != '\0');
    tpn_end(tpn_begin(NULL));
    tpn_clear_error(NULL);
    tpn_close(NULL);
}

TEST(contexts_share_nothing) {
    tpn_context *other = open_another((tpn_config){.device = tpn_device_of(ctx)});
    tpn_tensor mine = F32(1, 2), theirs = tpn_to(other, mine);
    tpn_transpose(theirs, 0, 5);
    expect_values(tpn_neg(mine), -1, -2);
    expect_error_in(other, TPN_ERROR_AXIS, "transpose");

    tpn_copy(mine, F32(0));
    expect_values(theirs, 1, 2);
}

TEST(to_copies_any_view_between_devices) {
    tpn_context *host = open_another((tpn_config){0});
    for (int dtype = 0; dtype < DTYPES; dtype++) {
        for (arrangement how = 0; how < ARRANGEMENTS; how++) {
            tpn_tensor x = arranged(counting((tpn_dtype)dtype, TPN_SHAPE(3, 4)), how);
            tpn_tensor there = tpn_to(host, x);
            expect(there.ctx == host);
            expect_same_bits(there, x);
            expect_same_bits(tpn_to(ctx, tpn_transpose(there, 0, 1)), tpn_transpose(x, 0, 1));
        }
    }
    expect(!tpn_is_tracked(tpn_to(ctx, tpn_variable(F32(1)))));
    expect_shape(tpn_to(host, tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 2))), TPN_SHAPE(0, 2));
}

TEST(to_reports_a_failure_of_the_source) {
    tpn_context *host = open_another((tpn_config){0});
    tpn_scope scope = tpn_begin(host);
    tpn_tensor stale = tpn_ones(host, TPN_F32, TPN_SHAPE(2));
    tpn_end(scope);
    expect_refused(tpn_to(ctx, stale), TPN_ERROR_HANDLE, "to");
}

TEST(the_first_error_sticks) {
    tpn_tensor a = counting(TPN_F32, TPN_SHAPE(2, 3)), b = counting(TPN_F32, TPN_SHAPE(4, 5));
    tpn_matmul(a, b);
    tpn_sum(a, TPN_AXES(9));
    expect(tpn_error(ctx) == TPN_ERROR_SHAPE);
    expect_string(tpn_error_message(ctx), "matmul: [2,3] x [4,5]: 3 != 4");

    tpn_clear_error(ctx);
    expect_string(tpn_error_message(ctx), "");
    expect_values(tpn_sum(a, TPN_ALL), 15);
}

TEST(calls_do_nothing_while_an_error_is_pending) {
    tpn_tensor x = tpn_variable(F32(1, 2)), zeros = F32(0, 0), loss = tpn_sum(x, TPN_ALL);
    float host[2] = {7, 7};
    tpn_dim(x, 3);

    expect(!tpn_valid(tpn_neg(x)) && !tpn_valid(tpn_rand(ctx, TPN_F32, TPN_SHAPE(2))));
    expect(tpn_copy(x, zeros) == TPN_ERROR_AXIS && tpn_write(x, host, sizeof host) == TPN_ERROR_AXIS);
    expect(tpn_read(x, host, sizeof host) == TPN_ERROR_AXIS && host[0] == 7);
    expect(tpn_backward(loss) == TPN_ERROR_AXIS && isnan(tpn_item(loss)));
    expect(tpn_valid(x) && tpn_numel(x) == 2 && tpn_dim(x, 0) == 2);
    expect(tpn_shape_of(x).rank == 1 && tpn_dtype_of(x) == TPN_F32);
    expect_error(TPN_ERROR_AXIS, "dim", "3");

    expect_values(x, 1, 2);
    expect_values(tpn_grad(x), 0, 0);
    tpn_context *fresh = open_another((tpn_config){0});
    expect_same_bits(tpn_rand(ctx, TPN_F32, TPN_SHAPE(2)), tpn_rand(fresh, TPN_F32, TPN_SHAPE(2)));
}

TEST(a_failed_handle_stays_failed) {
    tpn_tensor failed = tpn_add(F32(1, 2), F32(1, 2, 3));
    expect_error(TPN_ERROR_SHAPE, "add");
    expect(!tpn_valid(failed));
    expect_ok();
    expect_refused(tpn_exp(failed), TPN_ERROR_HANDLE, "exp");

    expect(tpn_shape_of(failed).rank == 1 && tpn_numel(failed) == 0 && tpn_dtype_of(failed) == TPN_F32);
    expect_error(TPN_ERROR_HANDLE, "shape_of");
}

TEST(a_failed_handle_is_not_an_absent_one) {
    tpn_tensor x = F32(1, 2), weight = counting(TPN_F32, TPN_SHAPE(2, 2));
    expect_refused(tpn_linear(x, weight, tpn_neg(TPN_NONE)), TPN_ERROR_HANDLE, "linear");
}

TEST(a_missing_or_foreign_operand_is_an_error_on_the_first) {
    tpn_context *other = open_another((tpn_config){0});
    tpn_tensor x = F32(1), foreign = tpn_to(other, x);
    expect_refused(tpn_add(x, TPN_NONE), TPN_ERROR_HANDLE, "add");
    expect_refused(tpn_add(x, foreign), TPN_ERROR_HANDLE, "add", "context");
    expect_refused(tpn_copy(x, foreign), TPN_ERROR_HANDLE, "copy", "context");
    expect_refused(tpn_concat(2, (tpn_tensor[]){x, foreign}, 0), TPN_ERROR_HANDLE, "concat", "context");
    expect_refused(tpn_neg((tpn_tensor){ctx, 1U << 30, 1}), TPN_ERROR_HANDLE, "neg");
    expect(tpn_error(other) == TPN_OK);
    expect(!tpn_valid(TPN_NONE) && isnan(tpn_item(TPN_NONE)) && tpn_backward(TPN_NONE) != TPN_OK);
}

TEST(messages_use_a_tensors_name) {
    char name[] = "100%s wide";
    tpn_tensor x = F32(1, 2), named = tpn_name(x, name);
    name[0] = 'x';
    expect(named.slot == x.slot && named.generation == x.generation);
    expect_refused(tpn_backward(tpn_name(F32(1), "price")), TPN_ERROR_GRADIENT, "backward", "price");
    expect_refused(tpn_grad(x), TPN_ERROR_GRADIENT, "grad", "100%s wide");
    expect_refused(tpn_name(x, NULL), TPN_ERROR_ARGUMENT, "name");
}

TEST(a_very_long_name_does_not_overflow_a_message) {
    char *name = memset(scratch(5001, 1), 'n', 5000);
    expect_refused(tpn_grad(tpn_name(F32(1), name)), TPN_ERROR_GRADIENT, "grad");
}
