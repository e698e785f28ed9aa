/* ResNet-18 and ResNet-34, with the names that timm and torchvision give their weights. */
#ifndef VISION_RESNET_H
#define VISION_RESNET_H

#include "examples/vision/config.h"

/* The pattern of the last layer's parameters. */
#define HEAD "fc.*"

/* A convolution and its batch norm. */
typedef struct {
    tpn_tensor filters;
    tpn_window_options window;
    tpn_batch_norm_state norm;
} conv_norm;

typedef struct {
    conv_norm first, second;
    bool projects; /* the shortcut must change the input's shape */
    conv_norm shortcut;
} residual_block;

typedef struct {
    tpn_params *params;
    tpn_tensor mean, std; /* [COLOURS, 1, 1] */
    conv_norm stem;
    int block_count;
    residual_block *blocks; /* for the caller to free */
    tpn_layer head;
} resnet;

/* Reads the folder's weights as float32. With `new_head`, the last layer starts from random values instead.
 * Exits with a message if a tensor is missing or has another shape. */
resnet open_resnet(tpn_context *ctx, const char *folder, const resnet_config *c, bool new_head);

/* TPN_U8 pixels [n, side, side, COLOURS] to a score for each class [n, classes]. The batch norms keep the
 * statistics that they were trained with, even in fine-tuning, since a few small batches would spoil them. */
tpn_tensor run_resnet(const resnet *net, tpn_tensor pixels);

#endif
