/* tapeline-embed: writes the tensors of a safetensors file as a table in C. See tapeline/weights.h. */
#include <stdlib.h>
#include <string.h>
#include <tapeline.h>

enum { LINE_WIDTH = 96 };

/* Elements are written as their bits, which keeps every NaN and needs no rounding. The union with the type
 * that the library reads them as makes that reading legal. */
static const struct {
    const char *name, *type;
} dtypes[] = {
    [TPN_F32] = {"TPN_F32", "float"},    [TPN_F64] = {"TPN_F64", "double"},
    [TPN_F16] = {"TPN_F16", "uint16_t"}, [TPN_BF16] = {"TPN_BF16", "uint16_t"},
    [TPN_I64] = {"TPN_I64", "int64_t"},  [TPN_I32] = {"TPN_I32", "int32_t"},
    [TPN_U8] = {"TPN_U8", "uint8_t"},    [TPN_BOOL] = {"TPN_BOOL", "uint8_t"},
};

static bool is_identifier(const char *name) {
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
    return length > 0 && name[length] == '\0' && (name[0] < '0' || name[0] > '9');
}

static unsigned long long bits_at(const char *element, size_t size) {
    union {
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
    } bits = {0};
    memcpy(&bits, element, size);
    return size == 1 ? bits.u8 : size == 2 ? bits.u16 : size == 4 ? bits.u32 : bits.u64;
}

static void write_elements(const char *table, int index, tpn_tensor t) {
    size_t count = (size_t)tpn_numel(t), size = tpn_dtype_size(tpn_dtype_of(t));
    const char *data = tpn_data(t);
    if (count == 0 || !data) return;
    printf("\nstatic const union {\n    uint%zu_t bits[%zu];\n    %s values[%zu];\n} %s_%d = {{", 8 * size,
           count, dtypes[tpn_dtype_of(t)].type, count, table, index);
    for (size_t i = 0; i < count; i++)
        printf("%s0x%0*llx,", i % (LINE_WIDTH / (2 * size + 4)) ? " " : "\n    ", (int)(2 * size),
               bits_at(data + i * size, size));
    printf("\n}};\n");
}

/* A question mark could start a trigraph. */
static void write_string(const char *text) {
    putchar('"');
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c > '~' || strchr("\"\\?", *c))
            printf("\\%03o", (unsigned)*c);
        else
            putchar(*c);
    }
    putchar('"');
}

static void write_entry(const char *table, int index, tpn_named_tensor entry) {
    tpn_shape shape = tpn_shape_of(entry.tensor);
    printf("    {");
    write_string(entry.name);
    printf(", %s, {%d, {%lld", dtypes[tpn_dtype_of(entry.tensor)].name, shape.rank, (long long)shape.dim[0]);
    for (int axis = 1; axis < shape.rank; axis++)
        printf(", %lld", (long long)shape.dim[axis]);
    if (tpn_numel(entry.tensor) > 0)
        printf("}}, &%s_%d},\n", table, index);
    else
        printf("}}, NULL},\n");
}

static void write_table(const char *table, tpn_archive archive) {
    printf("/* Written by tapeline-embed. */\n#include \"tapeline.h\"\n");
    for (int i = 0; i < archive.tensor_count; i++)
        write_elements(table, i, archive.tensors[i].tensor);
    printf("\nstatic const tpn_weight %s_entries[] = {\n", table);
    for (int i = 0; i < archive.tensor_count; i++)
        write_entry(table, i, archive.tensors[i]);
    printf("};\n\nextern const tpn_weights %s;\n", table);
    printf("const tpn_weights %s = {%d, %s_entries};\n", table, archive.tensor_count, table);
}

/* A fault is what went wrong, or NULL. */
static const char *finish_output(void) {
    return fflush(stdout) != 0 || ferror(stdout) ? "the output could not be written" : NULL;
}

static int exit_status(const char *fault) {
    if (fault) fprintf(stderr, "tapeline-embed: %s\n", fault);
    return fault ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const char *embed(tpn_context *ctx, const char *path, const char *table) {
    if (!is_identifier(table)) return "NAME must be a C identifier";
    tpn_archive archive = tpn_load_safetensors(ctx, path);
    if (tpn_error(ctx) != TPN_OK) return tpn_error_message(ctx);
    if (archive.tensor_count == 0) return "the file holds no tensors";
    write_table(table, archive);
    if (tpn_error(ctx) != TPN_OK) return tpn_error_message(ctx);
    return finish_output();
}

int main(int argc, char **argv) {
    if (argc != 3) {
        bool asked = argc == 2 && strcmp(argv[1], "--help") == 0;
        fputs("usage: tapeline-embed FILE.safetensors NAME > NAME.c\n"
              "Writes the file's tensors as `const tpn_weights NAME`, for tpn_load_weights.\n",
              asked ? stdout : stderr);
        return asked ? exit_status(finish_output()) : EXIT_FAILURE;
    }
    tpn_context *ctx = tpn_open(NULL);
    int status = exit_status(embed(ctx, argv[1], argv[2]));
    tpn_close(ctx);
    return status;
}
