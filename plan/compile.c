/* tpn_record and tpn_compile: capture a step, say which of its tensors live on, and run the passes. */
#include "plan/plan.h"

compile_settings tpn_default_settings(void) {
    compile_settings s = {.block_bytes = 32 << 10, .recompute_from = 16 << 20};
#ifndef __OPTIMIZE__
    s.verifies = true;
#endif
    return s;
}

/* ---- Which tensors live on ---- */

static void keep_all_tensors(const plan *p) {
    for (uint32_t slot = p->on_free.slot; slot < p->ctx->scoped.count; slot++) {
        buffer *b = tensor_at(&p->ctx->scoped, slot)->view.buffer;
        if (b && b->storage == STORAGE_TEMPORARY) b->storage = STORAGE_RESULT;
    }
}

static void keep_outputs(plan *p, const tpn_tensor *outputs) {
    tpn_context *ctx = p->ctx;
    p->outputs = tpn_plan_array(p, p->output_count, sizeof *p->outputs);
    for (int i = 0; i < p->output_count && !ctx->status; i++) {
        if (is_none(outputs[i])) tpn_fail(ctx, TPN_ERROR_HANDLE, "the step did not set it");
        const tensor *t = operand(ctx, outputs[i]);
        if (!t) tpn_explain(ctx, "output %d", i);
        if (!t) return;
        if (t->view.buffer) t->view.buffer->storage = STORAGE_RESULT;
        tpn_keep_view(p, &p->outputs[i].view, &t->view);
        p->outputs[i].name = t->name;
    }
}

/* All of the step's tensors leave the tape. Each gets a new generation, which makes its handles stale, and
 * then the outputs get theirs back. */
static void retire_other_tensors(const plan *p, const tpn_tensor *outputs) {
    tpn_context *ctx = p->ctx;
    for (uint32_t slot = p->on_free.slot + 1; slot < ctx->scoped.count; slot++) {
        tensor *t = tensor_at(&ctx->scoped, slot);
        t->handle.generation = next_generation(ctx);
        t->node = NULL;
        t->sources = NULL;
        t->grad = t->master = NULL;
    }
    for (int i = 0; i < p->output_count; i++) {
        uint32_t slot = outputs[i].slot;
        if (slot > p->on_free.slot && slot < PERSISTENT_SLOT)
            tensor_at(&ctx->scoped, slot)->handle = outputs[i];
    }
}

/* ---- What older tensors hold ----
 * Capturing notes that, as calling would. But nothing has run, so it is put back afterwards. */

typedef struct {
    uint32_t counts[2]; /* of the scoped and the persistent region */
    uint8_t *holds;
} holdings;

static void copy_holdings(tpn_context *ctx, const holdings *h, bool restores) {
    const region *regions[] = {&ctx->scoped, &ctx->persistent};
    uint8_t *saved = h->holds;
    for (int r = 0; r < 2 && saved; r++) {
        for (uint32_t slot = 0; slot < h->counts[r]; slot++, saved++) {
            tensor *t = tensor_at(regions[r], slot);
            if (restores)
                t->holds = *saved;
            else
                *saved = t->holds;
        }
    }
}

static holdings save_holdings(plan *p) {
    holdings h = {.counts = {p->on_free.slot, p->ctx->persistent.count}};
    h.holds = tpn_plan_array(p, (int64_t)h.counts[0] + h.counts[1], sizeof *h.holds);
    copy_holdings(p->ctx, &h, false);
    return h;
}

/* ---- The passes ---- */

static void run_stage(plan *p, const char *name, void (*run)(plan *p), bool verifies) {
    tpn_context *ctx = p->ctx;
    region_mark scratch = region_position(&ctx->persistent);
    if (!ctx->status) run(p);
    tpn_rewind(ctx, &ctx->persistent, scratch);
    if (!ctx->status && verifies) tpn_verify(p, name);
    tpn_rewind(ctx, &ctx->persistent, scratch);
}

static void ask_how_device_fuses(plan *p) {
    const backend *b = p->ctx->backend;
    if (!b->kernels[COMMAND_FUSED]) p->why_unfused = "this build has no fused kernels";
    if (!b->can_generate || p->ctx->status || p->settings.skipped >> PASS_FUSE & 1U) return;
    p->why_unfused = b->cannot_generate(p->ctx->device);
    p->generates = !p->why_unfused;
    tpn_report_fault(p->ctx);
}

/* Without PASS_REUSE, buffers still get offsets, which then never overlap. */
static void run_passes(plan *p) {
    static const struct {
        const char *name;
        void (*run)(plan *p);
    } passes[PASSES] = {
        [PASS_DEAD] = {"dead code", tpn_drop_dead_code},
        [PASS_CONSTANTS] = {"constants", tpn_fold_constants},
        [PASS_ZEROS] = {"zeros", tpn_drop_covered_zeros},
        [PASS_RENAME] = {"rename", tpn_rename_overwritten},
        [PASS_NARROW] = {"narrow", tpn_narrow_storage},
        [PASS_RECOMPUTE] = {"recompute", tpn_recompute_cheap_values},
        [PASS_IN_PLACE] = {"in place", tpn_overwrite_dead_inputs},
        [PASS_FUSE] = {"fuse", tpn_fuse},
        [PASS_REUSE] = {"reuse", tpn_share_memory},
    };
    ask_how_device_fuses(p);
    run_stage(p, "capture", tpn_find_external_buffers, p->settings.verifies);
    for (unsigned pass = 0; pass < PASSES; pass++)
        if (pass == PASS_REUSE || !(p->settings.skipped >> pass & 1U))
            run_stage(p, passes[pass].name, passes[pass].run, p->settings.verifies);
}

static tpn_plan make_plan(plan wanted, void (*step)(void *user), void *user, tpn_tensor *outputs) {
    tpn_context *ctx = wanted.ctx;
    region_mark mark = region_position(&ctx->scoped);
    uint64_t since = ctx->writes;
    plan *p = tpn_plan_array(&wanted, 1, sizeof *p);
    const tensor *anchor =
        tpn_new_header(ctx, &ctx->scoped, (view){p, tpn_scalar_layout(), TPN_U8, IN_MEMORY, NULL});
    if (p && anchor) {
        *p = wanted;
        p->on_free.slot = mark.count;
        holdings before = save_holdings(p);
        if (!ctx->status) tpn_capture(p, step, user);
        if (is_recorded(p))
            keep_all_tensors(p);
        else
            keep_outputs(p, outputs);
        run_passes(p);
        if (!ctx->status) tpn_list_written(p, since);
        copy_holdings(ctx, &before, true);
        run_stage(p, "place", tpn_place_buffers, false);
        if (!ctx->status) tpn_build_graph(p);
        if (!ctx->status && !is_recorded(p)) retire_other_tensors(p, outputs);
        if (!ctx->status) return (tpn_plan){ctx, anchor->handle.slot, anchor->handle.generation};
    }
    tpn_rewind(ctx, &ctx->scoped, mark); /* its tensors would never get values */
    return (tpn_plan){ctx, 0, 0};
}

tpn_plan tpn_compile_with(tpn_context *ctx, void (*step)(void *user), void *user, int count,
                          tpn_tensor *outputs, compile_settings settings) {
    tpn_plan made = {or_no_context(ctx), 0, 0};
    for (int i = 0; outputs && i < count; i++)
        outputs[i] = TPN_NONE;
    if (begin_call(ctx, count == EVERY_TENSOR ? "record" : "compile") &&
        check_not_capturing(ctx, "record another")) {
        if (!step) tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the step is NULL");
        if (!ctx->status)
            made = make_plan((plan){.ctx = ctx, .settings = settings, .output_count = count}, step, user,
                             outputs);
    }
    for (int i = 0; outputs && i < count && !made.generation; i++)
        outputs[i] = failed(ctx);
    return made;
}

tpn_plan tpn_record(tpn_context *ctx, void (*step)(void *user), void *user) {
    return tpn_compile_with(ctx, step, user, EVERY_TENSOR, NULL, tpn_default_settings());
}

tpn_plan tpn_compile(tpn_context *ctx, void (*step)(void *user), void *user, int count, tpn_tensor *outputs) {
    if (begin_call(ctx, "compile") && (count < 0 || (count > 0 && !outputs)))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "outputs is NULL or its count negative");
    return tpn_compile_with(ctx, step, user, count, outputs, tpn_default_settings());
}
