/* tpn_compile's contract: what lives on, what fails, and how much memory it takes. */
#include "tests/plan/settings.h"

typedef struct {
    tpn_tensor x, inner, out[2];
    int mistake;
} step;

static void square_and_negate(void *user) {
    step *s = user;
    s->inner = tpn_mul(s->x, s->x);
    s->out[0] = tpn_slice(tpn_neg(s->inner), 0, 1, 2, 1);
    s->out[1] = s->x;
}

TEST(only_the_outputs_live_on_and_they_are_off_the_tape) {
    step s = {.x = tpn_variable(F32(2, 3))};
    tpn_plan compiled = tpn_compile(ctx, square_and_negate, &s, 2, s.out);
    expect(!tpn_valid(s.inner) && !tpn_is_tracked(s.out[0]) && tpn_is_tracked(s.out[1]));
    expect_refused(tpn_item(s.out[0]), TPN_ERROR_RECORDING, "no values yet");
    tpn_replay(compiled);
    expect_values(s.out[0], -9);
    tpn_copy(tpn_detach(s.x), F32(4, 5));
    tpn_replay(compiled);
    expect_values(s.out[0], -25);
    expect_values(s.out[1], 4, 5);
    expect_refused(tpn_neg(s.inner), TPN_ERROR_HANDLE, "stale");
}

enum { NOT_SET, STALE, FAILS, FOREIGN, TOO_LARGE, MISTAKES };

static void err(void *user) {
    step *s = user;
    s->out[0] = tpn_neg(s->x);
    tpn_scope scope = tpn_begin(ctx);
    if (s->mistake == STALE) s->out[1] = tpn_neg(s->x);
    tpn_end(scope);
    if (s->mistake == FAILS) s->out[1] = tpn_add(s->x, tpn_zeros(ctx, TPN_F32, TPN_SHAPE(5)));
    if (s->mistake == FOREIGN) s->out[1] = s->inner;
    if (s->mistake == TOO_LARGE) s->out[1] = tpn_ones(ctx, TPN_F32, TPN_SHAPE((int64_t)1 << 48));
}

TEST_EACH(a_mistake_is_a_clear_error_and_the_context_works_afterwards, MISTAKES) {
    const char *words[] = {"output 1: the step did not set it", "output 1: a tensor is stale",
                           "add: ", "output 1: a tensor is from another context", "compile: out of memory"};
    step s = {F32(2, 3), tpn_ones(open_another((tpn_config){0}), TPN_F32, TPN_SCALAR), {F32(1), F32(1)}, _i};
    tpn_plan compiled = tpn_compile(ctx, err, &s, 2, s.out);
    expect_error(_i == FAILS       ? TPN_ERROR_SHAPE
                 : _i == TOO_LARGE ? TPN_ERROR_MEMORY
                                   : TPN_ERROR_HANDLE,
                 words[_i]);
    expect(!tpn_valid(s.out[0]) && !tpn_valid(s.out[1]));
    expect_refused(tpn_replay(compiled), TPN_ERROR_HANDLE, "failed");
    expect_refused(tpn_print_plan(compiled, stdout), TPN_ERROR_HANDLE, "print_plan", "failed");
    tpn_replay(tpn_compile(ctx, square_and_negate, &s, 2, s.out));
    expect_values(s.out[0], -9);
}

TEST(bad_arguments_are_refused) {
    step s = {.x = F32(2, 3)};
    expect_refused(tpn_replay(tpn_compile(ctx, square_and_negate, &s, -1, s.out)), TPN_ERROR_ARGUMENT,
                   "compile", "negative");
    expect_refused(tpn_replay(tpn_compile(ctx, square_and_negate, &s, 1, NULL)), TPN_ERROR_ARGUMENT, "NULL");
    expect_refused(tpn_replay(tpn_compile(ctx, NULL, &s, 2, s.out)), TPN_ERROR_ARGUMENT, "step is NULL");
    expect_refused(tpn_print_plan(tpn_compile(ctx, square_and_negate, &s, 2, s.out), NULL),
                   TPN_ERROR_ARGUMENT, "NULL");
}

typedef struct {
    tpn_params *params;
    tpn_tensor weight;
    bool fails;
} decaying;

static void zero_and_backward(void *user) {
    const decaying *d = user;
    tpn_zero_grad(d->params);
    tpn_backward(tpn_reshape(d->weight, TPN_SHAPE(d->fails ? 5 : 1)));
}

TEST(a_step_that_has_not_run_changes_nothing_for_skip_unused) {
    decaying d = {.params = tpn_params_new(ctx)};
    d.weight = tpn_param(d.params, "weight", F32(2));
    tpn_optimizer *sgd = tpn_sgd(d.params, 0.5, &(tpn_sgd_options){.weight_decay = 0.5});
    tpn_skip_unused(sgd, true);
    expect(tpn_compile(ctx, zero_and_backward, &d, 0, NULL).generation != 0);
    tpn_step(sgd);
    expect_values(d.weight, 2);

    tpn_backward(d.weight);
    d.fails = true;
    expect_refused(tpn_replay(tpn_compile(ctx, zero_and_backward, &d, 0, NULL)), TPN_ERROR_SHAPE, "reshape");
    tpn_step(sgd);
    expect_values(d.weight, 1);
}

/* ---- Memory ---- */

enum { LINKS = 40, ELEMENTS = 1 << 14 };

static void long_chain(void *user) {
    step *s = user;
    tpn_tensor y = s->x;
    for (int i = 0; i < LINKS; i++)
        y = tpn_sub(tpn_sin(y), tpn_mean(y, TPN_ALL));
    s->out[0] = y;
}

CPU_TEST(a_step_compiles_in_fixed_memory_that_it_could_not_run_in) {
    const size_t size = 16 * sizeof(float) * ELEMENTS;
    tpn_context *small = open_another((tpn_config){.memory = scratch((int64_t)size, 1), .memory_size = size});
    step called = {.x = random_tensor(TPN_F32, TPN_SHAPE(ELEMENTS), -1, 1)},
         s = {.x = tpn_to(small, called.x)};
    long_chain(&called);
    tpn_scope scope = tpn_begin(small);
    long_chain(&s);
    expect_error_in(small, TPN_ERROR_MEMORY, "out of memory");
    tpn_end(scope);
    tpn_replay(tpn_compile(small, long_chain, &s, 1, s.out));
    expect_same_bits(s.out[0], called.out[0]);
}

static void short_training(void *user) {
    step *s = user;
    tpn_tensor w = tpn_variable(s->x);
    tpn_backward(tpn_sum(tpn_softmax(tpn_relu(tpn_matmul(w, w)), 1), TPN_ALL));
    s->out[0] = tpn_add(tpn_grad(w), tpn_ones(w.ctx, TPN_F32, TPN_SCALAR));
}

/* Memory runs out at every point in turn, in the step and in each pass. */
CPU_TEST(a_lack_of_memory_at_any_point_is_an_error_that_gives_all_back) {
    bool has_compiled = false;
    char *memory = scratch(1 << 17, 1);
    for (size_t size = 6000; !has_compiled; size += 16) {
        reopen((tpn_config){.memory = memory, .memory_size = size});
        step s = {.x = tpn_ones(ctx, TPN_F32, TPN_SHAPE(6, 6))};
        compile_settings settings = as_if_large();
        settings.block_bytes = 32;
        size_t used = ctx->scoped.host.used + ctx->persistent.host.used;
        has_compiled = tpn_replay(tpn_compile_with(ctx, short_training, &s, 1, s.out, settings)) == TPN_OK;
        if (has_compiled) break;
        expect_error(TPN_ERROR_MEMORY, "out of memory");
        expect(ctx->scoped.host.used + ctx->persistent.host.used == used && size < 1 << 17);
    }
}

/* ---- Bad indices ---- */

static void count_then_take(void *user) {
    step *s = user;
    tpn_tensor next = tpn_add_scalar(s->x, 1);
    tpn_take(s->x, 0, s->inner);
    tpn_copy(s->x, next);
}

TEST(a_bad_index_stops_a_step_even_where_its_result_is_unused) {
    step s = {F32(1, 2), .inner = I64(2)};
    tpn_plan compiled = tpn_compile(ctx, count_then_take, &s, 0, NULL);
    expect_refused(tpn_replay(compiled), TPN_ERROR_INDEX, "take: index 2 is out of range");
    expect_values(s.x, 1, 2);
    tpn_copy(s.inner, I64(1));
    tpn_replay(compiled);
    expect_values(s.x, 2, 3);
}

/* ---- Aliases ---- */

static void shift_through_two_wraps(void *user) {
    step *s = user;
    tpn_copy(s->inner, tpn_mul_scalar(s->inner, 2));
    s->out[0] = tpn_add_scalar(s->x, 100);
}

CPU_TEST(two_wraps_of_one_array_are_one_buffer) {
    float numbers[65];
    for (int i = 0; i < COUNT(numbers); i++)
        numbers[i] = (float)i;
    step s = {tpn_wrap(ctx, TPN_F32, TPN_SHAPE(64), numbers + 1),
              .inner = tpn_wrap(ctx, TPN_F32, TPN_SHAPE(64), numbers)};
    compile_settings settings = verified();
    settings.block_bytes = 16;
    tpn_replay(tpn_compile_with(ctx, shift_through_two_wraps, &s, 1, s.out, settings));
    const double *got = values_of(s.out[0]);
    for (int i = 0; i < 64; i++)
        expect(got[i] == 100 + (i < 63 ? 2 : 1) * (i + 1));
}
