/* Scopes, and carrying values out of them. */
#include "src/context.h"
#include "tests/harness.h"

TEST(a_tensor_dies_with_its_scope) {
    tpn_tensor outer = F32(1, 2);
    tpn_scope scope = tpn_begin(ctx);
    tpn_tensor inner = tpn_neg(outer), slice = tpn_slice(outer, 0, 0, 1, 1);
    tpn_end(scope);

    expect(!tpn_valid(inner) && !tpn_valid(slice));
    expect_values(outer, 1, 2);
    expect_refused(tpn_add(outer, inner), TPN_ERROR_HANDLE, "add", "scope");
    expect_refused(tpn_item(slice), TPN_ERROR_HANDLE, "item");
}

TEST(a_stale_handle_never_names_a_later_tensor) {
    tpn_scope first = tpn_begin(ctx);
    tpn_tensor stale = F32(1);
    tpn_end(first);
    for (int i = 0; i < 300; i++) {
        tpn_scope later = tpn_begin(ctx);
        expect(tpn_valid(F32(2)) && !tpn_valid(stale));
        tpn_end(later);
    }
    expect(tpn_valid(F32(3)) && !tpn_valid(stale));
}

TEST(a_scope_ends_once) {
    tpn_scope scope = tpn_begin(ctx);
    tpn_end(scope);
    expect_refused(tpn_end(scope), TPN_ERROR_SCOPE, "end");

    tpn_scope successor = tpn_begin(ctx);
    tpn_tensor x = F32(5);
    expect_refused(tpn_end(scope), TPN_ERROR_SCOPE, "end");
    expect_refused(tpn_restart(scope, 1, &x), TPN_ERROR_SCOPE, "restart");
    expect_refused(tpn_end_detach(scope, 1, &x), TPN_ERROR_SCOPE, "end_detach");
    expect_values(x, 5);
    tpn_end(successor);
}

TEST(ending_a_scope_ends_those_inside_it) {
    enum { DEPTH = 200 };
    tpn_scope scopes[DEPTH];
    tpn_tensor made[DEPTH];
    for (int i = 0; i < DEPTH; i++) {
        scopes[i] = tpn_begin(ctx);
        made[i] = F32(i);
    }
    tpn_end(scopes[50]);
    for (int i = 0; i < DEPTH; i++)
        expect(tpn_valid(made[i]) == (i < 50));
    expect_values(made[49], 49);
    expect_refused(tpn_end(scopes[51]), TPN_ERROR_SCOPE, "end");
    tpn_end(scopes[0]);
}

TEST(scopes_work_while_an_error_is_pending) {
    tpn_scope outer = tpn_begin(ctx);
    tpn_tensor x = F32(1);
    tpn_dim(x, 4);
    tpn_end(tpn_begin(ctx));
    expect(tpn_valid(x));
    tpn_end(outer);
    expect(!tpn_valid(x));
    expect_error(TPN_ERROR_AXIS, "dim");
}

TEST(inference_records_nothing) {
    tpn_tensor x = tpn_variable(F32(3));
    tpn_scope inference = tpn_begin_inference(ctx);
    expect(!tpn_is_tracked(tpn_mul(x, x)) && !tpn_is_tracked(tpn_unsqueeze(x, 0)));
    tpn_scope inside = tpn_begin(ctx);
    expect(!tpn_is_tracked(tpn_mul(x, x)));
    tpn_end(inside);
    tpn_restart(inference, 0, NULL);
    expect(!tpn_is_tracked(tpn_mul(x, x)));
    expect_values(tpn_mul(x, x), 9);
    tpn_end(inference);
    expect(tpn_is_tracked(tpn_mul(x, x)));
}

/* Fills the memory that a scope has just given back, so that a value left there shows. */
static void overwrite_free_memory(void) {
    tpn_scope scope = tpn_begin(ctx);
    for (int i = 0; i < 20; i++)
        tpn_full(ctx, TPN_F32, TPN_SHAPE(500), -99);
    tpn_end(scope);
}

TEST(end_detach_moves_values_outwards) {
    tpn_scope outer = tpn_begin(ctx), inner = tpn_begin(ctx);
    tpn_tensor x = tpn_variable(counting(TPN_F32, TPN_SHAPE(2, 3))), y = tpn_mul(x, x);
    tpn_tensor keep[] = {tpn_transpose(y, 0, 1),
                         TPN_NONE,
                         I64(7),
                         y,
                         y,
                         tpn_expand(F64(4), TPN_SHAPE(3)),
                         tpn_zeros(ctx, TPN_U8, TPN_SHAPE(0, 2))};
    tpn_end_detach(inner, COUNT(keep), keep);
    overwrite_free_memory();

    expect(!tpn_valid(x) && keep[1].ctx == NULL && !tpn_is_tracked(keep[0]));
    expect_shape(keep[0], TPN_SHAPE(3, 2));
    expect_values(keep[0], 0, 9, 1, 16, 4, 25);
    expect_same_bits(keep[2], I64(7));
    expect_values(keep[3], 0, 1, 4, 9, 16, 25);
    expect_same_bits(keep[4], keep[3]);
    expect_values(keep[5], 4, 4, 4);
    expect_shape(keep[6], TPN_SHAPE(0, 2));
    expect_refused(tpn_end(inner), TPN_ERROR_SCOPE, "end");
    tpn_end(outer);
    expect(!tpn_valid(keep[0]));
}

TEST(keeping_an_outer_tensor_leaves_it_alone) {
    tpn_tensor outer = tpn_variable(F32(1, 2, 3));
    tpn_scope scope = tpn_begin(ctx);
    tpn_tensor keep[] = {outer, tpn_slice(outer, 0, -1, TPN_END, -1)};
    tpn_end_detach(scope, 2, keep);
    overwrite_free_memory();
    expect_values(keep[0], 1, 2, 3);
    expect_values(keep[1], 3, 2, 1);
    expect(tpn_is_tracked(outer) && !tpn_is_tracked(keep[0]) && !tpn_is_tracked(keep[1]));
}

TEST(restart_carries_state_and_leaves_the_scope_open) {
    tpn_scope loop = tpn_begin(ctx);
    tpn_tensor pair[] = {I64(0), I64(1)};
    for (int i = 0; i < 50; i++) {
        tpn_tensor next = tpn_add(pair[0], pair[1]);
        pair[0] = pair[1];
        pair[1] = next;
        tpn_restart(loop, 2, pair);
        expect(!tpn_valid(next));
    }
    expect_values(pair[0], 12586269025); /* the 50th Fibonacci number */
    tpn_end(loop);
    expect(!tpn_valid(pair[0]));
}

TEST(kept_tensors_survive_in_any_order_size_and_layout) {
    enum { KEPT = 4 };
    tpn_scope loop = tpn_begin(ctx);
    tpn_tensor keep[KEPT];
    double *want[KEPT];
    for (int round = 0; round < 25; round++) {
        for (int i = KEPT - 1; i >= 0; i--) {
            if (round > 0 && random_below(2)) continue;
            tpn_shape shape = random_below(8) ? random_shape(3, 12) : TPN_SHAPE(300, 301);
            keep[i] = arranged(random_tensor((tpn_dtype)random_below(DTYPES), shape, 0, 9),
                               (arrangement)random_below(ARRANGEMENTS));
            want[i] = values_of(keep[i]);
        }
        tpn_restart(loop, KEPT, keep);
        overwrite_free_memory();
        for (int i = 0; i < KEPT; i++)
            expect_array(keep[i], want[i], 0, 0);
    }
    tpn_end(loop);
}

TEST_EACH(carrying_works_while_an_error_is_pending, 2) {
    tpn_scope scope = tpn_begin(ctx);
    tpn_tensor dropped = F32(9, 9, 9);
    tpn_tensor keep[] = {tpn_transpose(counting(TPN_F32, TPN_SHAPE(2, 2)), 0, 1), TPN_NONE};
    keep[1] = tpn_add(keep[0], dropped);
    (_i ? tpn_restart : tpn_end_detach)(scope, 2, keep);

    expect(!tpn_valid(dropped) && !tpn_valid(keep[1]) && keep[1].ctx != NULL);
    expect_error(TPN_ERROR_SHAPE, "add");
    overwrite_free_memory();
    expect_values(keep[0], 0, 2, 1, 3);
}

TEST(carrying_refuses_bad_arguments) {
    tpn_scope gone = tpn_begin(ctx);
    tpn_tensor stale = F32(1);
    tpn_end(gone);
    tpn_tensor foreign = tpn_ones(open_another((tpn_config){0}), TPN_F32, TPN_SCALAR);

    expect_refused(tpn_restart(tpn_begin(ctx), 1, NULL), TPN_ERROR_ARGUMENT, "restart");
    expect_refused(tpn_restart(tpn_begin(ctx), -1, &stale), TPN_ERROR_ARGUMENT, "restart");
    expect_refused(tpn_end_detach(tpn_begin(ctx), 1, &stale), TPN_ERROR_HANDLE, "end_detach");
    expect_refused(tpn_end_detach(tpn_begin(ctx), 1, &foreign), TPN_ERROR_HANDLE, "end_detach");
}

TEST(a_scope_stays_open_if_its_values_cannot_be_carried) {
    tpn_scope ended = tpn_begin(ctx);
    tpn_tensor stale = F32(1);
    tpn_end(ended);
    tpn_scope scope = tpn_begin(ctx);
    tpn_tensor keep[] = {F32(2), stale};
    expect_refused(tpn_end_detach(scope, 2, keep), TPN_ERROR_HANDLE, "end_detach", "stale");
    tpn_end_detach(scope, 1, keep);
    expect_values(keep[0], 2);
}

/* A control loop makes 2^32 tensors within a day. */
TEST(generations_wrap_around_unnoticed) {
    tpn_tensor x = tpn_variable(F32(3));
    ctx->generation = UINT32_MAX - 20;
    ctx->pass = UINT32_MAX - 5;
    for (int i = 0; i < 10; i++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor y = tpn_mul(x, x);
        expect_values(tpn_derivative(y, x), 6);
        tpn_end(scope);
        expect(!tpn_valid(y));
    }
    expect(ctx->generation < 1000 && ctx->pass < 10);
}
