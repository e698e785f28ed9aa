/* Drops the instructions whose results nothing reads. It walks backward, and knows at each point which
 * temporaries a later instruction still needs. One that can find a bad index stays, as the eager step would
 * report that. */
#include "plan/plan.h"

static bool is_needed(const bool *needed, const buffer *b) {
    return b->storage == STORAGE_RESULT || b->storage == STORAGE_EXTERNAL || needed[b->id];
}

static bool has_effect(const bool *needed, const instruction *i) {
    FOR_EACH_USE(u, i) {
        if (writes(u) && is_needed(needed, u->view.buffer)) return true;
    }
    return may_fault(&i->command);
}

void tpn_drop_dead_code(plan *p) {
    bool *needed = tpn_scratch_array(p, p->buffer_count, sizeof *needed);
    if (!needed) return;
    int first_kept = p->code.count;
    for (int at = p->code.count; at-- > 0;) {
        instruction *i = p->code.at[at];
        if (!has_effect(needed, i)) continue;
        p->code.at[--first_kept] = i;
        FOR_EACH_USE(u, i) {
            if (overwrites_buffer(u)) needed[u->view.buffer->id] = false;
        }
        FOR_EACH_USE(u, i) {
            if (reads(u)) needed[u->view.buffer->id] = true;
        }
    }
    p->code.at += first_kept;
    p->code.count -= first_kept;
}
