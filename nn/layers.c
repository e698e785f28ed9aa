/* Layers: the parameters of an op, named and initialised as PyTorch does. */
#include "tapeline/layers.h"
#include "nn/params.h"

static tpn_tensor uniform_param(tpn_params *params, const char *prefix, const char *suffix, tpn_dtype dtype,
                                tpn_shape shape, double bound) {
    const char *name = tpn_join_names(params->ctx, prefix, suffix);
    tpn_tensor unit = tpn_rand(params->ctx, is_float(dtype) ? compute_type(dtype) : dtype, shape);
    return tpn_param(params, name, tpn_cast(tpn_mul_scalar(tpn_add_scalar(unit, -0.5), 2 * bound), dtype));
}

/* A weight, and a bias for each index of its first axis, within 1 / sqrt(fan_in) of zero. Both or neither. */
static tpn_layer uniform_layer(const char *call, tpn_params *params, const char *name, tpn_shape shape,
                               double fan_in, const tpn_layer_options *options) {
    tpn_context *ctx = context_of(params);
    if (!begin_call(ctx, call)) return (tpn_layer){failed(ctx), failed(ctx)};
    tpn_layer_options o = options ? *options : (tpn_layer_options){0};
    int before = params->count;
    double bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    tpn_scope scope = tpn_begin(ctx);
    tpn_layer layer = {uniform_param(params, name, "weight", o.dtype, shape, bound), TPN_NONE};
    if (!o.no_bias) layer.bias = uniform_param(params, name, "bias", o.dtype, TPN_SHAPE(shape.dim[0]), bound);
    tpn_end(scope);
    if (!ctx->status) return layer;
    params->count = before;
    return (tpn_layer){finish(failed(ctx), call), failed(ctx)};
}

tpn_layer tpn_linear_layer(tpn_params *params, const char *name, int64_t in, int64_t out,
                           const tpn_layer_options *options) {
    return uniform_layer("linear_layer", params, name, TPN_SHAPE(out, in), (double)in, options);
}
