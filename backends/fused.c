#include "backends/fused.h"

void tpn_copy_command(command_copy *to, const command *c) {
    to->command = *c;
    for (int i = 0; i < view_count(c); i++) {
        const view **v = view_at(&to->command, i);
        if (!*v) continue;
        to->layouts[i] = *(*v)->layout;
        to->views[i] = **v;
        to->views[i].layout = &to->layouts[i];
        *v = &to->views[i];
    }
    if (c->kind != COMMAND_REDUCE) return;
    to->space = *c->reduce.space;
    to->command.reduce.space = &to->space;
}

/* Returns how many elements lie from one slice to the next. */
static int64_t shorten(layout *l, int axis, int64_t slices, int64_t kept) {
    int64_t each = l->dim[axis] / slices;
    l->dim[axis] = each * kept;
    tpn_finish_layout(l);
    return each * l->stride[axis];
}

void tpn_cut_part(command_copy *to, const fused_part *part, int64_t slices, int64_t begin, int64_t end,
                  int64_t share) {
    tpn_copy_command(to, part->command);
    if (part->command->kind == COMMAND_REDUCE) shorten(&to->space, 0, slices, end - begin);
    for (int i = 0; i < view_count(part->command); i++) {
        view *v = &to->views[i];
        int64_t pitch =
            part->axis[i] == UNCUT ? 0 : shorten(&to->layouts[i], part->axis[i], slices, end - begin);
        if (part->locals >> i & 1U)
            v->data = (char *)v->data + share;
        else if (pitch)
            v->data = (char *)v->data + begin * pitch * element_size(v->dtype);
    }
}
