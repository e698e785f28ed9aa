/* Pooling and its gradient for any windows, one at a time, in float or double. Undefines `real`, ORDINAL and
 * F. Where speed matters, the dtype is a constant. */

/* The output rows [begin, end), counted through all planes. */
INLINE void F(pool_windows)(const command *c, pool_kind kind, tpn_dtype dtype, int64_t begin, int64_t end) {
    const window_spec *w = &c->windows;
    for (int64_t row = begin, at = begin * w->across.outputs; row < end; row++) {
        window_group g = {1, row / w->down.outputs * w->down.size * w->across.size, 0,
                          row % w->down.outputs * w->down.stride - w->down.padding, -w->across.padding};
        for (int64_t x = 0; x < w->across.outputs; x++, at++, g.left += w->across.stride) {
            real value;
            ORDINAL winner = kind == POOL_PICK ? (ORDINAL)winner_at(c, at) : 0;
            F(pool_group)(kind, w, dtype, c->in[0]->data, g, &value, &winner);
            F(write_element)(dtype, c->out->data, at, value);
            if (c->second_out) write_element_i64(c->second_out->dtype, c->second_out->data, at, winner);
        }
    }
}

/* Adds x to `count` taps in one row of a window, from the tap at `row` and `column` of the plane on. */
INLINE void F(add_to_taps)(const window_spec *w, tpn_dtype dtype, void *plane, int64_t row, int64_t column,
                           int64_t count, real x) {
    const window_axis across = w->across;
    if (!is_on_axis(&w->down, row)) return;
    for (; count > 0 && column < 0; count--)
        column += across.dilation;
    while (count > 0 && column + (count - 1) * across.dilation >= across.size)
        count--;
    for (int64_t i = 0, at = row * across.size + column; i < count; i++, at += across.dilation)
        F(write_element)(dtype, plane, at, F(read_element)(dtype, plane, at) + x);
}

/* The planes [begin, end). The taps that read an element rise as their outputs fall, so the outputs go
 * backward. */
INLINE void F(spread_windows)(const command *c, tpn_dtype dtype, int64_t begin, int64_t end) {
    const window_spec *w = &c->windows;
    const window_axis *down = &w->down, *across = &w->across;
    int64_t bytes = down->size * across->size * element_size(dtype);
    for (int64_t p = begin; p < end; p++) {
        void *plane = memset((char *)c->out->data + p * bytes, 0, (size_t)bytes);
        for (int64_t y = down->outputs - 1; y >= 0; y--) {
            for (int64_t x = across->outputs - 1; x >= 0; x--) {
                int64_t at = (p * down->outputs + y) * across->outputs + x;
                int64_t top = y * down->stride - down->padding, left = x * across->stride - across->padding;
                real g = F(read_element)(c->in[0]->dtype, c->in[0]->data, at);
                int64_t tap = c->code == POOL_MAX ? winner_at(c, at) : taps_of(w);
                if (tap < taps_of(w)) F(add_to_taps)
                (w, dtype, plane, top + tap / across->taps * down->dilation,
                 left + tap % across->taps * across->dilation, 1, g);
                for (int64_t i = 0; c->code == POOL_MEAN && i < down->taps; i++)
                    F(add_to_taps)
                (w, dtype, plane, top + i * down->dilation, left, across->taps, F(share_of_mean)(w, g));
            }
        }
    }
}

static void F(run_windows)(const command *c, int64_t begin, int64_t end) {
    const tpn_dtype own = sizeof(real) == sizeof(float) ? TPN_F32 : TPN_F64;
    bool usual = !IS_COMPACT && c->out->dtype == own, forward = c->kind == COMMAND_POOL;
    if (usual && forward && c->code == POOL_MAX)
        F(pool_windows)(c, POOL_MAX, own, begin, end);
    else if (usual && forward && c->code == POOL_MEAN)
        F(pool_windows)(c, POOL_MEAN, own, begin, end);
    else if (forward)
        F(pool_windows)(c, (pool_kind)c->code, c->out->dtype, begin, end);
    else if (usual)
        F(spread_windows)(c, own, begin, end);
    else
        F(spread_windows)(c, c->out->dtype, begin, end);
}

#undef real
#undef ORDINAL
#undef F
