/* The last stage: buffers get their addresses, and every view follows its buffer there. */
#include "plan/plan.h"

static void follow(view *v, char *const *addresses) {
    if (v->buffer) v->data = addresses[v->buffer->id] + offset_in_buffer(v);
}

static void follow_uses(const instruction *i, char *const *addresses) {
    FOR_EACH_USE(u, i) follow(&u->view, addresses);
}

/* A fused kernel's locals lie in its workspace, if anywhere. A part that is cut is an instruction beside the
 * original. */
static void follow_parts(const instruction *fused, char **addresses) {
    const command *c = &fused->command;
    for (int k = 0; k < c->fused.count; k++) {
        const instruction *part = fused->parts[k], *cut = (const instruction *)c->fused.parts[k].command;
        FOR_EACH_USE(u, part) {
            const buffer *b = u->view.buffer;
            if (b->storage == STORAGE_LOCAL && b->size > 0)
                addresses[b->id] = addresses[c->workspace->buffer->id] + b->offset;
        }
        follow_uses(part, addresses);
        if (cut != part) follow_uses(cut, addresses);
    }
}

/* The step's tensors become like any other. A dead one's data is never looked at again. */
static void follow_tensors(const plan *p, char *const *addresses) {
    const region *r = &p->ctx->scoped;
    for (uint32_t slot = p->on_free.slot; slot < r->count; slot++) {
        view *v = &tensor_at(r, slot)->view;
        if (v->buffer && v->buffer->storage == STORAGE_RESULT) follow(v, addresses);
        v->buffer = NULL;
    }
}

void tpn_place_buffers(plan *p) {
    tpn_context *ctx = p->ctx;
    char **addresses = tpn_scratch_array(p, p->buffer_count, sizeof *addresses);
    if (!addresses) return;
    char *temporaries = allocate_data(ctx, &ctx->scoped, (uint64_t)p->temporary_bytes);
    char *workspaces = allocate_data(ctx, &ctx->scoped, (uint64_t)p->workspace_bytes);
    for (const buffer *b = p->buffers; b && !ctx->status; b = b->next) {
        addresses[b->id] = b->storage == STORAGE_TEMPORARY   ? temporaries + b->offset
                           : b->storage == STORAGE_WORKSPACE ? workspaces + b->offset
                           : b->storage == STORAGE_RESULT
                               ? allocate_data(ctx, &ctx->scoped, (uint64_t)b->bytes)
                               : b->address;
    }
    if (ctx->status) return;

    for (int at = 0; at < p->code.count; at++) {
        follow_uses(p->code.at[at], addresses);
        if (p->code.at[at]->parts) follow_parts(p->code.at[at], addresses);
    }
    for (int i = 0; i < p->output_count; i++)
        follow(&p->outputs[i].view, addresses);
    follow_tensors(p, addresses);
    for (buffer *b = p->buffers; b; b = b->next)
        b->address = addresses[b->id];
}
