/* Gives a temporary a new buffer wherever it is overwritten whole, as backward does to a gradient that it is
 * done with. A generated kernel can then keep the old value in registers, and each value can have its own
 * dtype. This is the opposite of in_place.c, which suits kernels that run in blocks. */
#include "plan/plan.h"

void tpn_rename_overwritten(plan *p) {
    buffer **latest = p->generates ? tpn_scratch_array(p, p->buffer_count, sizeof(buffer *)) : NULL;
    for (int at = 0; latest && at < p->code.count; at++) {
        FOR_EACH_USE(u, p->code.at[at]) { /* the inputs come first */
            buffer *b = u->view.buffer, **now = &latest[b->id];
            if (b->storage != STORAGE_TEMPORARY) continue;
            if (!*now)
                *now = b;
            else if (overwrites_buffer(u))
                *now = tpn_new_buffer(p, STORAGE_TEMPORARY, b->dtype, b->bytes);
            if (!*now) return;
            move_to_buffer(&u->view, *now);
        }
    }
}
