/* The kernels that are written as calls of those in kernels.h. A loop over a batch has the counter i. */
#include "plan/export/export.h"

#include "backends/attention.h"
#include "backends/linalg.h"

/* The address of a view's first element, which moves by `stride` with i. NULL for no view, or an empty one.
 */
static void put_pointer(writer *w, const view *v, int64_t stride) {
    tpn_put(w, "%s", v && v->buffer ? tpn_identifier(v->buffer).text : "NULL");
    if (!v || !v->buffer) return;
    if (first_element(v)) tpn_put(w, " + %lld", (long long)first_element(v));
    if (stride) tpn_put(w, " + %lld * i", (long long)stride);
}

static void open_batch(writer *w, int64_t count) {
    if (count > 1) tpn_put(w, "for (ptrdiff_t i = 0; i < %lld; i++) {\n", (long long)count);
}

static void close_batch(writer *w, int64_t count) {
    if (count > 1) tpn_put(w, "}\n");
}

static const char *truth(bool holds) { return holds ? "true" : "false"; }

static void put_double(writer *w, const char *before, double x) {
    tpn_put(w, "%s", before);
    tpn_put_literal(w, TPN_F64, &x, 0);
}

/* ---- Products ---- */

/* A member that is a matrix or an array4. The view broadcasts to that rank, and its first axis is the batch.
 */
static void put_operand(writer *w, const char *member, const view *v, int rank, int strides) {
    tpn_put(w, ".%s = {", member);
    put_pointer(w, v, broadcast_stride(v->layout, rank, 0));
    tpn_put(w, ", %s, %s", tpn_dtype_constant(v->dtype), strides > 2 ? "{" : "");
    for (int axis = 1; axis <= strides; axis++)
        tpn_put(w, "%lld%s", (long long)(axis < rank ? broadcast_stride(v->layout, rank, axis) : 0),
                axis < strides ? ", " : "");
    tpn_put(w, strides > 2 ? "}},\n" : "},\n");
}

static void put_rules(writer *w, product_rules rules) {
    tpn_put(w, ".rules = {.strong_zero = %s%s%s},\n});\n", truth(rules.strong_zero),
            rules.bf16_factors ? ", .bf16_factors = true" : "",
            rules.bf16_result ? ", .bf16_result = true" : "");
}

void tpn_put_matmul(writer *w, const instruction *i) {
    const command *c = &i->command;
    const int64_t *dim = c->out->layout->dim;
    open_batch(w, dim[0]);
    tpn_put(w, "multiply_%s(&(matrix_product){\n.m = %lld, .k = %lld, .n = %lld,\n", tpn_suffix(c->compute),
            (long long)dim[1], (long long)c->in[0]->layout->dim[2], (long long)dim[2]);
    const char *const members[] = {"a", "b", "start"};
    for (int k = 0; k < c->inputs && k < 3; k++)
        put_operand(w, members[k], c->in[k], 3, 2);
    tpn_put(w, ".out = ");
    put_pointer(w, c->out, broadcast_stride(c->out->layout, 3, 0));
    tpn_put(w, ", .out_dtype = %s,\n", tpn_dtype_constant(c->out->dtype));
    put_rules(w, c->matmul);
    close_batch(w, dim[0]);
}

static void put_windows(writer *w, const window_axis *down, const window_axis *across) {
    tpn_put(w, "{\n");
    for (int k = 0; k < 2; k++) {
        const window_axis *a = k ? across : down;
        tpn_put(w,
                "{.size = %lld, .taps = %lld, .outputs = %lld, .stride = %lld, .padding = %lld, .dilation = "
                "%lld},\n",
                (long long)a->size, (long long)a->taps, (long long)a->outputs, (long long)a->stride,
                (long long)a->padding, (long long)a->dilation);
    }
    tpn_put(w, "}");
}

void tpn_put_convolution(writer *w, const instruction *i) {
    const command *c = &i->command;
    const int64_t *dim = c->out->layout->dim, *stride = c->out->layout->stride;
    long long terms = c->in[0]->layout->dim[2] * c->convolution.down.taps * c->convolution.across.taps;
    long long each = least_i64(c->convolution.chunk_terms, terms);
    tpn_put(w, "for (ptrdiff_t chunk = 0; chunk < %lld; chunk++) {\n", (long long)dim[0]);
    open_batch(w, dim[1]);
    tpn_put(w, "convolve_%s(&(convolution){\n.samples = %lld, .filters = %lld,\n", tpn_suffix(c->compute),
            (long long)dim[2], (long long)dim[3]);
    tpn_put(w,
            ".first_term = %lld * chunk, .end_term = (ptrdiff_t)least_i64(%lld * (chunk + 1), "
            "%lld),\n.windows = ",
            each, each, terms);
    put_windows(w, &c->convolution.down, &c->convolution.across);
    tpn_put(w, ",\n");
    put_operand(w, "image", c->in[0], 5, 4);
    put_operand(w, "weights", c->in[1], 5, 4);
    if (c->inputs == 3) put_operand(w, "biases", c->in[2], 2, 4);
    tpn_put(w, ".out = ");
    put_pointer(w, c->out, dim[1] > 1 ? stride[1] : 0);
    tpn_put(w, " + %lld * chunk, .out_dtype = %s, .out_stride = {%lld, %lld, %lld, %lld},\n",
            (long long)stride[0], tpn_dtype_constant(c->out->dtype), (long long)stride[2],
            (long long)stride[3], (long long)stride[4], (long long)stride[5]);
    put_rules(w, c->convolution.rules);
    close_batch(w, dim[1]);
    tpn_put(w, "}\n");
}

/* ---- Pooling ---- */

/* The first two arguments of read_element and its like. */
static void put_array(writer *w, const view *v) {
    tpn_put(w, "%s, ", tpn_dtype_constant(v->dtype));
    put_pointer(w, v, 0);
}

/* The taps that read an element rise as their outputs fall, so a gradient goes through the outputs backward.
 */
void tpn_put_pooling(writer *w, const instruction *i) {
    static const char *const kinds[] = {
        [POOL_MAX] = "POOL_MAX", [POOL_MEAN] = "POOL_MEAN", [POOL_PICK] = "POOL_PICK"};
    const command *c = &i->command;
    const char *suffix = tpn_suffix(c->compute);
    bool is_forward = c->kind == COMMAND_POOL;
    tpn_put(w, "const window_spec windows = ");
    put_windows(w, &c->windows.down, &c->windows.across);
    if (is_forward) {
        tpn_put(w, ";\nfor (ptrdiff_t i = 0; i < %lld; i++) {\n", (long long)c->out->layout->count);
    } else {
        tpn_put(w, ";\nmemset(");
        put_pointer(w, c->out, 0);
        tpn_put(w, ", 0, %lld);\n", (long long)c->out->layout->count * element_size(c->out->dtype));
        tpn_put(w, "for (ptrdiff_t i = %lld; i-- > 0;) {\n", (long long)c->in[0]->layout->count);
    }
    tpn_put(w, c->inputs == 2 ? "int64_t winner = read_element_i64(" : "int64_t winner = 0;\n");
    if (c->inputs == 2) put_array(w, c->in[1]), tpn_put(w, ", i);\n");

    if (is_forward) {
        tpn_put(w, "write_element_%s(", suffix);
        put_array(w, c->out);
        tpn_put(w, ", i, pool_%s(%s, &windows, ", suffix, kinds[c->code]);
    } else {
        tpn_put(w, "unpool_%s(%s, &windows, ", suffix, kinds[c->code]);
        put_array(w, c->out);
        tpn_put(w, ", i, winner, read_element_%s(", suffix);
    }
    put_array(w, c->in[0]);
    tpn_put(w, is_forward ? ", i, &winner));\n" : ", i));\n");
    if (c->second_out)
        tpn_put(w, "write_element_i64("), put_array(w, c->second_out), tpn_put(w, ", i, winner);\n");
    tpn_put(w, "}\n");
}

/* ---- Attention ---- */

/* The view of the command in which one of a head's matrices lies. */
static const view *view_of_operand(const command *c, int operand) {
    if (operand < c->inputs) return c->in[operand];
    return operand == ATTENTION_RESULT || operand == ATTENTION_QUERY_GRADIENT ? c->out : c->second_out;
}

static void put_head_matrix(writer *w, const attention_problem *p, const command *c, int operand) {
    const head_matrix *m = &p->first.at[operand];
    if (!m->data) return;
    view v = *view_of_operand(c, operand);
    v.data = m->data;
    tpn_put(w, ".at[%d] = {(void *)(uintptr_t)(", operand);
    put_pointer(w, &v, 0);
    int64_t inner = 1;
    for (int axis = p->rank - 1; axis >= 0; inner *= p->dim[axis--])
        if (p->stride[operand][axis] != 0)
            tpn_put(w, " + %lld * (i / %lld %% %lld)", (long long)p->stride[operand][axis], (long long)inner,
                    (long long)p->dim[axis]);
    tpn_put(w, "), %lld, %lld, %s},\n", (long long)m->row, (long long)m->column,
            tpn_dtype_constant(m->dtype));
}

void tpn_put_attention(writer *w, const instruction *i) {
    const command *c = &i->command;
    attention_problem p;
    unpack_attention(&p, c);
    const attention_head *h = &p.first;
    open_batch(w, p.heads);
    tpn_put(w, "serial_%s_%s(&(attention_head){\n", tpn_command_name(c), tpn_suffix(c->compute));
    put_double(w, ".spec = {.scale = ", h->spec.scale);
    put_double(w, ", .dropout = ", h->spec.dropout);
    tpn_put(w, ", .query_offset = %lld, .causal = %s, .mixed_precision = %s},\n",
            (long long)h->spec.query_offset, truth(h->spec.causal), truth(h->spec.mixed_precision));
    tpn_put(w, ".queries = %lld, .keys = %lld, .width = %lld, .value_width = %lld,\n", (long long)h->queries,
            (long long)h->keys, (long long)h->width, (long long)h->value_width);
    for (int operand = 0; operand < ATTENTION_OPERANDS; operand++)
        put_head_matrix(w, &p, c, operand);
    tpn_put(w, "});\n");
    close_batch(w, p.heads);
}

/* ---- Standardising ---- */

static void put_row_of_factors(writer *w, const view *v) {
    tpn_put(w, ", (matrix){");
    if (v->kind == IMMEDIATE) {
        tpn_put(w, "&(float){");
        tpn_put_immediate(w, v, TPN_F32);
        tpn_put(w, "}");
    } else {
        put_pointer(w, v, 0);
    }
    tpn_put(w, ", TPN_F32, 0, %d}", v->kind != IMMEDIATE);
}

static void put_next_pointer(writer *w, const view *v, int64_t stride) {
    tpn_put(w, ", ");
    put_pointer(w, v, stride);
}

void tpn_put_standardize(writer *w, const instruction *i) {
    const command *c = &i->command;
    bool is_forward = c->kind == COMMAND_STANDARDIZE;
    const view *moments = is_forward ? c->second_out : c->in[3];
    int64_t rows = moments->layout->count / 2, length = c->out->layout->count / rows,
            pitch = rows > 1 ? length : 0;
    view inverses = tpn_subview(moments, moments->layout, rows);
    open_batch(w, rows);
    tpn_put(w, "standardize_row%s(%lld", is_forward ? "" : "_gradient", (long long)length);
    put_next_pointer(w, c->in[0], pitch);
    put_row_of_factors(w, c->in[1]);
    if (is_forward) put_row_of_factors(w, c->in[2]), put_double(w, ", ", c->epsilon);
    if (!is_forward) put_next_pointer(w, c->in[2], pitch);
    put_next_pointer(w, c->out, pitch);
    if (!is_forward) put_next_pointer(w, c->second_out, pitch);
    put_next_pointer(w, moments, rows > 1);
    put_next_pointer(w, &inverses, rows > 1);
    tpn_put(w, ");\n");
    close_batch(w, rows);
}

/* ---- Sorting ---- */

void tpn_put_sort(writer *w, const instruction *i) {
    const command *c = &i->command;
    const layout *in = c->in[0]->layout, *out = c->out->layout;
    bool is_top_k = c->kind == COMMAND_TOP_K;
    open_batch(w, in->dim[0]);
    tpn_put(w, "list_%s((sort_keys){", is_top_k ? "first" : "in_order");
    put_pointer(w, c->in[0], in->dim[0] > 1 ? in->dim[1] : 0);
    tpn_put(w, ", %s, %s}, %lld", tpn_dtype_constant(c->in[0]->dtype), truth(is_top_k || c->code),
            (long long)in->dim[1]);
    put_next_pointer(w, c->out, in->dim[0] > 1 ? out->dim[1] : 0);
    if (is_top_k) tpn_put(w, ", %lld", (long long)out->dim[1]);
    tpn_put(w, ");\n");
    close_batch(w, in->dim[0]);
}

/* ---- Linear algebra ---- */

static void put_linalg_operand(writer *w, const char *member, const view *v, linalg_operand x) {
    if (!v) return;
    tpn_put(w, ".%s = {", member);
    put_pointer(w, v, 0);
    tpn_put(w, ", %lld, %lld, %lld},\n", (long long)x.batch, (long long)x.row, (long long)x.column);
}

void tpn_put_linalg(writer *w, const instruction *i) {
    const command *c = &i->command;
    const linalg_problem p = unpack_linalg(c);
    tpn_put(w, "const linalg_problem problem = {\n.kind = LINALG_");
    for (const char *letter = tpn_command_name(c); *letter; letter++)
        tpn_put(w, "%c", *letter == '_' ? '_' : *letter - 'a' + 'A');
    tpn_put(w, ", .strong_zero = %s, .n = %lld, .columns = %lld,\n", truth(p.strong_zero), (long long)p.n,
            (long long)p.columns);
    put_linalg_operand(w, "a", c->in[0], p.a);
    put_linalg_operand(w, "b", right_hand_side_of(c), p.b);
    put_linalg_operand(w, "pivots", pivots_of(c), p.pivots);
    tpn_put(w, ".out = ");
    put_pointer(w, c->out, 0);
    tpn_put(w, ", .out_pivots = ");
    put_pointer(w, c->second_out, 0);
    tpn_put(w, ",\n};\nfor (ptrdiff_t i = 0; i < %lld; i++) {\n", (long long)p.batch);
    tpn_put(w,
            goes_by_columns(p.kind) ? "solve_%s((thread_team){0, 1}, &problem, i, 0, problem.columns);\n}\n"
                                    : "factorise_%s((thread_team){0, 1}, &problem, i);\n}\n",
            tpn_suffix(c->compute));
}

/* ---- Optimizers ---- */

/* The view of one of an update's arrays. NULL for one that is absent or empty. */
static const view *view_of_array(const instruction *i, const void *data) {
    FOR_EACH_USE(u, i) {
        if (u->view.data == data) return &u->view;
    }
    return NULL;
}

void tpn_put_update(writer *w, const instruction *i) {
    static const char *const rules[] = {
        [UPDATE_SGD] = "UPDATE_SGD", [UPDATE_MOMENTUM] = "UPDATE_MOMENTUM", [UPDATE_ADAM] = "UPDATE_ADAM"};
    const command *c = &i->command;
    const param_arrays *a = c->update.arrays;
    if (c->code == UPDATE_CLEAR) {
        tpn_put(w, "memset(");
        put_pointer(w, view_of_array(i, a->gradient), 0);
        tpn_put(w, ", 0, %lld);\n", (long long)a->count * element_size(a->dtype));
        return;
    }
    if (c->inputs) tpn_put(w, "if (!*("), put_pointer(w, c->in[0], 0), tpn_put(w, ")) return;\n");
    const update_settings *s = c->update.settings;
    put_double(w, "const update_settings settings = {\n.beta1 = ", s->beta1);
    put_double(w, ", .beta2 = ", s->beta2);
    put_double(w, ", .epsilon = ", s->epsilon);
    put_double(w, ", .weight_decay = ", s->weight_decay);
    tpn_put(w, ", .decoupled = %s, .nesterov = %s,\n};\n", truth(s->decoupled), truth(s->nesterov));
    tpn_put(w, "update_%s(%s, settings, *", tpn_suffix(compute_type(a->dtype)), rules[c->code]);
    put_pointer(w, view_of_array(i, c->update.rate), 0);
    put_next_pointer(w, view_of_array(i, a->counter), 0);
    tpn_put(w, ", %lld, %s", (long long)a->count, tpn_dtype_constant(a->dtype));
    const void *arrays[] = {a->gradient, a->weight, a->mean, a->square};
    for (int k = 0; k < LENGTH(arrays); k++)
        put_next_pointer(w, view_of_array(i, arrays[k]), 0);
    tpn_put(w, ");\n");
}
