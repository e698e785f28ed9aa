#include "examples/support/flags.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "examples/support/fail.h"

enum { HELP_COLUMN = 22 };

static bool is_bare(const flag *f) { return f->name[0] != '-'; }
static const char **string_of(const flag *f) { return f->path ? f->path : f->text; }

static const char *value_name(const flag *f) {
    if (f->on || is_bare(f)) return "";
    if (f->text) return f->choices ? f->choices : "TEXT";
    if (f->device) return "cpu|cuda";
    return f->path ? "PATH" : "N";
}

static void describe(const flag *f) {
    int width = printf("  %s %s", f->name, value_name(f));
    bool fits = width + 2 <= HELP_COLUMN;
    printf("%s%*s%s", fits ? "" : "\n", fits ? HELP_COLUMN - width : HELP_COLUMN, "", f->help);

    if (f->count && *f->count) printf(" (default: %d)", *f->count);
    if (f->seed) printf(" (default: %" PRIu64 ")", *f->seed);
    if (f->number) printf(" (default: %g)", *f->number);
    if (string_of(f) && *string_of(f)) printf(" (default: %s)", *string_of(f));
    if (f->device) printf(" (default: %s)", *f->device == TPN_CUDA ? "cuda" : "cpu");
    putchar('\n');
}

static _Noreturn void help(const char *program, const char *purpose, const flag *flags) {
    const char *slash = strrchr(program, '/');
    printf("%s\n\nUsage: %s", purpose, slash ? slash + 1 : program);
    for (const flag *f = flags; f->name; f++)
        if (is_bare(f)) printf(" %s", f->name);
    puts(" [FLAG]...");
    for (const flag *f = flags; f->name; f++)
        describe(f);
    printf("%-*sshow this text\n", HELP_COLUMN, "  --help");
    exit(EXIT_SUCCESS);
}

static uint64_t whole_number(const flag *f, const char *text, uint64_t least, uint64_t most) {
    char *end = NULL;
    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || number < least || number > most)
        fail("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", f->name, least, most, text);
    return number;
}

static double real_number(const flag *f, const char *text) {
    char *end = NULL;
    double number = strtod(text, &end);
    if (*end || !isfinite(number) || number < 0) fail("%s takes a number from 0 up, not '%s'", f->name, text);
    return number;
}

static void check_choice(const flag *f, const char *text) {
    for (const char *choice = f->choices; *choice; choice += *choice == '|') {
        size_t length = strcspn(choice, "|");
        if (strlen(text) == length && strncmp(text, choice, length) == 0) return;
        choice += length;
    }
    fail("%s takes %s, not '%s'", f->name, f->choices, text);
}

static tpn_device device_named(const flag *f, const char *text) {
    if (strcmp(text, "cpu") == 0) return TPN_CPU;
    if (strcmp(text, "cuda") == 0) return TPN_CUDA;
    fail("%s takes cpu or cuda, not '%s'", f->name, text);
}

static void assign(const flag *f, const char *text) {
    if (f->on) fail("%s takes no value", f->name);
    if (!*text) fail("%s needs a value", f->name);
    if (f->count) *f->count = (int)whole_number(f, text, !f->takes_zero, INT_MAX);
    if (f->seed) *f->seed = whole_number(f, text, 0, UINT64_MAX);
    if (f->number) *f->number = real_number(f, text);
    if (f->choices) check_choice(f, text);
    if (string_of(f)) *string_of(f) = text;
    if (f->device) *f->device = device_named(f, text);
}

static bool is_missing(const flag *f) { return is_bare(f) && !*string_of(f); }

static const flag *find(const flag *flags, const char *word) {
    size_t length = strcspn(word, "=");
    for (const flag *f = flags; f->name; f++)
        if (*word == '-' ? strlen(f->name) == length && strncmp(f->name, word, length) == 0 : is_missing(f))
            return f;
    fail("'%s' is not a flag of this program; --help lists them", word);
}

void parse_flags(int argc, char **argv, const char *purpose, const flag *flags) {
    atexit(check_output);
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) help(argv[0], purpose, flags);

    const char *training_flag = NULL;
    for (int i = 1; i < argc; i++) {
        const flag *f = find(flags, argv[i]);
        if (f->for_training) training_flag = f->name;
        const char *equals = strchr(argv[i], '=');
        bool value_follows = i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0;
        if (is_bare(f))
            assign(f, argv[i]);
        else if (equals)
            assign(f, equals + 1);
        else if (f->on)
            *f->on = true;
        else
            assign(f, value_follows ? argv[++i] : "");
    }
    for (const flag *f = flags; f->name; f++) {
        if (!is_missing(f)) continue;
        if (f->name[0] != '[') fail("%s is missing; try --help", f->name);
        if (training_flag)
            fail("%s is for training, which needs %.*s", training_flag, (int)strlen(f->name) - 2,
                 f->name + 1);
    }
}
