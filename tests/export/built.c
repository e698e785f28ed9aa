#include "tests/export/built.h"

#include <dlfcn.h>

enum { PATH_SIZE = 256 };

static FILE *open_in(const char *folder, const char *name, const char *ending) {
    char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "%s/%s%s", folder, name, ending);
    FILE *file = fopen(path, "w+");
    expect(file != NULL);
    return file;
}

static const char *read_and_close(FILE *file) {
    size_t size = (size_t)ftell(file);
    char *text = scratch((int64_t)size + 1, 1);
    expect(fseek(file, 0, SEEK_SET) == 0 && fread(text, 1, size, file) == size && fclose(file) == 0);
    return text;
}

/* Gives every export the same three symbols. */
static void write_adapter(const char *folder, const char *name, int arrays) {
    FILE *file = open_in(folder, "the-adapter", ".c");
    fprintf(file, "#include \"%s.h\"\nconst int64_t state_size = sizeof(%s_state);\n", name, name);
    fprintf(file, "void init(void *state);\nvoid init(void *state) { %s_init(state); }\n", name);
    fprintf(file, "int run(void *state, void **arrays);\n");
    fprintf(file, "int run(void *state, void **arrays) { return (void)arrays, %s_step(state", name);
    for (int i = 0; i < arrays; i++)
        fprintf(file, ", arrays[%d]", i);
    fprintf(file, "); }\n");
    expect(fclose(file) == 0);
}

static bool succeeds(const char *before, const char *folder, const char *after) {
    char command[4 * PATH_SIZE];
    (void)snprintf(command, sizeof command, "%s %s %s", before, folder, after);
    return system(command) == 0; /* NOLINT(cert-env33-c): running the compiler is the test */
}

static void *compile_and_load(const char *folder) {
    expect_that(
        succeeds("cd", folder,
                 "&& ${TPN_EXPORT_CC:-cc -O1} -std=c11 -Wall -Wextra -Wpedantic -Wconversion -Wshadow "
                 "-Wcast-qual -Wmissing-prototypes -Werror -shared -fPIC *.c -lm -o step.so"),
        "the files in %s do not compile", folder);
    char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "%s/step.so", folder);
    void *library = dlopen(path, RTLD_NOW);
    expect(library != NULL && succeeds("rm -r", folder, ""));
    return library;
}

built build_export(tpn_plan plan, tpn_export_options options, int output_count, const tpn_tensor *outputs) {
    char folder[] = "/tmp/tapeline-export-XXXXXX";
    expect(mkdtemp(folder) != NULL);
    FILE *header = open_in(folder, options.name, ".h"), *source = open_in(folder, options.name, ".c");
    expect_that(tpn_export_c(plan, &options, header, source) == TPN_OK, "%s", tpn_error_message(plan.ctx));
    built b = {read_and_close(header), read_and_close(source), .input_count = options.input_count,
               .output_count = output_count, .outputs = outputs};
    write_adapter(folder, options.name, options.input_count + output_count);

    void *library = compile_and_load(folder), *functions[] = {dlsym(library, "init"), dlsym(library, "run")};
    const int64_t *size = dlsym(library, "state_size");
    void (*init)(void *state);
    memcpy(&init, &functions[0], sizeof init);
    memcpy(&b.step, &functions[1], sizeof b.step);
    b.state = memset(scratch(*size, 1), 0xff, (size_t)*size);
    init(b.state);
    return b;
}

static size_t size_of(tpn_tensor t) { return (size_t)tpn_numel(t) * tpn_dtype_size(tpn_dtype_of(t)); }

int run_export(const built *b, const tpn_tensor *inputs, tpn_tensor *results) {
    void **arrays = scratch(b->input_count + b->output_count, sizeof(void *)),
         **out = arrays + b->input_count;
    for (int i = 0; i < b->input_count; i++)
        tpn_read(inputs[i], arrays[i] = scratch((int64_t)size_of(inputs[i]), 1), size_of(inputs[i]));
    for (int i = 0; i < b->output_count; i++)
        out[i] = memset(scratch((int64_t)size_of(b->outputs[i]), 1), 0xff, size_of(b->outputs[i]));
    int status = b->step(b->state, arrays);
    for (int i = 0; i < b->output_count && status == 0; i++)
        results[i] = tpn_from(ctx, tpn_dtype_of(b->outputs[i]), tpn_shape_of(b->outputs[i]), out[i]);
    return status;
}
