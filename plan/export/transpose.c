/* A product takes each output's terms in order, so its vectors must run along the rows of its second factor.
 * A linear layer's weight lies the other way. A constant one is therefore written down transposed, and any
 * other is copied first, if enough rows meet it. */
#include "plan/export/export.h"

enum { ROWS_TO_REPAY_A_COPY = 4 };

/* What is known of each buffer. */
typedef struct {
    bool has_other_uses;
    const view *factor; /* the first view of it that wants transposing */
    view transposed;
} factor_uses;

static bool wants_transposing(const command *c, const view *v) {
    const layout *l = v->layout;
    return c->kind == COMMAND_MATMUL && v == c->in[1] && l->dim[2] > 1 && l->stride[2] != 1;
}

static factor_uses *find_factors(plan *p) {
    factor_uses *all = tpn_scratch_array(p, p->buffer_count, sizeof *all);
    for (int at = 0; all && at < p->code.count; at++) {
        FOR_EACH_USE(u, p->code.at[at]) {
            factor_uses *f = &all[u->view.buffer->id];
            if (!wants_transposing(&p->code.at[at]->command, &u->view) ||
                (f->factor && !tpn_is_same_view(f->factor, &u->view)))
                f->has_other_uses = true;
            else if (!f->factor)
                f->factor = &u->view;
        }
    }
    return all;
}

static view transposed_constant(plan *p, const view *factor) {
    tensor given = {.view = *factor};
    given.view.buffer = NULL;
    const tensor *values = tpn_convert(p->ctx, &given, factor->dtype);
    view table = tpn_new_array(p, STORAGE_CONSTANT, factor->dtype, factor->layout);
    if (!values || !table.buffer) return *factor;
    table.data = table.buffer->address = values->view.data;
    table.buffer->name = factor->buffer->name;
    table.buffer->role = "transposed";
    return table;
}

void tpn_transpose_factors(plan *p) {
    factor_uses *all = find_factors(p);
    instruction_list code = {tpn_plan_array(p, 2 * (int64_t)p->code.count, sizeof(instruction *)), 0};
    if (!all || !code.at) return;
    for (int at = 0; at < p->code.count && !p->ctx->status; at++) {
        instruction *i = p->code.at[at];
        FOR_EACH_USE(u, i) {
            if (!wants_transposing(&i->command, &u->view)) continue;
            factor_uses *f = &all[u->view.buffer->id];
            if (u->view.buffer->storage == STORAGE_CONSTANT && !f->has_other_uses) {
                if (!f->transposed.buffer) f->transposed = transposed_constant(p, &u->view);
                u->view = f->transposed;
            } else if (i->command.out->layout->dim[1] >= ROWS_TO_REPAY_A_COPY) {
                view rows = tpn_new_array(p, STORAGE_TEMPORARY, u->view.dtype, u->view.layout);
                command c = copying(&rows, &u->view);
                code.at[code.count++] = tpn_new_instruction(p, &c);
                u->view = rows;
            }
        }
        code.at[code.count++] = i;
    }
    p->code = code;
}
