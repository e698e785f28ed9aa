/* The config.json of a timm model. Each function exits with a message that names what is wrong. */
#ifndef VISION_CONFIG_H
#define VISION_CONFIG_H

#include "examples/support/hub.h"
#include "examples/vision/resample.h"

#define CONFIG_FILE "config.json"
enum { STAGES = 4, MOST_BLOCKS = 40, LARGEST_SIDE = 4096 };

typedef struct {
    int blocks[STAGES], channels[STAGES], classes;
    framing frame;
    float mean[COLOURS], std[COLOURS]; /* of pixels from 0 to 1 */
    settings file;                     /* release its json with json_decref */
} resnet_config;

resnet_config read_resnet_config(const char *folder);

/* The array of the classes' names, or NULL if the model has none. */
json_t *class_names(const resnet_config *c);

/* These change both the field and the JSON. */
void set_classes(resnet_config *c, json_t *names);
void set_side(resnet_config *c, int side);

#endif
