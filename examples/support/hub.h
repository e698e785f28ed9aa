/* A model's folder, as a model hub lays it out. Each function exits with a message that names the file and
 * the setting that is wrong. */
#ifndef SUPPORT_HUB_H
#define SUPPORT_HUB_H

#include <jansson.h>
#include <tapeline.h>

enum { LARGEST_SIZE = 1 << 24 };

typedef struct {
    char text[FILENAME_MAX];
} file_path;

file_path path_in(const char *folder, const char *name);
bool has_file(const char *folder, const char *name);

/* From model.safetensors, or from the shards that model.safetensors.index.json names. */
tpn_params *open_weights(tpn_context *ctx, const char *folder, const tpn_open_params_options *options);

/* A JSON object, and the name of the file that it is in. */
typedef struct {
    json_t *json;
    const char *file;
} settings;

/* Free it with json_decref. The name must last as long. */
settings read_settings(const char *folder, const char *name);

/* NULL for a key that is absent or null. */
json_t *setting(settings s, const char *key);
settings settings_under(settings s, const char *key);

/* A key that is absent or null gives the default. A size is from 1 to 2^24, and is required if its default is
 * 0. A number is at least 0. */
int size_setting(settings s, const char *key, int otherwise);
double number_setting(settings s, const char *key, double otherwise);
bool switch_setting(settings s, const char *key, bool otherwise);
const char *text_setting(settings s, const char *key, const char *otherwise);

/* Says that the key's value is not supported, and what is. */
_Noreturn void refuse_setting(settings s, const char *key, const char *supported);

/* Refuses each of these keys, which end with NULL, unless it is absent, null, false or empty. */
void refuse_if_set(settings s, const char *const *keys);
#define REFUSE_IF_SET(s, ...) refuse_if_set(s, (const char *[]){__VA_ARGS__, NULL})

#endif
