#include "examples/models/cnn.h"

cnn make_cnn(tpn_params *params, cnn_sizes sizes) {
    int64_t pooled = sizes.side / 4;
    cnn net;
    net.conv1 = tpn_conv2d_layer(params, "conv1", sizes.channels, sizes.filters1, 3, 3, NULL);
    net.conv2 = tpn_conv2d_layer(params, "conv2", sizes.filters1, sizes.filters2, 3, 3, NULL);
    net.output = tpn_linear_layer(params, "output", sizes.filters2 * pooled * pooled, sizes.classes, NULL);
    return net;
}

static tpn_tensor stage(tpn_tensor x, tpn_layer conv) {
    x = tpn_conv2d(x, conv.weight, conv.bias, &(tpn_window_options){.padding = 1});
    return tpn_max_pool2d(tpn_relu(x), 2, 2, NULL);
}

tpn_tensor run_cnn(const cnn *net, tpn_tensor images) {
    tpn_tensor x = stage(stage(images, net->conv1), net->conv2);
    x = tpn_reshape(x, TPN_SHAPE(tpn_dim(x, 0), tpn_dim(net->output.weight, 1)));
    return tpn_linear(x, net->output.weight, net->output.bias);
}
