#include "examples/vision/config.h"

#include <float.h>
#include <string.h>

#include "examples/support/fail.h"

/* The array under the key, which must have so many numbers. NULL if there is none. */
static json_t *numbers_setting(settings s, const char *key, size_t count, const char *supported) {
    json_t *array = setting(s, key);
    bool fits = json_array_size(array) == count;
    for (size_t i = 0; fits && i < count; i++)
        fits = json_is_number(json_array_get(array, i));
    if (array && !fits) refuse_setting(s, key, supported);
    return array;
}

/* These two leave the defaults where the key is absent. */
static void read_sizes(settings s, const char *key, size_t count, int most, int *sizes) {
    char supported[64];
    snprintf(supported, sizeof supported, "%zu whole numbers from 1 to %d", count, most);
    const json_t *array = numbers_setting(s, key, count, supported);
    for (size_t i = 0; array && i < count; i++) {
        json_int_t size = json_integer_value(json_array_get(array, i));
        if (size < 1 || size > most) refuse_setting(s, key, supported);
        sizes[i] = (int)size;
    }
}

static void read_colours(settings s, const char *key, double least, const char *supported, float *colours) {
    const json_t *array = numbers_setting(s, key, COLOURS, supported);
    for (size_t i = 0; array && i < COLOURS; i++) {
        double value = json_number_value(json_array_get(array, i));
        if (value < least || value > FLT_MAX) refuse_setting(s, key, supported);
        colours[i] = (float)value;
    }
}

static bool is_text(settings s, const char *key, const char *otherwise, const char *text) {
    return strcmp(text_setting(s, key, otherwise), text) == 0;
}

static void read_architecture(resnet_config *c) {
    if (is_text(c->file, "architecture", "", "resnet34"))
        memcpy(c->blocks, (int[STAGES]){3, 4, 6, 3}, sizeof c->blocks);
    else if (!is_text(c->file, "architecture", "", "resnet18"))
        refuse_setting(c->file, "architecture", "resnet18 or resnet34");
    if (!is_text(c->file, "global_pool", "avg", "avg")) refuse_setting(c->file, "global_pool", "avg");

    settings changes = settings_under(c->file, "model_args");
    for (void *at = json_object_iter(changes.json); at; at = json_object_iter_next(changes.json, at)) {
        const char *key = json_object_iter_key(at);
        if (strcmp(key, "layers") != 0 && strcmp(key, "channels") != 0)
            fail("%s: \"%s\" in \"model_args\" is not supported; only \"layers\" and \"channels\" are",
                 CONFIG_FILE, key);
    }
    read_sizes(changes, "layers", STAGES, MOST_BLOCKS, c->blocks);
    read_sizes(changes, "channels", STAGES, LARGEST_SIZE, c->channels);
}

static void read_preprocessing(resnet_config *c, settings s) {
    int input[] = {COLOURS, c->frame.side, c->frame.side};
    read_sizes(s, "input_size", 3, LARGEST_SIDE, input);
    if (input[0] != COLOURS || input[1] != input[2]) refuse_setting(s, "input_size", "a square in 3 colours");
    c->frame.side = input[1];
    c->frame.share = number_setting(s, "crop_pct", c->frame.share);
    if (c->frame.share < 0.01 || c->frame.share > 1) refuse_setting(s, "crop_pct", "from 0.01 to 1");
    c->frame.bicubic = !is_text(s, "interpolation", "bicubic", "bilinear");
    if (c->frame.bicubic && !is_text(s, "interpolation", "bicubic", "bicubic"))
        refuse_setting(s, "interpolation", "bicubic or bilinear");
    if (!is_text(s, "crop_mode", "center", "center")) refuse_setting(s, "crop_mode", "center");
    read_colours(s, "mean", -FLT_MAX, "3 numbers", c->mean);
    read_colours(s, "std", FLT_MIN, "3 numbers above 0", c->std);
}

static void check_class_names(const resnet_config *c) {
    const json_t *names = class_names(c);
    bool fits = json_array_size(names) == (size_t)c->classes;
    for (size_t i = 0; fits && i < json_array_size(names); i++)
        fits = json_is_string(json_array_get(names, i));
    if (names && !fits)
        refuse_setting(c->file, "label_names", "a list with a name for each of \"num_classes\"");
}

resnet_config read_resnet_config(const char *folder) {
    /* The defaults are timm's. */
    resnet_config c = {.blocks = {2, 2, 2, 2},
                       .channels = {64, 128, 256, 512},
                       .frame = {224, 0.875, true},
                       .mean = {0.485F, 0.456F, 0.406F},
                       .std = {0.229F, 0.224F, 0.225F},
                       .file = read_settings(folder, CONFIG_FILE)};
    read_architecture(&c);
    settings preprocessing = settings_under(c.file, "pretrained_cfg");
    if (!preprocessing.json) refuse_setting(c.file, "pretrained_cfg", "an object");
    read_preprocessing(&c, preprocessing);
    c.classes = size_setting(c.file, "num_classes", 0);
    check_class_names(&c);
    return c;
}

json_t *class_names(const resnet_config *c) { return setting(c->file, "label_names"); }

static void put(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0) fail("out of memory");
}

void set_classes(resnet_config *c, json_t *names) {
    c->classes = (int)json_array_size(names);
    put(c->file.json, "label_names", json_incref(names));
    put(c->file.json, "num_classes", json_integer(c->classes));
    put(setting(c->file, "pretrained_cfg"), "num_classes", json_integer(c->classes));
    json_object_del(c->file.json, "label_descriptions");
}

void set_side(resnet_config *c, int side) {
    c->frame.side = side;
    json_t *preprocessing = setting(c->file, "pretrained_cfg");
    put(preprocessing, "input_size", json_pack("[iii]", COLOURS, side, side));
    json_object_del(preprocessing, "test_input_size");
}
