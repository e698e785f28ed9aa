#include "evaluate.h"

#include <string.h>

bool check_library(const evaluation *e, const node *n) {
    if (tpn_error(e->ctx) == TPN_ERROR_MEMORY)
        refuse(e->program, n->text,
               "this is past the page's limit of memory; a tensor has at most %d elements", MAX_ELEMENTS);
    if (tpn_error(e->ctx))
        refuse(e->program, n->text, "%s%s", tpn_error_message(e->ctx), n->op ? hint_for(n->op) : "");
    return !*e->program->message;
}

/* An axis of size 0 counts as 1, as to reduce it would leave the others. */
static void check_size(program *p, const node *n, tpn_shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= shape.dim[axis] ? shape.dim[axis] : 1;
    if (count > MAX_ELEMENTS)
        refuse(p, n->text, "a tensor of %lld elements is past the limit of %d", (long long)count,
               MAX_ELEMENTS);
}

/* What is not on the tape goes by its text, such as "(x > 0)". */
static tpn_tensor with_name(const evaluation *e, const node *n, tpn_tensor t, int *temporaries) {
    char name[MAX_NAME + 1];
    if (*n->name) return tpn_name(t, n->name);
    if (tpn_is_tracked(t))
        free_name(e->program, "t", temporaries, name);
    else if (snprintf(name, sizeof name, n->is_infix ? "(%.*s)" : "%.*s", span_length(n->text),
                      n->text.start) > MAX_NAME)
        memcpy(name + MAX_NAME - strlen("..."), "...", sizeof "...");
    return tpn_name(t, name);
}

static tpn_tensor make_literal(evaluation *e, const node *n) {
    double values[MAX_ELEMENTS];
    check_size(e->program, n, n->shape);
    if (*e->program->message) return TPN_NONE;
    for (int i = 0; i < n->count; i++)
        values[i] = n->numbers[i].value;
    tpn_tensor t = TPN_FROM(e->ctx, n->shape, values);
    return with_name(e, n, n->kind == NODE_INDICES ? tpn_cast(t, TPN_I64) : t, NULL);
}

/* `parts` is memory for a list of tensors. */
static argument argument_from(const evaluation *e, parameter_kind kind, const node *n, tpn_tensor *parts) {
    argument a = {.tensor = value_of(e, n), .parts = parts, .axes = TPN_ALL};
    if (kind == TAKES_PARTS) {
        for (; a.whole < n->count; a.whole++)
            parts[a.whole] = value_of(e, n->operands[a.whole]);
    } else if (kind == TAKES_DOUBLE) {
        a.number = n->numbers[0].value;
    } else if (kind != TAKES_TENSOR && n->kind == NODE_LITERAL) {
        a.axes.count = a.shape.rank = n->count;
        for (int i = 0; i < n->count; i++)
            a.shape.dim[i] = a.axes.axis[i] = a.whole = (int)n->numbers[i].value;
    }
    return a;
}

static tpn_tensor compute_call(evaluation *e, const node *n, int *temporaries) {
    argument arguments[MAX_PARAMETERS] = {0};
    tpn_tensor parts[MAX_ELEMENTS];
    for (int i = 0; i < n->count; i++)
        arguments[i] = argument_from(e, (parameter_kind)n->op->kinds[i], n->operands[i], parts);
    tpn_tensor result = call_op(n->op, arguments);
    if (!check_library(e, n)) return result;
    check_size(e->program, n, tpn_shape_of(result));
    bool is_new = !is_same_tensor(result, arguments[0].tensor); /* a cast may have nothing to do */
    return is_new ? with_name(e, n, result, temporaries) : result;
}

tpn_tensor compute(evaluation *e, const tpn_tensor *inputs) {
    const program *p = e->program;
    int temporaries = 0;
    for (int i = 0; i < p->node_count && !*p->message; i++) {
        if (p->nodes[i].kind == NODE_INPUT) e->values[i] = *inputs++;
        if (p->nodes[i].kind == NODE_CALL) e->values[i] = compute_call(e, &p->nodes[i], &temporaries);
    }
    return *p->message ? TPN_NONE : value_of(e, p->output);
}

tpn_tensor loss_of(const evaluation *e, tpn_tensor output) {
    tpn_tensor y = tpn_cast(output, TPN_F64);
    if (tpn_shape_of(y).rank == 0) return y;
    char name[MAX_NAME + 1] = "total";
    if (find_definition(e->program, name, strlen(name))) free_name(e->program, "total", &(int){1}, name);
    return tpn_name(tpn_sum(y, TPN_ALL), name);
}

bool evaluate(evaluation *e, program *p, tpn_context *ctx) {
    e->program = p;
    e->ctx = ctx;
    tpn_tensor *input = e->inputs;
    for (int i = 0; i < p->node_count; i++) {
        const node *n = &p->nodes[i];
        e->values[i] = n->numbers ? make_literal(e, n) : TPN_NONE;
        if (n->kind == NODE_INPUT) *input++ = tpn_variable(e->values[i]);
    }
    e->loss = loss_of(e, compute(e, e->inputs));
    return check_library(e, p->output);
}
