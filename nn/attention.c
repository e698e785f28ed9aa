/* Scaled dot-product attention as one command, and its first derivative as another. Neither keeps the scores,
 * so memory is linear in the length. backends/math/attention.h has the arithmetic. */
#include "nn/attention.h"

#include "src/master.h"
#include "src/workspace.h"
#include "tapeline/layers.h"

/* A shape with its last two axes replaced. */
static const layout *with_matrix(tpn_context *ctx, const layout *l, int64_t rows, int64_t columns) {
    if (!l) return NULL;
    tpn_shape shape = shape_of(l);
    shape.dim[shape.rank - 2] = rows;
    shape.dim[shape.rank - 1] = columns;
    return tpn_new_layout(ctx, shape);
}

/* `more` has the inputs that only the gradient takes. */
static void issue_attention(tpn_context *ctx, const cpu_kernel *k, inputs in, const attention_args *a,
                            inputs more, tensor *out, tensor *second_out) {
    if (ctx->status) return;
    tensor *absent = NUMBER(0), *all[MAX_INPUTS];
    for (int i = 0; i < ATTENTION_INPUTS; i++)
        all[i] = i < in.count ? in.at[i] : NULL;
    all[ATTENTION_INPUTS] = a->draws;
    command c = {.kind = k->kind,
                 .compute = compute_type(dtype_of(out)),
                 .inputs = ATTENTION_INPUTS + 1,
                 .out = &out->view,
                 .second_out = &second_out->view,
                 .attention = a->spec};
    for (int i = 0; i < more.count; i++)
        all[c.inputs++] = more.at[i];
    for (int i = 0; i < c.inputs; i++) {
        if (!all[i]) all[i] = absent;
        c.in[i] = &all[i]->view;
    }
    tpn_issue_with_workspace(ctx, k, &c, (inputs){c.inputs, all});
}

/* ---- Backward ---- */

static void fuse_gradients(const request *r, tpn_tensor gradients[ATTENTION_INPUTS]) {
    tpn_context *ctx = r->ctx;
    const attention_args *a = r->args;
    const layout *shapes[MASK_INPUT];
    for (int i = 0; i < MASK_INPUT; i++)
        shapes[i] = with_matrix(ctx, layout_of(r->g), dim_from_end(r->in[i], 2), dim_from_end(r->in[i], 1));
    if (ctx->status) return;
    int64_t of_key = shapes[KEY_INPUT]->count, of_value = shapes[VALUE_INPUT]->count;
    tpn_dtype compute = compute_type(dtype_of(r->g));
    tensor *query = new_tensor(ctx, compute, shapes[QUERY_INPUT]);
    tensor *others = new_tensor(ctx, compute, tpn_new_layout(ctx, TPN_SHAPE(of_key + of_value)));
    issue_attention(ctx, &tpn_cpu_attention_gradient, (inputs){r->out->node->count, r->in}, a,
                    INPUTS(r->g, a->saved, a->spec.mixed_precision ? r->out : NULL), query, others);
    if (ctx->status) return;
    gradients[QUERY_INPUT] = query->handle;
    gradients[KEY_INPUT] = handle_of(ctx, tpn_new_view(others, shapes[KEY_INPUT], 0));
    gradients[VALUE_INPUT] = handle_of(ctx, tpn_new_view(others, shapes[VALUE_INPUT], of_key));
}

/* The first request finds the gradients for the others too. */
static tpn_tensor attention_gradient(const request *r) {
    tpn_context *ctx = r->ctx;
    if (!((const attention_args *)r->args)->saved) return TPN_NONE;
    tpn_tensor *gradients = *r->cache;
    if (!gradients) {
        *r->cache = gradients = allocate(ctx, &ctx->scoped.host, ATTENTION_INPUTS * sizeof *gradients);
        if (!gradients) return failed(ctx);
        for (int i = 0; i < ATTENTION_INPUTS; i++)
            gradients[i] = TPN_NONE;
    }
    if (!is_none(gradients[r->input])) return gradients[r->input];
    if (ctx->recording || r->input == MASK_INPUT)
        tpn_compose_attention_gradients(r, gradients);
    else
        fuse_gradients(r, gradients);
    return ctx->status ? failed(ctx) : gradients[r->input];
}

static const char attention_gradient_text[] =
    "scale * S @ $2, for the scores' gradient S; scale * S^T @ $1, for the scores' gradient S; "
    "weights^T @ g; the scores' gradient";
static const op attention = {"attention", attention_gradient, SAVES_INPUTS,
                             .gradient_text = attention_gradient_text};
static const op mixed_attention = {"attention", attention_gradient, SAVES_BOTH,
                                   .gradient_text = attention_gradient_text};

/* ---- Forward ---- */

/* Each row's random state, such that the rows together draw what tpn_dropout would for all the weights. */
static tensor *draw_states(tpn_context *ctx, const layout *weights) {
    layout rows = *weights;
    rows.dim[rows.rank - 1] = 1;
    tensor *state = ctx->random_state;
    tensor *states = tpn_map(ctx, TPN_I64, FORMULA_skip_draws, TPN_I64,
                             INPUTS(state, OFFSETS(tpn_copy_layout(ctx, &rows))));
    tpn_map_over(ctx, state, FORMULA_skip_draws, TPN_I64, INPUTS(state, INTEGER(weights->count)));
    return states;
}

static const layout *leading_axes(tpn_context *ctx, const layout *l) {
    tpn_shape shape = shape_of(l);
    shape.rank -= 2;
    return tpn_new_layout(ctx, shape);
}

/* [.., rows, columns], with the leading axes that a and b broadcast to. */
static const layout *heads_of(tpn_context *ctx, const layout *a, const layout *b, int64_t rows,
                              int64_t columns) {
    if (ctx->status) return NULL;
    const layout *first = leading_axes(ctx, a), *second = leading_axes(ctx, b);
    const layout *both = ctx->status ? NULL : tpn_broadcast(ctx, first, second);
    if (!both) return NULL;
    tpn_shape shape = shape_of(both);
    shape.dim[shape.rank++] = rows;
    shape.dim[shape.rank++] = columns;
    return tpn_new_layout(ctx, shape);
}

static bool is_shared_by_heads(const tensor *t) {
    return rank_of(t) < 3 || broadcast_stride(layout_of(t), rank_of(t), rank_of(t) - 3) == 0;
}

/* A view of a tensor with one row for each head, in which its last axis of heads gives the rows. */
static tensor *heads_as_rows(tensor *t) {
    if (!t || rank_of(t) < 3) return t;
    layout l = *layout_of(t);
    l.dim[l.rank - 2] = l.dim[l.rank - 3];
    l.stride[l.rank - 2] = l.stride[l.rank - 3];
    l.dim[l.rank - 3] = 1;
    return tpn_new_view(t, tpn_copy_layout(t->handle.ctx, &l), 0);
}

/* A view with at most `size` entries on an axis that is counted from the end. */
static tensor *shortened(tensor *t, int back, int64_t size) {
    if (!t || rank_of(t) < back || dim_from_end(t, back) <= size) return t;
    layout l = *layout_of(t);
    l.dim[l.rank - back] = size;
    return tpn_new_view(t, tpn_copy_layout(t->handle.ctx, &l), 0);
}

/* Heads that have one query each, and share their keys and values, are run as the queries of one head, which
 * reads those only once. A gradient would need the scores from the same shapes, so this is for inference.
 * Gain: 2.1x on a token, where three heads share a cache of 2,048 keys. */
static void issue_forward(tpn_context *ctx, inputs in, attention_args a, tensor *out) {
    if (ctx->status) return;
    tensor *t[ATTENTION_INPUTS], *query = in.at[QUERY_INPUT];
    int64_t seen = a.spec.causal ? a.spec.query_offset + 1 : dim_from_end(in.at[KEY_INPUT], 2);
    if (dim_from_end(query, 2) == 1 && seen > 0 && !is_shared_by_heads(query) &&
        is_shared_by_heads(in.at[KEY_INPUT]) && is_shared_by_heads(in.at[VALUE_INPUT]) &&
        !will_record(ctx, in)) {
        t[QUERY_INPUT] = heads_as_rows(query);
        for (int i = KEY_INPUT; i <= VALUE_INPUT; i++)
            t[i] = shortened(shortened(in.at[i], 3, 1), 2, seen);
        if (in.count > MASK_INPUT) t[MASK_INPUT] = shortened(heads_as_rows(in.at[MASK_INPUT]), 1, seen);
        in.at = t;
        a.draws = heads_as_rows(a.draws);
        a.saved = heads_as_rows(a.saved);
        out = heads_as_rows(out);
        a.spec.causal = false;
        a.spec.query_offset = 0;
    }
    issue_attention(ctx, &tpn_cpu_attention, in, &a, NO_INPUTS, out, a.saved);
}

static tpn_tensor attend(tpn_context *ctx, inputs in, const tpn_attention_options *o) {
    if (ctx->status) return failed(ctx);
    const tensor *query = in.at[QUERY_INPUT], *key = in.at[KEY_INPUT], *value = in.at[VALUE_INPUT];
    int64_t queries = dim_from_end(query, 2), keys = dim_from_end(key, 2);
    const layout *weights = heads_of(ctx, layout_of(query), layout_of(key), queries, keys);
    const layout *shape = heads_of(ctx, weights, layout_of(value), queries, dim_from_end(value, 1));
    if (!shape) {
        tpn_explain(ctx, "the query, key and value are %s, %s and %s", SHAPE_TEXT(layout_of(query)),
                    SHAPE_TEXT(layout_of(key)), SHAPE_TEXT(layout_of(value)));
        return failed(ctx);
    }
    if (in.count > MASK_INPUT && !tpn_check_broadcasts_to(ctx, layout_of(in.at[MASK_INPUT]), weights))
        return failed(ctx);

    attention_args a = {.spec = {.scale = o->scale != 0 ? o->scale : 1 / sqrt((double)dim_from_end(query, 1)),
                                 .dropout = o->dropout,
                                 .query_offset = least_i64(greatest_i64(o->query_offset, -queries), keys),
                                 .causal = o->causal,
                                 .mixed_precision = ctx->mixed_precision && dtype_of(query) == TPN_F32}};
    if (o->dropout > 0) a.draws = draw_states(ctx, weights);
    tensor *out;
    if (keys == 0 || shape->count == 0) {
        out = tpn_filled(ctx, &ctx->scoped, dtype_of(query), shape, 0);
    } else {
        a.saved = new_tensor(ctx, TPN_F64, with_matrix(ctx, shape, queries, SAVED_PER_ROW));
        out = new_tensor(ctx, dtype_of(query), shape);
        issue_forward(ctx, in, a, out);
    }
    return record_with(ctx, a.spec.mixed_precision ? &mixed_attention : &attention, out, in, &a, sizeof a);
}

/* Backward reads every input again. But a query or a float mask that no op made may be a buffer, which the
 * user is free to refill before then. */
static bool needs_own_copy(inputs in, int i) {
    return (i == QUERY_INPUT || (i == MASK_INPUT && i < in.count && is_float(dtype_of(in.at[i])))) &&
           !in.at[i]->owner->node && will_record(in.at[i]->handle.ctx, in);
}

/* An axis along which an untracked tensor repeats is not copied out. */
static tensor *own_copy(tensor *t) {
    tpn_context *ctx = t->handle.ctx;
    tpn_tensor once = t->handle;
    for (int axis = 0; axis < rank_of(t) && !is_tracked(t); axis++)
        if (layout_of(t)->stride[axis] == 0) once = tpn_slice(once, axis, 0, 1, 1);
    return operand(ctx, tpn_expand(tpn_clone(once), shape_of(layout_of(t))));
}

/* A command has no empty axis. Sums over no width are zeros of width 1, which give the same scores. */
static tpn_tensor attend_to_copies(tpn_context *ctx, inputs in, const tpn_attention_options *o) {
    composite parent = begin_composite(ctx, attention, in);
    tensor *t[] = {in.at[QUERY_INPUT], in.at[KEY_INPUT], in.at[VALUE_INPUT], NULL};
    for (int i = 0; i < in.count; i++) {
        t[i] = needs_own_copy(in, i) ? own_copy(in.at[i]) : in.at[i];
        if (i <= KEY_INPUT && dim_from_end(in.at[i], 1) == 0)
            t[i] = operand(ctx, tpn_sum(in.at[i]->handle, kept_axes(1U << (rank_of(in.at[i]) - 1))));
    }
    return tpn_end_composite(&parent, attend(ctx, (inputs){in.count, t}, o));
}

static bool check_operands(inputs in) {
    const tensor *query = in.at[QUERY_INPUT], *key = in.at[KEY_INPUT], *value = in.at[VALUE_INPUT];
    tpn_context *ctx = query->handle.ctx;
    if (rank_of(query) < 2 || rank_of(key) < 2 || rank_of(value) < 2 ||
        dim_from_end(query, 1) != dim_from_end(key, 1) || dim_from_end(key, 2) != dim_from_end(value, 2))
        return tpn_fail(ctx, TPN_ERROR_SHAPE,
                        "the query, key and value are %s, %s and %s, not [..,queries,width], [..,keys,width] "
                        "and [..,keys,out]",
                        SHAPE_TEXT(layout_of(query)), SHAPE_TEXT(layout_of(key)),
                        SHAPE_TEXT(layout_of(value)));
    if (!tpn_check_float(ctx, dtype_of(query))) return false;
    for (int i = KEY_INPUT; i < in.count; i++) {
        bool may_differ = i == MASK_INPUT ? dtype_of(in.at[i]) == TPN_BOOL
                                          : dtype_of(query) == TPN_F32 && is_16_bit(in.at[i]);
        if (!may_differ && !tpn_check_same_dtype(query, in.at[i])) return false;
    }
    return true;
}

static bool check_attention_options(tpn_context *ctx, const tpn_attention_options *o) {
    if (!isfinite(o->scale))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the scale must be finite, not %g", o->scale);
    if (!(o->dropout >= 0 && o->dropout <= 1))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the dropout probability must be from 0 to 1, not %g",
                        o->dropout);
    return o->causal || o->query_offset == 0 ||
           tpn_fail(ctx, TPN_ERROR_ARGUMENT, "a query_offset moves the causal mask, so set causal too");
}

tpn_tensor tpn_attention(tpn_tensor query, tpn_tensor key, tpn_tensor value,
                         const tpn_attention_options *options) {
    tpn_attention_options o = options ? *options : (tpn_attention_options){0};
    tensor *t[ATTENTION_INPUTS];
    inputs in = {is_none(o.mask) ? MASK_INPUT : ATTENTION_INPUTS, t};
    tpn_context *ctx = enter_all("attention", in.count, (tpn_tensor[]){query, key, value, o.mask}, t);
    if (ctx->status || !check_operands(in) || !check_attention_options(ctx, &o)) return failed(ctx);
    bool as_given = dim_from_end(t[QUERY_INPUT], 1) > 0 && !needs_own_copy(in, QUERY_INPUT) &&
                    !needs_own_copy(in, MASK_INPUT);
    return (as_given ? attend : attend_to_copies)(ctx, in, &o);
}
