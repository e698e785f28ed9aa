/* Attention at sizes that cross the edges of the kernels' blocks. */
#include "tests/harness.h"

enum { QUERY, KEY, VALUE, OPERANDS };

typedef struct {
    tpn_tensor x[OPERANDS], seed;
    tpn_attention_options options;
} problem;

typedef struct {
    tpn_tensor y, gradients[OPERANDS];
} answer;

typedef tpn_tensor attention_form(tpn_tensor query, tpn_tensor key, tpn_tensor value,
                                  const tpn_attention_options *o);

static tpn_tensor wide(tpn_tensor x) { return tpn_cast(x, TPN_F64); }

static tpn_tensor composed(tpn_tensor query, tpn_tensor key, tpn_tensor value,
                           const tpn_attention_options *o) {
    double scale = o->scale != 0 ? o->scale : 1 / sqrt((double)tpn_dim(query, -1));
    tpn_tensor scores = tpn_mul_scalar(tpn_matmul(wide(query), tpn_transpose(wide(key), -1, -2)), scale);
    tpn_tensor hidden = tpn_scalar(ctx, TPN_F64, -INF);
    if (o->mask.ctx)
        scores = tpn_dtype_of(o->mask) == TPN_BOOL ? tpn_where(o->mask, scores, hidden)
                                                   : tpn_add(scores, wide(o->mask));
    if (o->causal) {
        tpn_tensor last = counting(TPN_F64, TPN_SHAPE(tpn_dim(query, -2), 1));
        last = tpn_add_scalar(last, (double)o->query_offset);
        scores = tpn_where(tpn_le(counting(TPN_F64, TPN_SHAPE(tpn_dim(key, -2))), last), scores, hidden);
    }
    return tpn_matmul(tpn_dropout(tpn_softmax(scores, -1), o->dropout, true), wide(value));
}

static answer solve(tpn_context *context, attention_form *form, problem p) {
    for (int i = 0; i < OPERANDS; i++)
        p.x[i] = tpn_variable(p.x[i].ctx == context ? p.x[i] : tpn_to(context, p.x[i]));
    if (p.options.mask.ctx && p.options.mask.ctx != context) p.options.mask = tpn_to(context, p.options.mask);
    tpn_seed(context, 5);
    answer a = {.y = form(p.x[QUERY], p.x[KEY], p.x[VALUE], &p.options)};
    tpn_vjp(a.y, tpn_cast(tpn_to(context, p.seed), tpn_dtype_of(a.y)), OPERANDS, p.x, a.gradients);
    return a;
}

static int64_t random_length(void) {
    static const int64_t lengths[] = {1, 1, 2, 17, 63, 64, 65, 97, 200, 241, 500};
    return lengths[random_below(COUNT(lengths))];
}

static int64_t random_width(void) {
    static const int64_t widths[] = {1, 7, 32, 64, 80, 128, 200};
    return widths[random_below(COUNT(widths))];
}

static tpn_tensor any_arrangement(tpn_tensor t) {
    return random_below(2) ? t : arranged(t, (arrangement)random_below(ARRANGEMENTS));
}

static tpn_tensor random_mask(tpn_dtype dtype, tpn_shape shape) {
    tpn_tensor bias = random_tensor(dtype, shape, -2, 2), seen = tpn_gt(bias, tpn_scalar(ctx, dtype, -1));
    return any_arrangement(random_below(2) ? seen : tpn_where(seen, bias, tpn_scalar(ctx, dtype, -INF)));
}

static problem random_problem(tpn_dtype dtype) {
    int64_t queries = random_length(), keys = random_length(), width = random_width();
    int64_t out = random_below(2) ? width : random_width();
    int64_t batch = 1 + random_below(2), heads = 1 + random_below(3), key_heads = random_below(2) ? heads : 1;
    const tpn_shape shapes[] = {TPN_SHAPE(random_below(4) ? batch : 1, heads, queries, width),
                                TPN_SHAPE(key_heads, keys, width), TPN_SHAPE(batch, key_heads, keys, out)};
    problem p = {.seed = random_tensor(dtype, TPN_SHAPE(batch, heads, queries, out), -1, 1)};
    for (int i = 0; i < OPERANDS; i++)
        p.x[i] = any_arrangement(random_tensor(dtype, shapes[i], -2, 2));
    tpn_attention_options *o = &p.options;
    o->causal = random_below(2);
    if (o->causal && random_below(2)) o->query_offset = random_below((int)keys + 20) - 10;
    if (random_below(3) == 0) o->dropout = 0.25;
    if (random_below(3) == 0) o->scale = -0.125;
    if (random_below(2)) {
        int64_t mask_heads = random_below(2) ? heads : 1, rows = random_below(3) ? queries : 1;
        o->mask = random_mask(dtype, TPN_SHAPE(mask_heads, rows, random_below(8) ? keys : 1));
    }
    note("%d x %d heads (%d of keys), %d x %d, widths %d and %d", (int)batch, (int)heads, (int)key_heads,
         (int)queries, (int)keys, (int)width, (int)out);
    return p;
}

/* The tolerance is a share of the largest element, or of 1. */
static void expect_alike(tpn_tensor got, tpn_tensor want, double tolerance) {
    double largest = tpn_item(tpn_max(tpn_abs(wide(want)), TPN_ALL));
    expect_close(wide(got), wide(want), 0, tolerance * fmax(largest, 1));
}

static void expect_the_composition(problem p, double tolerance) {
    answer got = solve(ctx, tpn_attention, p), want = solve(ctx, composed, p);
    expect_alike(got.y, want.y, tolerance);
    for (int i = 0; i < OPERANDS; i++)
        expect_alike(got.gradients[i], want.gradients[i], tolerance);
}

TEST_EACH(random_problems_match_a_float64_composition, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    reopen((tpn_config){.threads = 3});
    for (int round = 0; round < (dtype == TPN_F32 ? 60 : 20); round++) {
        tpn_scope scope = tpn_begin(ctx);
        expect_the_composition(random_problem(dtype), epsilon_of(dtype) * (_i <= TPN_F64 ? 64 : 1.5));
        tpn_end(scope);
    }
}

TEST(mixed_precision_is_as_close_as_bfloat16) {
    reopen((tpn_config){.mixed_precision = true});
    for (int round = 0; round < 20; round++) {
        tpn_scope scope = tpn_begin(ctx);
        problem p = random_problem(TPN_F32);
        expect_the_composition(p, 4 * epsilon_of(TPN_BF16));
        tpn_tensor y = solve(ctx, tpn_attention, p).y;
        expect_same_bits(y, tpn_cast(tpn_cast(y, TPN_BF16), TPN_F32));
        tpn_end(scope);
    }
}

static tpn_tensor with_special_values(tpn_tensor t, int count) {
    double *values = values_of(t);
    for (int i = 0; i < count; i++)
        values[random_below((int)tpn_numel(t))] = special_value(random_below(SPECIAL_VALUES));
    return from_doubles(tpn_dtype_of(t), tpn_shape_of(t), values);
}

/* The last round has mixed precision. */
TEST_EACH(reproducible_devices_give_the_bits_of_one_cpu_thread, FLOAT_DTYPES + 1) {
    tpn_config config = {.threads = 4, .reproducible = true, .mixed_precision = _i == FLOAT_DTYPES};
    reopen(config);
    config.threads = 1;
    tpn_context *reference = open_another(config);
    for (int round = 0; round < 24; round++) {
        tpn_scope scope = tpn_begin(ctx), reference_scope = tpn_begin(reference);
        problem p = random_problem((tpn_dtype)(_i % FLOAT_DTYPES));
        for (int i = 0; i < OPERANDS && round % 2; i++)
            p.x[i] = with_special_values(p.x[i], random_below(4));
        if (round % 2) p.seed = with_special_values(p.seed, 2);
        answer got = solve(ctx, tpn_attention, p), want = solve(reference, tpn_attention, p);
        expect_same_bits(got.y, want.y);
        for (int i = 0; i < OPERANDS; i++)
            expect_same_bits(got.gradients[i], want.gradients[i]);
        tpn_end(reference_scope);
        tpn_end(scope);
    }
}

/* Keys past the causal mask, as in a cache that is not full, and every fifth one. */
TEST_EACH(poison_in_hidden_keys_changes_nothing, 2) {
    enum { QUERIES = 70, KEYS = 400, OFFSET = 200, WIDTH = 32 };
    double shown[KEYS], clean[KEYS];
    for (int j = 0; j < KEYS; j++) {
        shown[j] = j % 5 != 0;
        clean[j] = j % 5 != 0 && j < QUERIES + OFFSET;
    }
    problem p = {.seed = random_tensor(TPN_F32, TPN_SHAPE(QUERIES, WIDTH), -1, 1),
                 .options = {.causal = true, .query_offset = OFFSET, .dropout = 0.125}};
    p.options.mask = from_doubles(TPN_BOOL, TPN_SHAPE(KEYS), shown);
    for (int i = 0; i < OPERANDS; i++)
        p.x[i] = random_tensor(TPN_F32, TPN_SHAPE(i == QUERY ? QUERIES : KEYS, WIDTH), -1, 1);
    answer want = solve(ctx, tpn_attention, p);
    for (int i = KEY; i <= VALUE; i++)
        p.x[i] = tpn_where(from_doubles(TPN_BOOL, TPN_SHAPE(KEYS, 1), clean), p.x[i],
                           tpn_scalar(ctx, TPN_F32, _i ? NaN : INF));
    answer got = solve(ctx, tpn_attention, p);
    expect_alike(got.y, want.y, 1e-6);
    for (int i = 0; i < OPERANDS; i++)
        expect_alike(got.gradients[i], want.gradients[i], 1e-6);
}

/* Four heads share each head of the cache, which is longer than the text. The bits of _i ask for a 16-bit
 * cache and for a mask. */
TEST_EACH(decoding_from_a_cache_equals_the_full_pass, 4) {
    enum { LENGTH = 260, CAPACITY = 300, WIDTH = 32 };
    tpn_tensor query = random_tensor(TPN_F32, TPN_SHAPE(2, 4, LENGTH, WIDTH), -2, 2);
    tpn_tensor cache = random_tensor(_i & 1 ? TPN_F16 : TPN_F32, TPN_SHAPE(2, 2, 1, CAPACITY, WIDTH), -2, 2);
    tpn_tensor key = tpn_select(cache, 0, 0), value = tpn_select(cache, 0, 1);
    tpn_attention_options o = {.causal = true};
    if (_i & 2) o.mask = random_mask(TPN_F32, TPN_SHAPE(4, 1, CAPACITY));
    tpn_tensor full = tpn_attention(query, tpn_cast(key, TPN_F32), tpn_cast(value, TPN_F32), &o);
    for (int64_t at = 0, count = 1; at < LENGTH; at += count, count = at % 50 == 10 ? 37 : 1) {
        o.query_offset = at;
        expect_alike(tpn_attention(tpn_slice(query, 2, at, at + count, 1), key, value, &o),
                     tpn_slice(full, 2, at, at + count, 1), 2e-6);
    }
}

TEST(grouped_heads_of_one_query_drop_what_they_would_in_training) {
    tpn_tensor query = random_tensor(TPN_F32, TPN_SHAPE(2, 3, 1, 8), -1, 1);
    tpn_tensor key =
        tpn_expand(random_tensor(TPN_F32, TPN_SHAPE(2, 1, 40, 8), -1, 1), TPN_SHAPE(2, 3, 40, 8));
    const tpn_attention_options o = {.causal = true, .query_offset = 30, .dropout = 0.5};
    tpn_seed(ctx, 1);
    tpn_tensor got = tpn_attention(query, key, key, &o), next = tpn_rand(ctx, TPN_F32, TPN_SHAPE(4));
    tpn_seed(ctx, 1);
    expect_alike(got, composed(query, key, key, &o), 1e-6);
    expect_same_bits(next, tpn_rand(ctx, TPN_F32, TPN_SHAPE(4)));
}

/* The gradient, in each input, of the squared gradients in all of them. */
static void second_derivatives(attention_form *form, const tpn_tensor x[4], tpn_attention_options o,
                               tpn_tensor results[4]) {
    o.mask = x[3];
    tpn_seed(ctx, 3);
    tpn_tensor loss = tpn_sum(tpn_sin(form(x[QUERY], x[KEY], x[VALUE], &o)), TPN_ALL), total = loss;
    for (int i = 0; i < 4; i++) {
        tpn_tensor first = tpn_derivative(loss, x[i]);
        total = tpn_add(total, tpn_sum(tpn_mul(first, first), TPN_ALL));
    }
    tpn_vjp(total, TPN_NONE, 4, x, results);
}

TEST(second_derivatives_and_the_masks_match_the_composition) {
    const tpn_shape shapes[] = {TPN_SHAPE(2, 20, 7), TPN_SHAPE(33, 7), TPN_SHAPE(3, 1, 33, 5),
                                TPN_SHAPE(20, 33)};
    tpn_tensor x[4], got[4], want[4];
    for (int i = 0; i < 4; i++)
        x[i] = tpn_variable(random_tensor(TPN_F64, shapes[i], -1, 1));
    const tpn_attention_options o = {.causal = true, .query_offset = -2, .dropout = 0.3};
    second_derivatives(tpn_attention, x, o, got);
    second_derivatives(composed, x, o, want);
    for (int i = 0; i < 4; i++)
        expect_alike(got[i], want[i], 1e-12);
}

static size_t memory_for_length(int64_t length) {
    reopen((tpn_config){.threads = 2});
    tpn_tensor x = tpn_variable(tpn_rand(ctx, TPN_F32, TPN_SHAPE(2, length, 16)));
    tpn_tensor seen = tpn_ones(ctx, TPN_BOOL, TPN_SHAPE(length));
    size_t before = tpn_peak_memory(ctx);
    const tpn_attention_options o = {.causal = true, .mask = seen, .dropout = 0.1};
    tpn_backward(tpn_sum(tpn_attention(x, x, x, &o), TPN_ALL));
    expect_ok();
    return tpn_peak_memory(ctx) - before;
}

/* The blocks of a longer head may be twice as tall. All the scores would take a hundred times as much. */
TEST(memory_is_linear_in_the_length) {
    size_t once = memory_for_length(300);
    ck_assert_uint_lt(memory_for_length(3000), 20 * once);
}
