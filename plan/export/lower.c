/* Turns a compiled plan into one that stands alone. Inputs are copied in first and outputs out last, so that
 * they may be any views. export.h describes the result. */
#include "plan/export/export.h"

#include "backends/math/indexing.h"

typedef struct {
    exported_plan *exported;
    plan *plan;
    buffer **copies;  /* of the source's buffers, by their ids; NULL for an external one */
    int input_copies; /* the instructions with which the code begins */
} lowering;

static void append(plan *p, const command *c) {
    instruction *made = tpn_new_instruction(p, c);
    if (made) p->code.at[p->code.count++] = made;
}

view tpn_new_array(plan *p, storage_class storage, tpn_dtype dtype, const layout *shape) {
    buffer *b = tpn_new_buffer(p, storage, dtype, shape->count * element_size(dtype));
    const layout *l = tpn_contiguous_layout(p->ctx, &p->ctx->scoped, shape);
    return b && l ? (view){b->address, l, dtype, IN_MEMORY, b} : (view){.layout = tpn_scalar_layout()};
}

/* ---- The code ---- */

/* They keep their ids, and so their names. External buffers are found anew, as inputs may join them. */
static void copy_buffers(lowering *l, const plan *source) {
    l->copies = tpn_scratch_array(l->plan, source->buffer_count, sizeof(buffer *));
    for (const buffer *b = source->buffers; b && l->copies; b = b->next) {
        storage_class storage = b->storage == STORAGE_CONSTANT ? STORAGE_CONSTANT : STORAGE_TEMPORARY;
        buffer *copy =
            b->storage == STORAGE_EXTERNAL ? NULL : tpn_new_buffer(l->plan, storage, b->dtype, b->bytes);
        if (copy) copy->id = b->id, copy->address = b->address, copy->name = b->name, copy->role = b->role;
        l->copies[b->id] = copy;
    }
    l->plan->buffer_count = source->buffer_count;
}

static view copied_view(const lowering *l, view v) {
    if (v.buffer) v.buffer = l->copies[v.buffer->id];
    return v;
}

/* In place of a sort, exported C sums into a table of doubles that lies as the result does. */
static void copy_command(const lowering *l, const command *c) {
    plan *p = l->plan;
    if (!tpn_writer_for(c->kind))
        tpn_fail(p->ctx, TPN_ERROR_ARGUMENT, "exported C has no %s; do that outside the step",
                 tpn_command_name(c));
    command_copy copy;
    tpn_copy_command(&copy, c);
    for (int i = 0; i < view_count(c); i++)
        if (*view_at(&copy.command, i)) copy.views[i] = copied_view(l, copy.views[i]);
    bool sums_segments = c->kind == COMMAND_SCATTER && c->code == SCATTER_TOTALS;
    view totals = sums_segments ? tpn_new_array(p, STORAGE_TEMPORARY, TPN_F64, c->out->layout) : (view){0};
    copy.command.workspace = sums_segments ? &totals : NULL;
    if (c->kind != COMMAND_UPDATE) append(p, &copy.command);
    for (int i = 0; c->kind == COMMAND_UPDATE && i < c->update.count; i++) {
        copy.command.update.arrays = &c->update.arrays[i];
        copy.command.update.count = 1;
        if (c->code != UPDATE_CLEAR || c->update.arrays[i].count > 0) append(p, &copy.command);
    }
}

static void add_argument(const lowering *l, view v, const char *name, bool is_input) {
    view array = tpn_new_array(l->plan, STORAGE_RESULT, v.dtype, v.layout);
    if (!array.buffer) return;
    array.buffer->name = name;
    array.buffer->role = name ? NULL : is_input ? "input" : "output";
    l->exported->arguments[l->exported->argument_count++] = (step_argument){array.buffer, array.layout};
    command c = is_input ? copying(&v, &array) : copying(&array, &v);
    if (v.layout->count > 0) append(l->plan, &c);
}

static int64_t count_commands(const plan *source) {
    int64_t count = 0;
    for (int at = 0; at < source->code.count; at++) {
        const command *c = &source->code.at[at]->command;
        count += c->kind == COMMAND_UPDATE ? c->update.count : parts_of(&source->code.at[at]).count;
    }
    return count;
}

static void copy_code(lowering *l, const plan *source, inputs in) {
    for (int i = 0; i < in.count; i++)
        add_argument(l, in.at[i]->view, in.at[i]->name, true);
    l->input_copies = l->plan->code.count;
    for (int at = 0; at < source->code.count; at++) {
        instruction_list parts = parts_of(&source->code.at[at]);
        for (int k = 0; k < parts.count; k++)
            copy_command(l, &parts.at[k]->command);
    }
    for (int i = 0; i < source->output_count; i++)
        add_argument(l, copied_view(l, source->outputs[i].view), source->outputs[i].name, false);
}

/* ---- Where external memory goes ---- */

/* An input that the step only reads, as it lies, is read where the caller has it. What else the step only
 * reads is constant, but for an optimizer's rate, which the caller may want to change. */
static void settle_external_buffers(plan *p, int input_copies) {
    const int *writers = tpn_count_writes(p);
    buffer **given = tpn_scratch_array(p, p->buffer_count, sizeof(buffer *));
    if (!writers || !given) return;
    int kept = 0;
    for (int at = 0; at < p->code.count; at++) {
        instruction *i = p->code.at[at];
        const view *copy = at < input_copies ? i->command.out : NULL;
        if (copy && copy->layout->contiguous && copy->buffer->storage == STORAGE_TEMPORARY &&
            writers[copy->buffer->id] == 1) {
            given[copy->buffer->id] = i->command.in[0]->buffer;
            continue;
        }
        FOR_EACH_USE(u, i) {
            buffer *b = u->view.buffer;
            bool is_rate = i->command.kind == COMMAND_UPDATE && u->view.data == i->command.update.rate;
            if (given[b->id]) move_to_buffer(&u->view, given[b->id]);
            if (b->storage == STORAGE_EXTERNAL && writers[b->id] == 0 && !is_rate)
                b->storage = STORAGE_CONSTANT;
        }
        p->code.at[kept++] = i;
    }
    p->code.count = kept;
}

/* A C array has one type. The only exception that the library makes itself is to read the random state's
 * bits as a double. */
static void check_dtypes(plan *p) {
    for (int at = 0; at < p->code.count; at++)
        FOR_EACH_USE(u, p->code.at[at]) {
            if (u->view.dtype == TPN_I64 && u->view.buffer->dtype == TPN_F64) u->view.buffer->dtype = TPN_I64;
        }
    for (int at = 0; at < p->code.count; at++) {
        const command *c = &p->code.at[at]->command;
        FOR_EACH_USE(u, p->code.at[at]) {
            bool is_state = c->kind == COMMAND_MAP && c->code == FORMULA_normal && &u->view == c->in[0];
            if (u->view.dtype != u->view.buffer->dtype && !is_state)
                tpn_fail(
                    p->ctx, TPN_ERROR_DTYPE,
                    "tensors of %s and of %s lie in one array; give each its own, or list both as inputs",
                    tpn_dtype_name(u->view.dtype), tpn_dtype_name(u->view.buffer->dtype));
        }
    }
}

void tpn_lower(exported_plan *e, const plan *source, inputs in) {
    plan *p = &e->plan;
    lowering l = {e, p, NULL, 0};
    int64_t arguments = (int64_t)in.count + source->output_count;
    e->input_count = in.count;
    e->arguments = tpn_plan_array(p, arguments, sizeof *e->arguments);
    p->code.at = tpn_plan_array(p, count_commands(source) + arguments, sizeof(instruction *));
    copy_buffers(&l, source);
    if (!p->ctx->status) copy_code(&l, source, in);
    if (!p->ctx->status) tpn_find_external_buffers(p);
    if (!p->ctx->status) tpn_pack_inputs(p, l.input_copies);
    if (!p->ctx->status) settle_external_buffers(p, l.input_copies);
    if (!p->ctx->status) check_dtypes(p);
    if (!p->ctx->status) tpn_transpose_factors(p);

    e->buffers = tpn_plan_array(p, p->buffer_count, sizeof(buffer *));
    if (!e->buffers) return;
    for (int at = 0; at < p->code.count; at++)
        FOR_EACH_USE(u, p->code.at[at]) e->buffers[u->view.buffer->id] = u->view.buffer;
    for (int id = 0; id < p->buffer_count; id++)
        if (e->buffers[id]) e->buffers[e->buffer_count++] = e->buffers[id];
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        e->scratch_bytes[dtype] = tpn_pack_buffers(p, p->code, STORAGE_TEMPORARY, dtype);
}
