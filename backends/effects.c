/* What each command reads and writes. */
#include "backends/fused.h"

/* A gradient takes all of its op's inputs, but a slope may not depend on each. tests/plan/effects.c checks
 * this list against the formulas. */
static unsigned inputs_ignored(formula f, tpn_dtype compute) {
    enum { FIRST = 1 << 0, SECOND = 1 << 1, THIRD = 1 << 2 };
    switch (f) {
    case FORMULA_mul_gradient0:
    case FORMULA_div_gradient0: return FIRST;
    case FORMULA_mul_gradient1:
    case FORMULA_norm1_gradient:
    case FORMULA_rescale1_gradient: return SECOND;
    case FORMULA_lerp_gradient0:
    case FORMULA_lerp_gradient1: return FIRST | SECOND;
    case FORMULA_lerp_gradient2: return THIRD;
    case FORMULA_isinf: return is_float(compute) ? 0 : FIRST;
    default: return 0;
    }
}

unsigned tpn_inputs_read(const command *c) {
    unsigned all = (1U << c->inputs) - 1;
    return c->kind == COMMAND_MAP ? all & ~inputs_ignored((formula)c->code, c->compute) : all;
}

typedef struct {
    access_visitor *visit;
    void *user;
} visitor;

static void visit_view(visitor to, const view *v, access_mode mode) {
    if (v && v->kind == IN_MEMORY && v->layout->count > 0) to.visit(to.user, v, mode);
}

static void visit_array(visitor to, const void *data, int64_t count, tpn_dtype dtype, access_mode mode) {
    layout l = {.rank = 1, .contiguous = true, .count = count, .dim = {count}, .stride = {1}};
    if (data) visit_view(to, &(view){without_const(data), &l, dtype, IN_MEMORY, NULL}, mode);
}

static void visit_update(visitor to, const command *c) {
    visit_array(to, c->update.rate, 1, TPN_F64, ACCESS_READ);

    for (int i = 0; i < c->update.count; i++) {
        const param_arrays *p = &c->update.arrays[i];
        visit_array(to, p->gradient, p->count, p->dtype,
                    c->code == UPDATE_CLEAR ? ACCESS_WRITE : ACCESS_READ);
        if (c->code == UPDATE_CLEAR) continue;
        visit_array(to, p->weight, p->count, compute_type(p->dtype), ACCESS_MODIFY);
        visit_array(to, p->mean, p->count, compute_type(p->dtype), ACCESS_MODIFY);
        visit_array(to, p->square, p->count, compute_type(p->dtype), ACCESS_MODIFY);
        visit_array(to, p->counter, sizeof(step_counter) / sizeof(double), TPN_F64, ACCESS_MODIFY);
    }
}

/* `skipped` has a bit for each view, in the order of view_at. */
static void visit_views(visitor to, const command *c, unsigned skipped) {
    unsigned used = (tpn_inputs_read(c) | 7U << c->inputs) & ~skipped;
    access_mode outputs = c->kind == COMMAND_SCATTER ? ACCESS_MODIFY : ACCESS_WRITE;
    for (int i = 0; i < view_count(c); i++)
        if (used >> i & 1U)
            visit_view(to, *view_at(without_const(c), i),
                       i < c->inputs       ? ACCESS_READ
                       : i < c->inputs + 2 ? outputs
                                           : ACCESS_WORKSPACE);
}

void tpn_for_each_access(const command *c, access_visitor *visit, void *user) {
    visitor to = {visit, user};
    if (c->kind == COMMAND_UPDATE) visit_update(to, c);
    for (int k = 0; c->kind == COMMAND_FUSED && k < c->fused.count; k++)
        visit_views(to, c->fused.parts[k].command, c->fused.parts[k].locals);
    visit_views(to, c, 0);
}
