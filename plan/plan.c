/* Making buffers and instructions. */
#include "plan/plan.h"

static void *zeroed(tpn_context *ctx, arena *a, int64_t count, size_t size) {
    uint64_t bytes = (uint64_t)count * size;
    void *memory = ctx->status ? NULL : allocate(ctx, a, bytes);
    return memory ? memset(memory, 0, (size_t)bytes) : NULL;
}

void *tpn_plan_array(plan *p, int64_t count, size_t size) {
    return zeroed(p->ctx, &p->ctx->scoped.host, count, size);
}

/* At the end of the persistent region, which the pass's caller rewinds. */
void *tpn_scratch_array(plan *p, int64_t count, size_t size) {
    return zeroed(p->ctx, &p->ctx->persistent.host, count, size);
}

/* The stand-in for its address is its own, which no other buffer has. Nothing reads through it. */
buffer *tpn_new_buffer(plan *p, storage_class storage, tpn_dtype dtype, int64_t bytes) {
    buffer *b = tpn_plan_array(p, 1, sizeof *b);
    if (!b) return NULL;
    *b =
        (buffer){p->buffers, p->buffer_count++, storage, dtype, bytes, (char *)b, .size = padded_size(bytes)};
    return p->buffers = b;
}

void tpn_close_gaps(instruction_list *code) {
    int kept = 0;
    for (int at = 0; at < code->count; at++)
        if (code->at[at]) code->at[kept++] = code->at[at];
    code->count = kept;
}

int *tpn_count_writes(plan *p) {
    int *counts = tpn_scratch_array(p, p->buffer_count, sizeof *counts);
    for (int at = 0; counts && at < p->code.count; at++)
        FOR_EACH_USE(u, p->code.at[at]) counts[u->view.buffer->id] += writes(u);
    return counts;
}

static bool is_same_layout(const layout *a, const layout *b) {
    size_t bytes = (size_t)a->rank * sizeof *a->dim;
    return a->rank == b->rank && memcmp(a->dim, b->dim, bytes) == 0 &&
           memcmp(a->stride, b->stride, bytes) == 0;
}

bool tpn_is_same_view(const view *a, const view *b) {
    return a->buffer == b->buffer && a->data == b->data && a->dtype == b->dtype &&
           is_same_layout(a->layout, b->layout);
}

static const layout *keep_layout(plan *p, const layout *l) {
    if (l->rank == 0) return tpn_scalar_layout();
    const layout **recent = p->recent_layouts, *kept = NULL;
    int age = 0;
    while (age < RECENT_LAYOUTS - 1 && recent[age] && !is_same_layout(recent[age], l))
        age++;
    kept = recent[age] && is_same_layout(recent[age], l) ? recent[age] : tpn_copy_layout(p->ctx, l);
    for (; age > 0; age--)
        recent[age] = recent[age - 1];
    return recent[0] = kept;
}

bool tpn_keep_view(plan *p, view *to, const view *v) {
    if (p->ctx->status) return false;
    *to = *v;
    to->layout = keep_layout(p, v->layout);
    if (v->layout->count == 0) to->buffer = NULL;
    if (v->kind == IMMEDIATE && (to->data = tpn_plan_array(p, 1, sizeof(double))) != NULL)
        memcpy(to->data, v->data, (size_t)element_size(v->dtype));
    return !p->ctx->status;
}

typedef struct {
    plan *plan;
    instruction *instruction;
    unsigned kept; /* a bit for each of the command's views that has been copied */
} instruction_maker;

static void count_use(void *count, const view *v, access_mode mode) {
    (void)v, (void)mode;
    ++*(int *)count;
}

static void add_use(void *user, const view *v, access_mode mode) {
    instruction_maker *maker = user;
    command *c = &maker->instruction->command;
    use *u = &maker->instruction->uses[maker->instruction->use_count++];
    u->mode = mode;
    tpn_keep_view(maker->plan, &u->view, v);
    for (int i = 0; i < view_count(c); i++) {
        if (*view_at(c, i) != v || (i < c->inputs && !(tpn_inputs_read(c) >> i & 1U))) continue;
        *view_at(c, i) = &u->view;
        maker->kept |= 1U << i;
        break;
    }
}

/* An input that the formula ignores would keep its buffer alive. It becomes a view that is used anyway. */
static void drop_ignored_inputs(command *c) {
    unsigned read = tpn_inputs_read(c);
    for (int i = 0; i < c->inputs; i++)
        if (!(read >> i & 1U)) c->in[i] = read >> (c->inputs - 1) & 1U ? c->in[c->inputs - 1] : c->out;
}

instruction *tpn_new_instruction(plan *p, const command *c) {
    int count = 0;
    tpn_for_each_access(c, count_use, &count);
    instruction *made = tpn_plan_array(p, 1, sizeof *made);
    use *uses = tpn_plan_array(p, count, sizeof *uses);
    if (!made || !uses) return NULL;
    *made = (instruction){*c, .uses = uses};
    instruction_maker maker = {p, made, 0};
    tpn_for_each_access(c, add_use, &maker);
    for (int i = 0; i < view_count(c); i++) {
        const view **v = view_at(&made->command, i);
        bool is_ignored = i < c->inputs && !(tpn_inputs_read(c) >> i & 1U);
        view *copy = *v && !(maker.kept >> i & 1U) && !is_ignored ? tpn_plan_array(p, 1, sizeof *copy) : NULL;
        if (copy && tpn_keep_view(p, copy, *v)) *v = copy;
    }
    drop_ignored_inputs(&made->command);
    if (c->kind == COMMAND_REDUCE && !p->ctx->status)
        made->command.reduce.space = keep_layout(p, c->reduce.space);
    return p->ctx->status ? NULL : made;
}
