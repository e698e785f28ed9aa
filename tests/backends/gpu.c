/* The ways that the CUDA backend takes only on large work, or in a graph. The CPU says what is right. */
#include "src/compute.h"
#include "tests/harness.h"

static tpn_tensor whole_numbers(tpn_context *context, tpn_dtype dtype, tpn_shape shape) {
    return tpn_cast(tpn_randint(context, shape, -3, 4), dtype);
}

static void expect_all_equal(tpn_tensor got, tpn_tensor want) {
    expect(tpn_item(tpn_sum(tpn_cast(tpn_ne(got, tpn_to(ctx, want)), TPN_F32), TPN_ALL)) == 0);
    expect_ok();
}

enum { MAPS = 6 };

static void large_maps(tpn_context *context, tpn_shape shape, tpn_tensor *y) {
    tpn_tensor x = tpn_rand(context, TPN_F32, shape);
    tpn_tensor row = tpn_rand(context, TPN_F32, TPN_SHAPE(shape.dim[2]));
    tpn_tensor column = tpn_rand(context, TPN_F32, TPN_SHAPE(shape.dim[1], 1));
    y[0] = tpn_lerp(x, row, column);
    y[1] = tpn_lerp(x, column, column);
    y[2] = tpn_where(tpn_gt(row, column), x, row);
    y[3] = tpn_contiguous(tpn_transpose(x, 1, 2));
    y[4] = tpn_cast(tpn_slice(x, 2, 1, shape.dim[2], 1), TPN_F16);
    y[5] = tpn_mul(x, x);
}

CUDA_TEST_EACH(large_maps_reach_every_element_once, 4) {
    tpn_shape shapes[] = {TPN_SHAPE(3, 1451, 2099), TPN_SHAPE(1, 4099, 4100), TPN_SHAPE(2, 3, 1100004),
                          TPN_SHAPE(1, 200003, 36)};
    tpn_tensor got[MAPS], want[MAPS];
    large_maps(ctx, shapes[_i], got);
    large_maps(open_another((tpn_config){0}), shapes[_i], want);
    for (int i = 0; i < MAPS; i++) {
        note("map %d", i);
        expect_all_equal(got[i], want[i]);
    }
}

typedef enum { BY_COLUMN, BY_ROW, BY_BATCH, IN_PLACE, ADDENDS } addend_kind;

/* Sums of whole numbers are exact in any order. The first row meets an infinity, which is repaired where its
 * factor is 0. */
static tpn_tensor product_with_addend(tpn_context *context, tpn_dtype dtype, const int64_t *size,
                                      addend_kind kind) {
    int64_t batch = size[0], m = size[1], k = size[2], n = size[3];
    tpn_tensor a = whole_numbers(context, dtype, TPN_SHAPE(batch, m, k));
    tpn_tensor b = tpn_transpose(whole_numbers(context, dtype, TPN_SHAPE(batch, n, k)), 1, 2);
    tpn_tensor corner = tpn_select(tpn_select(a, 2, k - 1), 1, 0);
    tpn_copy(corner, tpn_add_scalar(corner, INF));
    tpn_shape shapes[] = {TPN_SHAPE(n), TPN_SHAPE(m, 1), TPN_SHAPE(batch, 1, 1)};
    tpn_tensor out = whole_numbers(context, dtype, TPN_SHAPE(batch, m, n));
    tpn_tensor addend = kind == IN_PLACE ? out : whole_numbers(context, dtype, shapes[kind]);
    expect_ok_(HERE_("context"), context);
    command c = {.kind = COMMAND_MATMUL,
                 .compute = dtype,
                 .inputs = 3,
                 .out = &look_up(out)->view,
                 .in = {&look_up(a)->view, &look_up(b)->view, &look_up(addend)->view},
                 .matmul = {.strong_zero = true}};
    issue(context, &c, NO_INPUTS);
    return out;
}

CUDA_TEST_EACH(products_take_any_addend, 2 * ADDENDS) {
    static const int64_t sizes[][4] = {{2, 5, 7, 3},       {2, 19, 701, 23},   {3, 190, 33, 170},
                                       {3, 190, 260, 170}, {9, 250, 132, 200}, {2, 9, 2500, 11}};
    tpn_context *cpu = open_another((tpn_config){0});
    tpn_dtype dtype = _i % 2 ? TPN_F64 : TPN_F32;
    for (int s = 0; s < COUNT(sizes); s++) {
        note("size %d", s);
        expect_all_equal(product_with_addend(ctx, dtype, sizes[s], (addend_kind)(_i / 2)),
                         product_with_addend(cpu, dtype, sizes[s], (addend_kind)(_i / 2)));
    }
}

enum { ROWS = 12, WIDTH = 2500, MOVES = 600 };

static tpn_tensor reversed(tpn_tensor x) { return tpn_slice(x, 0, -1, TPN_END, -1); }

/* Overwrites rows, forwards and backwards, with what others hold: every kind of hazard, many times over. */
static void tangle(void *state) {
    tpn_tensor board = *(tpn_tensor *)state;
    for (int64_t i = 0; i < MOVES; i++) {
        tpn_tensor a = tpn_select(board, 0, i * i % ROWS), b = tpn_select(board, 0, (i * 5 + 1) % ROWS);
        tpn_tensor to = tpn_select(board, 0, (i * 7 + i / 9) % ROWS);
        tpn_tensor mixed = tpn_add(a, i % 10 ? reversed(b) : tpn_matmul(a, b));
        tpn_copy(i % 3 ? to : reversed(to), tpn_sin(tpn_mul_scalar(mixed, 3)));
    }
}

CUDA_TEST(a_long_replay_keeps_every_order_that_matters) {
    tpn_tensor replayed = tpn_rand(ctx, TPN_F32, TPN_SHAPE(ROWS, WIDTH)), eager = tpn_clone(replayed);
    tpn_plan plan = tpn_record(ctx, tangle, &replayed); /* the first use of cuBLAS */
    for (int i = 0; i < 3; i++) {
        tpn_replay(plan);
        tangle(&eager);
    }
    expect_same_bits(replayed, eager);
}
