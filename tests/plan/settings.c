#include "tests/plan/settings.h"

compile_settings verified(void) {
    compile_settings s = tpn_default_settings();
    s.verifies = true;
    return s;
}

compile_settings as_if_large(void) {
    compile_settings s = verified();
    s.block_bytes = (int64_t)16 << 2 * random_below(5);
    s.recompute_from = 0;
    return s;
}

static bool is_shared(const buffer *b) {
    return b->storage == STORAGE_TEMPORARY || b->storage == STORAGE_WORKSPACE;
}

/* Bytes of all ones are a NaN in every float dtype. */
static instruction *poisoning(plan *p, const buffer *b) {
    view bytes = {b->address, tpn_new_layout(p->ctx, TPN_SHAPE(b->bytes)), TPN_U8, IN_MEMORY, NULL};
    return tpn_new_instruction(p, &(command){COMMAND_MAP, FORMULA_copy, TPN_I64, .inputs = 1,
                                             .in = {&INTEGER(UINT8_MAX)->view}, .out = &bytes});
}

void replay_poisoned(tpn_plan handle) {
    tpn_scope scope = tpn_begin(handle.ctx);
    plan *p = tpn_enter_plan(handle, "replay"), before = *p;
    instruction_list code = {
        tpn_plan_array(p, p->code.count + 2 * (int64_t)p->buffer_count, sizeof(instruction *)), 0};
    tpn_find_lifetimes(p->code);
    for (int at = 0; at < p->code.count; at++) {
        FOR_EACH_USE(u, p->code.at[at]) {
            buffer *b = u->view.buffer;
            if (is_shared(b) && b->first == at) code.at[code.count++] = poisoning(p, b), b->first = -1;
        }
        code.at[code.count++] = p->code.at[at];
        FOR_EACH_USE(u, p->code.at[at]) {
            buffer *b = u->view.buffer;
            if (is_shared(b) && b->last == at) code.at[code.count++] = poisoning(p, b), b->last = -1;
        }
    }
    p->code = code;
    p->graph = NULL;
    tpn_replay(handle);
    *p = before;
    tpn_end(scope);
}

const char *plan_text(tpn_plan handle) {
    FILE *file = tmpfile();
    expect(file != NULL && tpn_print_plan(handle, file) == TPN_OK);
    size_t size = (size_t)ftell(file);
    char *text = scratch((int64_t)size + 1, 1);
    expect(fseek(file, 0, SEEK_SET) == 0 && fread(text, 1, size, file) == size && fclose(file) == 0);
    return text;
}

bool are_fused(const char *text, const char *const *words) {
    for (const char *first = strstr(text, *words); first; first = strstr(first + 1, *words)) {
        const char *end = strchr(first, '\n'), *at = first;
        while (strncmp(end, "\n        ", 9) == 0)
            end = strchr(end + 1, '\n');
        for (const char *const *word = words + 1; at && *word; word++)
            at = strstr(at + 1, *word);
        if (at && at < end) return true;
    }
    return false;
}
