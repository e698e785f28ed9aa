/* The parameters of each layer, named and initialised as PyTorch does. */
#include "tapeline/layers.h"
#include "nn/params.h"
#include "src/random.h"
#include "tapeline/ops.h"

/* A layer that is being added. */
typedef struct {
    tpn_context *ctx;
    tpn_params *params;
    const char *call, *name;
    tpn_layer_options options;
    bool begun;
    int params_before, buffers_before;
    tpn_scope scope; /* of the names and initial values, which the parameters copy */
} layer_builder;

static layer_builder begin_layer(const char *call, tpn_params *params, const char *name,
                                 const tpn_layer_options *options) {
    layer_builder b = {.ctx = context_of(params), .params = params, .call = call, .name = name};
    if (options) b.options = *options;
    b.begun = begin_call(b.ctx, call);
    if (!b.begun) return b;
    b.params_before = params->count;
    b.buffers_before = tpn_params_count(params->buffers);
    b.scope = tpn_begin(b.ctx);
    tpn_check_float(b.ctx, b.options.dtype);
    return b;
}

/* After a failure, takes back what was added and returns false. */
static bool end_layer(const layer_builder *b) {
    if (!b->begun) return false;
    tpn_end(b->scope);
    if (!b->ctx->status) return true;
    tpn_truncate_params(b->params, b->params_before);
    tpn_truncate_params(b->params->buffers, b->buffers_before);
    tpn_blame(b->ctx, b->call);
    return false;
}

static tpn_layer ended(const layer_builder *b, tpn_layer layer) {
    return end_layer(b) ? layer : (tpn_layer){failed(b->ctx), failed(b->ctx)};
}

/* The tensor that an opened set has for the layer, or NULL if the layer is to make it. */
static tensor *from_file(const layer_builder *b, const char *suffix, tpn_shape shape, param_role role) {
    const char *name = b->begun && b->params->take ? tpn_join_names(b->ctx, b->name, suffix) : NULL;
    return name ? b->params->take(b->params, name, shape, role) : NULL;
}

static tpn_tensor add_tensor(const layer_builder *b, const char *suffix, tpn_tensor initial,
                             param_role role) {
    const tensor *t = from_file(b, suffix, tpn_shape_of(initial), role);
    if (t) return t->handle;
    return (role == AS_PARAMETER ? tpn_param : tpn_buffer)(b->params, tpn_join_names(b->ctx, b->name, suffix),
                                                           initial);
}

/* To drop a bias that was trained would give wrong results without a word. */
static tpn_tensor no_bias(const layer_builder *b, const char *suffix) {
    const char *name = b->begun && b->params->take ? tpn_join_names(b->ctx, b->name, suffix) : NULL;
    if (name && tpn_find_param(b->params, name) >= 0)
        tpn_fail(b->ctx, TPN_ERROR_FORMAT, "the model's file has \"%.80s\", but the layer has no bias", name);
    return TPN_NONE;
}

static tpn_tensor filled(const layer_builder *b, int64_t size, double value) {
    return tpn_full(b->ctx, b->options.dtype, TPN_SHAPE(size), value);
}

/* A parameter that is then filled where it lies, so that its values never need a second place. */
static tensor *add_blank(const layer_builder *b, const char *suffix, tpn_shape shape) {
    tpn_tensor zeros = tpn_expand(tpn_scalar(b->ctx, b->options.dtype, 0), shape);
    return operand(b->ctx, tpn_param(b->params, tpn_join_names(b->ctx, b->name, suffix), zeros));
}

/* Within 1 / sqrt(fan_in) of zero. */
static tpn_tensor add_uniform(const layer_builder *b, const char *suffix, tpn_shape shape, double fan_in) {
    tpn_context *ctx = b->ctx;
    tensor *t = from_file(b, suffix, shape, AS_PARAMETER);
    if (t) return t->handle;
    t = add_blank(b, suffix, shape);
    if (!t) return failed(ctx);
    double bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    tensor *unit = tpn_fill_uniform(ctx, is_16_bit(t) ? new_tensor(ctx, TPN_F32, layout_of(t)) : t);
    tpn_map_into(ctx, unit, FORMULA_add, dtype_of(t), INPUTS(unit, NUMBER(-0.5)));
    return handle_of(ctx, tpn_map_into(ctx, t, FORMULA_mul, dtype_of(t), INPUTS(unit, NUMBER(2 * bound))));
}

static tpn_tensor add_uniform_bias(const layer_builder *b, const char *suffix, int64_t size, double fan_in) {
    return b->options.no_bias ? no_bias(b, suffix) : add_uniform(b, suffix, TPN_SHAPE(size), fan_in);
}

/* A weight of that shape, and a bias [out]. */
static tpn_layer add_filters(const layer_builder *b, tpn_shape shape, int64_t out) {
    double fan_in = 1;
    for (int axis = 1; axis < shape.rank; axis++)
        fan_in *= (double)shape.dim[axis];
    tpn_tensor weight = add_uniform(b, "weight", shape, fan_in);
    return (tpn_layer){weight, add_uniform_bias(b, "bias", out, fan_in)};
}

static tpn_layer add_scale_and_shift(const layer_builder *b, int64_t size) {
    tpn_tensor weight = add_tensor(b, "weight", filled(b, size, 1), AS_PARAMETER);
    return (tpn_layer){weight, b->options.no_bias ? no_bias(b, "bias")
                                                  : add_tensor(b, "bias", filled(b, size, 0), AS_PARAMETER)};
}

static tpn_tensor add_one(const char *call, tpn_params *params, const char *name, tpn_tensor initial,
                          param_role role) {
    layer_builder b = begin_layer(call, params, "", NULL);
    if (b.begun && !name) tpn_fail(b.ctx, TPN_ERROR_ARGUMENT, "the name is NULL");
    tpn_tensor added = failed(b.ctx);
    if (b.begun && name && operand(b.ctx, initial)) added = add_tensor(&b, name, initial, role);
    return end_layer(&b) ? added : failed(b.ctx);
}

tpn_tensor tpn_layer_param(tpn_params *params, const char *name, tpn_tensor initial) {
    return add_one("layer_param", params, name, initial, AS_PARAMETER);
}

tpn_tensor tpn_layer_buffer(tpn_params *params, const char *name, tpn_tensor initial) {
    return add_one("layer_buffer", params, name, initial, AS_BUFFER);
}

tpn_layer tpn_linear_layer(tpn_params *params, const char *name, int64_t in, int64_t out,
                           const tpn_layer_options *options) {
    layer_builder b = begin_layer("linear_layer", params, name, options);
    return ended(&b, add_filters(&b, TPN_SHAPE(out, in), out));
}

/* `shape` is [out, in, ..], or [in, out, ..] if it is transposed, before the groups divide it. */
static tpn_layer add_convolution(const layer_builder *b, tpn_shape shape, bool transposed) {
    int64_t groups = b->options.groups ? b->options.groups : 1, in = shape.dim[!transposed],
            out = shape.dim[transposed];
    if (groups < 0 || in % groups || out % groups)
        tpn_fail(b->ctx, TPN_ERROR_ARGUMENT, "%lld groups cannot share %lld channels in and %lld out",
                 (long long)groups, (long long)in, (long long)out);
    else
        shape.dim[1] /= groups;
    return ended(b, add_filters(b, shape, out));
}

tpn_layer tpn_conv1d_layer(tpn_params *params, const char *name, int64_t in, int64_t out, int64_t length,
                           const tpn_layer_options *options) {
    layer_builder b = begin_layer("conv1d_layer", params, name, options);
    return add_convolution(&b, TPN_SHAPE(out, in, length), false);
}

tpn_layer tpn_conv2d_layer(tpn_params *params, const char *name, int64_t in, int64_t out, int64_t height,
                           int64_t width, const tpn_layer_options *options) {
    layer_builder b = begin_layer("conv2d_layer", params, name, options);
    return add_convolution(&b, TPN_SHAPE(out, in, height, width), false);
}

tpn_layer tpn_conv_transpose1d_layer(tpn_params *params, const char *name, int64_t in, int64_t out,
                                     int64_t length, const tpn_layer_options *options) {
    layer_builder b = begin_layer("conv_transpose1d_layer", params, name, options);
    return add_convolution(&b, TPN_SHAPE(in, out, length), true);
}

tpn_layer tpn_conv_transpose2d_layer(tpn_params *params, const char *name, int64_t in, int64_t out,
                                     int64_t height, int64_t width, const tpn_layer_options *options) {
    layer_builder b = begin_layer("conv_transpose2d_layer", params, name, options);
    return add_convolution(&b, TPN_SHAPE(in, out, height, width), true);
}

tpn_layer tpn_layer_norm_layer(tpn_params *params, const char *name, int64_t size,
                               const tpn_layer_options *options) {
    layer_builder b = begin_layer("layer_norm_layer", params, name, options);
    return ended(&b, add_scale_and_shift(&b, size));
}

tpn_layer tpn_rms_norm_layer(tpn_params *params, const char *name, int64_t size,
                             const tpn_layer_options *options) {
    layer_builder b = begin_layer("rms_norm_layer", params, name, options);
    b.options.no_bias = true;
    return ended(&b, add_scale_and_shift(&b, size));
}

tpn_layer tpn_group_norm_layer(tpn_params *params, const char *name, int64_t channels,
                               const tpn_layer_options *options) {
    layer_builder b = begin_layer("group_norm_layer", params, name, options);
    return ended(&b, add_scale_and_shift(&b, channels));
}

tpn_layer tpn_embedding_layer(tpn_params *params, const char *name, int64_t count, int64_t width,
                              const tpn_layer_options *options) {
    layer_builder b = begin_layer("embedding_layer", params, name, options);
    tensor *weight = from_file(&b, "weight", TPN_SHAPE(count, width), AS_PARAMETER);
    if (!weight) weight = tpn_fill_normal(b.ctx, add_blank(&b, "weight", TPN_SHAPE(count, width)));
    return ended(&b, (tpn_layer){handle_of(b.ctx, weight), TPN_NONE});
}

tpn_batch_norm_state tpn_batch_norm_layer(tpn_params *params, const char *name, int64_t channels,
                                          const tpn_layer_options *options) {
    layer_builder b = begin_layer("batch_norm_layer", params, name, options);
    tpn_layer affine = add_scale_and_shift(&b, channels);
    tpn_batch_norm_state state = {.weight = affine.weight, .bias = affine.bias};
    state.running_mean = add_tensor(&b, "running_mean", filled(&b, channels, 0), AS_BUFFER);
    state.running_var = add_tensor(&b, "running_var", filled(&b, channels, 1), AS_BUFFER);
    /* Files from older versions of PyTorch have no count. */
    state.num_batches_tracked =
        add_tensor(&b, "num_batches_tracked", tpn_scalar(b.ctx, TPN_I64, 0), AS_OPTIONAL_BUFFER);
    tpn_tensor none = failed(b.ctx);
    return end_layer(&b) ? state : (tpn_batch_norm_state){none, none, none, none, none};
}

/* ---- Recurrent cells ---- */

enum { GRU_GATES = 3, LSTM_GATES = 4 };

/* Which cell of an nn.GRU or an nn.LSTM. */
typedef struct {
    int index;
    bool reverse;
} cell_place;

typedef struct {
    char text[sizeof "weight_ih_l-2147483648_reverse"];
} cell_name;

/* A cell that stands alone has no place. */
static cell_name name_in_place(const char *stem, const cell_place *place) {
    cell_name name;
    if (place)
        snprintf(name.text, sizeof name.text, "%s_l%d%s", stem, place->index,
                 place->reverse ? "_reverse" : "");
    else
        snprintf(name.text, sizeof name.text, "%s", stem);
    return name;
}

static tpn_gru_cell_weights add_cell(const layer_builder *b, int gates, int64_t in, int64_t size,
                                     const cell_place *place) {
    if (place && place->index < 0)
        tpn_fail(b->ctx, TPN_ERROR_ARGUMENT, "the layer's index must be 0 or more, not %d", place->index);
    int64_t rows = tpn_new_layout(b->ctx, TPN_SHAPE(size, in)) ? gates * size : 0;
    tpn_gru_cell_weights w;
    w.weight_ih = add_uniform(b, name_in_place("weight_ih", place).text, TPN_SHAPE(rows, in), (double)size);
    w.weight_hh = add_uniform(b, name_in_place("weight_hh", place).text, TPN_SHAPE(rows, size), (double)size);
    w.bias_ih = add_uniform_bias(b, name_in_place("bias_ih", place).text, rows, (double)size);
    w.bias_hh = add_uniform_bias(b, name_in_place("bias_hh", place).text, rows, (double)size);
    tpn_tensor none = failed(b->ctx);
    return end_layer(b) ? w : (tpn_gru_cell_weights){none, none, none, none};
}

static tpn_lstm_cell_weights add_lstm_cell(const layer_builder *b, int64_t in, int64_t size,
                                           const cell_place *place) {
    tpn_gru_cell_weights w = add_cell(b, LSTM_GATES, in, size, place);
    return (tpn_lstm_cell_weights){w.weight_ih, w.weight_hh, w.bias_ih, w.bias_hh};
}

tpn_gru_cell_weights tpn_gru_cell_layer(tpn_params *params, const char *name, int64_t in, int64_t size,
                                        const tpn_layer_options *options) {
    layer_builder b = begin_layer("gru_cell_layer", params, name, options);
    return add_cell(&b, GRU_GATES, in, size, NULL);
}

tpn_gru_cell_weights tpn_gru_layer(tpn_params *params, const char *name, int64_t in, int64_t size, int index,
                                   bool reverse, const tpn_layer_options *options) {
    layer_builder b = begin_layer("gru_layer", params, name, options);
    return add_cell(&b, GRU_GATES, in, size, &(cell_place){index, reverse});
}

tpn_lstm_cell_weights tpn_lstm_cell_layer(tpn_params *params, const char *name, int64_t in, int64_t size,
                                          const tpn_layer_options *options) {
    layer_builder b = begin_layer("lstm_cell_layer", params, name, options);
    return add_lstm_cell(&b, in, size, NULL);
}

tpn_lstm_cell_weights tpn_lstm_layer(tpn_params *params, const char *name, int64_t in, int64_t size,
                                     int index, bool reverse, const tpn_layer_options *options) {
    layer_builder b = begin_layer("lstm_layer", params, name, options);
    return add_lstm_cell(&b, in, size, &(cell_place){index, reverse});
}
