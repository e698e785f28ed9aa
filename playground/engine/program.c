#include "program.h"

#include <stdarg.h>
#include <string.h>

node *refuse(program *p, span where, const char *format, ...) {
    if (*p->message) return NULL;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(p->message, sizeof p->message, format, arguments);
    va_end(arguments);
    p->mistake = where;
    return NULL;
}

node *find_definition(const program *p, const char *name, size_t length) {
    for (const definition *d = p->definitions; d < p->definitions + p->definition_count; d++)
        if (strlen(d->name) == length && memcmp(d->name, name, length) == 0) return d->value;
    return NULL;
}

void free_name(const program *p, const char *prefix, int *counter, char name[MAX_NAME + 1]) {
    do
        snprintf(name, MAX_NAME + 1, "%s%d", prefix, (*counter)++);
    while (find_definition(p, name, strlen(name)));
}
