/* 16-bit storage under mixed precision. A float32 temporary becomes bfloat16 where that changes no bit: all
 * its values are bfloat16 already, or all that read it round them. A copy in bfloat16 that a product wanted
 * is then the buffer itself.
 *
 * It runs only where products like such copies. On a CPU, converting costs more than the memory saves. */
#include "backends/attention.h"
#include "plan/plan.h"

typedef struct {
    bool is_inexact;    /* some value may have more bits than bfloat16 */
    bool is_read_whole; /* some reader wants those bits */
    bool must_stay;     /* some user takes only float32 */
    buffer *same_as;    /* of a copy that has been dropped */
} usage;

static const product_rules *rules_of(const command *c) {
    return c->kind == COMMAND_MATMUL        ? &c->matmul
           : c->kind == COMMAND_CONVOLUTION ? &c->convolution.rules
                                            : NULL;
}

static bool is_mixed_attention(const command *c) {
    return (c->kind == COMMAND_ATTENTION || c->kind == COMMAND_ATTENTION_GRADIENT) &&
           c->attention.mixed_precision;
}

static bool is_copy(const command *c) {
    return c->kind == COMMAND_MAP && c->code == FORMULA_copy && c->compute == TPN_F32;
}

static bool is_exact(const usage *all, const view *v) {
    return is_plus_zero(v) || v->dtype == TPN_BF16 ||
           (v->buffer && v->dtype == TPN_F32 && !all[v->buffer->id].is_inexact);
}

static bool gives_bf16(const usage *all, const command *c) {
    if (rules_of(c)) return rules_of(c)->bf16_result;
    bool is_sum = c->kind == COMMAND_MAP && c->code == FORMULA_add;
    return is_mixed_attention(c) || (is_copy(c) && is_exact(all, c->in[0])) ||
           (is_sum && is_plus_zero(c->in[0]) && is_exact(all, c->in[1]));
}

static bool rounds(const command *c, const view *v) {
    if (rules_of(c)) return rules_of(c)->bf16_factors && (v == c->in[0] || v == c->in[1]);
    return is_copy(c) && c->out->dtype == TPN_BF16;
}

/* Whether the kernel takes that view in bfloat16, and still adds in the same order. */
static bool may_narrow(const command *c, const view *v) {
    if (rules_of(c))
        return v == c->out ? rules_of(c)->bf16_result && (c->inputs == 2 || c->in[2]->dtype == TPN_F32)
                           : rounds(c, v);
    bool is_input = v != c->out && v != c->second_out;
    if (is_mixed_attention(c)) return is_input ? v != c->in[ATTENTION_MASK] : c->kind == COMMAND_ATTENTION;
    if (c->kind == COMMAND_MAP) return is_input || c->compute == TPN_F32;
    return c->kind == COMMAND_REDUCE && is_input;
}

static void find_usage(const plan *p, usage *all) {
    for (const buffer *b = p->buffers; b; b = b->next)
        all[b->id].is_inexact = all[b->id].must_stay = b->storage != STORAGE_TEMPORARY || b->dtype != TPN_F32;
    for (int at = 0; at < p->code.count; at++) {
        const command *c = &p->code.at[at]->command;
        FOR_EACH_USE(u, p->code.at[at]) {
            usage *own = &all[u->view.buffer->id];
            own->must_stay |= u->view.dtype != TPN_F32 || !may_narrow(c, &u->view);
            own->is_read_whole |= reads(u) && !rounds(c, &u->view);
            own->is_inexact |= writes(u) && (u->view.dtype != TPN_F32 || !gives_bf16(all, c));
        }
    }
}

static bool narrows(const usage *u) { return !u->must_stay && !(u->is_inexact && u->is_read_whole); }

/* A view's place counts in bytes, so it halves. */
static void narrow_buffers(plan *p, const usage *all) {
    for (int at = 0; at < p->code.count; at++) {
        FOR_EACH_USE(u, p->code.at[at]) {
            if (!narrows(&all[u->view.buffer->id])) continue;
            u->view.data = u->view.buffer->address + offset_in_buffer(&u->view) / 2;
            u->view.dtype = TPN_BF16;
        }
    }
    for (buffer *b = p->buffers; b; b = b->next) {
        if (!narrows(&all[b->id])) continue;
        b->dtype = TPN_BF16;
        b->bytes /= 2;
        b->size = padded_size(b->bytes);
    }
}

static bool is_whole_bf16(const view *v) { return v->dtype == TPN_BF16 && is_whole_temporary(v); }

/* The original must not change while the copy is in use. */
static void drop_copies(plan *p, usage *all) {
    int *writes_left = tpn_count_writes(p);
    if (!writes_left) return;
    tpn_find_lifetimes(p->code);
    for (int at = 0; at < p->code.count; at++) {
        const command *c = &p->code.at[at]->command;
        FOR_EACH_USE(u, p->code.at[at]) {
            writes_left[u->view.buffer->id] -= writes(u);
            if (all[u->view.buffer->id].same_as) move_to_buffer(&u->view, all[u->view.buffer->id].same_as);
        }
        if (!is_copy(c) || !is_whole_bf16(c->in[0]) || !is_whole_bf16(c->out)) continue;
        buffer *from = c->in[0]->buffer, *to = c->out->buffer;
        if (from->bytes != to->bytes || to->first != at || writes_left[from->id] || writes_left[to->id])
            continue;
        all[to->id].same_as = from;
        p->code.at[at] = NULL;
    }
    tpn_close_gaps(&p->code);
}

/* A product that can now go straight to its output needs no workspace. None needs more than it had. */
static void drop_workspaces(plan *p) {
    for (int at = 0; at < p->code.count && !p->ctx->status; at++) {
        command c = p->code.at[at]->command;
        if (c.kind != COMMAND_MATMUL || !c.workspace || p->ctx->backend->workspace_bytes(p->ctx->device, &c))
            continue;
        c.workspace = NULL;
        p->code.at[at] = tpn_new_instruction(p, &c);
    }
}

void tpn_narrow_storage(plan *p) {
    usage *all =
        p->ctx->backend->wants_bf16_copies ? tpn_scratch_array(p, p->buffer_count, sizeof *all) : NULL;
    if (!all) return;
    find_usage(p, all);
    narrow_buffers(p, all);
    drop_copies(p, all);
    drop_workspaces(p);
}
