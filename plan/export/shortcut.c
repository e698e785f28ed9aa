/* A small step that has no state is also written as a line for each scalar, if the zeros and ones of its
 * constants leave little of its work. That shortcut runs first, and leaves the step to the kernels wherever
 * its bits might differ from theirs. Gain: 7x on the Jacobian of a robot arm. */
#include "plan/export/export.h"

#include "backends/math/indexing.h"

/* Kernels use vectors, so the shortcut must save most of their work. */
enum {
    MOST_WORK = 1 << 17,
    MOST_SCALARS = 1 << 13,
    MOST_LINES = 1 << 11,
    LEAST_SAVING = 8,
    LEAST_BOUND = 16
};

/* ---- Running the plan on symbols ---- */

static int64_t elements_in(const buffer *b) { return b->bytes / element_size(b->dtype); }

static symbol first_value(exported_plan *e, const buffer *b, int64_t at) {
    algebra *a = &e->shortcut.algebra;
    if (b->storage == STORAGE_RESULT)
        return tpn_symbol(a, (expression){SCALAR_INPUT, b->dtype, .code = b->id, .element = (int)at});
    double element = 0;
    a->gave_up = a->gave_up || b->storage != STORAGE_CONSTANT;
    if (!a->gave_up)
        tpn_read_buffer(e->plan.ctx, b, at * element_size(b->dtype), element_size(b->dtype), &element);
    return tpn_literal(a, b->dtype, read_element_f64(b->dtype, &element, 0));
}

static symbol load(exported_plan *e, const view *v, int64_t offset, tpn_dtype compute) {
    algebra *a = &e->shortcut.algebra;
    if (v->kind == POSITIONS) return tpn_literal(a, compute, (double)offset);
    if (v->kind == IMMEDIATE)
        return tpn_literal(a, compute,
                           compute == TPN_F32 ? read_element_f32(v->dtype, v->data, 0)
                                              : read_element_f64(v->dtype, v->data, 0));
    symbol *cell = &e->shortcut.cells[v->buffer->id][first_element(v) + offset];
    if (!cell->scalar) *cell = first_value(e, v->buffer, first_element(v) + offset);
    return tpn_converted(a, *cell, compute);
}

static void store(exported_plan *e, const view *v, int64_t offset, symbol x) {
    e->shortcut.cells[v->buffer->id][first_element(v) + offset] =
        tpn_converted(&e->shortcut.algebra, x, v->dtype);
}

static int64_t offset_in_nest(const loop_nest *nest, int which, int64_t index) {
    int64_t offset = 0;
    for (int k = 0; k < nest->rank; index /= nest->dim[k++])
        offset += index % nest->dim[k] * nest->stride[which][k];
    return offset;
}

static void trace_map(exported_plan *e, const command *c) {
    const view *views[MAX_VIEWS];
    for (int v = 0; v <= c->inputs; v++)
        views[v] = v < c->inputs ? c->in[v] : c->out;
    loop_nest nest;
    tpn_make_loop_nest(&nest, c->out->layout, EVERY_AXIS, c->inputs + 1, views);

    for (int64_t at = 0; at < nest.count; at++) {
        symbol in[MAX_INPUTS] = {0};
        for (int i = 0; i < c->inputs; i++)
            if (tpn_inputs_read(c) >> i & 1U)
                in[i] = load(e, c->in[i], offset_in_nest(&nest, i, at), c->compute);
        store(e, c->out, offset_in_nest(&nest, c->inputs, at),
              tpn_apply_formula(&e->shortcut.algebra, (formula)c->code, c->compute, c->inputs, in));
    }
}

/* In the order that command.h gives for one chunk. */
static void trace_sum(exported_plan *e, const command *c) {
    algebra *a = &e->shortcut.algebra;
    loop_nest kept, terms;
    tpn_make_loop_nest(&kept, c->reduce.space, ~c->reduce.axes, c->inputs, c->in);
    tpn_make_loop_nest(&terms, c->reduce.space, c->reduce.axes, c->inputs, c->in);
    a->gave_up = a->gave_up || terms.count > CHUNK;
    for (int64_t at = 0; at < kept.count; at++) {
        symbol sums[LANES], in[MAX_INPUTS] = {0};
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] = tpn_literal(a, TPN_F64, 0);
        for (int64_t j = 0; j < terms.count; j++) {
            for (int i = 0; i < c->inputs; i++) {
                int64_t offset = offset_in_nest(&kept, i, at) + offset_in_nest(&terms, i, j);
                in[i] = tpn_converted(a, load(e, c->in[i], offset, c->compute), TPN_F64);
            }
            symbol term = tpn_apply_formula(a, c->code == REDUCE_dot ? FORMULA_chain_mul : FORMULA_copy,
                                            TPN_F64, c->inputs, in);
            sums[j % LANES] = tpn_plus(a, sums[j % LANES], term);
        }
        for (int half = LANES / 2; half > 0; half /= 2)
            for (int lane = 0; lane < half; lane++)
                sums[lane] = tpn_plus(a, sums[lane], sums[lane + half]);
        store(e, c->out, at, sums[0]);
    }
}

static symbol load_entry(exported_plan *e, const command *c, int input, const int64_t index[3]) {
    int64_t offset = 0;
    for (int axis = 0; axis < 3; axis++)
        offset += index[axis] * broadcast_stride(c->in[input]->layout, 3, axis);
    return load(e, c->in[input], offset, c->compute);
}

static void trace_matmul(exported_plan *e, const command *c) {
    algebra *a = &e->shortcut.algebra;
    const int64_t *dim = c->out->layout->dim;
    for (int64_t at = 0; at < c->out->layout->count; at++) {
        int64_t h = at / (dim[1] * dim[2]), i = at / dim[2] % dim[1], j = at % dim[2];
        symbol sum =
            c->inputs > 2 ? load_entry(e, c, 2, (int64_t[]){h, i, j}) : tpn_literal(a, c->compute, 0);
        for (int64_t k = 0; k < c->in[0]->layout->dim[2]; k++) {
            symbol x = load_entry(e, c, 0, (int64_t[]){h, i, k});
            sum = tpn_fused(a, x, load_entry(e, c, 1, (int64_t[]){h, k, j}), sum);
        }
        store(e, c->out, h * broadcast_stride(c->out->layout, 3, 0) + i * dim[2] + j, sum);
    }
}

/* ---- Choosing ---- */

/* In scalar operations; infinite for a command that cannot run on symbols. */
static double work_of(const command *c) {
    if (c->kind == COMMAND_MAP) return (double)c->out->layout->count;
    if (c->kind == COMMAND_REDUCE && (c->code == REDUCE_sum || c->code == REDUCE_dot))
        return (double)greatest_i64(c->reduce.space->count, c->out->layout->count);
    if (c->kind == COMMAND_MATMUL && !c->matmul.bf16_factors && !c->matmul.bf16_result)
        return (double)c->out->layout->count * (double)greatest_i64(c->in[0]->layout->dim[2], 1);
    return INFINITY;
}

/* Returns the kernels' work, or 0 if the plan is not one for a shortcut. */
static double trace_plan(exported_plan *e) {
    plan *p = &e->plan;
    shortcut *s = &e->shortcut;
    double work = 0, elements = 0;
    for (int at = 0; at < p->code.count; at++)
        work += work_of(&p->code.at[at]->command);
    for (int i = 0; i < e->buffer_count; i++)
        elements +=
            e->buffers[i]->storage == STORAGE_EXTERNAL ? INFINITY : (double)elements_in(e->buffers[i]);
    if (work > MOST_WORK || elements > MOST_WORK) return 0;

    int capacity = (int)fmin(work + elements + 2, MOST_SCALARS);
    s->algebra = (algebra){tpn_scratch_array(p, capacity, sizeof(scalar)),
                           tpn_scratch_array(p, 2 * (int64_t)capacity, sizeof(int)), .capacity = capacity};
    s->cells = tpn_scratch_array(p, p->buffer_count, sizeof(symbol *));

    for (int i = 0; i < e->buffer_count && !p->ctx->status; i++)
        s->cells[e->buffers[i]->id] = tpn_scratch_array(p, elements_in(e->buffers[i]), sizeof(symbol));
    for (int at = 0; at < p->code.count && !p->ctx->status && !s->algebra.gave_up; at++) {
        const command *c = &p->code.at[at]->command;
        (c->kind == COMMAND_MAP ? trace_map : c->kind == COMMAND_REDUCE ? trace_sum : trace_matmul)(e, c);
    }
    return p->ctx->status ? 0 : work;
}

void tpn_find_shortcut(exported_plan *e) {
    algebra *a = &e->shortcut.algebra;
    double work = trace_plan(e);
    if (work == 0) return;
    int lines = 0;
    for (int i = e->input_count; i < e->argument_count; i++)
        for (int64_t at = 0; at < e->arguments[i].shape->count && !a->gave_up; at++, lines++)
            a->at[tpn_exactly(a, e->shortcut.cells[e->arguments[i].buffer->id][at])].is_needed = true;
    for (scalar *s = a->at + a->count; s > a->at; s--) {
        s->is_needed =
            s->is.kind != SCALAR_LITERAL && (s->is_needed || s->must_be_bounded || s->must_be_nonzero);
        for (int i = 0; s->is_needed && i < MAX_INPUTS; i++)
            a->at[s->is.in[i]].is_needed = true;
        lines += s->is_needed;
    }
    e->shortcut.exists = !a->gave_up && lines <= MOST_LINES && lines * LEAST_SAVING <= work &&
                         tpn_safe_bound(a) >= LEAST_BOUND;
}

/* ---- Writing ---- */

static void put_operand(writer *w, const algebra *a, int number) {
    const expression *x = &a->at[number].is;
    if (number == 0)
        tpn_put(w, "0");
    else if (x->kind != SCALAR_LITERAL)
        tpn_put(w, "v%d", number);
    else
        tpn_put_immediate(w, &(view){&(double){x->literal}, .dtype = TPN_F64}, x->dtype);
}

static const buffer *buffer_with_id(const exported_plan *e, int id) {
    const step_argument *argument = e->arguments;
    while (argument->buffer->id != id)
        argument++;
    return argument->buffer;
}

static void put_formula(writer *w, const algebra *a, const expression *x) {
    tpn_put(w, "formula_%s_%s(", tpn_command_name(&(command){COMMAND_MAP, .code = x->code}),
            tpn_suffix(x->dtype));
    for (int i = 0; i < x->element; i++) {
        put_operand(w, a, x->in[i]);
        tpn_put(w, i + 1 < x->element ? ", " : ")");
    }
}

static void put_expression(writer *w, const exported_plan *e, const expression *x) {
    static const char *const between[] = {
        [SCALAR_SUM] = " + ", [SCALAR_PRODUCT] = " * ", [SCALAR_FUSED] = ", "};
    if (x->kind == SCALAR_INPUT)
        tpn_put(w, "%s[%d]", tpn_identifier(buffer_with_id(e, x->code)).text, x->element);
    if (x->kind == SCALAR_FORMULA) put_formula(w, &e->shortcut.algebra, x);
    if (x->kind == SCALAR_CONVERSION) tpn_put(w, "(%s)", tpn_c_type(x->dtype));
    if (x->kind == SCALAR_NEGATION) tpn_put(w, "-");
    if (x->kind == SCALAR_FUSED) tpn_put(w, x->dtype == TPN_F32 ? "fused_f32(" : "fma(");
    for (int i = 0; x->kind != SCALAR_FORMULA && x->in[i]; i++) {
        tpn_put(w, "%s", i ? between[x->kind] : "");
        put_operand(w, &e->shortcut.algebra, x->in[i]);
    }
    if (x->kind == SCALAR_FUSED) tpn_put(w, ")");
}

void tpn_put_shortcut(writer *w, const exported_plan *e) {
    const algebra *a = &e->shortcut.algebra;
    tpn_put(w, "/* The whole step, less what its constants' zeros and ones make needless. It gives up on a "
               "NaN, a huge\n"
               " * number or a zero of unknown sign, for which the kernels might have other bits. */\n"
               "KERNEL bool shortcut(");
    tpn_put_arguments(w, e, true);
    tpn_put(w, ") {\nconst double bound = 0x1p%d;\n(void)bound;\n", ilogb(tpn_safe_bound(a)));
    for (int i = 0; i < e->argument_count; i++)
        tpn_put(w, "(void)%s;\n", tpn_identifier(e->arguments[i].buffer).text);
    for (int number = 1; number <= a->count; number++) {
        const scalar *s = &a->at[number];
        if (!s->is_needed) continue;
        tpn_put(w, "const %s v%d = ", tpn_c_type(s->is.dtype), number);
        put_expression(w, e, &s->is);
        tpn_put(w, ";\n");
        if (s->must_be_bounded) tpn_put(w, "if (!(fabs((double)v%d) <= bound)) return false;\n", number);
        if (s->must_be_nonzero) tpn_put(w, "if (v%d == 0) return false;\n", number);
    }
    for (int i = e->input_count; i < e->argument_count; i++) {
        const buffer *b = e->arguments[i].buffer;
        for (int64_t at = 0; at < e->arguments[i].shape->count; at++) {
            tpn_put(w, "%s[%lld] = ", tpn_identifier(b).text, (long long)at);
            put_operand(w, a, e->shortcut.cells[b->id][at].scalar);
            tpn_put(w, ";\n");
        }
    }
    tpn_put(w, "return true;\n}\n\n");
}
