/* Exports a plan, builds it with the C compiler's best flags for this machine, and loads it. */
#include "bench/bench.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "examples/support/fail.h"

enum { TEXT_SIZE = 256 };

static FILE *create_in(const char *folder, const char *name) {
    char path[TEXT_SIZE];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "w");
    if (!file) fail("cannot write %s", path);
    return file;
}

static void run_on(const char *before, const char *folder, const char *after) {
    char command[2 * TEXT_SIZE];
    snprintf(command, sizeof command, "%s %s %s", before, folder, after);
    /* NOLINTNEXTLINE(cert-env33-c): it runs the compiler */
    if (system(command) != 0) fail("this failed: %s", command);
}

exported_step build_exported(tpn_plan plan, int input_count, const tpn_tensor *inputs) {
    char folder[] = "/tmp/tapeline-bench-XXXXXX", path[TEXT_SIZE];
    if (!mkdtemp(folder)) fail("cannot make a temporary folder");
    FILE *header = create_in(folder, "net.h"), *source = create_in(folder, "net.c");
    tpn_export_c(plan, &(tpn_export_options){"net", input_count, inputs}, header, source);
    fail_on_error(plan.ctx);
    fputs("const size_t state_size = sizeof(net_state);\n", source);
    fprintf(source,
            "int run(void *s, const void *x, const void *t, void *y) { return net_step(s, x, %sy); }\n",
            input_count == 2 ? "t, " : "");
    if (fclose(header) != 0 || fclose(source) != 0) fail("cannot write to %s", folder);
    run_on("cd", folder, "&& ${CC:-cc} -O3 -march=native -shared -fPIC net.c -lm -o net.so");

    snprintf(path, sizeof path, "%s/net.so", folder);
    exported_step e = {.library = dlopen(path, RTLD_NOW)};
    if (!e.library) fail("%s", dlerror());
    run_on("rm -r", folder, "");
    void *functions[] = {dlsym(e.library, "net_init"), dlsym(e.library, "run")}, (*init)(void *state);
    memcpy(&init, &functions[0], sizeof init);
    memcpy(&e.step, &functions[1], sizeof e.step);
    e.state = aligned_alloc(64, (*(const size_t *)dlsym(e.library, "state_size") + 63) / 64 * 64);
    if (!e.state) fail("out of memory for the exported step");
    init(e.state);
    return e;
}

void free_exported(exported_step e) {
    free(e.state);
    dlclose(e.library);
}
