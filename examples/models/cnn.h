/* A small convolutional classifier: twice a 3x3 convolution, ReLU and 2x2 pooling, and then a linear
 * layer. */
#ifndef MODELS_CNN_H
#define MODELS_CNN_H

#include <tapeline.h>

typedef struct {
    int64_t channels, side; /* of the square images */
    int64_t filters1, filters2, classes;
} cnn_sizes;

#define MNIST_CNN ((cnn_sizes){.channels = 1, .side = 28, .filters1 = 16, .filters2 = 32, .classes = 10})

typedef struct {
    tpn_layer conv1, conv2, output;
} cnn;

cnn make_cnn(tpn_params *params, cnn_sizes sizes);

/* Images [n, channels, side, side] to a score for each class [n, classes]. */
tpn_tensor run_cnn(const cnn *net, tpn_tensor images);

#endif
