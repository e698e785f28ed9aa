#include "examples/vision/resnet.h"

#include "examples/support/array.h"

enum { STEM_CHANNELS = 64, STEM_WINDOW = 7 };
static const double NORM_EPSILON = 1e-5;

typedef struct {
    char text[64];
} layer_name;

static layer_name name_in_block(int stage, int block, const char *part) {
    layer_name name;
    snprintf(name.text, sizeof name.text, "layer%d.%d.%s", stage + 1, block, part);
    return name;
}

static conv_norm take_conv_norm(tpn_params *params, const char *conv, const char *norm, int in, int out,
                                int window, int stride) {
    conv_norm c = {.window = {.stride = stride, .padding = window / 2}};
    c.filters =
        tpn_conv2d_layer(params, conv, in, out, window, window, &(tpn_layer_options){.no_bias = true}).weight;
    c.norm = tpn_batch_norm_layer(params, norm, out, NULL);
    return c;
}

/* Each stage after the first begins by halving the picture. */
static residual_block take_block(tpn_params *params, int stage, int block, int in, int out) {
    int stride = stage > 0 && block == 0 ? 2 : 1;
    residual_block b = {.projects = stride > 1 || in != out};
    b.first = take_conv_norm(params, name_in_block(stage, block, "conv1").text,
                             name_in_block(stage, block, "bn1").text, in, out, 3, stride);
    b.second = take_conv_norm(params, name_in_block(stage, block, "conv2").text,
                              name_in_block(stage, block, "bn2").text, out, out, 3, 1);
    if (b.projects)
        b.shortcut = take_conv_norm(params, name_in_block(stage, block, "downsample.0").text,
                                    name_in_block(stage, block, "downsample.1").text, in, out, 1, stride);
    return b;
}

resnet open_resnet(tpn_context *ctx, const char *folder, const resnet_config *c, bool new_head) {
    tpn_open_params_options options = {.dtype = TPN_F32, .convert = true, .skip = new_head ? HEAD : NULL};
    resnet net = {.params = open_weights(ctx, folder, &options)};
    net.mean = TPN_FROM(ctx, TPN_SHAPE(COLOURS, 1, 1), c->mean);
    net.std = TPN_FROM(ctx, TPN_SHAPE(COLOURS, 1, 1), c->std);
    net.stem = take_conv_norm(net.params, "conv1", "bn1", COLOURS, STEM_CHANNELS, STEM_WINDOW, 2);
    net.blocks = zeroed_array((size_t)STAGES * MOST_BLOCKS, sizeof *net.blocks);
    int channels = STEM_CHANNELS;
    for (int stage = 0; stage < STAGES; stage++) {
        for (int block = 0; block < c->blocks[stage]; block++) {
            net.blocks[net.block_count++] =
                take_block(net.params, stage, block, channels, c->channels[stage]);
            channels = c->channels[stage];
        }
        layer_name extra = name_in_block(stage, c->blocks[stage], "conv1.weight");
        if (tpn_params_has(net.params, extra.text))
            fail("the weights have \"%s\", so they are of a deeper network than %s describes", extra.text,
                 CONFIG_FILE);
    }
    net.head = tpn_linear_layer(net.params, "fc", channels, c->classes, NULL);
    fail_on_error(ctx);
    return net;
}

/* With its running statistics, a batch norm only scales and shifts each channel. Folded into the filters and
 * a bias, it needs no pass over the pictures. */
static tpn_tensor run_conv_norm(const conv_norm *c, tpn_tensor x) {
    tpn_tensor scale = tpn_div(c->norm.weight, tpn_sqrt(tpn_add_scalar(c->norm.running_var, NORM_EPSILON)));
    tpn_tensor filters = tpn_mul(c->filters, tpn_reshape(scale, TPN_SHAPE(-1, 1, 1, 1)));
    return tpn_conv2d(x, filters, tpn_sub(c->norm.bias, tpn_mul(c->norm.running_mean, scale)), &c->window);
}

static tpn_tensor run_block(const residual_block *b, tpn_tensor x) {
    tpn_tensor y = run_conv_norm(&b->second, tpn_relu(run_conv_norm(&b->first, x)));
    return tpn_relu(tpn_add(y, b->projects ? run_conv_norm(&b->shortcut, x) : x));
}

tpn_tensor run_resnet(const resnet *net, tpn_tensor pixels) {
    tpn_tensor x = tpn_cast(tpn_permute(pixels, TPN_AXES(0, 3, 1, 2)), TPN_F32);
    x = tpn_div(tpn_sub(tpn_div_scalar(x, UINT8_MAX), net->mean), net->std);
    x = tpn_relu(run_conv_norm(&net->stem, x));
    x = tpn_max_pool2d(x, 3, 3, &(tpn_window_options){.stride = 2, .padding = 1});
    for (int i = 0; i < net->block_count; i++)
        x = run_block(&net->blocks[i], x);
    x = tpn_reshape(tpn_adaptive_avg_pool2d(x, 1, 1), TPN_SHAPE(tpn_dim(x, 0), -1));
    return tpn_linear(x, net->head.weight, net->head.bias);
}
