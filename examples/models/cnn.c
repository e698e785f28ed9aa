#include "examples/models/cnn.h"

cnn make_cnn(tpn_params *params, cnn_sizes sizes) {
    cnn net = {0};
    int64_t channels = sizes.channels;
    int64_t side = sizes.side;
    for (int i = 0; i < CNN_MAX_STAGES && sizes.filters[i] > 0; i++) {
        char name[16];
        snprintf(name, sizeof name, "conv%d", i + 1);
        net.conv[net.stages++] = tpn_conv2d_layer(params, name, channels, sizes.filters[i], 3, 3, NULL);
        channels = sizes.filters[i];
        side /= 2;
    }
    net.output = tpn_linear_layer(params, "output", channels * side * side, sizes.classes, NULL);
    return net;
}

static tpn_tensor stage(tpn_tensor x, tpn_layer conv) {
    x = tpn_conv2d(x, conv.weight, conv.bias, &(tpn_window_options){.padding = 1});
    return tpn_max_pool2d(tpn_relu(x), 2, 2, NULL);
}

tpn_tensor run_cnn(const cnn *net, tpn_tensor images) {
    tpn_tensor x = images;
    for (int i = 0; i < net->stages; i++)
        x = stage(x, net->conv[i]);
    x = tpn_reshape(x, TPN_SHAPE(tpn_dim(x, 0), tpn_dim(net->output.weight, 1)));
    return tpn_linear(x, net->output.weight, net->output.bias);
}
