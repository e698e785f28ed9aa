/* Layers. A function that ends in _layer adds parameters with PyTorch's names, layouts and initial values:
 * all of them or, on failure, none. From a set that tpn_open_params made, it takes them instead. Keep its
 * result in a struct of your own, and pass it to the op. Options may be NULL, and in them zero means default.
 * In a gradient, g is the one that arrives at the result. */
#ifndef TAPELINE_LAYERS_H
#define TAPELINE_LAYERS_H

#include "nn.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    tpn_tensor weight, bias;
} tpn_layer;

typedef struct {
    tpn_dtype dtype;
    bool no_bias;   /* the layer's biases are TPN_NONE */
    int64_t groups; /* of a convolution's channels; default 1 */
} tpn_layer_options;

/* One parameter, or one buffer, for a layer of your own. They are tpn_param and tpn_buffer, but a set that
 * was opened gives the file's tensor, which must have the shape of `initial`. A buffer must have been opened
 * as one. */
TPN_API tpn_tensor tpn_layer_param(tpn_params *params, const char *name, tpn_tensor initial);
TPN_API tpn_tensor tpn_layer_buffer(tpn_params *params, const char *name, tpn_tensor initial);

/* For tpn_linear: NAME.weight [out, in] and NAME.bias [out], uniform within 1 / sqrt(in) of zero. */
TPN_API tpn_layer tpn_linear_layer(tpn_params *params, const char *name, int64_t in, int64_t out,
                                   const tpn_layer_options *options);

/* For tpn_conv1d and tpn_conv2d: NAME.weight [out, in / groups, length] or [out, in / groups, height, width]
 * and NAME.bias [out], uniform within 1 / sqrt(the size of one filter) of zero. */
TPN_API tpn_layer tpn_conv1d_layer(tpn_params *params, const char *name, int64_t in, int64_t out,
                                   int64_t length, const tpn_layer_options *options);
TPN_API tpn_layer tpn_conv2d_layer(tpn_params *params, const char *name, int64_t in, int64_t out,
                                   int64_t height, int64_t width, const tpn_layer_options *options);

/* For tpn_conv_transpose1d and tpn_conv_transpose2d: NAME.weight [in, out / groups, length] or [in, out /
 * groups, height, width] and NAME.bias [out], uniform within 1 / sqrt(the size of weight[0]) of zero. */
TPN_API tpn_layer tpn_conv_transpose1d_layer(tpn_params *params, const char *name, int64_t in, int64_t out,
                                             int64_t length, const tpn_layer_options *options);
TPN_API tpn_layer tpn_conv_transpose2d_layer(tpn_params *params, const char *name, int64_t in, int64_t out,
                                             int64_t height, int64_t width, const tpn_layer_options *options);

/* For tpn_layer_norm: NAME.weight [size] of ones and NAME.bias [size] of zeros. */
TPN_API tpn_layer tpn_layer_norm_layer(tpn_params *params, const char *name, int64_t size,
                                       const tpn_layer_options *options);

/* For tpn_rms_norm: NAME.weight [size] of ones. There is no bias. */
TPN_API tpn_layer tpn_rms_norm_layer(tpn_params *params, const char *name, int64_t size,
                                     const tpn_layer_options *options);

/* ---- Embedding ---- */

/* NAME.weight [count, width], standard normal. There is no bias. */
TPN_API tpn_layer tpn_embedding_layer(tpn_params *params, const char *name, int64_t count, int64_t width,
                                      const tpn_layer_options *options);

typedef struct {
    double max_norm; /* each row that is looked up goes through tpn_renorm; the weight itself is unchanged */
    double p;        /* of that norm; default 2 */
} tpn_embedding_options;

/* The rows of weight [count, width] that integer indices [..] name: [.., width]. Each row gets the sum of g
 * over its uses, through tpn_renorm if max_norm is set. */
TPN_API tpn_tensor tpn_embedding(tpn_tensor indices, tpn_tensor weight, const tpn_embedding_options *options);

/* ---- Batch norm ---- */

/* The weight, the bias and the count may each be TPN_NONE. The floats have the input's dtype, but float32 and
 * 16-bit ones may meet. Prefer float32 for the statistics. In 16 bits, only those from tpn_buffer have a
 * master copy, which keeps small steps and a variance past float16's 65,504; a checkpoint saves that, but
 * tpn_save_params does not. */
typedef struct {
    tpn_tensor weight, bias, running_mean, running_var, num_batches_tracked;
} tpn_batch_norm_state;

/* NAME.weight of ones and NAME.bias of zeros, and the buffers NAME.running_mean of zeros and NAME.running_var
 * of ones, all [channels]; and the buffer NAME.num_batches_tracked, a TPN_I64 scalar. */
TPN_API tpn_batch_norm_state tpn_batch_norm_layer(tpn_params *params, const char *name, int64_t channels,
                                                  const tpn_layer_options *options);

typedef struct {
    double momentum; /* at most 1; default 0.1 */
    double epsilon;  /* default 1e-5 */
} tpn_batch_norm_options;

/* (x - mean) / sqrt(variance + epsilon) weight + bias, for each channel of x [batch, channels, ..]. In
 * training the statistics are the batch's, which needs two values a channel, and the running ones move
 * towards its mean and unbiased variance by the momentum; a channel's stay as they were if either would not
 * be finite. Otherwise they are the running ones. Gradients as in tpn_layer_norm; but the running statistics
 * are constants, so with them the slope is weight / sqrt(variance + epsilon). */
TPN_API tpn_tensor tpn_batch_norm(tpn_tensor x, tpn_batch_norm_state state, bool training,
                                  const tpn_batch_norm_options *options);

/* ---- Group norm ---- */

/* NAME.weight [channels] of ones and NAME.bias [channels] of zeros. */
TPN_API tpn_layer tpn_group_norm_layer(tpn_params *params, const char *name, int64_t channels,
                                       const tpn_layer_options *options);

/* Standardises each sample of x [batch, channels, ..] over each of so many equal groups of channels, and then
 * applies each channel's weight and bias. Either may be TPN_NONE. PyTorch's epsilon is 1e-5. The dtypes and
 * the gradients are as in tpn_layer_norm. */
TPN_API tpn_tensor tpn_group_norm(tpn_tensor x, int64_t groups, tpn_tensor weight, tpn_tensor bias,
                                  double epsilon);

/* ---- Dropout ---- */

/* In training, each element is 0 with the probability, even a NaN, and else x / (1 - probability); the slope
 * is 0 or 1 / (1 - probability) to match. Otherwise, and at probability 0, the result is x itself and nothing
 * is drawn. */
TPN_API tpn_tensor tpn_dropout(tpn_tensor x, double probability, bool training);

/* ---- Attention ---- */

typedef struct {
    bool causal;     /* query i sees keys 0 to i + query_offset */
    tpn_tensor mask; /* broadcasts to [.., queries, keys]. TPN_BOOL: true where the query sees the key.
                        Or of the query's dtype: added to the scores, and -inf hides the key */
    double scale;    /* default 1 / sqrt(width) */
    double dropout;  /* the probability, for the weights; leave it 0 outside training */

    /* The first query's position among the keys: with a cache, the number of tokens before it. If it is
     * negative, the first queries see no key. Without `causal` it must be 0. */
    int64_t query_offset;
} tpn_attention_options;

/* softmax(scale query key^T) value: [.., queries, width], [.., keys, width] and [.., keys, out] give
 * [.., queries, out]. Leading axes, such as batch and head, broadcast. A float32 query may meet 16-bit keys
 * and values. A hidden key is absent, even if it or its value is NaN, and a query that sees none gives zeros.
 * With W for the weights and S for softmax's gradient for g value^T, the gradients are scale S key,
 * scale S^T query and W^T g; a float mask gets S. Memory is linear in the length, but for that last gradient
 * and for gradients that are recorded to be differentiated again. */
TPN_API tpn_tensor tpn_attention(tpn_tensor query, tpn_tensor key, tpn_tensor value,
                                 const tpn_attention_options *options);

/* ---- Rotary positions ---- */

/* The float32 angles position / base^(2 i / width), for i under width / 2, rounded at each step as the
 * transformers library does: positions [..] of any number dtype give [.., width / 2]. The width is even, and
 * the base, usually 10000, is finite and above 0. */
TPN_API tpn_tensor tpn_rotary_angles(tpn_tensor positions, int64_t width, double base);

/* Turns each pair a = x[.., i] and b = x[.., i + width / 2] into a cos - b sin and b cos + a sin, which is
 * Llama's layout in transformers. cos and sin broadcast to [.., width / 2]. float32 and 16-bit operands may
 * meet, and the result has x's shape and dtype. x gets g turned back. With g's halves as g_a and g_b, cos
 * gets g_a a + g_b b, and sin g_b a - g_a b. */
TPN_API tpn_tensor tpn_rotary(tpn_tensor x, tpn_tensor cos, tpn_tensor sin);

/* ---- GRU ---- */

/* Each holds the rows of the reset gate r, the update gate z and the candidate n, in that order. */
typedef struct {
    tpn_tensor weight_ih, weight_hh, bias_ih, bias_hh;
} tpn_gru_cell_weights;

/* NAME.weight_ih [3 size, in], NAME.weight_hh [3 size, size], NAME.bias_ih and NAME.bias_hh [3 size], uniform
 * within 1 / sqrt(size) of zero. */
TPN_API tpn_gru_cell_weights tpn_gru_cell_layer(tpn_params *params, const char *name, int64_t in,
                                                int64_t size, const tpn_layer_options *options);

/* One cell of an nn.GRU, whose names end in the layer's index, from 0, and its direction: NAME.weight_ih_l0,
 * or NAME.weight_ih_l1_reverse. After the first layer, `in` is the size times the number of directions. */
TPN_API tpn_gru_cell_weights tpn_gru_layer(tpn_params *params, const char *name, int64_t in, int64_t size,
                                           int index, bool reverse, const tpn_layer_options *options);

/* The state that follows `hidden` [.., size], or zeros for TPN_NONE, on the input x [.., in]. With i and h
 * for the linear maps of x and hidden:
 *     r = sigmoid(i_r + h_r);  z = sigmoid(i_z + h_z);  n = tanh(i_n + r h_n);  lerp(n, hidden, z)
 * n gets g (1 - z), z gets g (hidden - n), and hidden g z; the rest is tanh's, sigmoid's and linear's. */
TPN_API tpn_tensor tpn_gru_cell(tpn_tensor x, tpn_tensor hidden, tpn_gru_cell_weights weights);

/* ---- LSTM ---- */

/* Each holds the rows of the input gate i, the forget gate f, the candidate n and the output gate o, in that
 * order. */
typedef struct {
    tpn_tensor weight_ih, weight_hh, bias_ih, bias_hh;
} tpn_lstm_cell_weights;

/* As tpn_gru_cell_layer and tpn_gru_layer, with 4 size rows: for an nn.LSTMCell, and for one cell of an
 * nn.LSTM that has no projection. */
TPN_API tpn_lstm_cell_weights tpn_lstm_cell_layer(tpn_params *params, const char *name, int64_t in,
                                                  int64_t size, const tpn_layer_options *options);
TPN_API tpn_lstm_cell_weights tpn_lstm_layer(tpn_params *params, const char *name, int64_t in, int64_t size,
                                             int index, bool reverse, const tpn_layer_options *options);

/* Each is [.., size]. TPN_NONE stands for zeros, so a sequence starts from {0}. */
typedef struct {
    tpn_tensor hidden, cell;
} tpn_lstm_state;

/* The state that follows on the input x [.., in]. With a for the sum of the linear maps of x and hidden:
 *     i = sigmoid(a_i);  f = sigmoid(a_f);  n = tanh(a_n);  o = sigmoid(a_o)
 *     cell = f cell + i n;  hidden = o tanh(cell)
 * The gradients are those of these ops. */
TPN_API tpn_lstm_state tpn_lstm_cell(tpn_tensor x, tpn_lstm_state state, tpn_lstm_cell_weights weights);

#ifdef __cplusplus
}
#endif

#endif
