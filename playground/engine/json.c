#include "json.h"

#include <math.h>

static void begin_value(json *j, const char *key) {
    if (j->needs_comma) fputc(',', j->out);
    if (key) fprintf(j->out, "\"%s\":", key);
    j->needs_comma = true;
}

void json_open(json *j, const char *key, char bracket) {
    begin_value(j, key);
    fputc(bracket, j->out);
    j->needs_comma = false;
}

void json_close(json *j, char bracket) {
    fputc(bracket, j->out);
    j->needs_comma = true;
}

void json_text(json *j, const char *key, const char *bytes) {
    begin_value(j, key);
    fputs(bytes ? "\"" : "null", j->out);
    if (!bytes) return;
    for (const unsigned char *c = (const unsigned char *)bytes; *c; c++)
        fprintf(j->out, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    fputc('"', j->out);
}

void json_number(json *j, const char *key, double value) {
    if (!isfinite(value)) {
        json_text(j, key, isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
        return;
    }
    begin_value(j, key);
    fprintf(j->out, "%.17g", value);
}

void json_bool(json *j, const char *key, bool value) {
    begin_value(j, key);
    fputs(value ? "true" : "false", j->out);
}

void json_ended_text(json *j, const char *key, text_stream *t) {
    char *bytes = end_text(t);
    json_text(j, key, bytes);
    free(bytes);
}
