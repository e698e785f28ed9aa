/* The rules that hold between passes. A debug build and the tests check them after each one. */
#include "plan/cutting.h"

typedef struct {
    plan *plan;
    const char *pass;
    bool *written; /* for each buffer, so far */
} verifier;

static void require(const verifier *v, bool holds, const buffer *b, const char *otherwise) {
    if (!holds)
        tpn_fail(v->plan->ctx, TPN_ERROR_RECORDING, "a fault in Tapeline: after the pass '%s', buffer %d %s",
                 v->pass, b->id, otherwise);
}

static void check_uses(const verifier *v, const instruction *i) {
    FOR_EACH_USE(u, i) {
        const buffer *b = u->view.buffer;
        byte_span span = tpn_span_of(&u->view);
        int64_t offset = offset_in_buffer(&u->view);
        require(v, offset + span.low >= 0 && offset + span.high <= b->bytes, b,
                "is smaller than a view of it");
        bool is_given = b->storage == STORAGE_EXTERNAL || b->storage == STORAGE_CONSTANT;
        require(v, !reads(u) || is_given || v->written[b->id], b, "is read before it is written");
        require(v, !writes(u) || b->storage != STORAGE_CONSTANT, b, "is constant, and is written");
    }
    FOR_EACH_USE(u, i) v->written[u->view.buffer->id] |= writes(u);
}

static bool any_part_writes(const instruction *fused, const buffer *b) {
    for (int k = 0; k < fused->command.fused.count; k++) {
        FOR_EACH_USE(u, fused->parts[k]) {
            if (u->view.buffer == b && writes(u)) return true;
        }
    }
    return false;
}

static void check_slices(const verifier *v, const instruction *fused, const instruction *part) {
    cutting cut;
    bool can_be_cut = tpn_find_cutting(&cut, &part->command) && cut.extent % fused->command.fused.slices == 0;
    command *c = &cut.copy.command;
    for (int i = 0; i < c->inputs + 2; i++) {
        const buffer *b = *view_at(c, i) ? (*view_at(c, i))->buffer : NULL;
        if (b && any_part_writes(fused, b))
            require(v, can_be_cut && tpn_cuts_evenly(&cut, i), b, "is shared between the slices of a kernel");
    }
}

static void check_generated(const verifier *v, instruction_list parts) {
    command *commands[MOST_PARTS];
    for (int k = 0; k < parts.count; k++)
        commands[k] = &parts.at[k]->command;
    const tpn_context *ctx = v->plan->ctx;
    require(v, ctx->backend->can_generate(ctx->device, (command_list){commands, parts.count}),
            parts.at[0]->command.out->buffer, "is written by a kernel that cannot be generated");
}

/* Each buffer is compared, at its birth, with those that are alive. `live` has room for all. */
static void check_sharing(const verifier *v, instruction_list code, storage_class storage,
                          const buffer **live) {
    int count = 0;
    tpn_find_lifetimes(code);
    for (int at = 0; at < code.count; at++) {
        for (int k = count; k-- > 0;)
            if (live[k]->last < at) live[k] = live[--count];
        FOR_EACH_USE(u, code.at[at]) {
            buffer *b = u->view.buffer;
            if (b->storage != storage || b->first != at) continue;
            for (int k = 0; k < count; k++)
                require(
                    v, b->offset + b->size <= live[k]->offset || live[k]->offset + live[k]->size <= b->offset,
                    b, "overlaps another that is alive");
            live[count++] = b;
            b->first = -1;
        }
    }
}

void tpn_verify(plan *p, const char *pass) {
    verifier v = {p, pass, tpn_scratch_array(p, p->buffer_count, sizeof *v.written)};
    const buffer **live = tpn_scratch_array(p, p->buffer_count, sizeof(buffer *));
    if (!v.written || !live) return;
    for (int at = 0; at < p->code.count; at++) {
        const instruction *i = p->code.at[at];
        instruction_list parts = parts_of(&p->code.at[at]);
        for (int k = 0; k < parts.count; k++) {
            check_uses(&v, parts.at[k]);
            if (i->parts && !p->generates) check_slices(&v, i, parts.at[k]);
        }
        if (i->parts && !p->generates) check_sharing(&v, parts, STORAGE_LOCAL, live);
        if (i->parts && p->generates) check_generated(&v, parts);
    }
    for (int i = 0; i < p->output_count; i++) {
        const buffer *b = p->outputs[i].view.buffer;
        if (b)
            require(&v, b->storage == STORAGE_EXTERNAL || v.written[b->id], b,
                    "is an output, and is never written");
    }
    if (p->temporary_bytes > 0) check_sharing(&v, p->code, STORAGE_TEMPORARY, live);
}
