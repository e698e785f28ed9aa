/* Scopes: marks in the scoped region, and carrying values out across them. */
#include "src/compute.h"

/* A scope's frame is the first thing in it. */
typedef struct frame {
    struct frame *outer;
    region_mark before, inside;
    uint32_t depth, generation;
    bool outer_records, records;
    const capture_hook *capture; /* of the step that it began in, or NULL */
} frame;

/* Scopes work while an error is pending. They set it aside, and put it back over any error of their own. */
typedef struct {
    tpn_status status;
    char message[MESSAGE_SIZE];
} pending_error;

static void set_error_aside(tpn_context *ctx, pending_error *pending, const char *call) {
    pending->status = ctx->status;
    if (ctx->status) memcpy(pending->message, ctx->message, MESSAGE_SIZE);
    ctx->status = TPN_OK;
    ctx->call = call;
}

static tpn_scope begin(tpn_context *ctx, bool records, const char *call) {
    ctx = or_no_context(ctx);
    if (!ctx->backend) return (tpn_scope){ctx, 0, 0};
    ctx->call = call;
    region_mark before = region_position(&ctx->scoped);
    frame *s = allocate(ctx, &ctx->scoped.host, sizeof *s);
    if (!s) return (tpn_scope){ctx, 0, 0};
    *s = (frame){.outer = ctx->scope,
                 .before = before,
                 .inside = region_position(&ctx->scoped),
                 .depth = ctx->scope ? ctx->scope->depth + 1 : 1,
                 .generation = next_generation(ctx),
                 .capture = ctx->capture,
                 .outer_records = ctx->recording,
                 .records = ctx->recording && records};
    ctx->scope = s;
    ctx->recording = s->records;
    return (tpn_scope){ctx, s->depth, s->generation};
}

tpn_scope tpn_begin(tpn_context *ctx) { return begin(ctx, true, "begin"); }
tpn_scope tpn_begin_inference(tpn_context *ctx) { return begin(ctx, false, "begin_inference"); }

bool tpn_in_innermost_scope(const tensor *t) {
    const frame *s = t->handle.ctx->scope;
    return !(t->handle.slot & PERSISTENT_SLOT) && (!s || t->handle.slot >= s->inside.count);
}

/* NULL for a scope that could not begin, which has been reported, and for one that has ended. */
static frame *find(tpn_scope scope, const char *call) {
    tpn_context *ctx = scope.ctx;
    if (!ctx || !ctx->backend || scope.generation == 0) return NULL;
    ctx->call = call;
    frame *s = ctx->scope;
    while (s && s->depth > scope.depth)
        s = s->outer;
    if (s && s->generation == scope.generation)
        return s->capture == ctx->capture || check_not_capturing(ctx, "end a scope that began outside it")
                   ? s
                   : NULL;
    return tpn_fail(ctx, TPN_ERROR_SCOPE, "the scope has already ended");
}

static void return_to(tpn_context *ctx, frame *s, bool stay_inside) {
    ctx->scope = stay_inside ? s : s->outer;
    ctx->recording = stay_inside ? s->records : s->outer_records;
}

void tpn_end(tpn_scope scope) {
    frame *s = find(scope, "end");
    if (!s) return;
    return_to(scope.ctx, s, false);
    tpn_rewind(scope.ctx, &scope.ctx->scoped, s->before);
}

/* ---- Carrying values. They wait at the end of the persistent region while the scope is freed. ---- */

typedef struct {
    tensor stored; /* its data is NULL where there is nothing to carry */
    layout layout;
} carried_value;

static bool is_carried(tpn_tensor h) { return h.generation != 0; }

static carried_value *stash(tpn_context *ctx, int count, const tpn_tensor *keep) {
    region *temporary = ctx->capture ? &ctx->scoped : &ctx->persistent; /* a capture frees no host memory */
    carried_value *carried = allocate(ctx, &temporary->host, (uint64_t)count * sizeof *carried);
    for (int i = 0; i < count && !ctx->status; i++) {
        carried_value *value = &carried[i];
        value->stored = (tensor){0};
        if (!is_carried(keep[i])) continue;
        tensor *t = look_up(keep[i]);
        value->layout = *layout_of(t);
        tpn_make_contiguous(&value->layout);
        value->stored.view = (view){.layout = &value->layout, .dtype = dtype_of(t)};
        give_memory(ctx, temporary, &value->stored.view, (uint64_t)bytes_of(t));
        tpn_map_into(ctx, &value->stored, FORMULA_copy, dtype_of(t), INPUTS(t));
    }
    return carried;
}

static void restore(tpn_context *ctx, int count, carried_value *carried, tpn_tensor *keep) {
    for (int i = 0; i < count; i++) {
        tensor *stored = &carried[i].stored;
        if (!stored->view.data) continue;
        tensor *t = new_tensor(ctx, dtype_of(stored), tpn_copy_layout(ctx, layout_of(stored)));
        keep[i] = handle_of(ctx, tpn_map_into(ctx, t, FORMULA_copy, dtype_of(stored), INPUTS(stored)));
    }
}

/* Checks the handles, and takes as much memory as restoring will, so that it cannot fail once the scope is
 * gone. */
static void reserve(tpn_context *ctx, int count, const tpn_tensor *keep) {
    if (count < 0 || (count > 0 && !keep))
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "keep is NULL or its count negative");
    for (int i = 0; i < count && !ctx->status; i++) {
        const tensor *t = is_carried(keep[i]) ? operand(ctx, keep[i]) : NULL;
        if (t) new_tensor(ctx, dtype_of(t), tpn_contiguous_layout(ctx, &ctx->scoped, layout_of(t)));
    }
}

/* If the values cannot be carried, the scope stays open, and they stay where they were. */
static void carry(tpn_scope scope, int count, tpn_tensor *keep, bool stay_inside, const char *call) {
    frame *s = find(scope, call);
    if (!s) return;
    tpn_context *ctx = scope.ctx;
    pending_error pending;
    set_error_aside(ctx, &pending, call);
    device_fault fault = ctx->device->fault;
    ctx->device->fault.status = TPN_OK;

    reserve(ctx, count, keep);
    region_mark temporary = region_position(&ctx->persistent);
    carried_value *carried = ctx->status ? NULL : stash(ctx, count, keep);
    if (!ctx->status) {
        return_to(ctx, s, stay_inside);
        tpn_rewind(ctx, &ctx->scoped, stay_inside ? s->inside : s->before);
        restore(ctx, count, carried, keep);
    }
    tpn_rewind(ctx, &ctx->persistent, temporary);

    if (!pending.status) return;
    ctx->device->fault = fault;
    ctx->status = pending.status;
    memcpy(ctx->message, pending.message, MESSAGE_SIZE);
}

void tpn_end_detach(tpn_scope scope, int count, tpn_tensor *keep) {
    carry(scope, count, keep, false, "end_detach");
}

void tpn_restart(tpn_scope scope, int count, tpn_tensor *keep) { carry(scope, count, keep, true, "restart"); }
