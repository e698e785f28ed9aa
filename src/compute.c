#include "src/compute.h"

tensor *tpn_constant(tpn_context *ctx, tpn_dtype dtype, double value) {
    void *data = ctx->status ? NULL : allocate(ctx, &ctx->scoped.host, sizeof(double));
    if (!data) return NULL;
    dtype = compute_type(dtype);
    if (dtype == TPN_F32) *(float *)data = (float)value;
    if (dtype == TPN_F64) *(double *)data = value;
    if (dtype == TPN_I64) *(int64_t *)data = saturate(value, INT64_MIN, INT64_MAX);
    return tpn_new_header(ctx, &ctx->scoped, (view){data, tpn_scalar_layout(), dtype, IMMEDIATE, NULL});
}

tensor *tpn_positions(const tensor *x, int axis) {
    tpn_context *ctx = x->handle.ctx;
    const layout *l = tpn_new_layout(ctx, tpn_reduced_shape(layout_of(x), ~(1U << axis), true));
    return tpn_new_header(ctx, &ctx->scoped, (view){NULL, l, TPN_I64, POSITIONS, NULL});
}

static inline const layout *common_shape(tpn_context *ctx, inputs in) {
    if (ctx->status) return NULL;
    const layout *shape = layout_of(in.at[0]);
    for (int i = 1; i < in.count && shape; i++) {
        const layout *other = layout_of(in.at[i]);
        if (other != shape && (other->count != 1 || other->rank > shape->rank))
            shape = tpn_broadcast(ctx, shape, other);
    }
    return shape;
}

/* Sets only the fields that every command has, and does not zero the rest. Gain: 1.3x on one-element ops. */
static inline void prepare(command *c, command_kind kind, int code, tpn_dtype compute, const tensor *out,
                           inputs in) {
    c->kind = kind;
    c->code = code;
    c->compute = compute_type(compute);
    c->guarded = false;
    c->out = &out->view;
    c->second_out = c->workspace = NULL;
    c->inputs = in.count;
    for (int i = 0; i < in.count; i++)
        c->in[i] = &in.at[i]->view;
}

static inline tensor *map(tpn_context *ctx, tensor *out, formula f, tpn_dtype compute, inputs in,
                          bool guarded) {
    if (ctx->status) return NULL;

    command c;
    prepare(&c, COMMAND_MAP, (int)f, compute, out, in);
    c.guarded = guarded;
    if (count_of(out) > 0) issue(ctx, &c, in);
    return out;
}

tensor *tpn_map_into(tpn_context *ctx, tensor *out, formula f, tpn_dtype compute, inputs in) {
    return map(ctx, out, f, compute, in, false);
}

void tpn_map_over(tpn_context *ctx, tensor *out, formula f, tpn_dtype compute, inputs in) {
    if (map(ctx, out, f, compute, in, true)) mark_written(ctx, out);
}

tensor *tpn_map(tpn_context *ctx, tpn_dtype dtype, formula f, tpn_dtype compute, inputs in) {
    return map(ctx, new_tensor(ctx, dtype, common_shape(ctx, in)), f, compute, in, false);
}

tensor *tpn_convert(tpn_context *ctx, tensor *x, tpn_dtype dtype) {
    if (ctx->status) return NULL;
    /* Any type that holds x exactly will do, and float is the quickest way from bytes. Gain: 5x on pixels. */
    tpn_dtype through = element_size(dtype_of(x)) == 1 && is_float(dtype) ? TPN_F32 : dtype_of(x);
    return tpn_map(ctx, dtype, FORMULA_copy, through, INPUTS(x));
}

tensor *tpn_filled(tpn_context *ctx, region *r, tpn_dtype dtype, const layout *shape, double value) {
    tpn_dtype compute = dtype == TPN_F32 ? TPN_F32 : TPN_F64;
    return tpn_map_into(ctx, tpn_new_in(ctx, r, dtype, shape), FORMULA_copy, compute, INPUTS(NUMBER(value)));
}

reduced tpn_new_results(tpn_context *ctx, reducer r, const layout *shape) {
    tensor *value = new_tensor(ctx, r.dtype, shape);
    return (reduced){value,
                     has_second_output(combiner_of(r.code)) ? new_tensor(ctx, r.second_dtype, shape) : NULL};
}

static void reduce_chunks(tpn_context *ctx, reducer r, const layout *space, inputs in, reduced out) {
    if (ctx->status) return;
    command c;
    prepare(&c, COMMAND_REDUCE, (int)r.code, r.compute, out.value, in);
    c.reduce.space = space;
    c.reduce.axes = r.axes;
    c.second_out = out.second ? &out.second->view : NULL;
    issue(ctx, &c, in);
}

/* A backend reduces chunk by chunk. The chunks' results are then reduced the same way, until one is left. */
static void reduce(tpn_context *ctx, reduced result, reducer r, const layout *space, inputs in) {
    if (ctx->status || count_of(result.value) == 0) return;
    int64_t length = tpn_count_along(space, r.axes);
    if (length <= CHUNK) {
        reduce_chunks(ctx, r, space, in, result);
        return;
    }

    region_mark mark = region_position(&ctx->scoped);
    tpn_dtype total = is_float(r.compute) ? TPN_F64 : TPN_I64;
    reducer merge = {merging(combiner_of(r.code)), total, total, total, 1U << 0};
    tensor *partials[2];
    while (length > CHUNK && !ctx->status) {
        length = (length + CHUNK - 1) / CHUNK;
        const layout *shape = tpn_new_layout(ctx, TPN_SHAPE(length, count_of(result.value)));
        reduced level = tpn_new_results(ctx, merge, shape);
        reduce_chunks(ctx, r, space, in, level);
        partials[0] = level.value;
        partials[1] = level.second;
        in = (inputs){level.second ? 2 : 1, partials};
        space = shape;
        r = merge;
    }
    reduce_chunks(ctx, r, space, in, result);
    tpn_rewind(ctx, &ctx->scoped, mark);
}

void tpn_reduce_into(tpn_context *ctx, reduced result, reducer r, inputs in) {
    reduce(ctx, result, r, common_shape(ctx, in), in);
}

reduced tpn_reduce(tpn_context *ctx, reducer r, inputs in) {
    const layout *space = common_shape(ctx, in);
    if (!space) return (reduced){0};
    reduced result = tpn_new_results(ctx, r, tpn_new_layout(ctx, tpn_reduced_shape(space, r.axes, true)));
    reduce(ctx, result, r, space, in);
    return result;
}

tensor *tpn_drop_axes(tpn_context *ctx, tensor *t, unsigned axes, bool keep) {
    if (ctx->status) return NULL;
    const layout *l = keep ? layout_of(t) : tpn_new_layout(ctx, tpn_reduced_shape(layout_of(t), axes, false));
    if (!l) return NULL;
    t->view.layout = l;
    return t;
}
