#include "reports.h"

/* The step reads the inputs that the output comes from. It gives the output, and the gradient by each. */
typedef struct {
    evaluation *e;
    int count;
    const node *nodes[MAX_TENSORS];
    tpn_tensor inputs[MAX_TENSORS], outputs[1 + MAX_TENSORS];
} gradient_step;

static void find_inputs(gradient_step *s) {
    const program *p = s->e->program;
    bool used[POOL_SIZE] = {false};
    used[p->output - p->nodes] = true;
    for (const node *n = p->output; n > p->nodes; n--)
        for (int i = 0; used[n - p->nodes] && n->operands && i < n->count; i++)
            used[n->operands[i] - p->nodes] = true;
    for (int i = 0; i < p->input_count; i++) {
        if (!used[p->inputs[i] - p->nodes]) continue;
        s->nodes[s->count] = p->inputs[i];
        s->inputs[s->count++] = s->e->inputs[i];
    }
}

static void run_step(void *user) {
    gradient_step *s = user;
    s->outputs[0] = compute(s->e, s->e->inputs);
    tpn_vjp(loss_of(s->e, s->outputs[0]), TPN_NONE, s->count, s->inputs, s->outputs + 1);
    for (int i = 0; i < s->count; i++) {
        char name[MAX_NAME + sizeof ".gradient"];
        snprintf(name, sizeof name, "%s.gradient", s->nodes[i]->name);
        tpn_name(s->outputs[1 + i], name);
    }
}

void report_compiled(json *j, evaluation *e) {
    gradient_step s = {.e = e};
    find_inputs(&s);
    tpn_plan plan = tpn_compile(e->ctx, run_step, &s, 1 + s.count, s.outputs);
    text_stream listing, header, source;
    tpn_print_plan(plan, begin_text(&listing));
    tpn_export_c(plan, &(tpn_export_options){"model", s.count, s.inputs}, begin_text(&header),
                 begin_text(&source));
    json_ended_text(j, "plan", &listing);
    json_ended_text(j, "header", &header);
    json_ended_text(j, "source", &source);
}
