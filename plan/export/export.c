/* tpn_export_c checks what it is given, and writes nothing until all of it is known to be good. */
#include "plan/export/export.h"

#include "plan/export/snippets.h"

enum { LONGEST_NAME = 64 };

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool check_name(tpn_context *ctx, const char *name) {
    if (!name) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the name is NULL");
    size_t length = strspn(name, LETTERS "0123456789_");
    return (name[length] == '\0' && strspn(name, LETTERS) > 0 && length <= LONGEST_NAME) ||
           tpn_fail(
               ctx, TPN_ERROR_ARGUMENT,
               "the name \"%.80s\" must be a C identifier: a letter, and then up to %d letters, digits and "
               "underscores",
               name, LONGEST_NAME - 1);
}

static bool check_request(const plan *p, const tpn_export_options *o, const FILE *header,
                          const FILE *source) {
    tpn_context *ctx = p->ctx;
    if (!o || !header || !source)
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the options or a stream are NULL");
    if (header == source)
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the header and the source need a stream each");
    if (o->input_count < 0 || (o->input_count > 0 && !o->inputs))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "inputs is NULL or its count negative");
    if (is_recorded(p))
        return tpn_fail(ctx, TPN_ERROR_ARGUMENT,
                        "a plan from tpn_record has no outputs; make it with tpn_compile");
    return check_not_capturing(ctx, "export a plan") && check_name(ctx, o->name);
}

/* Even if a pass has found since that nothing depends on it. */
static bool is_used_by(const plan *p, const tensor *t) {
    byte_span span = tpn_span_of(&t->view);
    uintptr_t low = (uintptr_t)t->view.data + (uintptr_t)span.low,
              high = (uintptr_t)t->view.data + (uintptr_t)span.high;
    for (const buffer *b = p->buffers; b; b = b->next)
        if (b->storage == STORAGE_EXTERNAL && low < (uintptr_t)b->address + (uintptr_t)b->bytes &&
            (uintptr_t)b->address < high)
            return true;
    return false;
}

/* The wrong tensor would leave the right one to become a constant unnoticed. */
static tensor *checked_input(const plan *p, tpn_tensor handle, inputs earlier) {
    tensor *t = operand(p->ctx, handle);
    if (!t || count_of(t) == 0) return t;
    if (t->view.kind != IN_MEMORY || repeats_elements(layout_of(t)))
        return tpn_fail(p->ctx, TPN_ERROR_ARGUMENT,
                        "it is a broadcast view; give the tensor that it repeats");
    if (!is_used_by(p, t))
        return tpn_fail(p->ctx, TPN_ERROR_ARGUMENT,
                        "the step does not read it; give the tensors that it begins from");
    for (int i = 0; i < earlier.count; i++)
        if (earlier.at[i]->view.data == t->view.data && count_of(earlier.at[i]) > 0)
            return tpn_fail(p->ctx, TPN_ERROR_ARGUMENT, "it overlaps input %d", i);
    return t;
}

/* What another plan has yet to compute may be an input, but has no values to be written down. */
static void check_values_exist(const plan *p, inputs in) {
    for (const tensor_list *at = p->awaited; at; at = at->next) {
        bool is_input = false;
        for (int i = 0; i < in.count; i++)
            is_input = is_input || in.at[i]->owner == at->tensor;
        if (!is_input) tpn_check_computed(p->ctx, at->tensor);
    }
}

static void finish_stream(tpn_context *ctx, FILE *file, const char *which) {
    if (fflush(file) != 0 || ferror(file))
        tpn_fail(ctx, TPN_ERROR_FILE,
                 "the %s cannot be written in full; is the disk full, or the stream not open for writing?",
                 which);
}

static void write_files(exported_plan *e, FILE *header, FILE *source) {
    tpn_context *ctx = e->plan.ctx;
    bool *needs = tpn_plan_array(&e->plan, tpn_snippets.count, sizeof *needs);
    tpn_choose_identifiers(e);
    if (!needs || ctx->status) return;

    tpn_put_header(&(writer){header, needs, 0, '\n'}, e);
    finish_stream(ctx, header, "header");
    if (!ctx->status) tpn_put_source(&(writer){source, needs, 0, '\n'}, e);
    finish_stream(ctx, source, "source");
}

tpn_status tpn_export_c(tpn_plan handle, const tpn_export_options *options, FILE *header, FILE *source) {
    const plan *p = tpn_enter_plan(handle, "export_c");
    if (!p || !check_request(p, options, header, source)) return tpn_error(handle.ctx);
    tpn_context *ctx = p->ctx;
    region_mark scoped = region_position(&ctx->scoped), scratch = region_position(&ctx->persistent);
    exported_plan e = {.plan = {.ctx = ctx}, .name = options->name};
    tensor **in = tpn_plan_array(&e.plan, options->input_count, sizeof(tensor *));
    for (int i = 0; in && i < options->input_count && !ctx->status; i++) {
        in[i] = checked_input(p, options->inputs[i], (inputs){i, in});
        if (!in[i]) tpn_explain(ctx, "input %d", i);
    }
    if (!ctx->status) check_values_exist(p, (inputs){options->input_count, in});
    if (!ctx->status) tpn_sync(ctx);
    if (begin_call(ctx, "export_c")) tpn_lower(&e, p, (inputs){options->input_count, in});
    if (!ctx->status) tpn_find_shortcut(&e);
    if (!ctx->status) write_files(&e, header, source);
    tpn_rewind(ctx, &ctx->persistent, scratch);
    tpn_rewind(ctx, &ctx->scoped, scoped);
    return ctx->status;
}
