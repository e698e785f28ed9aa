#include "reports.h"

void json_span(json *j, const char *key, const program *p, span s) {
    int line = 0;
    const char *line_start = p->source;
    for (const char *c = p->source; c < s.start; c++) {
        line += *c == '\n';
        if (*c == '\n') line_start = c + 1;
    }
    json_open(j, key, '{');
    json_number(j, "line", line);
    json_number(j, "from", (double)(s.start - line_start));
    json_number(j, "to", (double)(s.end - line_start));
    json_close(j, '}');
}

/* {shape, dtype, values}, or null for TPN_NONE. */
static void json_tensor(json *j, const char *key, tpn_tensor t) {
    double values[MAX_ELEMENTS];
    if (!t.ctx || TPN_READ(tpn_cast(t, TPN_F64), values, MAX_ELEMENTS) != TPN_OK) {
        json_text(j, key, NULL);
        return;
    }
    tpn_shape shape = tpn_shape_of(t);
    json_open(j, key, '{');
    json_text(j, "dtype", tpn_dtype_name(tpn_dtype_of(t)));
    json_open(j, "shape", '[');
    for (int axis = 0; axis < shape.rank; axis++)
        json_number(j, NULL, (double)shape.dim[axis]);
    json_close(j, ']');
    json_open(j, "values", '[');
    for (int64_t i = 0; i < tpn_numel(t); i++)
        json_number(j, NULL, values[i]);
    json_close(j, ']');
    json_close(j, '}');
}

static void json_input(json *j, const evaluation *e, int index) {
    const node *n = e->program->inputs[index];
    json_open(j, NULL, '{');
    json_text(j, "name", n->name);
    json_tensor(j, "value", e->inputs[index]);
    json_tensor(j, "gradient", tpn_grad(e->inputs[index]));
    json_open(j, "spans", '[');
    for (int i = 0; i < n->count; i++)
        json_span(j, NULL, e->program, n->numbers[i].text);
    json_close(j, ']');
    json_close(j, '}');
}

/* The node that made t, or NULL. */
static const node *node_of(const evaluation *e, tpn_tensor t) {
    for (int i = 0; i < e->program->node_count; i++)
        if (is_same_tensor(e->values[i], t)) return &e->program->nodes[i];
    return NULL;
}

/* A tensor goes by its name on the tape, and anything else by its text. */
static void put_operand(FILE *out, const evaluation *e, const tpn_tape *tape, const node *n) {
    for (const tpn_tape_entry *entry = tape->entries; entry < tape->entries + tape->count; entry++) {
        if (!is_same_tensor(entry->value, value_of(e, n))) continue;
        fputs(entry->name, out);
        return;
    }
    fprintf(out, "%.*s", span_length(n->text), n->text.start);
}

/* "norm(v, inf)". The tape knows only an op's tensors, so this is from the program. */
static void json_call(json *j, const evaluation *e, const tpn_tape *tape, const node *n) {
    text_stream call;
    FILE *out = begin_text(&call);
    fprintf(out, "%s(", n->op->name);
    int count = n->count - (n->operands[n->count - 1]->kind == NODE_ALL);
    for (int i = 0; i < count; i++) {
        const node *operand = n->operands[i];
        bool is_list = operand->kind == NODE_PARTS;
        for (int part = 0; is_list && part < operand->count; part++) {
            fputs(part ? ", " : "[", out);
            put_operand(out, e, tape, operand->operands[part]);
        }
        if (!is_list) put_operand(out, e, tape, operand);
        fprintf(out, "%s%s", is_list ? "]" : "", i + 1 < count ? ", " : ")");
    }
    json_ended_text(j, "call", &call);
}

/* A number that is written in a formula shows only as an operand, as an op's `double` does. */
static void json_entry(json *j, const evaluation *e, const tpn_tape *tape, const tpn_tape_entry *entry) {
    static const char *const kinds[] = {[TPN_TAPE_LEAF] = "leaf",
                                        [TPN_TAPE_CONSTANT] = "constant",
                                        [TPN_TAPE_NUMBER] = "number",
                                        [TPN_TAPE_OP] = "op"};
    const node *n = node_of(e, entry->value);
    bool is_written = n && n->kind == NODE_LITERAL && n->shape.rank == 0 && !*n->name;
    json_open(j, NULL, '{');
    json_text(j, "kind", kinds[is_written ? TPN_TAPE_NUMBER : entry->kind]);
    json_text(j, "name", entry->name);
    json_text(j, "op", entry->op);
    if (n && entry->kind == TPN_TAPE_OP) json_call(j, e, tape, n);
    json_text(j, "kink", entry->kink);
    json_tensor(j, "value", entry->value);
    json_span(j, "span", e->program, (n ? n : e->program->output)->text);
    json_open(j, "inputs", '[');
    for (int i = 0; i < entry->input_count; i++)
        json_number(j, NULL, entry->inputs[i]);
    json_close(j, ']');
    json_close(j, '}');
}

/* `sums` has each entry's gradient so far, and gets this step's terms. */
static void json_step(json *j, const tpn_tape *tape, const tpn_trace_step *step, tpn_tensor *sums) {
    const tpn_tape_entry *entry = &tape->entries[step->entry];
    json_open(j, NULL, '{');
    json_number(j, "entry", step->entry);
    json_tensor(j, "g", step->g);
    json_open(j, "rules", '[');
    for (int i = 0; i < step->rule_count; i++)
        json_text(j, NULL, step->rules[i]);
    json_close(j, ']');
    json_open(j, "terms", '[');
    for (int i = 0; i < entry->input_count; i++) {
        tpn_trace_term term = step->terms[i];
        if (!term.gradient.ctx) continue;
        tpn_tensor *sum = &sums[entry->inputs[i]];
        json_open(j, NULL, '{');
        json_number(j, "entry", entry->inputs[i]);
        json_text(j, "formula", term.formula);
        json_tensor(j, "gradient", term.gradient);
        json_bool(j, "adds", sum->ctx != NULL);
        *sum = sum->ctx ? tpn_add(*sum, term.gradient) : term.gradient;
        json_tensor(j, "sum", *sum);
        json_close(j, '}');
    }
    json_close(j, ']');
    json_close(j, '}');
}

void report_tape(json *j, evaluation *e) {
    static tpn_tensor sums[POOL_SIZE];
    const program *p = e->program;
    tpn_tensor output = value_of(e, p->output);
    bool tracked = tpn_is_tracked(e->loss);
    tpn_trace trace = tracked ? tpn_backward_steps(e->loss) : (tpn_trace){.tape = tpn_tape_of(output, NULL)};

    json_text(j, "name", p->output->name);
    json_tensor(j, "value", output);
    json_tensor(j, "seed", tracked ? tpn_ones(e->ctx, TPN_F64, TPN_SCALAR) : TPN_NONE);
    json_open(j, "inputs", '[');
    for (int i = 0; i < p->input_count; i++)
        json_input(j, e, i);
    json_close(j, ']');
    json_open(j, "tape", '[');
    for (int i = 0; i < trace.tape.count; i++) {
        json_entry(j, e, &trace.tape, &trace.tape.entries[i]);
        sums[i] = TPN_NONE;
    }
    json_close(j, ']');
    json_open(j, "steps", '[');
    for (int i = 0; i < trace.count; i++)
        json_step(j, &trace.tape, &trace.steps[i], sums);
    json_close(j, ']');
}
