/* What a call prints to a stream, as a string. */
#ifndef TAPELINE_TESTS_PRINTED_H
#define TAPELINE_TESTS_PRINTED_H

#include "tests/harness.h"

typedef tpn_status printing(tpn_tensor root, FILE *out);

static inline char *printed(printing *print, tpn_tensor root) {
    FILE *file = tmpfile();
    expect(file != NULL);
    print(root, file);
    long size = ftell(file);
    char *text = scratch(size + 1, 1);
    rewind(file);
    expect(fread(text, 1, (size_t)size, file) == (size_t)size);
    fclose(file);
    return text;
}

static inline tpn_status table(tpn_tensor root, FILE *out) { return tpn_print_tape(root, out, NULL); }

static inline tpn_tensor leaf(const char *name, tpn_tensor values) {
    return tpn_name(tpn_variable(values), name);
}

#define expect_holds(text, part) expect_that(strstr(text, part), "lacks \"%s\":\n%s", part, text)
#define expect_lacks(text, part) expect_that(!strstr(text, part), "holds \"%s\":\n%s", part, text)

#endif
