#include "examples/support/hub.h"

#include <stdlib.h>
#include <unistd.h>

#include "examples/support/fail.h"
#include "examples/support/text.h"

file_path path_in(const char *folder, const char *name) {
    file_path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= (int)sizeof path.text)
        fail("the name of the folder %.60s... is too long", folder);
    return path;
}

bool has_file(const char *folder, const char *name) { return access(path_in(folder, name).text, F_OK) == 0; }

tpn_params *open_weights(tpn_context *ctx, const char *folder, const tpn_open_params_options *options) {
    const char *whole = "model.safetensors", *index = "model.safetensors.index.json";
    const char *name = !has_file(folder, whole) && has_file(folder, index) ? index : whole;
    tpn_params *params = tpn_open_params(ctx, path_in(folder, name).text, options);
    fail_on_error(ctx);
    return params;
}

settings read_settings(const char *folder, const char *name) {
    file_path path = path_in(folder, name);
    char *text = read_text(path.text);
    json_error_t error;
    json_t *json = json_loads(text, JSON_ALLOW_NUL, &error);
    free(text);
    if (!json) fail("%s is not valid JSON, on line %d: %s", path.text, error.line, error.text);
    if (!json_is_object(json)) fail("%s is not a JSON object", path.text);
    return (settings){json, name};
}

json_t *setting(settings s, const char *key) {
    json_t *value = json_object_get(s.json, key);
    return json_is_null(value) ? NULL : value;
}

settings settings_under(settings s, const char *key) {
    if (setting(s, key) && !json_is_object(setting(s, key))) refuse_setting(s, key, "an object");
    return (settings){setting(s, key), s.file};
}

void refuse_setting(settings s, const char *key, const char *supported) {
    if (!setting(s, key)) fail("%s has no \"%s\"", s.file, key);
    char value[80] = "";
    char *whole = json_dumps(setting(s, key), JSON_ENCODE_ANY);
    if (whole) snprintf(value, sizeof value, "%s", whole);
    free(whole);
    fail("%s: \"%s\": %s is not supported; it must be %s", s.file, key, value, supported);
}

int size_setting(settings s, const char *key, int otherwise) {
    json_int_t size = setting(s, key) ? json_integer_value(setting(s, key)) : otherwise;
    if (size < 1 || size > LARGEST_SIZE) refuse_setting(s, key, "a whole number from 1 to 16777216");
    return (int)size;
}

double number_setting(settings s, const char *key, double otherwise) {
    const json_t *value = setting(s, key);
    if (value && (!json_is_number(value) || json_number_value(value) < 0))
        refuse_setting(s, key, "a number from 0 up");
    return value ? json_number_value(value) : otherwise;
}

bool switch_setting(settings s, const char *key, bool otherwise) {
    const json_t *value = setting(s, key);
    if (value && !json_is_boolean(value)) refuse_setting(s, key, "true or false");
    return value ? json_is_true(value) : otherwise;
}

const char *text_setting(settings s, const char *key, const char *otherwise) {
    const json_t *value = setting(s, key);
    if (value && !json_is_string(value)) refuse_setting(s, key, "text");
    return value ? json_string_value(value) : otherwise;
}

void refuse_if_set(settings s, const char *const *keys) {
    for (; *keys; keys++) {
        const json_t *value = setting(s, *keys);
        if (json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
            json_array_size(value) || json_object_size(value))
            refuse_setting(s, *keys, "off");
    }
}
