/* gather and scatter_add. */
#include "tests/harness.h"

#define INDICES(shape, ...) TENSOR(TPN_I64, shape, __VA_ARGS__)

TEST_EACH(gather_picks_an_element_for_each_index, DTYPES - 1) {
    tpn_tensor x = counting((tpn_dtype)_i, TPN_SHAPE(2, 3));
    expect_values(tpn_gather(x, 1, INDICES(TPN_SHAPE(2, 2), 2, 2, 0, 1)), 2, 2, 3, 4);
    expect_values(tpn_gather(x, 0, INDICES(TPN_SHAPE(1, 3), 1, 0, 1)), 3, 1, 5);
    expect_values(tpn_gather(x, -1, TENSOR(TPN_I32, TPN_SHAPE(1, 2), 2, 0)), 2, 0, 5, 3);
    expect_shape(tpn_gather(x, 1, tpn_zeros(ctx, TPN_I64, TPN_SHAPE(2, 0))), TPN_SHAPE(2, 0));
}

TEST_EACH(scatter_add_adds_into_a_copy, DTYPES - 1) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor x = counting(dtype, TPN_SHAPE(2, 3)), indices = INDICES(TPN_SHAPE(2, 2), 2, 2, 0, 1);
    expect_values(tpn_scatter_add(x, 1, indices, TENSOR(dtype, TPN_SHAPE(2, 2), 10, 20, 30, 40)), 0, 1, 32,
                  33, 44, 5);
    expect_values(tpn_scatter_add(x, 1, indices, tpn_scalar(ctx, dtype, 1)), 0, 1, 4, 4, 5, 5);
    expect_values(x, 0, 1, 2, 3, 4, 5);
}

TEST(scatter_add_rounds_once) {
    expect_values(tpn_scatter_add(F32(1), 0, I64(0, 0, 0), F32(1e10, 1, -1e10)), 2);
    expect_values(tpn_scatter_add(F32(-3e38), 0, I64(0, 0), F32(3e38, 3e38)), (double)3e38F);
}

TEST(what_no_index_names_stays_out_of_values_and_gradients) {
    tpn_tensor x = tpn_variable(F32(NaN, 2, INF));
    tpn_backward(tpn_sum(tpn_gather(tpn_mul(x, x), 0, I64(1, 1)), TPN_ALL));
    expect_values(tpn_grad(x), 0, 8, 0);
    expect_values(tpn_scatter_add(F32(1, 2, 3), 0, I64(0, 2, 2), F32(NaN, INF, 1)), NaN, 2, INF);
}

TEST(scatter_add_is_the_gradient_of_gather) {
    for (int round = 0; round < 40; round++) {
        tpn_shape shape = TPN_SHAPE(1 + random_below(4), 1 + random_below(4), 1 + random_below(4)),
                  picks = shape;
        int axis = random_below(3);
        picks.dim[axis] = random_below(7);
        tpn_tensor x = tpn_variable(tpn_zeros(ctx, (tpn_dtype)(round % FLOAT_DTYPES), shape)), grad;
        tpn_tensor indices = arranged(random_tensor(TPN_I64, picks, 0, (double)shape.dim[axis]), TRANSPOSED);
        tpn_tensor values = random_tensor(tpn_dtype_of(x), picks, -2, 2);
        tpn_vjp(tpn_gather(x, axis, indices), values, 1, &x, &grad);
        expect_equal(tpn_scatter_add(x, axis, indices, values), grad);
    }
}

/* ---- Gradients that touch only the rows that were read ---- */

static const struct {
    int64_t table[3], indices[3];
    int axis;
} lookups[] = {
    {{1, 65, 200}, {1, 3000, 1}, 1},  /* many uses of each row */
    {{1, 3000, 140}, {1, 700, 1}, 1}, /* a few; the sort has two digits */
    {{1, 70000, 2}, {1, 300, 1}, 1},  /* three digits */
    {{1, 1, 700}, {1, 64, 1}, 1},     /* a table of one row, longer than a tile */
    {{5, 300, 33}, {1, 100, 1}, 1},   /* rows in several pieces */
    {{40, 5, 300}, {1, 1, 90}, 2},    /* rows with gaps */
    {{7, 40, 150}, {7, 90, 1}, 1},    /* each batch has its own indices */
    {{3000, 4, 5}, {9, 4, 5}, 0},     /* and so does each element */
};

static tpn_shape shape_from(const int64_t *dim) { return TPN_SHAPE(dim[0], dim[1], dim[2]); }

/* As in text, the first indices are by far the most common. */
static tpn_tensor skewed_indices(tpn_shape shape, int64_t bound) {
    double *values = scratch(numel_of(shape), sizeof *values);
    for (int64_t i = 0; i < numel_of(shape); i++)
        values[i] = floor((double)bound * pow(random_between(0, 1), 6));
    return arranged(from_doubles(random_below(2) ? TPN_I64 : TPN_I32, shape, values),
                    (arrangement)random_below(ARRANGEMENTS));
}

/* Huge terms that cancel make a sum depend on its order. */
static tpn_tensor uneven_terms(tpn_dtype dtype, tpn_shape shape) {
    double *values = scratch(numel_of(shape), sizeof *values), huge = dtype == TPN_F16 ? 64 : 0x1p60;
    for (int64_t i = 0; i < numel_of(shape); i++)
        values[i] = random_below(8) ? random_between(-1, 1) : random_below(2) ? huge : -huge;
    return arranged(from_doubles(dtype, shape, values), (arrangement)random_below(ARRANGEMENTS));
}

TEST_EACH(a_lookup_adds_to_its_gradient_what_scatter_add_gives, COUNT(lookups) * FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)(_i % FLOAT_DTYPES);
    int row = _i / FLOAT_DTYPES, axis = lookups[row].axis;
    tpn_tensor zeros = tpn_zeros(ctx, dtype, shape_from(lookups[row].table));
    tpn_tensor table = tpn_variable(zeros), twin = tpn_variable(zeros);
    for (int round = 0; round < 3; round++) {
        tpn_tensor indices = skewed_indices(shape_from(lookups[row].indices), tpn_dim(table, axis));
        tpn_tensor picked = tpn_gather(table, axis, indices), grad;
        tpn_tensor seed = uneven_terms(dtype, tpn_shape_of(picked));
        tpn_tensor want = tpn_scatter_add(zeros, axis, indices, seed);
        tpn_vjp(picked, seed, 1, &table, &grad);
        expect_same_bits(grad, want);

        tpn_backward(tpn_sum(tpn_mul(picked, seed), TPN_ALL));
        tpn_backward(tpn_sum(tpn_mul(twin, want), TPN_ALL));
        expect_same_bits(tpn_grad(table), tpn_grad(twin));
    }
}

TEST(a_gradient_for_a_few_rows_takes_memory_for_those_rows) {
    enum { ROWS = 20000, WIDTH = 64 };
    tpn_tensor table = tpn_variable(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(ROWS, WIDTH)));
    tpn_tensor loss = tpn_sum(tpn_embedding(I64(ROWS - 1, 3, ROWS - 1), table, NULL), TPN_ALL);
    size_t before = tpn_peak_memory(ctx);
    tpn_backward(loss);
    expect(tpn_peak_memory(ctx) - before < sizeof(float) * ROWS * WIDTH / 100);
    expect_values(tpn_select(tpn_take(tpn_grad(table), 0, I64(0, 3, ROWS - 1)), 1, WIDTH - 1), 0, 1, 2);
}

typedef struct {
    tpn_tensor table, indices;
} lookup;

static void add_lookup_gradient(void *user) {
    const lookup *l = user;
    tpn_backward(tpn_sum(tpn_embedding(l->indices, l->table, NULL), TPN_ALL));
}

TEST_EACH(a_replayed_lookup_follows_its_indices_and_stops_at_a_bad_one, FLOAT_DTYPES) {
    lookup l = {tpn_variable(tpn_zeros(ctx, (tpn_dtype)_i, TPN_SHAPE(4, 100))), I64(0, 2, 2)};
    tpn_plan plan = tpn_record(ctx, add_lookup_gradient, &l);
    tpn_replay(plan);
    tpn_copy(l.indices, I64(3, 2, 3));
    tpn_replay(plan);
    tpn_copy(l.indices, I64(1, 4, 1));
    expect_refused(tpn_replay(plan), TPN_ERROR_INDEX, "index 4");
    expect_values(tpn_select(tpn_grad(l.table), 1, 99), 1, 0, 3, 2);
}

/* ---- Bad input ---- */

TEST(gather_and_scatter_add_refuse_bad_input) {
    tpn_tensor x = F32(1, 2), matrix = counting(TPN_F32, TPN_SHAPE(2, 3));
    expect_refused(tpn_gather(x, 0, I64(2)), TPN_ERROR_INDEX, "gather", "2");
    expect_refused(tpn_gather(x, 0, I64(TPN_IGNORE_LABEL)), TPN_ERROR_INDEX, "gather", "-100");
    expect_refused(tpn_gather(x, 1, I64(0)), TPN_ERROR_AXIS, "gather");
    expect_refused(tpn_gather(x, 0, F32(0)), TPN_ERROR_DTYPE, "gather");
    expect_refused(tpn_gather(matrix, 0, I64(0)), TPN_ERROR_SHAPE, "gather");
    expect_refused(tpn_gather(matrix, 0, INDICES(TPN_SHAPE(1, 2), 0, 0)), TPN_ERROR_SHAPE, "gather");
    expect_refused(tpn_scatter_add(x, 0, I64(-1), F32(1)), TPN_ERROR_INDEX, "scatter_add", "-1");
    expect_refused(tpn_scatter_add(x, 0, I64(0, 1), F32(1, 2, 3)), TPN_ERROR_SHAPE, "scatter_add");
    expect_refused(tpn_scatter_add(x, 0, I64(0), F64(1)), TPN_ERROR_DTYPE, "scatter_add");
    expect_refused(tpn_scatter_add(BOOLS(1), 0, I64(0), BOOLS(1)), TPN_ERROR_DTYPE, "scatter_add");
}

TEST(indices_are_checked_where_there_is_nothing_to_move) {
    tpn_tensor x = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(3, 0)), one = F32(1);
    tpn_tensor good = INDICES(TPN_SHAPE(2, 1), 0, 2), bad = INDICES(TPN_SHAPE(2, 1), 0, 3);
    expect_shape(tpn_take(x, 0, good), TPN_SHAPE(2, 1, 0));
    expect_shape(tpn_gather(x, 0, good), TPN_SHAPE(2, 0));
    expect_shape(tpn_scatter_add(x, 0, good, one), TPN_SHAPE(3, 0));
    expect(tpn_sync(ctx) == TPN_OK);

    expect_refused(tpn_take(x, 0, bad), TPN_ERROR_INDEX, "take", "index 3", "size 3");
    expect_refused(tpn_embedding(bad, x, NULL), TPN_ERROR_INDEX, "embedding", "index 3");
    expect_refused(tpn_gather(x, 0, bad), TPN_ERROR_INDEX, "gather", "index 3");
    expect_refused(tpn_scatter_add(x, 0, bad, one), TPN_ERROR_INDEX, "scatter_add", "index 3");
    expect_refused(tpn_take(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 0)), 1, I64(0)), TPN_ERROR_INDEX, "size 0");
}
