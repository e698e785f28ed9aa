/* The same bits everywhere. The device under test, a GPU or a CPU with several threads, is checked against
 * one CPU thread, forward and backward. float64 takes part where the platform's libm does not. */
#include "tests/op_table.h"

enum { TESTED, REFERENCE, SIDES };

static tpn_context *sides[SIDES];

static void open_sides(bool reproducible) {
    reopen((tpn_config){.threads = 4, .seed = 7, .reproducible = reproducible});
    sides[TESTED] = ctx;
    sides[REFERENCE] = open_another((tpn_config){.threads = 1, .seed = 7, .reproducible = reproducible});
}

/* ---- Every row of the table of ops, to the second order ---- */

/* The inputs, the output's seed, and the seeds of the inputs' gradients. */
typedef struct {
    int count;
    tpn_tensor at[2 * MAX_OPERANDS + 1];
} operands;

/* A copy of t in which about this share of the elements is special. */
static tpn_tensor sprinkled(tpn_tensor t, double share) {
    if (share == 0) return t;
    double *values = values_of(t);
    for (int64_t k = 0, count = tpn_numel(t); k < count; k++)
        if (random_between(0, 1) < share) values[k] = special_value(random_below(SPECIAL_VALUES));
    return from_doubles(tpn_dtype_of(t), tpn_shape_of(t), values);
}

static operands draw_operands(const op_case *row, tpn_dtype dtype, int64_t size, double special_share) {
    operands all = {.count = 2 * row->inputs + 1};
    draw_inputs(row, dtype, size, all.at);
    all.at[row->inputs] = random_tensor(dtype, tpn_shape_of(apply_op(row, all.at)), -2, 2);
    draw_inputs(row, dtype, size, all.at + row->inputs + 1);
    for (int i = 0; i < all.count; i++)
        all.at[i] = sprinkled(all.at[i], special_share);
    return all;
}

typedef struct {
    op_result backward;
    tpn_tensor first[MAX_OPERANDS], second[MAX_OPERANDS + 1]; /* recorded; the last is by the seed */
} results;

static results results_in(tpn_context *context, const op_case *row, operands all, arrangement how) {
    tpn_tensor *x = all.at, *seed = x + row->inputs;
    for (int i = 0; i < all.count; i++)
        x[i] = tpn_variable(arranged(tpn_to(context, x[i]), how));
    results r = {.backward = differentiate(apply_op, row, x, *seed)};

    tpn_tensor loss = tpn_sum(tpn_mul(apply_op(row, x), *seed), TPN_ALL);
    tpn_tensor total = tpn_scalar(context, tpn_dtype_of(loss), 0);
    for (int i = 0; i < row->inputs; i++) {
        r.first[i] = tpn_derivative(loss, x[i]);
        total = tpn_add(total, tpn_sum(tpn_mul(r.first[i], seed[1 + i]), TPN_ALL));
    }
    for (int i = 0; i <= row->inputs; i++)
        r.second[i] = tpn_derivative(total, x[i]);
    return r;
}

static void expect_same_results(const op_case *row, results got, results want) {
    expect_same_bits(got.backward.value, want.backward.value);
    for (int i = 0; i < row->inputs; i++) {
        expect_same_bits(got.backward.grads[i], want.backward.grads[i]);
        expect_same_bits(got.first[i], want.first[i]);
    }
    for (int i = 0; i <= row->inputs; i++)
        expect_same_bits(got.second[i], want.second[i]);
}

/* The reference is contiguous, so a result that depends on strides shows too. */
static void compare_row(const op_case *row, tpn_dtype dtype, int64_t size, double special_share,
                        arrangement how) {
    note("%s, %s, size %d, %g special, %s", row->name, tpn_dtype_name(dtype), (int)size, special_share,
         arrangement_name(how));
    tpn_scope tested = tpn_begin(ctx), reference = tpn_begin(sides[REFERENCE]);
    operands all = draw_operands(row, dtype, size, special_share);
    expect_same_results(row, results_in(ctx, row, all, how),
                        results_in(sides[REFERENCE], row, all, CONTIGUOUS));
    tpn_end(reference);
    tpn_end(tested);
}

static const tpn_dtype narrow_floats[] = {TPN_F32, TPN_F16, TPN_BF16};

/* Long rows get few special values, or every sum along them would be NaN. The longest are shared among
 * threads. `reproducible` matters to matrix products alone. */
TEST_EACH(every_op_agrees, op_count) {
    const op_case *row = &op_table[_i];
    open_sides(true);
    for (arrangement how = CONTIGUOUS; how < ARRANGEMENTS; how++) {
        for (int d = 0; d < COUNT(narrow_floats); d++) {
            compare_row(row, narrow_floats[d], FREE, 0.5, how);
            compare_row(row, narrow_floats[d], 67, 0.02, how);
        }
        compare_row(row, narrow_floats[(int)how % COUNT(narrow_floats)], 1100, 0.0005, how);
    }
    compare_row(row, TPN_F32, 33001, 0, _i % 2 ? TRANSPOSED : CONTIGUOUS);
}

static operands with_nans_negated(operands all) {
    for (int i = 0; i < all.count; i++) {
        double *values = values_of(all.at[i]);
        for (int64_t k = 0; k < tpn_numel(all.at[i]); k++)
            if (isnan(values[k])) values[k] = -values[k];
        all.at[i] = from_doubles(tpn_dtype_of(all.at[i]), tpn_shape_of(all.at[i]), values);
    }
    return all;
}

/* Processors differ in the sign of the NaNs that they make, so no result may depend on it. Seeds of -1, 0
 * and 1 let terms cancel exactly, and a zero is what can stop a NaN. */
CPU_TEST_EACH(the_sign_of_a_nan_changes_nothing, op_count) {
    const op_case *row = &op_table[_i];
    for (int round = 0; round < 30 * FLOAT_DTYPES; round++) {
        note("%s, round %d", row->name, round);
        tpn_scope scope = tpn_begin(ctx);
        operands all = draw_operands(row, (tpn_dtype)(round % FLOAT_DTYPES), round % 5 ? FREE : 19, 0.75);
        for (int i = row->inputs; i < all.count && round % 3; i++)
            all.at[i] =
                tpn_cast(random_tensor(TPN_I32, tpn_shape_of(all.at[i]), -1, 2), tpn_dtype_of(all.at[i]));
        expect_same_results(row, results_in(ctx, row, with_nans_negated(all), CONTIGUOUS),
                            results_in(ctx, row, all, CONTIGUOUS));
        tpn_end(scope);
    }
}

/* ---- What the table lacks: random shapes, axes and options, and the other dtypes ---- */

typedef struct {
    tpn_axes axes;
    int axis;
    double p;
    tpn_dtype dtype;
} options;

typedef enum { NARROW_FLOATS, FLOATS, NUMBERS, ANY_DTYPE } domain;

typedef struct {
    const char *name;
    int inputs;
    domain takes;
    tpn_tensor (*apply)(const tpn_tensor *x, options o);
} op;

#define ELEMENTWISE(X)                                                \
    X(neg, 1, NUMBERS, tpn_neg(x[0]))                                 \
    X(abs, 1, NUMBERS, tpn_abs(x[0]))                                 \
    X(sqrt, 1, FLOATS, tpn_sqrt(x[0]))                                \
    X(relu, 1, FLOATS, tpn_relu(x[0]))                                \
    X(clamp, 1, NUMBERS, tpn_clamp(x[0], 1, 3))                       \
    X(cast, 1, ANY_DTYPE, tpn_cast(x[0], o.dtype))                    \
    X(isnan, 1, ANY_DTYPE, tpn_isnan(x[0]))                           \
    X(isinf, 1, ANY_DTYPE, tpn_isinf(x[0]))                           \
    X(logical_not, 1, ANY_DTYPE, tpn_logical_not(x[0]))               \
    X(add_scalar, 1, NUMBERS, tpn_add_scalar(x[0], 3))                \
    X(mul_scalar, 1, FLOATS, tpn_mul_scalar(x[0], 0.1))               \
    X(div_scalar, 1, FLOATS, tpn_div_scalar(x[0], 3))                 \
    X(pow_scalar, 1, NARROW_FLOATS, tpn_pow_scalar(x[0], o.p))        \
    X(add, 2, NUMBERS, tpn_add(x[0], x[1]))                           \
    X(sub, 2, NUMBERS, tpn_sub(x[0], x[1]))                           \
    X(mul, 2, NUMBERS, tpn_mul(x[0], x[1]))                           \
    X(div, 2, FLOATS, tpn_div(x[0], x[1]))                            \
    X(pow, 2, NARROW_FLOATS, tpn_pow(x[0], x[1]))                     \
    X(atan2, 2, NARROW_FLOATS, tpn_atan2(x[0], x[1]))                 \
    X(maximum, 2, ANY_DTYPE, tpn_maximum(x[0], x[1]))                 \
    X(minimum, 2, ANY_DTYPE, tpn_minimum(x[0], x[1]))                 \
    X(eq, 2, ANY_DTYPE, tpn_eq(x[0], x[1]))                           \
    X(ne, 2, ANY_DTYPE, tpn_ne(x[0], x[1]))                           \
    X(le, 2, ANY_DTYPE, tpn_le(x[0], x[1]))                           \
    X(where, 2, ANY_DTYPE, tpn_where(tpn_lt(x[0], x[1]), x[0], x[1])) \
    X(lerp_scalar, 2, FLOATS, tpn_lerp_scalar(x[0], x[1], 0.3))       \
    X(lerp, 3, FLOATS, tpn_lerp(x[0], x[1], x[2]))

#define ALONG_AXES(X)                                                           \
    X(sum, 1, ANY_DTYPE, tpn_sum(x[0], o.axes))                                 \
    X(mean, 1, FLOATS, tpn_mean(x[0], o.axes))                                  \
    X(max, 1, ANY_DTYPE, tpn_max(x[0], o.axes))                                 \
    X(min, 1, ANY_DTYPE, tpn_min(x[0], o.axes))                                 \
    X(max_values, 1, ANY_DTYPE, tpn_max_indexed(x[0], o.axis).values)           \
    X(max_indices, 1, ANY_DTYPE, tpn_max_indexed(x[0], o.axis).indices)         \
    X(min_values, 1, ANY_DTYPE, tpn_min_indexed(x[0], o.axis).values)           \
    X(min_indices, 1, ANY_DTYPE, tpn_min_indexed(x[0], o.axis).indices)         \
    X(norm, 1, NARROW_FLOATS, tpn_norm(x[0], o.p, o.axes))                      \
    X(renorm, 1, NARROW_FLOATS, tpn_renorm(x[0], o.p > 0 ? o.p : 2, o.axis, 3)) \
    X(logsumexp, 1, NARROW_FLOATS, tpn_logsumexp(x[0], o.axes))                 \
    X(softmax, 1, NARROW_FLOATS, tpn_softmax(x[0], o.axis))                     \
    X(log_softmax, 1, NARROW_FLOATS, tpn_log_softmax(x[0], o.axis))             \
    X(concat, 2, ANY_DTYPE, tpn_concat(2, x, o.axis))                           \
    X(stack, 2, ANY_DTYPE, tpn_stack(2, x, o.axis))                             \
    X(mse, 2, FLOATS, tpn_mse(x[0], x[1]))

#define OTHERS(X)                                                     \
    X(take, 2, ANY_DTYPE, tpn_take(x[0], o.axis, x[1]))               \
    X(cross_entropy, 2, NARROW_FLOATS, tpn_cross_entropy(x[0], x[1])) \
    X(matmul, 2, FLOATS, tpn_matmul(x[0], x[1]))                      \
    X(linear, 3, FLOATS, tpn_linear(x[0], x[1], x[2]))                \
    X(layer_norm, 3, FLOATS, tpn_layer_norm(x[0], x[1], x[2], 1e-5))  \
    X(bare_layer_norm, 1, FLOATS, tpn_layer_norm(x[0], TPN_NONE, TPN_NONE, 0))

#define DEFINE(name, inputs, takes, expression)                                                    \
    static tpn_tensor apply_##name(const tpn_tensor *x, options o) { return (void)o, expression; } \
    static const op name##_op = {#name, inputs, takes, apply_##name};
#define ADDRESS(name, ...) &name##_op,

ELEMENTWISE(DEFINE)
ALONG_AXES(DEFINE)
OTHERS(DEFINE)
static const op *const elementwise[] = {ELEMENTWISE(ADDRESS)};
static const op *const along_axes[] = {ALONG_AXES(ADDRESS)};

/* ---- Drawing cases ---- */

static bool is_float(tpn_dtype dtype) { return (int)dtype < FLOAT_DTYPES; }

static tpn_dtype draw_dtype(domain takes) {
    static const tpn_dtype dtypes[] = {TPN_F32, TPN_F32, TPN_F16, TPN_BF16, TPN_F64,
                                       TPN_I64, TPN_I32, TPN_U8,  TPN_BOOL};
    static const int choices[] = {[NARROW_FLOATS] = 4, [FLOATS] = 5, [NUMBERS] = 8, [ANY_DTYPE] = 9};
    return dtypes[random_below(choices[takes])];
}

static tpn_tensor draw_values(tpn_dtype dtype, tpn_shape shape, bool special) {
    if (!is_float(dtype)) return random_tensor(dtype, shape, -100, 100);
    return special ? special_tensor(dtype, shape) : random_tensor(dtype, shape, -4, 4);
}

/* Ranks 1 to 5, with the longest axes in the lowest ranks. */
static tpn_shape draw_shape(void) {
    static const int longest[] = {3000, 70, 17, 8, 5};
    tpn_shape shape = {.rank = 1 + random_below(COUNT(longest))};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = 1 + random_below(longest[shape.rank - 1]);
    return shape;
}

static tpn_shape broadcasting_to(tpn_shape shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (random_below(4) == 0) shape.dim[axis] = 1;
    return shape;
}

static options draw_options(int rank) {
    static const double powers[] = {1, 2, 3, INF, -INF, 0, 0.5, 2.5, -1};
    options o = {.axes = {.count = 0}};
    o.axis = random_below(rank);
    o.p = powers[random_below(COUNT(powers))];
    o.dtype = draw_dtype(ANY_DTYPE);
    for (int axis = 0; axis < rank; axis++)
        if (axis == o.axis || random_below(2)) o.axes.axis[o.axes.count++] = axis;
    return o;
}

/* ---- Comparing ---- */

/* Gives each side a copy of t, in one random arrangement. Floats become variables. */
static void share(tpn_tensor t, tpn_tensor copies[SIDES][MAX_OPERANDS], int slot) {
    arrangement how = random_below(2) ? CONTIGUOUS : (arrangement)random_below(ARRANGEMENTS);
    for (int side = 0; side < SIDES; side++) {
        tpn_tensor copy = arranged(side == TESTED ? t : tpn_to(sides[side], t), how);
        copies[side][slot] = is_float(tpn_dtype_of(t)) ? tpn_variable(copy) : copy;
    }
}

/* Compares the op's result, and the gradients of its float inputs, which come first, for a seed that
 * `draw_seed` makes. */
static void compare_with(const op *f, const tpn_tensor *inputs, options o,
                         tpn_tensor (*draw_seed)(tpn_dtype, tpn_shape)) {
    tpn_scope scope = tpn_begin(sides[REFERENCE]);
    tpn_tensor x[SIDES][MAX_OPERANDS], y[SIDES], seed[SIDES][MAX_OPERANDS], gradients[SIDES][MAX_OPERANDS];
    int floats = 0;
    for (int i = 0; i < f->inputs; i++) {
        share(inputs[i], x, i);
        floats += is_float(tpn_dtype_of(inputs[i]));
    }
    for (int side = 0; side < SIDES; side++)
        y[side] = f->apply(x[side], o);
    expect_same_bits(y[TESTED], y[REFERENCE]);

    if (tpn_is_tracked(y[TESTED])) {
        share(draw_seed(tpn_dtype_of(y[TESTED]), tpn_shape_of(y[TESTED])), seed, 0);
        for (int side = 0; side < SIDES; side++)
            expect_that(tpn_vjp(y[side], seed[side][0], floats, x[side], gradients[side]) == TPN_OK, "%s",
                        tpn_error_message(sides[side]));
        for (int i = 0; i < floats; i++)
            expect_same_bits(gradients[TESTED][i], gradients[REFERENCE][i]);
    }
    tpn_end(scope);
}

static tpn_tensor ordinary(tpn_dtype dtype, tpn_shape shape) { return draw_values(dtype, shape, false); }

static void compare(const op *f, const tpn_tensor *inputs, options o, bool special) {
    compare_with(f, inputs, o, special ? special_tensor : ordinary);
}

/* Odd rounds have special values. */
static void compare_on(const op *f, int round, tpn_dtype dtype, const tpn_shape *shapes, options o) {
    note("%s, round %d, %s, p = %g", f->name, round, tpn_dtype_name(dtype), o.p);
    tpn_scope scope = tpn_begin(ctx);
    tpn_tensor inputs[MAX_OPERANDS];
    for (int i = 0; i < f->inputs; i++)
        inputs[i] = draw_values(dtype, shapes[i], round % 2);
    compare(f, inputs, o, round % 2);
    tpn_end(scope);
}

/* ---- The tests ---- */

TEST_EACH(elementwise_ops_agree, COUNT(elementwise)) {
    enum { ROUNDS = 24 };
    open_sides(false);
    for (int round = 0; round <= ROUNDS; round++) {
        tpn_shape shapes[MAX_OPERANDS] = {round < ROUNDS ? draw_shape() : TPN_SHAPE(301, 503)};
        shapes[1] = broadcasting_to(shapes[0]);
        shapes[2] = broadcasting_to(shapes[0]);
        tpn_dtype dtype = draw_dtype(elementwise[_i]->takes);
        compare_on(elementwise[_i], round, dtype, shapes, draw_options(shapes[0].rank));
    }
}

TEST_EACH(ops_along_axes_agree, COUNT(along_axes)) {
    open_sides(false);
    for (int round = 0; round < 100; round++) {
        tpn_shape shape = draw_shape();
        tpn_dtype dtype = draw_dtype(along_axes[_i]->takes);
        compare_on(along_axes[_i], round, dtype, (tpn_shape[]){shape, shape}, draw_options(shape.rank));
    }
}

/* Several chunks, along rows, columns and both sides of a kept axis. */
TEST_EACH(long_reductions_agree, COUNT(along_axes)) {
    const tpn_shape shapes[] = {TPN_SHAPE(37, 4099), TPN_SHAPE(4099, 37), TPN_SHAPE(53, 3, 211)};
    const options how[] = {{.axes = TPN_AXES(1), .axis = 1, .p = 2},
                           {.axes = TPN_AXES(0), .axis = 0, .p = INF},
                           {.axes = TPN_AXES(0, 2), .axis = 1, .p = 2.5}};
    open_sides(false);
    for (int i = 0; i < COUNT(shapes); i++)
        compare_on(along_axes[_i], 2 * i, TPN_F32, (tpn_shape[]){shapes[i], shapes[i]}, how[i]);
}

/* Past 1,024^2 elements the chunks' results fill several chunks in turn. A float64 sum shows any change of
 * order, which rounding to float32 would mostly hide. */
TEST(three_levels_of_reduction_agree) {
    const tpn_shape shape = TPN_SHAPE(1024 * 1024 + 1500);
    const options whole = {.axes = TPN_ALL, .p = 3};
    open_sides(false);
    compare_on(&sum_op, 0, TPN_F64, &shape, whole);
    compare_on(&norm_op, 0, TPN_F32, &shape, whole);
    compare_on(&max_op, 0, TPN_BF16, &shape, whole);
    compare_on(&min_values_op, 0, TPN_F16, &shape, whole);
}

TEST(the_order_of_summation_agrees_at_every_length) {
    const int64_t lengths[] = {0, 1, 2, 3, 5, 9, 16, 17, 31, 32, 33, 255, 257, 1023, 1024, 1025, 2049};
    open_sides(false);
    for (int i = 0; i < COUNT(lengths); i++) {
        tpn_shape rows = TPN_SHAPE(70, lengths[i]), columns = TPN_SHAPE(lengths[i], 70);
        for (int arrangements = 0; arrangements < 2; arrangements++) {
            tpn_tensor x = tpn_div_scalar(ordinary(TPN_F64, rows), 3); /* fills the low bits */
            note("length %d", (int)lengths[i]);
            compare(&sum_op, &x, (options){.axes = TPN_AXES(1)}, false);
            x = tpn_reshape(x, columns);
            compare(&sum_op, &x, (options){.axes = TPN_AXES(0)}, false);
        }
    }
}

/* Large terms that cancel let a float32 result show the order in which its doubles were added. */
TEST(so_it_does_down_short_columns_of_floats) {
    open_sides(false);
    for (int length = 0; length <= 33; length++) {
        note("length %d", length);
        tpn_shape shape = TPN_SHAPE(length, 300);
        tpn_tensor large = tpn_cast(random_tensor(TPN_I32, shape, -1, 2), TPN_F32);
        tpn_tensor x = tpn_add(tpn_mul_scalar(large, 0x1p60), ordinary(TPN_F32, shape));
        for (int arrangements = 0; arrangements < 3; arrangements++)
            compare(&sum_op, &x, (options){.axes = TPN_AXES(0)}, false);
    }
}

/* A GPU has a kernel for contiguous rows of up to a chunk. */
TEST(layer_norm_agrees_at_every_length) {
    const int64_t lengths[] = {1, 2, 3, 7, 17, 32, 33, 130, 384, 1024, 1025};
    open_sides(false);
    for (int round = 0; round < 12 * COUNT(lengths); round++) {
        int64_t length = lengths[round / 12];
        tpn_shape shapes[] = {TPN_SHAPE(3, round % 12 * INT64_C(3), length), TPN_SHAPE(length),
                              TPN_SHAPE(length)};
        compare_on(round % 3 ? &layer_norm_op : &bare_layer_norm_op, round, TPN_F32, shapes,
                   (options){.axis = 0});
    }
}

static tpn_tensor draw_indices(tpn_shape shape, int64_t bound) {
    static const tpn_dtype dtypes[] = {TPN_I64, TPN_I32, TPN_U8};
    return random_tensor(dtypes[random_below(bound <= 256 ? 3 : 2)], shape, 0, (double)bound);
}

TEST(take_agrees) {
    open_sides(false);
    for (int round = 0; round < 100; round++) {
        note("round %d", round);
        tpn_shape shape = draw_shape();
        options o = draw_options(shape.rank);
        tpn_tensor x = draw_values(draw_dtype(ANY_DTYPE), shape, round % 2);
        tpn_tensor indices = draw_indices(random_shape(2, 8), shape.dim[o.axis]);
        compare(&take_op, (tpn_tensor[]){x, indices}, o, round % 2);
    }
}

/* Thirds, whose sum in float64 depends on its order. */
static tpn_tensor thirds(tpn_dtype dtype, tpn_shape shape) {
    return tpn_div_scalar(ordinary(dtype, shape), 3);
}

TEST(repeated_indices_add_up_in_one_order) {
    const int64_t cases[][3] = {{96, 128, 1024}, {1, 1, 5000}, {20000, 1, 50000}, {2, 140000, 3}};
    open_sides(false);
    for (int i = 0; i < COUNT(cases); i++) {
        note("case %d", i);
        tpn_tensor table = ordinary(TPN_F64, TPN_SHAPE(cases[i][0], cases[i][1]));
        tpn_tensor indices = draw_indices(TPN_SHAPE(cases[i][2]), cases[i][0]);
        compare_with(&take_op, (tpn_tensor[]){table, indices}, (options){.axis = 0}, thirds);
    }
}

TEST(cross_entropy_agrees) {
    open_sides(false);
    for (int round = 0; round < 60; round++) {
        note("round %d", round);
        tpn_shape shape = draw_shape(), rows = shape;
        rows.rank--;
        tpn_tensor logits = draw_values(draw_dtype(NARROW_FLOATS), shape, round % 2);
        tpn_tensor labels = draw_indices(rows, shape.dim[rows.rank]);
        if (round % 3 == 0) {
            tpn_tensor ignored = tpn_scalar(ctx, TPN_I64, TPN_IGNORE_LABEL);
            labels = tpn_where(tpn_logical_not(labels), ignored, tpn_cast(labels, TPN_I64));
        }
        compare(&cross_entropy_op, (tpn_tensor[]){logits, labels}, (options){.axis = 0}, round % 2);
    }
}

static void compare_products(int round, int64_t batch, int64_t m, int64_t k, int64_t n) {
    tpn_shape product[] = {TPN_SHAPE(batch, m, k), TPN_SHAPE(random_below(2) ? batch : 1, k, n)};
    tpn_shape layer[] = {TPN_SHAPE(batch, m, k), TPN_SHAPE(n, k), TPN_SHAPE(n)};
    compare_on(&matmul_op, round, draw_dtype(FLOATS), product, (options){.axis = 0});
    compare_on(&linear_op, round, draw_dtype(FLOATS), layer, (options){.axis = 0});
}

TEST(reproducible_products_agree) {
    open_sides(true);
    for (int round = 0; round < 60; round++) {
        int m = random_below(70), k = random_below(70), n = random_below(70);
        compare_products(round, 1 + round % 3, m, k, n);
    }
    compare_products(100, 1, 128, 784, 256);
    compare_products(102, 64, 64, 32, 64);
    compare_products(104, 1, 650, 37, 700);
    compare_products(106, 1, 3, 5000, 2);
}

/* Small whole numbers sum exactly in any order, so even BLAS must agree. */
static tpn_tensor whole_numbers(tpn_dtype dtype, tpn_shape shape) {
    return tpn_cast(random_tensor(TPN_I32, shape, -3, 4), dtype);
}

TEST_EACH(large_products_of_whole_numbers_agree, 2) {
    const int64_t cases[][4] = {{1, 5, 9000, 7}, {3, 9, 5000, 4}, {1, 1, 5000, 33}, {1, 520, 530, 540}};
    tpn_dtype dtype = _i ? TPN_F64 : TPN_F32;
    open_sides(false);
    for (int round = 0; round < 13; round++) {
        note("round %d", round);
        const int64_t *size = cases[round / 4];
        tpn_tensor x = whole_numbers(dtype, TPN_SHAPE(size[0], size[1], size[2]));
        tpn_tensor right = whole_numbers(dtype, TPN_SHAPE(size[0], size[2], size[3]));
        tpn_tensor weight = whole_numbers(dtype, TPN_SHAPE(size[3], size[2]));
        tpn_tensor bias = whole_numbers(dtype, TPN_SHAPE(size[3]));
        compare_with(&matmul_op, (tpn_tensor[]){x, right}, (options){.axis = 0}, whole_numbers);
        compare_with(&linear_op, (tpn_tensor[]){x, weight, bias}, (options){.axis = 0}, whole_numbers);
    }
}

static tpn_optimizer *optimizer_number(int which, tpn_params *params) {
    tpn_sgd_options sgd = {.momentum = which ? 0.9 : 0, .weight_decay = 0.01, .nesterov = which == 2};
    if (which < 3) return tpn_sgd(params, 0.1, &sgd);
    return which == 3 ? tpn_adam(params, 0.01, NULL) : tpn_adamw(params, 0.01, NULL);
}

/* More than one GPU launch takes, of all float dtypes, from empty to many tiles. */
enum { PARAMETERS = 60 };

static void add_parameters(tpn_params *const params[SIDES]) {
    for (int i = 0; i < PARAMETERS; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "p%d", i);
        tpn_shape shape = i == 5 ? TPN_SHAPE(0) : i == 6 ? TPN_SHAPE(150001) : draw_shape();
        tpn_tensor initial = ordinary(draw_dtype(FLOATS), shape);
        tpn_param(params[TESTED], name, initial);
        tpn_param(params[REFERENCE], name, tpn_to(sides[REFERENCE], initial));
    }
}

TEST_EACH(optimizers_agree, 5) {
    open_sides(false);
    tpn_params *params[SIDES] = {tpn_params_new(sides[TESTED]), tpn_params_new(sides[REFERENCE])};
    add_parameters(params);
    tpn_optimizer *optimizers[SIDES] = {optimizer_number(_i, params[TESTED]),
                                        optimizer_number(_i, params[REFERENCE])};

    for (int step = 0; step < 4; step++) {
        for (int i = 0; i < PARAMETERS; i++) {
            tpn_tensor gradient = tpn_grad(tpn_params_at(params[TESTED], i));
            tpn_copy(gradient, draw_values(tpn_dtype_of(gradient), tpn_shape_of(gradient), i % 7 == 0));
            tpn_copy(tpn_grad(tpn_params_at(params[REFERENCE], i)), tpn_to(sides[REFERENCE], gradient));
        }
        for (int side = 0; side < SIDES; side++) {
            if (step == 2) tpn_zero_grad(params[side]);
            if (step == 3) tpn_set_rate(optimizers[side], 0.003);
            expect(tpn_step(optimizers[side]) == TPN_OK);
        }
        for (int i = 0; i < PARAMETERS; i++) {
            note("step %d, parameter %d", step, i);
            expect_same_bits(tpn_params_at(params[TESTED], i), tpn_params_at(params[REFERENCE], i));
        }
    }
}

TEST(random_numbers_agree) {
    open_sides(false);
    for (int round = 0; round <= 20; round++) {
        note("round %d", round);
        tpn_shape shape = round < 20 ? draw_shape() : TPN_SHAPE(150001);
        tpn_dtype dtype = draw_dtype(NARROW_FLOATS);
        int64_t high = (int64_t)1 << 3 * round, count = numel_of(shape);
        expect_same_bits(tpn_rand(ctx, dtype, shape), tpn_rand(sides[REFERENCE], dtype, shape));
        expect_same_bits(tpn_randn(ctx, dtype, shape), tpn_randn(sides[REFERENCE], dtype, shape));
        expect_same_bits(tpn_randint(ctx, shape, -5, high), tpn_randint(sides[REFERENCE], shape, -5, high));
        expect_same_bits(tpn_randperm(ctx, count), tpn_randperm(sides[REFERENCE], count));
        expect_same_bits(tpn_arange(ctx, dtype, count), tpn_arange(sides[REFERENCE], dtype, count));
    }
}
