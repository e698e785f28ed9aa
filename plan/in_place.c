/* Lets a map write its result over an input that nothing reads again. That saves a buffer, and the stores go
 * to cache lines that have just been loaded. The result's buffer is renamed from there on. */
#include "plan/plan.h"

/* Whether the map reads this buffer only where it is about to write. */
static bool lines_up(const instruction *map, const buffer *b) {
    const view *out = map->command.out;
    FOR_EACH_USE(u, map) {
        const view *v = &u->view;
        if (v->buffer == b &&
            !(is_whole_temporary(v) && v->dtype == out->dtype && b->bytes == out->buffer->bytes))
            return false;
    }
    return b->dtype == out->buffer->dtype;
}

/* The oldest, as a younger one may yet become local to a fused kernel. NULL if there is none. */
static buffer *input_to_overwrite(const instruction *i, int at) {
    if (i->command.kind != COMMAND_MAP || !is_whole_temporary(i->command.out)) return NULL;
    const buffer *out = i->command.out->buffer;
    buffer *oldest = NULL;
    FOR_EACH_USE(u, i) {
        buffer *b = u->view.buffer;
        if (b->last == at && b->first < (oldest ? oldest : out)->first && lines_up(i, b)) oldest = b;
    }
    return oldest;
}

/* Generated kernels are better off with the opposite, which is rename.c. */
void tpn_overwrite_dead_inputs(plan *p) {
    if (p->generates) return;
    buffer **renamed = tpn_scratch_array(p, p->buffer_count, sizeof(buffer *));
    if (!renamed) return;
    tpn_find_lifetimes(p->code);
    for (int at = 0; at < p->code.count; at++) {
        instruction *i = p->code.at[at];
        const buffer *named = i->command.out ? i->command.out->buffer : NULL;
        FOR_EACH_USE(u, i) {
            if (renamed[u->view.buffer->id]) move_to_buffer(&u->view, renamed[u->view.buffer->id]);
        }
        buffer *input = named ? input_to_overwrite(i, at) : NULL;
        if (!input) continue;
        input->last = i->command.out->buffer->last;
        renamed[named->id] = input;
        FOR_EACH_USE(u, i) {
            if (writes(u)) move_to_buffer(&u->view, input);
        }
    }
}
