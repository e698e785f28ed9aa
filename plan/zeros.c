/* The gradient of a tensor that was cut into slices starts as zeros, and each slice's is then added to its
 * part. Where the parts cover it, this pass drops the zeros, and adds each one to the number 0 instead. */
#include "plan/plan.h"

enum { MOST_SLICES = 8 };

/* A buffer that holds zeros, but for the slices that maps have written since. */
typedef struct {
    int filled_at; /* counted from 1; 0 if it is no such buffer */
    int count, slices[MOST_SLICES];
    int64_t written_bytes;
} zeroed_buffer;

static bool fills_with_zeros(const instruction *i) {
    const command *c = &i->command;
    return c->kind == COMMAND_MAP && c->code == FORMULA_copy && is_plus_zero(c->in[0]) && !c->guarded &&
           c->out->buffer->storage == STORAGE_TEMPORARY && overwrites_buffer(&i->uses[0]);
}

/* Whether the instruction is a map that writes a new slice of the buffer, and reads no other part of it. */
static bool writes_new_slice(const plan *p, const instruction *i, const buffer *b, const zeroed_buffer *z) {
    const view *out = i->command.out;
    if (i->command.kind != COMMAND_MAP || out->buffer != b || out->dtype != b->dtype ||
        z->count == MOST_SLICES)
        return false;
    FOR_EACH_USE(u, i) {
        if (u->view.buffer == b && !tpn_is_same_view(&u->view, out)) return false;
    }
    for (int k = 0; k < z->count; k++)
        if (tpn_may_overlap(p->code.at[z->slices[k]]->command.out, out)) return false;
    return true;
}

static void drop_zeros(plan *p, const buffer *b, const zeroed_buffer *z) {
    const view *zero = p->code.at[z->filled_at - 1]->command.in[0];
    for (int k = 0; k < z->count; k++) {
        command c = p->code.at[z->slices[k]]->command;
        for (int i = 0; i < c.inputs; i++)
            if (c.in[i]->buffer == b) c.in[i] = zero;
        p->code.at[z->slices[k]] = tpn_new_instruction(p, &c);
    }
    p->code.at[z->filled_at - 1] = NULL;
}

void tpn_drop_covered_zeros(plan *p) {
    zeroed_buffer *all = tpn_scratch_array(p, p->buffer_count, sizeof *all);
    for (int at = 0; !p->ctx->status && at < p->code.count; at++) {
        const instruction *i = p->code.at[at];
        FOR_EACH_USE(u, i) {
            const buffer *b = u->view.buffer;
            zeroed_buffer *z = &all[b->id];
            if (z->filled_at && !writes_new_slice(p, i, b, z)) z->filled_at = 0;
            if (!z->filled_at || !writes(u)) continue;
            z->slices[z->count++] = at;
            z->written_bytes += u->view.layout->count * element_size(b->dtype);
            if (z->written_bytes < b->bytes) continue;
            drop_zeros(p, b, z);
            z->filled_at = 0;
        }
        if (fills_with_zeros(i)) all[i->command.out->buffer->id] = (zeroed_buffer){.filled_at = at + 1};
    }
    tpn_close_gaps(&p->code);
}
