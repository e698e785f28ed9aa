/* The kernels that are written out as loops over their views: maps, reductions, gathers and scatters. The
 * counter of a nest's loop k is ik, and loop 0 is the innermost. */
#include "plan/export/export.h"

#include "backends/math/indexing.h"

/* Where a view's element lies, given the counters of a nest, and in a reduction the term's number j. */
typedef struct {
    const view *view;
    const loop_nest *nest, *terms; /* the second may be NULL */
    int which;                     /* of the nests' views */
    int64_t index_stride;          /* or 0: the stride of a variable named `index` */
} element;

static void open_loops(writer *w, const loop_nest *nest, int innermost) {
    for (int k = nest->rank - 1; k >= innermost; k--)
        if (nest->dim[k] != 1)
            tpn_put(w, "for (ptrdiff_t i%d = 0; i%d < %lld; i%d++) {\n", k, k, (long long)nest->dim[k], k);
}

static void close_loops(writer *w, const loop_nest *nest, int innermost) {
    for (int k = nest->rank - 1; k >= innermost; k--)
        if (nest->dim[k] != 1) tpn_put(w, "}\n");
}

/* Begins the next term of a sum, up to the name that is multiplied. */
static void put_factor(writer *w, bool *is_first, int64_t factor) {
    tpn_put(w, "%s", *is_first ? (factor < 0 ? "-" : "") : factor < 0 ? " - " : " + ");
    if (factor != 1 && factor != -1) tpn_put(w, "%lld * ", (long long)(factor < 0 ? -factor : factor));
    *is_first = false;
}

static void put_term_offset(writer *w, bool *is_first, const loop_nest *terms, int which) {
    int64_t inner = 1;
    for (int k = 0; k < terms->rank && terms->count > 1; inner *= terms->dim[k++]) {
        if (terms->stride[which][k] == 0) continue;
        put_factor(w, is_first, terms->stride[which][k]);
        tpn_put(w, terms->rank > 1 ? "(j" : "j");
        if (inner > 1) tpn_put(w, " / %lld", (long long)inner);
        if (k + 1 < terms->rank) tpn_put(w, " %% %lld", (long long)terms->dim[k]);
        if (terms->rank > 1) tpn_put(w, ")");
    }
}

static void put_offset(writer *w, element e) {
    bool is_first = first_element(e.view) == 0;
    if (!is_first) tpn_put(w, "%lld", (long long)first_element(e.view));
    for (int k = e.nest->rank - 1; k >= 0; k--) {
        if (e.nest->stride[e.which][k] == 0 || e.nest->dim[k] == 1) continue;
        put_factor(w, &is_first, e.nest->stride[e.which][k]);
        tpn_put(w, "i%d", k);
    }
    if (e.terms) put_term_offset(w, &is_first, e.terms, e.which);
    if (e.index_stride) put_factor(w, &is_first, e.index_stride), tpn_put(w, "index");
    if (is_first) tpn_put(w, "0");
}

static void put_element(writer *w, element e) {
    tpn_put(w, "%s[", tpn_identifier(e.view->buffer).text);
    put_offset(w, e);
    tpn_put(w, "]");
}

/* The element as a number of the compute type. An empty view has none that a loop would reach. */
static void put_load(writer *w, element e, tpn_dtype compute) {
    const view *v = e.view;
    if (v->kind == IMMEDIATE) {
        tpn_put_immediate(w, v, compute);
    } else if (v->kind == IN_MEMORY && !v->buffer) {
        tpn_put(w, "0");
    } else if (v->kind == IN_MEMORY && v->dtype == compute) {
        if (v->buffer->dtype != v->dtype) tpn_put(w, "from_bits_f64((uint64_t)");
        put_element(w, e);
        if (v->buffer->dtype != v->dtype) tpn_put(w, ")");
    } else {
        if (v->kind == POSITIONS) tpn_put(w, "(%s)(", tpn_c_type(compute));
        if (v->kind == IN_MEMORY)
            tpn_put(w, "read_element_%s(%s, %s, ", tpn_suffix(compute), tpn_dtype_constant(v->dtype),
                    tpn_identifier(v->buffer).text);
        put_offset(w, e);
        tpn_put(w, ")");
    }
}

/* These two go around a number of the compute type, and make a statement that stores it. */
static void begin_store(writer *w, element e, tpn_dtype compute) {
    const view *v = e.view;
    if (v->dtype == compute) {
        put_element(w, e);
        tpn_put(w, " = ");
        return;
    }
    tpn_put(w, "write_element_%s(%s, %s, ", tpn_suffix(compute), tpn_dtype_constant(v->dtype),
            tpn_identifier(v->buffer).text);
    put_offset(w, e);
    tpn_put(w, ", ");
}

static void end_store(writer *w, element e, tpn_dtype compute) {
    tpn_put(w, e.view->dtype == compute ? ";\n" : ");\n");
}

/* A call of the command's scalar function, on the elements of its inputs. */
static void put_call(writer *w, const command *c, const loop_nest *nest, const loop_nest *terms) {
    tpn_put(w, "%s_%s_%s(", terms ? "term" : "formula", tpn_command_name(c), tpn_suffix(c->compute));
    for (int i = 0; i < c->inputs; i++) {
        if (tpn_inputs_read(c) >> i & 1U)
            put_load(w, (element){c->in[i], nest, terms, i, 0}, c->compute);
        else
            tpn_put(w, "0");
        tpn_put(w, i + 1 < c->inputs ? ", " : ")");
    }
}

/* ---- Maps ---- */

void tpn_put_map(writer *w, const instruction *i) {
    const command *c = &i->command;
    const view *views[MAX_VIEWS];
    for (int v = 0; v <= c->inputs; v++)
        views[v] = v < c->inputs ? c->in[v] : c->out;
    loop_nest nest;
    tpn_make_loop_nest(&nest, c->out->layout, EVERY_AXIS, c->inputs + 1, views);
    element out = {c->out, &nest, NULL, c->inputs, 0};
    open_loops(w, &nest, 0);
    begin_store(w, out, c->compute);
    if (c->code == FORMULA_copy)
        put_load(w, (element){c->in[0], &nest, NULL, 0, 0}, c->compute);
    else
        put_call(w, c, &nest, NULL);
    end_store(w, out, c->compute);
    close_loops(w, &nest, 0);
}

/* ---- Reductions ---- */

typedef struct {
    const command *command;
    loop_nest kept, terms; /* the kept nest has one more view, for the outputs */
    int64_t chunks;
} reduction_loops;

static void open_terms(writer *w, const reduction_loops *r) {
    long long count = r->terms.count;
    if (r->chunks == 1)
        tpn_put(w, "for (ptrdiff_t j = 0; j < %lld; j++) {\n", count);
    else
        tpn_put(w, "for (ptrdiff_t j = %d * index; j < %d * (index + 1) && j < %lld; j++) {\n", CHUNK, CHUNK,
                count);
}

static void put_result(writer *w, const reduction_loops *r, const view *out, tpn_dtype total,
                       const char *value) {
    element e = {out, &r->kept, NULL, r->command->inputs, r->chunks > 1 ? r->kept.count : 0};
    begin_store(w, e, total);
    tpn_put(w, "%s", value);
    end_store(w, e, total);
}

/* Where memory runs across the results, several are summed side by side. Lanes past the terms would only add
 * zeros, and are left out. */
static void put_float_sum(writer *w, const reduction_loops *r) {
    enum { SIDE_BY_SIDE = 8 };
    int width = r->kept.stride[0][0] == 1 && r->kept.dim[0] % SIDE_BY_SIDE == 0 ? SIDE_BY_SIDE : 1, lanes = 1;
    while (lanes < LANES && lanes < r->terms.count)
        lanes *= 2;
    const char *across = "for (ptrdiff_t i0 = first; i0 < first + 8; i0++) {\n";
    open_loops(w, &r->kept, width > 1);
    if (width > 1)
        tpn_put(w, "for (ptrdiff_t first = 0; first < %lld; first += %d) {\n", (long long)r->kept.dim[0],
                width);
    tpn_put(w, "double sums[%d] = {0};\n", lanes * width);
    open_terms(w, r);
    tpn_put(w, width > 1 ? "%ssums[j %% %d * 8 + i0 - first] += " : "%ssums[j %% %d] += ",
            width > 1 ? across : "", lanes);
    put_call(w, r->command, &r->kept, &r->terms);
    tpn_put(w, ";\n%s}\nadd_lanes_f64(sums, %d, %d);\n%s", width > 1 ? "}\n" : "", lanes, width,
            width > 1 ? across : "");
    put_result(w, r, r->command->out, TPN_F64, width > 1 ? "sums[i0 - first]" : "sums[0]");
    if (width > 1) tpn_put(w, "}\n}\n");
    close_loops(w, &r->kept, width > 1);
}

/* Any other reduction gives the same in any order. */
static void put_combination(writer *w, const reduction_loops *r, combiner kind) {
    static const char *const names[] = {
        [COMBINE_SUM] = "COMBINE_SUM",           [COMBINE_MAX] = "COMBINE_MAX",
        [COMBINE_MIN] = "COMBINE_MIN",           [COMBINE_MAX_TIES] = "COMBINE_MAX_TIES",
        [COMBINE_MIN_TIES] = "COMBINE_MIN_TIES", [COMBINE_ARGMAX] = "COMBINE_ARGMAX",
        [COMBINE_ARGMIN] = "COMBINE_ARGMIN"};
    const command *c = r->command;
    const char *type = tpn_c_type(c->compute), *suffix = tpn_suffix(c->compute);
    open_loops(w, &r->kept, 0);
    tpn_put(w, "%s value = identity_%s(%s);\n", type, suffix, names[kind]);
    if (c->second_out) tpn_put(w, "%s second = second_identity_%s(%s);\n", type, suffix, names[kind]);
    open_terms(w, r);
    tpn_put(w, "%s term = (%s)", type, type);
    put_call(w, c, &r->kept, &r->terms);
    if (c->second_out) {
        tpn_put(w, ";\nsecond = combine_second_%s(%s, value, second, term, ", suffix, names[kind]);
        put_load(w, (element){c->in[c->inputs - 1], &r->kept, &r->terms, c->inputs - 1, 0}, c->compute);
        tpn_put(w, ")");
    }
    tpn_put(w, ";\nvalue = combine_%s(%s, value, term);\n}\n", suffix, names[kind]);
    put_result(w, r, c->out, c->compute, "value");
    if (c->second_out) put_result(w, r, c->second_out, c->compute, "second");
    close_loops(w, &r->kept, 0);
}

void tpn_put_reduction(writer *w, const instruction *i) {
    const command *c = &i->command;
    reduction_loops r = {.command = c};
    tpn_make_loop_nest(&r.kept, c->reduce.space, ~c->reduce.axes, c->inputs, c->in);
    tpn_make_loop_nest(&r.terms, c->reduce.space, c->reduce.axes, c->inputs, c->in);
    for (int k = 0; k < r.kept.rank; k++)
        r.kept.stride[c->inputs][k] = k == 0 ? 1 : r.kept.stride[c->inputs][k - 1] * r.kept.dim[k - 1];
    r.chunks = greatest_i64(divide_up(r.terms.count, CHUNK), 1);
    combiner kind = combiner_of((reduction)c->code);
    if (r.chunks > 1) tpn_put(w, "for (ptrdiff_t index = 0; index < %lld; index++) {\n", (long long)r.chunks);
    if (kind == COMBINE_SUM && c->compute != TPN_I64)
        put_float_sum(w, &r);
    else
        put_combination(w, &r, kind);
    if (r.chunks > 1) tpn_put(w, "}\n");
}

/* ---- Gathers and scatters, which visit each element of one view, and index into another ---- */

typedef struct {
    loop_nest nest;
    element visited, indices, indexed;
} indexing;

static void put_index(writer *w, element indices) {
    tpn_put(w, "int64_t index = ");
    put_load(w, indices, TPN_I64);
    tpn_put(w, ";\n");
}

/* Writes the check of all the indices, which comes before anything is changed. */
static void begin_indexing(writer *w, indexing *x, const command *c, const view *visited,
                           const view *indexed) {
    int axis = c->index.axis;
    loop_nest all;
    tpn_make_loop_nest(&all, c->in[1]->layout, EVERY_AXIS, 1, &c->in[1]);
    open_loops(w, &all, 0);
    if (all.count == 1) tpn_put(w, "{\n");
    put_index(w, (element){c->in[1], &all, NULL, 0, 0});
    tpn_put(w, "if ((index < 0");
    if (c->index.ignore_index < 0) tpn_put(w, " && index != %lld", (long long)c->index.ignore_index);
    tpn_put(w, ") || index >= %lld) return false;\n", (long long)indexed->layout->dim[axis]);
    if (all.count == 1) tpn_put(w, "}\n");
    close_loops(w, &all, 0);

    layout pinned = *indexed->layout;
    pinned.dim[axis] = 1;
    tpn_make_loop_nest(&x->nest, visited->layout, EVERY_AXIS, 3,
                       (const view *[]){visited, c->in[1], &(view){.layout = &pinned}});
    x->visited = (element){visited, &x->nest, NULL, 0, 0};
    x->indices = (element){c->in[1], &x->nest, NULL, 1, 0};
    x->indexed = (element){indexed, &x->nest, NULL, 2, indexed->layout->stride[axis]};
}

static void begin_visit(writer *w, const indexing *x) {
    open_loops(w, &x->nest, 0);
    if (x->nest.count == 1) tpn_put(w, "{\n");
    put_index(w, x->indices);
    if (x->indexed.index_stride == 0 || !x->indexed.view->buffer) tpn_put(w, "(void)index;\n");
}

static void end_visit(writer *w, const indexing *x) {
    if (x->nest.count == 1) tpn_put(w, "}\n");
    close_loops(w, &x->nest, 0);
}

void tpn_put_gather(writer *w, const instruction *i) {
    const command *c = &i->command;
    indexing x;
    begin_indexing(w, &x, c, c->out, c->in[0]);
    begin_visit(w, &x);
    put_element(w, x.visited);
    tpn_put(w, c->index.ignore_index < 0 ? " = index < 0 ? 0 : " : " = ");
    put_load(w, x.indexed, c->in[0]->dtype);
    tpn_put(w, ";\n");
    end_visit(w, &x);
    tpn_put(w, "return true;\n");
}

static void put_additions(writer *w, const indexing *x, element sum, tpn_dtype total) {
    begin_visit(w, x);
    put_element(w, sum);
    tpn_put(w, " = combine_%s(COMBINE_SUM, ", tpn_suffix(total));
    put_element(w, sum);
    tpn_put(w, ", ");
    put_load(w, x->visited, total);
    tpn_put(w, ");\n");
    end_visit(w, x);
}

/* The totals build up in the workspace. One that has been added to its target becomes -0, which adds nothing
 * when its index comes again. */
static void put_segment_sums(writer *w, const indexing *x, const command *c) {
    element total = x->indexed, rounded = x->indexed;
    total.view = c->workspace;
    rounded.view = c->second_out;
    begin_visit(w, x);
    put_element(w, total);
    tpn_put(w, " = 0;\n");
    end_visit(w, x);
    put_additions(w, x, total, TPN_F64);
    begin_visit(w, x);
    put_element(w, x->indexed);
    if (c->second_out) {
        tpn_put(w, " = add_to_master(");
        put_element(w, x->indexed);
        tpn_put(w, ", %s, &", tpn_dtype_constant(c->second_out->dtype));
        put_element(w, rounded);
    }
    tpn_put(w, c->second_out ? ", " : c->compute == TPN_F32 ? " += (float)(" : " += (");
    put_element(w, total);
    tpn_put(w, ");\n");
    put_element(w, total);
    tpn_put(w, " = -0.0;\n");
    end_visit(w, x);
}

void tpn_put_scatter(writer *w, const instruction *i) {
    const command *c = &i->command;
    indexing x;
    begin_indexing(w, &x, c, c->in[0], c->out);
    if (c->out->buffer && c->code == SCATTER_TOTALS) put_segment_sums(w, &x, c);
    if (c->out->buffer && c->code == SCATTER_TERMS) put_additions(w, &x, x.indexed, c->compute);
    if (!c->out->buffer && c->in[0]->buffer) tpn_put(w, "(void)%s;\n", tpn_identifier(c->in[0]->buffer).text);
    tpn_put(w, "return true;\n");
}
