/* Matrix products. One primitive multiplies two matrices, or two batches of them, either one transposed; its
 * gradients are the same primitive. matmul and linear bring their operands into that form. */
#include "autograd/ops/matmul.h"

#include "src/master.h"
#include "src/workspace.h"

typedef struct {
    tpn_dtype dtype; /* of the result */
    bool transpose_a, transpose_b, strong_zero, mixed_precision, is_weight_gradient;
    tensor *narrow[2]; /* the factors in bfloat16, where such a copy has been made */
} matmul_form;

/* [rows, columns] or [batch, rows, columns], as the backend takes it. */
static view as_batch(const tensor *t, bool transposed, layout *l) {
    const layout *own = layout_of(t);
    int rows = own->rank - 2 + transposed, columns = own->rank - 1 - transposed;
    l->rank = 3;
    l->dim[0] = own->rank == 3 ? own->dim[0] : 1;
    l->dim[1] = own->dim[rows];
    l->dim[2] = own->dim[columns];
    l->stride[0] = own->rank == 3 ? own->stride[0] : 0;
    l->stride[1] = own->stride[rows];
    l->stride[2] = own->stride[columns];
    tpn_finish_layout(l);
    return (view){t->view.data, l, dtype_of(t), IN_MEMORY, t->view.buffer};
}

/* A copy in bfloat16, whose rows start on multiples of 16 bytes. */
static tensor *narrowed(tpn_context *ctx, tensor *t) {
    if (dtype_of(t) == TPN_BF16) return t;
    tpn_shape padded = shape_of(layout_of(t));
    int last = padded.rank - 1;
    padded.dim[last] = divide_up(padded.dim[last], 8) * 8;
    tensor *whole = new_tensor(ctx, TPN_BF16, tpn_new_layout(ctx, padded));
    if (!whole) return NULL;
    layout rows = *layout_of(whole);
    rows.dim[last] = dim_of(t, last);
    return tpn_map_into(ctx, tpn_new_view(whole, tpn_copy_layout(ctx, &rows), 0), FORMULA_copy, TPN_F32,
                        INPUTS(t));
}

/* out = a b, off the tape. A third input is a bias that broadcasts, or else `out` itself, which is then added
 * to. If the backend wants factors in bfloat16, `form` gets the copies that it lacks. */
static void multiply_into(tpn_context *ctx, tensor *out, inputs in, matmul_form *form) {
    if (ctx->status || count_of(out) == 0) return;
    layout l[3];
    view a = as_batch(in.at[0], form->transpose_a, &l[0]), b = as_batch(in.at[1], form->transpose_b, &l[1]);
    view result = as_batch(out, false, &l[2]);
    bool adds = in.count == 3 && in.at[2] == out;
    command c = {.kind = COMMAND_MATMUL,
                 .compute = compute_type(result.dtype),
                 .guarded = adds,
                 .inputs = in.count,
                 .out = &result,
                 .in = {&a, &b,
                        adds            ? &result
                        : in.count == 3 ? &in.at[2]->view
                                        : NULL},
                 .matmul = rules_for(form->strong_zero, form->mixed_precision, result.dtype)};
    if (adds || form->is_weight_gradient) c.matmul.bf16_result = false;
    if (form->mixed_precision && ctx->backend->wants_bf16_copies &&
        ctx->backend->wants_bf16_copies(ctx->device, &c)) {
        for (int i = 0; i < 2; i++)
            if (!form->narrow[i]) form->narrow[i] = narrowed(ctx, in.at[i]);
        if (ctx->status) return;
        a = as_batch(form->narrow[0], form->transpose_a, &l[0]);
        b = as_batch(form->narrow[1], form->transpose_b, &l[1]);
    }
    tpn_issue_with_workspace(ctx, NULL, &c, in);
}

static tpn_tensor product(tpn_context *ctx, const op *o, inputs in, matmul_form *form) {
    if (ctx->status) return failed(ctx);
    const tensor *a = in.at[0], *b = in.at[1];
    int rank = rank_of(a);
    int64_t m = dim_of(a, rank - 2 + form->transpose_a), n = dim_of(b, rank - 1 - form->transpose_b);
    tpn_shape shape = rank == 3 ? TPN_SHAPE(dim_of(a, 0), m, n) : TPN_SHAPE(m, n);
    tensor *out = new_tensor(ctx, form->dtype, tpn_new_layout(ctx, shape));
    region_mark mark = region_position(&ctx->scoped);
    multiply_into(ctx, out, in, form);
    if (form->narrow[0] && !ctx->in_backward && !will_record(ctx, in)) tpn_rewind(ctx, &ctx->scoped, mark);
    return record_with(ctx, o, out, in, form, sizeof *form);
}

static tpn_tensor product_gradient(const request *r);
static tpn_tensor product_tangent(const request *r);
static const op matmul = {"matmul",
                          product_gradient,
                          SAVES_INPUTS,
                          .accumulates = true,
                          .tangent = product_tangent,
                          .gradient_text = "g @ $2^T; $1^T @ g; g"};
static const op linear = {"linear",
                          product_gradient,
                          SAVES_INPUTS,
                          .has_bias = true,
                          .accumulates = true,
                          .tangent = product_tangent,
                          .gradient_text = "g @ $2; g^T @ $1; g"};

/* The gradients share the forward pass's copies of the factors, and one copy of g. */
static tensor *narrow_copy_of(const request *r, const tensor *t) {
    return t == r->g ? *r->cache : ((const matmul_form *)r->args)->narrow[t == r->in[1]];
}

static tpn_tensor gradient_product(const request *r, tensor *a, bool transpose_a, tensor *b,
                                   bool transpose_b) {
    matmul_form form = {.dtype = dtype_of(r->in[r->input]),
                        .transpose_a = transpose_a,
                        .transpose_b = transpose_b,
                        .strong_zero = true,
                        .mixed_precision = ((const matmul_form *)r->args)->mixed_precision,
                        .is_weight_gradient = r->input == 1 && r->out->node->op == &linear,
                        .narrow = {narrow_copy_of(r, a), narrow_copy_of(r, b)}};
    tpn_tensor answer = TPN_NONE;
    if (r->accumulator) {
        tensor *sum = tpn_open_master(r->accumulator);
        multiply_into(r->ctx, sum, INPUTS(a, b, sum), &form);
        tpn_close_master(r->accumulator);
    } else {
        answer = product(r->ctx, &matmul, INPUTS(a, b), &form);
    }
    *r->cache = form.narrow[b == r->g];
    return answer;
}

/* For A B: g B^T and A^T g, each transposed again for an operand that came transposed. */
static tpn_tensor product_gradient(const request *r) {
    const matmul_form *f = r->args;
    tensor *a = r->in[0], *b = r->in[1], *g = r->g;
    if (r->input == 2) return g->handle;
    if (r->input == 0)
        return f->transpose_a ? gradient_product(r, b, f->transpose_b, g, true)
                              : gradient_product(r, g, false, b, !f->transpose_b);
    return f->transpose_b ? gradient_product(r, g, true, a, f->transpose_a)
                          : gradient_product(r, a, !f->transpose_a, g, false);
}

/* x [.., k] times one matrix is a single product, over all of x's rows. The matrix may be a vector. */
static tpn_tensor times_matrix(const op *o, int count, tensor **t, matmul_form form) {
    tpn_context *ctx = t[0]->handle.ctx;
    int last = rank_of(t[0]) - 1;
    if (last == 1 && rank_of(t[1]) == 2) return product(ctx, o, (inputs){count, t}, &form);

    tpn_shape result = shape_of(layout_of(t[0]));
    int64_t k = result.dim[last], rows = tpn_count_along(layout_of(t[0]), all_axes(last));
    bool vector = rank_of(t[1]) == 1;
    if (vector) result.rank--;
    if (!vector) result.dim[last] = dim_of(t[1], !form.transpose_b);
    composite parent = begin_composite(ctx, *o, (inputs){count, t});
    tpn_tensor operands[3];
    for (int i = 0; i < count; i++)
        operands[i] = t[i]->handle;
    operands[0] = tpn_reshape(operands[0], TPN_SHAPE(rows, k));
    if (vector) operands[1] = tpn_reshape(operands[1], TPN_SHAPE(k, 1));
    tensor *flat[3];
    enter_all(o->name, count, operands, flat);
    tpn_tensor out = product(ctx, o, (inputs){count, flat}, &form);
    return tpn_end_composite(&parent, tpn_reshape(out, result));
}

/* t's axes in the given order, as [batch, rows, columns]. t first gets leading axes of size 1, up to the
 * order's rank. */
static tensor *regrouped(const tensor *t, tpn_axes order, tpn_shape shape) {
    tpn_shape padded = shape_of(layout_of(t));
    while (padded.rank < order.count)
        padded = tpn_insert_axis(padded, 0, 1);
    tpn_tensor ordered = tpn_permute(tpn_reshape(t->handle, padded), order);
    return operand(t->handle.ctx, tpn_reshape(ordered, shape));
}

static void append_axes(tpn_axes *order, unsigned mask) {
    tpn_axes more = kept_axes(mask);
    for (int i = 0; i < more.count; i++)
        order->axis[order->count++] = more.axis[i];
}

static tpn_axes in_order(unsigned first, unsigned second, unsigned third, unsigned fourth) {
    tpn_axes order = kept_axes(first);
    append_axes(&order, second);
    append_axes(&order, third);
    append_axes(&order, fourth);
    return order;
}

/* A batch axis that only a has becomes more rows, and one that only b has more columns. So neither operand is
 * repeated, and nor is its gradient. */
static tpn_tensor times_broadcast(tensor *a, tensor *b, const layout *batch, matmul_form form) {
    tpn_context *ctx = a->handle.ctx;
    int rank = batch->rank + 2;
    unsigned shared = 0, only_a = 0, only_b = 0, m = 1U << (rank - 2), n = 1U << (rank - 1);
    for (int axis = 0; axis < batch->rank; axis++) {
        int in_a = axis - rank + rank_of(a), in_b = axis - rank + rank_of(b);
        bool a_has = in_a >= 0 && dim_of(a, in_a) != 1, b_has = in_b >= 0 && dim_of(b, in_b) != 1;
        *(a_has == b_has ? &shared : a_has ? &only_a : &only_b) |= 1U << axis;
    }
    int64_t k = dim_of(b, rank_of(b) - 2), rows = rank_of(a) > 1 ? dim_of(a, rank_of(a) - 2) : 1;
    tpn_shape with_rows = tpn_insert_axis(shape_of(batch), batch->rank, rows);
    const layout *full =
        tpn_new_layout(ctx, tpn_insert_axis(with_rows, with_rows.rank, dim_of(b, rank_of(b) - 1)));
    if (!full) return failed(ctx);
    int64_t count = tpn_count_along(full, shared);
    tensor *left = regrouped(a, in_order(shared, only_a | only_b, m, n),
                             TPN_SHAPE(count, tpn_count_along(full, only_a | m), k));
    /* A b that lies transposed, as keys do, stays so: its copy and its gradient then run along memory.
     * Gain: 1% to 2% on gpt. */
    form.transpose_b = layout_of(b)->stride[rank_of(b) - 2] == 1 && layout_of(b)->stride[rank_of(b) - 1] != 1;
    int64_t columns = tpn_count_along(full, only_b | n);
    tensor *right = form.transpose_b
                        ? regrouped(b, in_order(shared | only_a, only_b, n, m), TPN_SHAPE(count, columns, k))
                        : regrouped(b, in_order(shared | only_a, m, only_b, n), TPN_SHAPE(count, k, columns));

    tpn_axes order = in_order(shared, only_a, m, only_b | n), back = order;
    tpn_shape grouped = {rank, {0}};
    for (int axis = 0; axis < rank; axis++) {
        grouped.dim[axis] = full->dim[order.axis[axis]];
        back.axis[order.axis[axis]] = axis;
    }
    tpn_tensor out =
        tpn_permute(tpn_reshape(product(ctx, &matmul, INPUTS(left, right), &form), grouped), back);
    return tpn_contiguous(rank_of(a) > 1 ? out : tpn_squeeze(out, -2));
}

static tpn_tensor times_batch(tensor *a, tensor *b, matmul_form form) {
    tpn_context *ctx = a->handle.ctx;
    layout lead_a = *layout_of(a), lead_b = *layout_of(b);
    lead_a.rank = lead_a.rank == 1 ? 0 : lead_a.rank - 2;
    lead_b.rank -= 2;
    const layout *batch = tpn_broadcast(ctx, &lead_a, &lead_b);
    if (!batch) {
        tpn_explain(ctx, "%s x %s", SHAPE_TEXT(layout_of(a)), SHAPE_TEXT(layout_of(b)));
        return failed(ctx);
    }
    tensor *both[] = {a, b};
    composite parent = begin_composite(ctx, matmul, (inputs){2, both});
    return tpn_end_composite(&parent, times_broadcast(a, b, batch, form));
}

/* In a batch, the directions of the tangents become more rows of a, or more columns of b. */
static tpn_tensor tangent_of_batch(const request *r, matmul_form *form) {
    bool is_transposed = r->input ? form->transpose_b : form->transpose_a,
         joins_columns = r->input != is_transposed;
    static const tpn_axes inward[] = {{4, .axis = {1, 0, 2, 3}}, {4, .axis = {1, 2, 0, 3}}},
                          outward[] = {{4, .axis = {1, 0, 2, 3}}, {4, .axis = {2, 0, 1, 3}}};
    int64_t directions = dim_of(r->g, 0);
    tpn_shape joined = shape_of(layout_of(r->in[r->input]));
    joined.dim[1 + joins_columns] *= directions;
    tensor *factors[] = {r->in[0], r->in[1]};
    factors[r->input] =
        operand(r->ctx, tpn_reshape(tpn_permute(r->g->handle, inward[joins_columns]), joined));
    tpn_shape apart = tpn_insert_axis(shape_of(layout_of(r->out)), 1 + r->input, directions);
    return tpn_permute(tpn_reshape(product(r->ctx, &matmul, (inputs){2, factors}, form), apart),
                       outward[r->input]);
}

/* The product again, with the tangents in place of one factor. Their directions become more rows, or a batch.
 */
static tpn_tensor product_tangent(const request *r) {
    const matmul_form *f = r->args;
    tpn_context *ctx = r->ctx;
    if (r->input == 2) return tpn_lifted_tangent(r);
    matmul_form form = {f->dtype, .transpose_a = f->transpose_a, .transpose_b = f->transpose_b,
                        .strong_zero = true, .mixed_precision = f->mixed_precision};
    if (rank_of(r->out) == 3 && dim_of(r->out, 0) != 1) return tangent_of_batch(r, &form);
    int64_t directions = dim_of(r->g, 0);
    tensor *factors[2];
    for (int i = 0; i < 2; i++) {
        tpn_tensor x = (i == r->input ? r->g : r->in[i])->handle;
        int64_t rows = tpn_dim(x, -2), columns = tpn_dim(x, -1), count = i == r->input ? directions : 1;
        if (r->input == 0 && !f->transpose_a)
            x = tpn_reshape(x, TPN_SHAPE(count * rows, columns));
        else
            x = tpn_expand(tpn_reshape(x, TPN_SHAPE(count, rows, columns)),
                           TPN_SHAPE(directions, rows, columns));
        factors[i] = operand(ctx, x);
    }
    return tpn_reshape(product(ctx, &matmul, (inputs){2, factors}, &form), tangent_shape(r, r->out));
}

static bool widens_to(const tensor *narrow, const tensor *wide) {
    return is_16_bit(narrow) && dtype_of(wide) == TPN_F32;
}

bool tpn_check_factor_dtypes(const tensor *a, const tensor *b, const tensor *bias) {
    return tpn_check_float(a->handle.ctx, dtype_of(a)) &&
           (widens_to(a, b) || widens_to(b, a) || tpn_check_same_dtype(a, b)) &&
           (!bias || dtype_of(bias) == dtype_of(b) || tpn_check_same_dtype(a, bias));
}

static matmul_form form_for(const tensor *a, const tensor *b) {
    tpn_dtype dtype = product_dtype(a, b);
    return (matmul_form){dtype, .mixed_precision = is_mixed(a->handle.ctx, dtype)};
}

static bool check_factors(const tensor *a, const tensor *b, const tensor *bias, int inner_of_b) {
    tpn_context *ctx = a->handle.ctx;
    if (!tpn_check_factor_dtypes(a, b, bias)) return false;
    if (rank_of(a) == 0 || rank_of(b) == 0)
        return tpn_fail(ctx, TPN_ERROR_SHAPE, "%s x %s: a scalar has no matrix product; use tpn_mul",
                        SHAPE_TEXT(layout_of(a)), SHAPE_TEXT(layout_of(b)));
    int64_t left = dim_of(a, rank_of(a) - 1), right = dim_of(b, inner_of_b);
    return left == right || tpn_fail(ctx, TPN_ERROR_SHAPE, "%s x %s: %lld != %lld", SHAPE_TEXT(layout_of(a)),
                                     SHAPE_TEXT(layout_of(b)), (long long)left, (long long)right);
}

static tpn_tensor multiply(tpn_tensor a, tpn_tensor b, bool strong_zero, bool may_mix) {
    tensor *t[2];
    tpn_context *ctx = enter_all("matmul", 2, (tpn_tensor[]){a, b}, t);
    if (ctx->status || !check_factors(t[0], t[1], NULL, rank_of(t[1]) > 2 ? rank_of(t[1]) - 2 : 0))
        return failed(ctx);
    matmul_form form = form_for(t[0], t[1]);
    form.strong_zero = strong_zero;
    form.mixed_precision &= may_mix;
    return rank_of(t[1]) <= 2 ? times_matrix(&matmul, 2, t, form) : times_batch(t[0], t[1], form);
}

tpn_tensor tpn_matmul(tpn_tensor a, tpn_tensor b) { return multiply(a, b, false, true); }
tpn_tensor tpn_chain_matmul(tpn_tensor a, tpn_tensor b) { return multiply(a, b, true, true); }
tpn_tensor tpn_precise_chain_matmul(tpn_tensor a, tpn_tensor b) { return multiply(a, b, true, false); }

tpn_tensor tpn_linear(tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    tensor *t[3] = {NULL, NULL, NULL};
    int count = is_none(bias) ? 2 : 3;
    tpn_context *ctx = enter_all("linear", count, (tpn_tensor[]){x, weight, bias}, t);
    if (!ctx->status && rank_of(t[1]) != 2)
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the weight is %s, not [out,in]", SHAPE_TEXT(layout_of(t[1])));
    if (!ctx->status && rank_of(t[0]) > 0 && dim_of(t[0], rank_of(t[0]) - 1) != dim_of(t[1], 1))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "x is %s, but the weight %s is [out,in]: %lld != %lld",
                 SHAPE_TEXT(layout_of(t[0])), SHAPE_TEXT(layout_of(t[1])),
                 (long long)dim_of(t[0], rank_of(t[0]) - 1), (long long)dim_of(t[1], 1));
    if (ctx->status || !check_factors(t[0], t[1], t[2], 1)) return failed(ctx);
    if (count == 3 && (rank_of(t[2]) != 1 || dim_of(t[2], 0) != dim_of(t[1], 0)))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the bias is %s, but the weight %s needs [%lld]",
                 SHAPE_TEXT(layout_of(t[2])), SHAPE_TEXT(layout_of(t[1])), (long long)dim_of(t[1], 0));
    matmul_form form = form_for(t[0], t[1]);
    form.transpose_b = true;
    return ctx->status ? failed(ctx) : times_matrix(&linear, count, t, form);
}
