/* Exporting a plan as C. lower.c turns it into a plan that stands alone, and files.c writes that one: a
 * function for each instruction, whose body is from loops.c or from calls.c. */
#ifndef TAPELINE_PLAN_EXPORT_H
#define TAPELINE_PLAN_EXPORT_H

#include "plan/describe.h"
#include "plan/export/algebra.h"

/* ---- The plan that is written ----
 * It has no fused instructions and no workspaces, and an update has one parameter. A buffer's storage says
 * where the C keeps it:
 *
 *     STORAGE_EXTERNAL    a member of the state
 *     STORAGE_TEMPORARY   in the state's scratch, which has an array for each dtype
 *     STORAGE_CONSTANT    a constant table
 *     STORAGE_RESULT      an argument of the step: an input or an output */

enum { DTYPE_COUNT = TPN_BOOL + 1 };

typedef struct {
    buffer *buffer;
    const layout *shape;
} step_argument;

/* What shortcut.c finds by running the code on symbols. */
typedef struct {
    bool exists;
    algebra algebra;
    symbol **cells; /* by a buffer's id, and then by element */
} shortcut;

typedef struct {
    plan plan;
    const char *name;
    step_argument *arguments; /* the inputs, and then the outputs */
    int input_count, argument_count;
    buffer **buffers; /* those that the code uses, by rising id */
    int buffer_count;
    int64_t scratch_bytes[DTYPE_COUNT];
    shortcut shortcut;
} exported_plan;

/* Fails if the plan has something that cannot be exported. All memory is from the current scope. */
void tpn_lower(exported_plan *e, const plan *source, inputs in);

/* The code begins with so many copies of inputs. */
void tpn_pack_inputs(plan *p, int copies);

/* Lays out the second factor of a product by rows, where that pays. */
void tpn_transpose_factors(plan *p);

void tpn_find_shortcut(exported_plan *e);

/* Copies to the host, from byte `first` on. */
void tpn_read_buffer(tpn_context *ctx, const buffer *b, int64_t first, int64_t bytes, void *to);

/* A row-major view, with the dims of `shape`, of a new buffer. It has no buffer after a failure. */
view tpn_new_array(plan *p, storage_class storage, tpn_dtype dtype, const layout *shape);

static inline command copying(const view *to, const view *from) {
    return (command){COMMAND_MAP, FORMULA_copy, compute_type(to->dtype),
                     .inputs = 1, .in = {from}, .out = to};
}

/* ---- Writing ---- */

/* The kernels are written twice. The first time there is no file, and the writer only notes the snippets that
 * the text names. */
typedef struct {
    FILE *file;
    bool *needs; /* for each snippet */
    int depth;   /* of braces that end a line */
    char last;   /* the latest character */
} writer;

/* Formats up to PIECE_SIZE bytes, which split no name, and indents their lines. */
enum { PIECE_SIZE = 512 };
void tpn_put(writer *w, const char *format, ...) PRINTF_LIKE(2);

/* The place of the snippet with this name, or -1. */
int tpn_find_snippet(const char *name);

/* Writes those that are needed, and all that they need. */
void tpn_put_snippets(writer *w);

typedef struct {
    char text[80];
} c_name;

/* As "hidden_weight_", whose last underscore keeps it from being a keyword, a macro or a helper. A second
 * buffer of that name is "hidden_weight_7", and one without a name is "t7". */
c_name tpn_identifier(const buffer *b);

/* Gives each name to one buffer: an argument first, and then a member of the state. */
void tpn_choose_identifiers(exported_plan *e);

/* For a dtype: its elements' type, the constant that stands for it, and the end of a function's name. */
const char *tpn_c_type(tpn_dtype dtype);
const char *tpn_dtype_constant(tpn_dtype dtype);
const char *tpn_suffix(tpn_dtype dtype);

/* Element `at` of an array on the host, as a literal of its type. */
void tpn_put_literal(writer *w, tpn_dtype dtype, const void *data, int64_t at);

/* An IMMEDIATE view's number, converted to a compute type. */
void tpn_put_immediate(writer *w, const view *v, tpn_dtype compute);

static inline int64_t first_element(const view *v) {
    return v->buffer ? offset_in_buffer(v) / element_size(v->dtype) : 0;
}

/* Each writes the body of a kernel. That of a gather or a scatter returns whether its indices were good. */
typedef void kernel_writer(writer *w, const instruction *i);
kernel_writer tpn_put_map, tpn_put_reduction, tpn_put_gather, tpn_put_scatter;
kernel_writer tpn_put_matmul, tpn_put_convolution, tpn_put_pooling, tpn_put_attention, tpn_put_standardize,
    tpn_put_update, tpn_put_sort, tpn_put_linalg;

/* NULL for a kind that cannot be exported. */
kernel_writer *tpn_writer_for(command_kind kind);

/* The step's arrays, with commas between them. */
void tpn_put_arguments(writer *w, const exported_plan *e, bool with_types);

void tpn_put_shortcut(writer *w, const exported_plan *e);
void tpn_put_header(writer *w, const exported_plan *e);
void tpn_put_source(writer *w, const exported_plan *e);

#endif
