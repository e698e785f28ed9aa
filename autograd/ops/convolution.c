/* A convolution is a matrix product for each sample: filters^T [out, depth] x windows [depth, outputs], where
 * a group of channels counts as a sample of its own. The windows are never kept, so the gradient runs im2col
 * again. The filters come transposed so that their gradient has to transpose only g, and not the windows. */
#include "autograd/ops/windows.h"

/* ---- The product. Its inputs are the planes, the filters of each sample, and perhaps their biases. ---- */

static sub_batch sub_batches_for(const tensor *filters, const window_spec *spec) {
    return tpn_sub_batches(filters->handle.ctx, dtype_of(filters), dim_of(filters, 0), dim_of(filters, 1),
                           spec);
}

/* The planes get col2im(filters g), and the filters windows g^T. */
static tpn_tensor gradient_by_sub_batches(const request *r) {
    const window_spec *spec = r->args;
    tpn_context *ctx = r->ctx;
    tensor *answer = new_tensor(ctx, dtype_of(r->g), layout_of(r->in[r->input]));
    for (sub_batch b = sub_batches_for(r->in[1], spec); tpn_next_sub_batch(&b);) {
        local_view p[3];
        tensor *g = tpn_sub_batch_of(&p[0], &b, r->g), *out = tpn_sub_batch_of(&p[1], &b, answer);
        if (r->input == 0) {
            tensor *filters = tpn_sub_batch_of(&p[2], &b, r->in[1]);
            tpn_matmul_into(ctx, &b.windows.tensor, INPUTS(filters, g), (matmul_form){.strong_zero = true});
            tpn_col2im_into(ctx, out, &b.windows.tensor, spec);
        } else {
            tpn_matmul_into(ctx, out, INPUTS(tpn_im2col_sub_batch(&b, r->in[0], spec), g),
                            (matmul_form){.transpose_b = true, .strong_zero = true});
        }
    }
    return handle_of(ctx, answer);
}

/* The same as ops. */
static tpn_tensor recorded_gradient(const request *r) {
    window_spec spec = *(const window_spec *)r->args;
    const tensor *planes = r->in[0], *filters = r->in[1];
    tpn_tensor g = r->g->handle;
    if (r->input == 0) {
        tpn_tensor windows = tpn_chain_matmul(filters->handle, g);
        tpn_shape by_plane = TPN_SHAPE(dim_of(planes, 0), spec.down.taps * spec.across.taps, dim_of(r->g, 2));
        return tpn_col2im(tpn_reshape(windows, by_plane), spec);
    }
    tpn_shape by_sample = TPN_SHAPE(dim_of(filters, 0), dim_of(filters, 1), dim_of(r->g, 2));
    return tpn_chain_matmul(tpn_reshape(tpn_im2col(planes->handle, spec), by_sample), tpn_transpose(g, 1, 2));
}

static tpn_tensor windows_gradient(const request *r) {
    if (r->input == 2) return r->g->handle;
    return r->ctx->recording ? recorded_gradient(r) : gradient_by_sub_batches(r);
}

static tpn_tensor times_windows(tpn_context *ctx, inputs in, window_spec spec) {
    static const op product = {"conv", windows_gradient, SAVES_INPUTS,
                               .gradient_text = "col2im($2 @ g); the windows of $1 @ g^T; g"};
    if (ctx->status) return failed(ctx);
    const tensor *filters = in.at[1];
    tpn_shape shape =
        TPN_SHAPE(dim_of(filters, 0), dim_of(filters, 2), spec.down.outputs * spec.across.outputs);
    tensor *out = new_tensor(ctx, dtype_of(filters), tpn_new_layout(ctx, shape));
    for (sub_batch b = sub_batches_for(filters, &spec); tpn_next_sub_batch(&b);) {
        local_view p[3];
        tensor *factors[3] = {tpn_sub_batch_of(&p[0], &b, filters),
                              tpn_im2col_sub_batch(&b, in.at[0], &spec)};
        if (in.count == 3) factors[2] = tpn_sub_batch_of(&p[1], &b, in.at[2]);
        tpn_matmul_into(ctx, tpn_sub_batch_of(&p[2], &b, out), (inputs){in.count, factors},
                        (matmul_form){.transpose_a = true});
    }
    return record_with(ctx, &product, out, in, &spec, sizeof spec);
}

/* ---- What is asked for ---- */

static bool check_filters(const tensor *x, const tensor *weight, const tensor *bias, int64_t channels,
                          int64_t groups) {
    tpn_context *ctx = x->handle.ctx;
    if (!tpn_check_same_dtype(x, weight) || (bias && !tpn_check_same_dtype(x, bias))) return false;
    if (groups < 1)
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "groups must be positive, not %lld", (long long)groups);
    if (channels % groups || channels / groups != dim_of(weight, 1) || dim_of(weight, 0) % groups)
        return tpn_fail(ctx, TPN_ERROR_SHAPE,
                        "the weight %s does not fit the %lld channels of x %s in %lld group%s",
                        SHAPE_TEXT(layout_of(weight)), (long long)channels, SHAPE_TEXT(layout_of(x)),
                        (long long)groups, groups == 1 ? "" : "s");
    return !bias || (rank_of(bias) == 1 && dim_of(bias, 0) == dim_of(weight, 0)) ||
           tpn_fail(ctx, TPN_ERROR_SHAPE, "the bias is %s, but the weight %s needs [%lld]",
                    SHAPE_TEXT(layout_of(bias)), SHAPE_TEXT(layout_of(weight)), (long long)dim_of(weight, 0));
}

/* A weight or bias as [groups, filters of a group, width]. */
static tpn_tensor by_group(const tensor *t, int64_t groups, int64_t width) {
    return tpn_reshape(upcast(t), TPN_SHAPE(groups, dim_of(t, 0) / groups, width));
}

/* From [groups, rows, columns] to [batch groups, rows, columns]. */
static tensor *for_each_sample(tpn_tensor t, int64_t batch) {
    int64_t groups = tpn_dim(t, 0), rows = tpn_dim(t, 1), columns = tpn_dim(t, 2);
    tpn_tensor repeated = tpn_expand(t, TPN_SHAPE(batch, groups, rows, columns));
    return operand(t.ctx, tpn_reshape(repeated, TPN_SHAPE(batch * groups, rows, columns)));
}

static tpn_tensor convolve(window_request q, tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    tensor *t[3] = {NULL, NULL, NULL};
    tpn_context *ctx = enter_all(q.call, is_none(bias) ? 2 : 3, (tpn_tensor[]){x, weight, bias}, t);
    if (!ctx->status && rank_of(t[1]) != q.dimensions + 2)
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the weight is %s, not [out,channels,%s]", SHAPE_TEXT(layout_of(t[1])),
                 q.dimensions == 2 ? "height,width" : "length");
    if (ctx->status) return failed(ctx);
    q.height = dim_of(t[1], 2);
    q.width = dim_of(t[1], q.dimensions + 1);
    int64_t groups = q.options && q.options->groups ? q.options->groups : 1, filters = dim_of(t[1], 0);
    windowing w;
    if (!tpn_place_windows(t[0], &q, &w) || !check_filters(t[0], t[1], t[2], w.channels, groups))
        return failed(ctx);

    int64_t depth = tpn_count_along(layout_of(t[1]), ~1U);
    op conv = {q.call, .gradient_text =
                           "g * $2, added up over the windows; g * the windows of $1, added up; g, added up"};
    composite parent = begin_composite(ctx, conv, (inputs){3, t});
    tensor *in[3] = {operand(ctx, tpn_as_planes(t[0], &w))};
    in[1] = for_each_sample(tpn_transpose(by_group(t[1], groups, depth), 1, 2), w.batch);
    if (t[2]) in[2] = for_each_sample(by_group(t[2], groups, 1), w.batch);
    tpn_tensor y = times_windows(ctx, (inputs){t[2] ? 3 : 2, in}, w.spec);
    w.result.dim[w.result.rank - q.dimensions - 1] = filters;
    return tpn_end_composite(&parent, tpn_cast(tpn_reshape(y, w.result), dtype_of(t[0])));
}

tpn_tensor tpn_conv1d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias, const tpn_window_options *options) {
    return convolve((window_request){"conv1d", 1, .options = options}, x, weight, bias);
}

tpn_tensor tpn_conv2d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias, const tpn_window_options *options) {
    return convolve((window_request){"conv2d", 2, .options = options}, x, weight, bias);
}
