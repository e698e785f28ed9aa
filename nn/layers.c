/* The parameters of each layer, named and initialised as PyTorch does. */
#include "tapeline/layers.h"
#include "nn/params.h"

/* A layer that is being added. */
typedef struct {
    tpn_context *ctx;
    tpn_params *params;
    const char *call, *name;
    tpn_layer_options options;
    bool begun;
    int params_before, buffers_before;
    tpn_scope scope; /* of the names and initial values, which the parameters copy */
} draft;

static draft begin_layer(const char *call, tpn_params *params, const char *name,
                         const tpn_layer_options *options) {
    draft d = {.ctx = context_of(params), .params = params, .call = call, .name = name};
    if (options) d.options = *options;
    d.begun = begin_call(d.ctx, call);
    if (!d.begun) return d;
    d.params_before = params->count;
    d.buffers_before = tpn_params_count(params->buffers);
    d.scope = tpn_begin(d.ctx);
    tpn_check_float(d.ctx, d.options.dtype);
    return d;
}

/* After a failure, takes back what was added and returns false. */
static bool end_layer(const draft *d) {
    if (!d->begun) return false;
    tpn_end(d->scope);
    if (!d->ctx->status) return true;
    d->params->count = d->params_before;
    if (d->params->buffers) d->params->buffers->count = d->buffers_before;
    tpn_blame(d->ctx, d->call);
    return false;
}

static tpn_layer ended(const draft *d, tpn_layer layer) {
    return end_layer(d) ? layer : (tpn_layer){failed(d->ctx), failed(d->ctx)};
}

static tpn_tensor add_param(const draft *d, const char *suffix, tpn_tensor initial) {
    return tpn_param(d->params, tpn_join_names(d->ctx, d->name, suffix), initial);
}

static tpn_tensor add_buffer(const draft *d, const char *suffix, tpn_tensor initial) {
    return tpn_buffer(d->params, tpn_join_names(d->ctx, d->name, suffix), initial);
}

static tpn_tensor filled(const draft *d, int64_t size, double value) {
    return tpn_full(d->ctx, d->options.dtype, TPN_SHAPE(size), value);
}

/* Within 1 / sqrt(fan_in) of zero. */
static tpn_tensor uniform(const draft *d, tpn_shape shape, double fan_in) {
    double bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    tpn_tensor unit = tpn_rand(d->ctx, compute_type(d->options.dtype), shape);
    return tpn_cast(tpn_mul_scalar(tpn_add_scalar(unit, -0.5), 2 * bound), d->options.dtype);
}

static tpn_tensor add_uniform_bias(const draft *d, const char *suffix, int64_t size, double fan_in) {
    return d->options.no_bias ? TPN_NONE : add_param(d, suffix, uniform(d, TPN_SHAPE(size), fan_in));
}

/* A weight [out, ..], and a bias [out]. */
static tpn_layer add_filters(const draft *d, tpn_shape shape) {
    double fan_in = 1;
    for (int axis = 1; axis < shape.rank; axis++)
        fan_in *= (double)shape.dim[axis];
    tpn_tensor weight = add_param(d, "weight", uniform(d, shape, fan_in));
    return (tpn_layer){weight, add_uniform_bias(d, "bias", shape.dim[0], fan_in)};
}

static tpn_layer add_scale_and_shift(const draft *d, int64_t size) {
    tpn_tensor weight = add_param(d, "weight", filled(d, size, 1));
    return (tpn_layer){weight, d->options.no_bias ? TPN_NONE : add_param(d, "bias", filled(d, size, 0))};
}

tpn_layer tpn_linear_layer(tpn_params *params, const char *name, int64_t in, int64_t out,
                           const tpn_layer_options *options) {
    draft d = begin_layer("linear_layer", params, name, options);
    return ended(&d, add_filters(&d, TPN_SHAPE(out, in)));
}

/* `shape` is [out, in, ..], before the groups divide it. */
static tpn_layer add_convolution(const draft *d, tpn_shape shape) {
    int64_t groups = d->options.groups ? d->options.groups : 1;
    if (groups < 0 || shape.dim[0] % groups || shape.dim[1] % groups)
        tpn_fail(d->ctx, TPN_ERROR_ARGUMENT, "%lld groups cannot share %lld channels in and %lld out",
                 (long long)groups, (long long)shape.dim[1], (long long)shape.dim[0]);
    else
        shape.dim[1] /= groups;
    return ended(d, add_filters(d, shape));
}

tpn_layer tpn_conv1d_layer(tpn_params *params, const char *name, int64_t in, int64_t out, int64_t length,
                           const tpn_layer_options *options) {
    draft d = begin_layer("conv1d_layer", params, name, options);
    return add_convolution(&d, TPN_SHAPE(out, in, length));
}

tpn_layer tpn_conv2d_layer(tpn_params *params, const char *name, int64_t in, int64_t out, int64_t height,
                           int64_t width, const tpn_layer_options *options) {
    draft d = begin_layer("conv2d_layer", params, name, options);
    return add_convolution(&d, TPN_SHAPE(out, in, height, width));
}

tpn_layer tpn_layer_norm_layer(tpn_params *params, const char *name, int64_t size,
                               const tpn_layer_options *options) {
    draft d = begin_layer("layer_norm_layer", params, name, options);
    return ended(&d, add_scale_and_shift(&d, size));
}

tpn_layer tpn_embedding_layer(tpn_params *params, const char *name, int64_t count, int64_t width,
                              const tpn_layer_options *options) {
    draft d = begin_layer("embedding_layer", params, name, options);
    tpn_tensor weight = add_param(&d, "weight", tpn_randn(d.ctx, d.options.dtype, TPN_SHAPE(count, width)));
    return ended(&d, (tpn_layer){weight, TPN_NONE});
}

tpn_batch_norm_state tpn_batch_norm_layer(tpn_params *params, const char *name, int64_t channels,
                                          const tpn_layer_options *options) {
    draft d = begin_layer("batch_norm_layer", params, name, options);
    tpn_layer affine = add_scale_and_shift(&d, channels);
    tpn_batch_norm_state state = {.weight = affine.weight, .bias = affine.bias};
    state.running_mean = add_buffer(&d, "running_mean", filled(&d, channels, 0));
    state.running_var = add_buffer(&d, "running_var", filled(&d, channels, 1));
    state.num_batches_tracked = add_buffer(&d, "num_batches_tracked", tpn_scalar(d.ctx, TPN_I64, 0));
    tpn_tensor none = failed(d.ctx);
    return end_layer(&d) ? state : (tpn_batch_norm_state){none, none, none, none, none};
}

tpn_gru_cell_weights tpn_gru_cell_layer(tpn_params *params, const char *name, int64_t in, int64_t size,
                                        const tpn_layer_options *options) {
    draft d = begin_layer("gru_cell_layer", params, name, options);
    int64_t rows = tpn_dense_layout(d.ctx, TPN_SHAPE(size, in)) ? 3 * size : 0;
    tpn_gru_cell_weights weights;
    weights.weight_ih = add_param(&d, "weight_ih", uniform(&d, TPN_SHAPE(rows, in), (double)size));
    weights.weight_hh = add_param(&d, "weight_hh", uniform(&d, TPN_SHAPE(rows, size), (double)size));
    weights.bias_ih = add_uniform_bias(&d, "bias_ih", rows, (double)size);
    weights.bias_hh = add_uniform_bias(&d, "bias_hh", rows, (double)size);
    tpn_tensor none = failed(d.ctx);
    return end_layer(&d) ? weights : (tpn_gru_cell_weights){none, none, none, none};
}
