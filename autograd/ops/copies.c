/* Copies: whole, in another dtype, or of several tensors into one. */
#include "autograd/ops/ops.h"

static const op clone_op = {"clone", tpn_pass_gradient, SAVES_NOTHING, .gradient_text = "g"};
static const op contiguous_op = {"contiguous", tpn_pass_gradient, SAVES_NOTHING, .gradient_text = "g"};
static const op cast_op = {"cast", tpn_pass_gradient, SAVES_NOTHING, .gradient_text = "g",
                           .elementwise = true};

static tpn_tensor copied(const op *o, tensor *x, tpn_dtype dtype) {
    return record(x->handle.ctx, o, tpn_convert(x->handle.ctx, x, dtype), INPUTS(x));
}

tpn_tensor tpn_clone(tpn_tensor x) {
    tensor *t = enter(x, "clone");
    return t ? copied(&clone_op, t, dtype_of(t)) : failed(x.ctx);
}

tpn_tensor tpn_contiguous(tpn_tensor x) {
    tensor *t = enter(x, "contiguous");
    if (!t) return failed(x.ctx);
    return layout_of(t)->contiguous ? x : copied(&contiguous_op, t, dtype_of(t));
}

tpn_tensor tpn_cast(tpn_tensor x, tpn_dtype dtype) {
    tensor *t = enter(x, "cast");
    if (!t || !tpn_check_dtype(x.ctx, dtype)) return failed(x.ctx);
    return dtype == dtype_of(t) ? x : copied(&cast_op, t, dtype);
}

typedef struct {
    int axis;
    bool stacked;          /* the parts lack the axis */
    const int64_t *starts; /* of each part along it, and then the end */
} join_args;

static tpn_tensor part_of(tpn_tensor joined, const join_args *args, int i) {
    if (args->stacked) return tpn_select(joined, args->axis, i);
    return tpn_slice(joined, args->axis, args->starts[i], args->starts[i + 1], 1);
}

static tpn_tensor join_gradient(const request *r) { return part_of(r->g->handle, r->args, r->input); }

/* The first input that has tangents answers for all. */
static tpn_tensor join_tangent(const request *r) {
    const join_args *args = r->args;
    int count = r->out->node->count;
    if (*r->cache) return TPN_NONE;
    tpn_tensor *parts = *r->cache = allocate(r->ctx, &r->ctx->scoped.host, (uint64_t)count * sizeof *parts);
    if (!parts) return failed(r->ctx);
    tpn_tensor zero = tpn_cast(constant_like(r->g->handle, 0), dtype_of(r->g));
    for (int i = 0; i < count; i++)
        parts[i] = r->tangents[i] ? r->tangents[i]->handle : tpn_expand(zero, tangent_shape(r, r->in[i]));
    return (args->stacked ? tpn_stack : tpn_concat)(count, parts, args->axis + 1);
}

static bool check_part(const tensor *first, const tensor *part, const join_args *args) {
    layout expected = *layout_of(first);
    if (!args->stacked && rank_of(part) == expected.rank) expected.dim[args->axis] = dim_of(part, args->axis);
    if (same_shape(&expected, layout_of(part))) return tpn_check_same_dtype(first, part);
    return tpn_fail(first->handle.ctx, TPN_ERROR_SHAPE, "%s and %s do not fit together along axis %d",
                    SHAPE_TEXT(layout_of(first)), SHAPE_TEXT(layout_of(part)), args->axis);
}

static tpn_tensor join(const op *o, int count, const tpn_tensor *parts, join_args args) {
    tpn_context *ctx = context_among(parts ? count : 0, parts);
    if (!begin_call(ctx, o->name)) return failed(ctx);
    tensor **t = allocate(ctx, &ctx->scoped.host, (uint64_t)count * sizeof(tensor *));
    int64_t *starts = allocate(ctx, &ctx->scoped.host, ((uint64_t)count + 1) * sizeof *starts);
    if (ctx->status || enter_all(o->name, count, parts, t)->status ||
        !tpn_check_axis(ctx, layout_of(t[0]), args.stacked, &args.axis))
        return failed(ctx);

    args.starts = starts;
    starts[0] = 0;
    for (int i = 0; i < count; i++) {
        if (!check_part(t[0], t[i], &args)) return failed(ctx);
        starts[i + 1] = least_i64(starts[i], INT64_MAX / 2) + (args.stacked ? 1 : dim_of(t[i], args.axis));
    }
    tpn_shape shape = shape_of(layout_of(t[0]));
    if (args.stacked) shape = tpn_insert_axis(shape, args.axis, count);
    if (!args.stacked) shape.dim[args.axis] = starts[count];
    tensor *out = new_tensor(ctx, dtype_of(t[0]), tpn_new_layout(ctx, shape));

    region_mark mark = region_position(&ctx->scoped);
    for (int i = 0; i < count && !ctx->status; i++) {
        tpn_map_into(ctx, operand(ctx, part_of(out->handle, &args, i)), FORMULA_copy, dtype_of(out),
                     INPUTS(t[i]));
        tpn_rewind(ctx, &ctx->scoped, mark);
    }
    return finish(record_with(ctx, o, out, (inputs){count, t}, &args, sizeof args), o->name);
}

tpn_tensor tpn_concat(int count, const tpn_tensor *parts, int axis) {
    static const op concat = {"concat", join_gradient, SAVES_NOTHING, .tangent = join_tangent,
                              .gradient_text = "its part of g"};
    return join(&concat, count, parts, (join_args){axis, false, NULL});
}

tpn_tensor tpn_stack(int count, const tpn_tensor *parts, int axis) {
    static const op stack = {"stack", join_gradient, SAVES_NOTHING, .tangent = join_tangent,
                             .gradient_text = "its part of g"};
    return join(&stack, count, parts, (join_args){axis, true, NULL});
}
