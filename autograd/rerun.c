#include "autograd/rerun.h"

#include "autograd/pass.h"

/* What the pass outside has left on a tensor, and the passes inside would disturb. */
typedef struct {
    tensor *owner, *incoming;
    uint32_t pass;
    bool asked_for;
} pass_marks;

static pass_marks take_marks(tensor *t) {
    pass_marks marks = {t, t->incoming, t->pass, t->asked_for};
    t->incoming = NULL;
    t->asked_for = false;
    return marks;
}

static void put_marks_back(const pass_marks *marks, uint32_t count) {
    while (count-- > 0) {
        tensor *t = marks[count].owner;
        t->incoming = marks[count].incoming;
        t->pass = marks[count].pass;
        t->asked_for = marks[count].asked_for;
    }
}

/* Walks the second run only, which leaves a gradient on each input that it read. Their references stay, so
 * the pass outside will not overwrite them. */
static void walk_second_run(const request *r, tensor *result, uint32_t first_slot, tensor **gradients) {
    tpn_context *ctx = r->ctx;
    inputs in = {r->out->node->count, r->in};
    tpn_mark_paths_from(ctx, first_slot, result, in);
    backward_pass p = {ctx, ctx->call, .first_slot = ctx->scoped.count, .number = ctx->pass,
                       .last_slot = first_slot};
    tpn_walk_backward(&p, result, r->g);
    for (int i = 0; i < in.count; i++)
        gradients[i] = in.at[i]->incoming;
}

static tensor **gradients_by_rerun(const request *r, tpn_tensor (*rerun)(const request *r),
                                   const tensor *oldest) {
    tpn_context *ctx = r->ctx;
    uint32_t inputs_count = (uint32_t)r->out->node->count, from = first_slot_after(oldest), count = 0;
    uint32_t span = r->out->handle.slot - from, first_slot = ctx->scoped.count;
    tensor **gradients = allocate(ctx, &ctx->scoped.host, (uint64_t)inputs_count * sizeof(tensor *));
    /* The marks are lent by the other region, which can take them back, unless a step is being captured. */
    region *lender = ctx->capture ? &ctx->scoped : &ctx->persistent;
    region_mark before_loan = region_position(lender);
    pass_marks *marks = allocate(ctx, &lender->host, ((uint64_t)inputs_count + span) * sizeof *marks);
    if (!gradients || !marks) return NULL;
    for (; count < inputs_count + span; count++)
        marks[count] = take_marks(count < span ? tensor_at(&ctx->scoped, from + count) : r->in[count - span]);
    tensor *recycled = ctx->recycled;
    bool was_recording = ctx->recording;

    ctx->recycled = NULL;
    ctx->in_backward = false;
    ctx->recording = true;
    tensor *result = operand(ctx, rerun(r));
    ctx->recording = was_recording;
    ctx->in_backward = true;
    if (result) walk_second_run(r, result, first_slot, gradients);

    /* Unless it is to be differentiated, the second run leaves the tape, and its memory can be recycled. */
    for (uint32_t slot = first_slot; !was_recording && slot < ctx->scoped.count; slot++)
        tensor_at(&ctx->scoped, slot)->node = NULL;
    ctx->recycled = recycled;
    put_marks_back(marks, count);
    if (!ctx->capture) tpn_rewind(ctx, lender, before_loan);
    return ctx->status ? NULL : gradients;
}

tpn_tensor tpn_gradient_by_rerun(const request *r, tpn_tensor (*rerun)(const request *r),
                                 const tensor *oldest) {
    if (!*r->cache) *r->cache = gradients_by_rerun(r, rerun, oldest);
    tensor *const *gradients = *r->cache;
    return gradients && gradients[r->input] ? gradients[r->input]->handle : TPN_NONE;
}
