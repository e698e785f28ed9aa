#define _POSIX_C_SOURCE 200809L
#include "tests/io/files.h"

/* A run with all that a checkpoint holds. Its steps draw random numbers, and change the rate. */
typedef struct {
    tpn_checkpoint checkpoint;
    tpn_optimizer *optimizers[2];
} run;

static run *begin_run(tpn_context *c) {
    run *r = scratch(1, sizeof *r);
    tpn_params *params = tpn_params_new(c), *extra = tpn_params_new(c);
    tpn_param(params, "body.w", tpn_randn(c, TPN_F32, TPN_SHAPE(3, 40)));
    tpn_param(params, "head.w", tpn_randn(c, TPN_BF16, TPN_SHAPE(5)));
    tpn_buffer(params, "steps", tpn_scalar(c, TPN_I64, 0));
    tpn_buffer(extra, "loss", tpn_scalar(c, TPN_F32, 0));
    r->optimizers[0] = tpn_adamw(tpn_params_select(params, "body"), 0.1, NULL);
    r->optimizers[1] = tpn_sgd(tpn_params_select(params, "head"), 0.1, &(tpn_sgd_options){.momentum = 0.9});
    r->checkpoint = (tpn_checkpoint){params, 2, r->optimizers, .extra = extra};
    return r;
}

static void train_until(run *r, int64_t position) {
    tpn_params *params = r->checkpoint.params;
    for (; r->checkpoint.position < position; r->checkpoint.position++) {
        tpn_zero_grad(params);
        for (int i = 0; i < 2; i++) {
            tpn_tensor w = tpn_params_at(params, i), total = tpn_params_get(r->checkpoint.extra, "loss");
            tpn_tensor loss = tpn_mse(w, tpn_randn(w.ctx, tpn_dtype_of(w), tpn_shape_of(w)));
            tpn_backward(loss);
            tpn_step(r->optimizers[i]);
            tpn_copy(total, tpn_add(total, tpn_cast(loss, TPN_F32)));
        }
        tpn_set_rate(r->optimizers[0], 0.1 / (double)(r->checkpoint.position + 2));
        tpn_tensor steps = tpn_params_get(params, "steps");
        tpn_copy(steps, tpn_add_scalar(steps, 1));
    }
}

static bytes snapshot(const run *r) { return encoded(tpn_encode_checkpoint(&r->checkpoint)); }

static run *trained(int64_t position) {
    run *r = begin_run(open_another((tpn_config){.seed = 1}));
    train_until(r, position);
    return r;
}

/* The first half runs on the CPU, and the second on the device under test. */
TEST(a_resumed_run_has_the_bits_of_an_unbroken_one) {
    run *unbroken = trained(3), *resumed = begin_run(ctx);
    const char *path = write_file(zeroed(0));
    expect(tpn_save_checkpoint(&unbroken->checkpoint, path) == TPN_OK);
    expect(tpn_load_checkpoint(&resumed->checkpoint, path) == TPN_OK && resumed->checkpoint.position == 3);
    expect(remove(path) == 0);
    train_until(unbroken, 7);
    train_until(resumed, 7);
    expect_values(tpn_params_get(resumed->checkpoint.params, "steps"), 7);
    expect(same_bytes(snapshot(resumed), snapshot(unbroken)));
}

TEST(a_checkpoint_is_also_plain_parameters_and_metadata) {
    run *saved = trained(2), *fresh = begin_run(ctx);
    saved->checkpoint.metadata_count = 1;
    saved->checkpoint.metadata = &(tpn_metadata){"vocabulary", "abc"};
    bytes file = snapshot(saved);
    tpn_decode_params(fresh->checkpoint.params, file.at, file.size);
    expect(same_bytes(encoded(tpn_encode_params(fresh->checkpoint.params)),
                      encoded(tpn_encode_params(saved->checkpoint.params))));
    expect_string(tpn_decode_metadata(ctx, file.at, file.size, "vocabulary"), "abc");
}

/* Version 0.1.0 wrote this file after one step of Adam, at rate 0.5 and seed 7, on w = [1, 2] with the
 * gradient [1, -2]. Every later version must read it. */
TEST(reads_a_checkpoint_of_version_1) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor w = tpn_param(params, "w", F32(0, 0)),
               count = tpn_buffer(params, "count", tpn_scalar(ctx, TPN_I64, 0));
    tpn_optimizer *adam = tpn_adam(params, 1e-3, NULL);
    tpn_checkpoint c = {.params = params, .optimizer_count = 1, .optimizers = &adam};
    tpn_load_checkpoint(&c, "tests/io/checkpoint-1.safetensors");
    expect_near(w, 1e-6, 0.5, 2.5);
    expect_values(count, 9);
    expect(c.position == 1);
    tpn_context *seeded = open_another((tpn_config){.seed = 7});
    expect_same_bits(tpn_rand(ctx, TPN_F32, TPN_SHAPE(4)), tpn_rand(seeded, TPN_F32, TPN_SHAPE(4)));

    /* With no gradient, the second step is 0.5 (0.09 / 0.19) / sqrt(0.000999 / 0.001999) long. */
    tpn_step(adam);
    expect_near(w, 1e-5, 0.5 - 0.3350291, 2.5 + 0.3350291);
}

TEST(refuses_a_newer_version_by_name) {
    run *r = begin_run(ctx);
    bytes file = safetensors("{'__metadata__':{'tapeline.checkpoint':'3'}}", zeroed(0));
    expect_refused(tpn_decode_checkpoint(&r->checkpoint, file.at, file.size), TPN_ERROR_FORMAT, "version 3");
    expect_refused(tpn_decode_params(r->checkpoint.params, file.at, file.size), TPN_ERROR_FORMAT,
                   "version 3");
}

TEST(refuses_a_checkpoint_of_another_run_and_changes_nothing) {
    run *r = begin_run(ctx), *other = trained(2);
    bytes before = snapshot(r), whole = snapshot(other),
          plain = encoded(tpn_encode_params(other->checkpoint.params));
    expect_refused(tpn_decode_checkpoint(&r->checkpoint, plain.at, plain.size), TPN_ERROR_FORMAT,
                   "not a checkpoint");
    expect_refused(tpn_decode_checkpoint(&r->checkpoint, whole.at, whole.size - 1), TPN_ERROR_FORMAT,
                   "cut short");
    whole = joined(whole, zeroed(1));
    expect_refused(tpn_decode_checkpoint(&r->checkpoint, whole.at, whole.size), TPN_ERROR_FORMAT, "longer");
    other->checkpoint.optimizer_count = 1;
    bytes fewer = snapshot(other);
    expect_refused(tpn_decode_checkpoint(&r->checkpoint, fewer.at, fewer.size), TPN_ERROR_FORMAT,
                   "[adamw], not [adamw,momentum]");
    expect(same_bytes(snapshot(r), before));
}

TEST(refuses_to_save_what_could_not_be_resumed) {
    tpn_checkpoint whole = begin_run(ctx)->checkpoint, c = whole;
    c.params = tpn_params_select(whole.params, "body");
    expect_refused(tpn_encode_checkpoint(&c), TPN_ERROR_ARGUMENT, "optimizer 1", "head.w");
    c = whole;
    c.optimizers = (tpn_optimizer *[]){NULL, NULL};
    expect_refused(tpn_encode_checkpoint(&c), TPN_ERROR_ARGUMENT, "optimizer 0 is NULL");
    c = whole;
    c.metadata_count = 1;
    c.metadata = &(tpn_metadata){"tapeline.mine", ""};
    expect_refused(tpn_encode_checkpoint(&c), TPN_ERROR_ARGUMENT, "reserved");
    expect(tpn_save_checkpoint(NULL, "unused") != TPN_OK && tpn_load_checkpoint(NULL, "unused") != TPN_OK);
    expect(tpn_save_params(NULL, "unused") != TPN_OK && tpn_load_params(NULL, "unused") != TPN_OK);
}

/* Leaves the load a little more memory each time, until it has enough. */
CPU_TEST(running_out_of_memory_changes_nothing) {
    enum { CAPACITY = 1 << 17 };
    bytes file = snapshot(trained(2));
    reopen((tpn_config){.memory = scratch(CAPACITY, 1), .memory_size = CAPACITY});
    run *r = begin_run(ctx);
    bytes before = snapshot(r);
    int refusals = 0;
    for (int64_t ballast = CAPACITY; r->checkpoint.position == 0; ballast -= 64) {
        expect(ballast > 0);
        tpn_scope scope = tpn_begin(ctx);
        if (tpn_valid(tpn_zeros(ctx, TPN_U8, TPN_SHAPE(ballast))))
            refusals += tpn_decode_checkpoint(&r->checkpoint, file.at, file.size) == TPN_ERROR_MEMORY;
        tpn_end(scope);
        tpn_clear_error(ctx);
        scope = tpn_begin(ctx);
        expect(same_bytes(snapshot(r), r->checkpoint.position ? file : before));
        tpn_end(scope);
    }
    expect(refusals > 10);
}

/* ---- Parameters alone ---- */

static tpn_params *pair(const char *first, tpn_tensor a, const char *second, tpn_tensor b) {
    tpn_params *params = tpn_params_new(ctx);
    tpn_param(params, first, a);
    tpn_buffer(params, second, b);
    return params;
}

static tpn_status assign(tpn_params *to, const tpn_params *from) {
    bytes file = encoded(tpn_encode_params(from));
    return tpn_decode_params(to, file.at, file.size);
}

TEST_EACH(float_dtypes_convert, FLOAT_DTYPES *FLOAT_DTYPES) {
    tpn_dtype from = (tpn_dtype)(_i / FLOAT_DTYPES), to = (tpn_dtype)(_i % FLOAT_DTYPES);
    tpn_tensor saved = special_tensor(from, TPN_SHAPE(64));
    tpn_tensor overflows = tpn_ne(tpn_isinf(tpn_cast(saved, to)), tpn_isinf(saved)); /* which is refused */
    saved = tpn_where(overflows, tpn_scalar(ctx, from, 1), saved);
    tpn_params *params = pair("w", tpn_zeros(ctx, to, TPN_SHAPE(64)), "n", I64(0));
    const char *path = write_file(zeroed(0));
    tpn_save_params(pair("w", saved, "n", I64(1LL << 40)), path);
    tpn_load_params(params, path);
    expect_same_bits(tpn_params_get(params, "w"), tpn_cast(saved, to));
    expect_values(tpn_params_get(params, "n"), 1LL << 40);
    expect(remove(path) == 0);
}

TEST(says_all_that_does_not_fit_and_changes_nothing) {
    tpn_params *params = pair("w", F32(1, 2), "n", I64(3));
    expect_refused(assign(params, pair("w", F32(5, 6), "m", I64(7))), TPN_ERROR_FORMAT, "decode_params",
                   "missing: \"n\"", "unexpected: \"m\"");
    expect_refused(assign(params, pair("w", F32(5), "m", I64(7))), TPN_ERROR_SHAPE, "missing: \"n\"",
                   "\"w\" is [1], not [2]");
    expect_refused(assign(params, pair("w", F32(5, 6), "n", F32(7))), TPN_ERROR_DTYPE,
                   "\"n\" is F32, not I64");
    expect_values(tpn_params_get(params, "w"), 1, 2);
    expect_values(tpn_params_get(params, "n"), 3);
}

TEST(a_long_list_of_names_is_counted) {
    tpn_params *many = tpn_params_new(ctx);
    for (int i = 0; i < 100; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "layer%03d.weight", i);
        tpn_param(many, name, F32(0));
    }
    expect_refused(assign(many, tpn_params_new(ctx)), TPN_ERROR_FORMAT, "\"layer005.weight\" and 94 more");
}

TEST(a_subset_loads_from_a_file_that_holds_more) {
    tpn_params *params = pair("w", F32(1), "n", I64(2));
    bytes file = encoded(tpn_encode_params(pair("w", F32(3), "n", I64(4))));
    tpn_decode_params_subset(tpn_params_select(params, "w"), file.at, file.size);
    expect_values(tpn_params_get(params, "w"), 3);
    expect_values(tpn_params_get(params, "n"), 2);
}

TEST(the_tape_hears_of_a_load) {
    tpn_params *params = pair("w", F32(1), "n", I64(2));
    tpn_tensor w = tpn_params_get(params, "w"), loss = tpn_sum(tpn_mul(w, w), TPN_ALL);
    assign(params, pair("w", F32(3), "n", I64(4)));
    expect_refused(tpn_backward(loss), TPN_ERROR_GRADIENT, "backward");
}

typedef struct {
    tpn_tensor w;
    tpn_optimizer *adamw;
    tpn_checkpoint checkpoint;
} small_run;

static void begin_small_run(small_run *r, tpn_dtype dtype) {
    r->checkpoint = (tpn_checkpoint){.params = tpn_params_new(ctx),
                                     .extra = tpn_params_new(ctx),
                                     .optimizer_count = 1,
                                     .optimizers = &r->adamw};
    r->w = tpn_param(r->checkpoint.params, "w", VECTOR(dtype, 1, 3));
    tpn_param(r->checkpoint.extra, "w", r->w);
    r->adamw = tpn_adamw(r->checkpoint.params, 1e-3, NULL);
}

static void small_step(const small_run *r) {
    tpn_zero_grad(r->checkpoint.params);
    tpn_backward(tpn_sum(r->w, TPN_ALL));
    tpn_step(r->adamw);
    tpn_params_lerp(r->checkpoint.extra, r->checkpoint.params, 0.01);
}

/* Each step is too small to show in the weights, so a run that lost its master copies would stand still. */
TEST(a_16_bit_run_resumes_with_its_master_copies) {
    small_run whole, resumed, wide;
    begin_small_run(&whole, TPN_BF16);
    begin_small_run(&resumed, TPN_BF16);
    bytes file = {0};
    for (int step = 0; step < 50; step++) {
        small_step(&whole);
        small_step(&resumed);
        file = encoded(tpn_encode_checkpoint(&resumed.checkpoint));
        begin_small_run(&resumed, TPN_BF16);
        tpn_decode_checkpoint(&resumed.checkpoint, file.at, file.size);
    }
    expect_near(resumed.w, epsilon_of(TPN_BF16), 0.9495, 2.9485);
    expect(same_bytes(file, encoded(tpn_encode_checkpoint(&whole.checkpoint))));
    expect_string(tpn_decode_metadata(ctx, file.at, file.size, "tapeline.checkpoint"), "2");

    begin_small_run(&wide, TPN_F32);
    tpn_decode_checkpoint(&wide.checkpoint, file.at, file.size);
    expect_equal(wide.w, resumed.w);
}

TEST(a_value_that_would_overflow_is_refused_and_nothing_changes) {
    tpn_params *wide = tpn_params_new(ctx), *half = tpn_params_new(ctx);
    tpn_param(wide, "a", F32(1));
    tpn_param(wide, "b", F32(2, 1e5));
    tpn_tensor a = tpn_param(half, "a", VECTOR(TPN_F16, 7)), b = tpn_param(half, "b", VECTOR(TPN_F16, 8, 9));
    bytes file = encoded(tpn_encode_checkpoint(&(tpn_checkpoint){.params = wide}));
    expect_refused(tpn_decode_params(half, file.at, file.size), TPN_ERROR_DTYPE, "\"b\"", "float16");
    expect_refused(tpn_decode_checkpoint(&(tpn_checkpoint){.params = half}, file.at, file.size),
                   TPN_ERROR_DTYPE, "\"b\"");
    const tpn_weight table[] = {{"a", TPN_F32, {1, {1}}, (const float[]){1}},
                                {"b", TPN_F32, {1, {2}}, (const float[]){2, 1e5F}}};
    expect_refused(tpn_load_weights(half, &(tpn_weights){2, table}), TPN_ERROR_DTYPE, "load_weights",
                   "\"b\"");
    expect_values(a, 7);
    expect_values(b, 8, 9);
}

TEST(a_load_is_refused_exactly_where_a_cast_overflows) {
    const tpn_dtype dtypes[] = {TPN_F16, TPN_BF16, TPN_F32};
    const double too_large[] = {65520, 0x1.ffp127, 0x1.ffffffp127};
    for (int i = 0; i < COUNT(dtypes); i++) {
        tpn_params *params = tpn_params_new(ctx);
        tpn_tensor w = tpn_param(params, "w", tpn_zeros(ctx, dtypes[i], TPN_SHAPE(3)));
        double values[] = {INF, NaN, nextafter(too_large[i], 0)};
        const tpn_weights table = {1, &(tpn_weight){"w", TPN_F64, {1, {3}}, values}};
        tpn_load_weights(params, &table);
        expect_values(tpn_isinf(w), 1, 0, 0);
        values[2] = -too_large[i];
        expect_refused(tpn_load_weights(params, &table), TPN_ERROR_DTYPE, "too large",
                       tpn_dtype_name(dtypes[i]));
    }
}
