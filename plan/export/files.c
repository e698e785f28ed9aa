/* The header and the source, around the bodies of their kernels. */
#include "plan/export/export.h"

#include "plan/export/snippets.h"

kernel_writer *tpn_writer_for(command_kind kind) {
    static kernel_writer *const writers[COMMAND_KINDS] = {
        [COMMAND_MAP] = tpn_put_map,
        [COMMAND_REDUCE] = tpn_put_reduction,
        [COMMAND_MATMUL] = tpn_put_matmul,
        [COMMAND_CONVOLUTION] = tpn_put_convolution,
        [COMMAND_ATTENTION] = tpn_put_attention,
        [COMMAND_ATTENTION_GRADIENT] = tpn_put_attention,
        [COMMAND_GATHER] = tpn_put_gather,
        [COMMAND_SCATTER] = tpn_put_scatter,
        [COMMAND_POOL] = tpn_put_pooling,
        [COMMAND_POOL_GRADIENT] = tpn_put_pooling,
        [COMMAND_UPDATE] = tpn_put_update,
        [COMMAND_TOP_K] = tpn_put_sort,
        [COMMAND_SORT] = tpn_put_sort,
        [COMMAND_LINALG] = tpn_put_linalg,
        [COMMAND_STANDARDIZE] = tpn_put_standardize,
        [COMMAND_STANDARDIZE_GRADIENT] = tpn_put_standardize,
    };
    return writers[kind];
}

static long long count_in(const buffer *b) { return b->bytes / element_size(b->dtype); }

/* Ends the line with the buffer's name as the user gave it. */
static void put_name_as_comment(writer *w, const buffer *b) {
    if (b->name) {
        tpn_put(w, " /* ");
        tpn_write_buffer_name(w->file, b);
        tpn_put(w, " */");
    }
    tpn_put(w, "\n");
}

void tpn_put_arguments(writer *w, const exported_plan *e, bool with_types) {
    for (int i = 0; i < e->argument_count; i++) {
        const buffer *b = e->arguments[i].buffer;
        tpn_put(w, i ? ", " : "");
        if (with_types) tpn_put(w, "%s%s *", i < e->input_count ? "const " : "", tpn_c_type(b->dtype));
        tpn_put(w, "%s", tpn_identifier(b).text);
    }
}

static void put_step_signature(writer *w, const exported_plan *e) {
    tpn_put(w, "int %s_step(%s_state *state%s", e->name, e->name, e->argument_count ? ", " : "");
    tpn_put_arguments(w, e, true);
    tpn_put(w, ")");
}

/* ---- The header ---- */

/* The members that fill whole vectors come first, so that they are as well aligned as the state is. */
static void put_state(writer *w, const exported_plan *e) {
    tpn_put(w, "/* All that a step changes. It has no pointers, so it may be copied or saved. */\ntypedef "
               "struct {\n");
    tpn_put(w, "/* For the step's temporaries. It means nothing between steps. */\nstruct {\n");
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        long long count = greatest_i64(e->scratch_bytes[dtype], dtype == TPN_F32 ? CACHE_LINE : 0) /
                          element_size((tpn_dtype)dtype);
        if (count > 0)
            tpn_put(w, "%s %s[%lld];\n", tpn_c_type((tpn_dtype)dtype), tpn_suffix((tpn_dtype)dtype), count);
    }
    tpn_put(w, "} scratch;\n\n");
    for (int i = 0; i < 2 * e->buffer_count; i++) {
        const buffer *b = e->buffers[i % e->buffer_count];
        if (b->storage != STORAGE_EXTERNAL || (b->bytes % 32 == 0) != (i < e->buffer_count)) continue;
        tpn_put(w, "%s %s[%lld];", tpn_c_type(b->dtype), tpn_identifier(b).text, count_in(b));
        put_name_as_comment(w, b);
    }
    tpn_put(w, "} %s_state;\n\n", e->name);
}

void tpn_put_header(writer *w, const exported_plan *e) {
    const char *name = e->name;
    tpn_put(w,
            "/* A step that Tapeline compiled and exported. It allocates nothing, and needs only libm. */\n"
            "#ifndef %s_H_INCLUDED\n#define %s_H_INCLUDED\n\n#include <stdint.h>\n\n",
            name, name);
    fputs("#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n", w->file);
    put_state(w, e);
    tpn_put(
        w,
        "/* Sets the state to what it was when the step was exported. */\nvoid %s_init(%s_state *state);\n\n",
        name, name);
    tpn_put(w, "/* Returns 0, or 1 if it met an index out of range and stopped there. The arrays are "
               "row-major, and an\n * output must overlap no input and no other output.\n");
    for (int i = 0; i < e->argument_count; i++) {
        const step_argument *a = &e->arguments[i];
        tpn_put(w, " *     %-6s  %s: %s ", i < e->input_count ? "input" : "output",
                tpn_identifier(a->buffer).text, tpn_dtype_name(a->buffer->dtype));
        tpn_put(w, "%s\n", SHAPE_TEXT(a->shape));
    }
    tpn_put(w, " */\n");
    put_step_signature(w, e);
    fputs(";\n\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n", w->file);
}

/* ---- Tables of numbers ---- */

typedef union {
    double f64[256];
    char bytes[256 * sizeof(double)];
} table_piece;

void tpn_read_buffer(tpn_context *ctx, const buffer *b, int64_t first, int64_t bytes, void *to) {
    if (ctx->backend->shares_host_memory)
        memcpy(to, b->address + first, (size_t)bytes);
    else
        ctx->backend->download(ctx->device, to, b->address + first, (size_t)bytes);
    tpn_report_fault(ctx);
}

/* Reads as much of a buffer as fits, from that byte on. Returns how many bytes that was. */
static int64_t read_piece(tpn_context *ctx, const buffer *b, int64_t first, table_piece *to) {
    int64_t bytes = least_i64(b->bytes - first, sizeof *to);
    tpn_read_buffer(ctx, b, first, bytes, to);
    return bytes;
}

/* A constant has one, and so has a part of the state that does not start as zeros. */
static bool has_table(tpn_context *ctx, const buffer *b) {
    static const table_piece zeros;
    table_piece piece;
    for (int64_t done = 0, bytes; b->storage == STORAGE_EXTERNAL && done < b->bytes && !ctx->status;
         done += bytes) {
        bytes = read_piece(ctx, b, done, &piece);
        if (memcmp(piece.bytes, zeros.bytes, (size_t)bytes) != 0) return true;
    }
    return b->storage == STORAGE_CONSTANT;
}

static void put_table(writer *w, tpn_context *ctx, const buffer *b) {
    enum { IN_A_LINE = 6 };
    int64_t size = element_size(b->dtype);
    tpn_put(w, "static const %s %svalues[%lld] = {\n", tpn_c_type(b->dtype), tpn_identifier(b).text,
            count_in(b));
    table_piece piece;
    for (int64_t done = 0, bytes; done < b->bytes && !ctx->status && !ferror(w->file); done += bytes) {
        bytes = read_piece(ctx, b, done, &piece);
        for (int64_t at = 0, number = done / size + 1; at < bytes / size; at++, number++) {
            tpn_put_literal(w, b->dtype, &piece, at);
            tpn_put(w, number % IN_A_LINE == 0 || number == count_in(b) ? ",\n" : ", ");
        }
    }
    tpn_put(w, "};\n\n");
}

/* ---- Kernels ---- */

static bool is_first_use(const instruction *i, const use *u) {
    for (const use *earlier = i->uses; earlier < u; earlier++)
        if (earlier->view.buffer == u->view.buffer) return false;
    return true;
}

static bool is_written_by(const instruction *i, const buffer *b) {
    FOR_EACH_USE(u, i) {
        if (u->view.buffer == b && writes(u)) return true;
    }
    return false;
}

static void put_description(writer *w, const instruction *i) {
    tpn_put(w, "/* ");
    if (w->file) tpn_describe(w->file, i);
    tpn_put(w, " */\n");
}

/* It takes each buffer that it uses once, so its pointers never overlap. */
static void put_kernel(writer *w, int number, const instruction *i) {
    put_description(w, i);
    tpn_put(w, "KERNEL %s kernel%d(", may_fault(&i->command) ? "bool" : "void", number);
    FOR_EACH_USE(u, i) {
        const buffer *b = u->view.buffer;
        if (is_first_use(i, u))
            tpn_put(w, "%s%s%s *restrict %s", u > i->uses ? ", " : "", is_written_by(i, b) ? "" : "const ",
                    tpn_c_type(b->dtype), tpn_identifier(b).text);
    }
    tpn_put(w, "%s) {\n", i->use_count ? "" : "void");
    tpn_writer_for(i->command.kind)(w, i);
    tpn_put(w, "}\n\n");
}

static void put_kernel_call(writer *w, int number, const instruction *i) {
    tpn_put(w, "%skernel%d(", may_fault(&i->command) ? "if (!" : "", number);
    FOR_EACH_USE(u, i) {
        const buffer *b = u->view.buffer;
        if (!is_first_use(i, u)) continue;
        tpn_put(w, "%s", u > i->uses ? ", " : "");
        if (b->storage == STORAGE_TEMPORARY)
            tpn_put(w, "state->scratch.%s + %lld", tpn_suffix(b->dtype),
                    (long long)(b->offset / element_size(b->dtype)));
        else
            tpn_put(w, "%s%s%s", b->storage == STORAGE_EXTERNAL ? "state->" : "", tpn_identifier(b).text,
                    b->storage == STORAGE_CONSTANT ? "values" : "");
    }
    tpn_put(w, ")%s; /* %s */\n", may_fault(&i->command) ? ") return 1" : "", tpn_command_name(&i->command));
}

/* ---- The source ---- */

/* A helper may have one of the three public names, as count_step does for the name "count". It then goes by
 * another until the public functions begin. */
static void put_renamings(writer *w, const exported_plan *e, bool begin) {
    const char *const ends[] = {"step", "state", "init"};
    for (int i = 0; i < LENGTH(ends); i++) {
        char name[PIECE_SIZE];
        (void)snprintf(name, sizeof name, "%s_%s(", e->name, ends[i]);
        if (tpn_find_snippet(name) < 0) continue;
        tpn_put(w, "#%s %s_%s", begin ? "define" : "undef", e->name, ends[i]);
        if (begin) tpn_put(w, " own_%s_%s", e->name, ends[i]);
        tpn_put(w, "\n\n");
    }
}

static void put_public_functions(writer *w, const exported_plan *e) {
    const instruction_list code = e->plan.code;
    tpn_put(w, "void %s_init(%s_state *state) {\nmemset(state, 0, sizeof *state);\n", e->name, e->name);
    for (int i = 0; i < e->buffer_count; i++) {
        c_name name = tpn_identifier(e->buffers[i]);
        if (e->buffers[i]->storage == STORAGE_EXTERNAL && has_table(e->plan.ctx, e->buffers[i]))
            tpn_put(w, "memcpy(state->%s, %svalues, sizeof %svalues);\n", name.text, name.text, name.text);
    }
    tpn_put(w, "}\n\n");
    put_step_signature(w, e);
    tpn_put(w, " {\n(void)state");
    for (int i = 0; i < e->argument_count; i++)
        tpn_put(w, ", (void)%s", tpn_identifier(e->arguments[i].buffer).text);
    tpn_put(w, ";\n");
    if (e->shortcut.exists) {
        tpn_put(w, "if (shortcut(");
        tpn_put_arguments(w, e, false);
        tpn_put(w, ")) return 0;\n");
    }
    for (int at = 0; at < code.count; at++)
        put_kernel_call(w, at + 1, code.at[at]);
    tpn_put(w, "return 0;\n}\n");
}

static void put_kernels(writer *w, const exported_plan *e) {
    for (int at = 0; at < e->plan.code.count; at++)
        put_kernel(w, at + 1, e->plan.code.at[at]);
    if (e->shortcut.exists) tpn_put_shortcut(w, e);
}

void tpn_put_source(writer *w, const exported_plan *e) {
    put_kernels(&(writer){.needs = w->needs}, e);
    tpn_put(w,
            "/* A step that Tapeline compiled and exported. To read it, begin with %s_step, at the end. */\n",
            e->name);
    tpn_put(w, "#include \"%s.h\"\n\n", e->name);
    for (int i = 0; i < LENGTH(tpn_snippets.preamble); i++)
        fputs(tpn_snippets.preamble[i], w->file);
    put_renamings(w, e, true);
    tpn_put(w, "/* ---- Tapeline's formulas ---- */\n\n");
    tpn_put_snippets(w);
    tpn_put(w, "/* ---- Constants, and the state's first values ---- */\n\n");
    for (int i = 0; i < e->buffer_count; i++)
        if (has_table(e->plan.ctx, e->buffers[i])) put_table(w, e->plan.ctx, e->buffers[i]);
    tpn_put(w, "/* ---- Kernels ---- */\n\n");
    put_kernels(w, e);
    put_renamings(w, e, false);
    put_public_functions(w, e);
}
