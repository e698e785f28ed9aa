/* Resizing planes: interpolation and adaptive pooling. Both go one axis at a time, and take what each output
 * needs by index. The indices are made on the device, so that a step can be captured. In the names below, an
 * axis of n inputs becomes one of m outputs, and axes count from the end. */
#include "autograd/ops/windows.h"

/* (a i + b) / c for each output i, in float64. The numbers are whole, so only the division rounds. */
static tpn_tensor evenly_spaced(tpn_context *ctx, int64_t m, int64_t a, int64_t b, int64_t c) {
    tpn_tensor steps = tpn_mul_scalar(tpn_arange(ctx, TPN_F64, m), (double)a);
    return tpn_div_scalar(tpn_add_scalar(steps, (double)b), (double)c);
}

/* The inputs at these places, which are rounded down and kept within the axis. */
static tpn_tensor take_at(tpn_tensor x, int axis, tpn_tensor places) {
    return tpn_take(x, axis, tpn_clamp(tpn_cast(places, TPN_I64), 0, (double)(tpn_dim(x, axis) - 1)));
}

/* t, whose last axis is to broadcast along this one. */
static tpn_tensor lined_up(tpn_tensor t, int axis) { return axis == -1 ? t : tpn_unsqueeze(t, -1); }

static tensor *enter_resize(tpn_tensor x, const char *call, tpn_shape sizes) {
    tensor *t = enter(x, call);
    if (!t || !tpn_check_planes(t, sizes.rank)) return NULL;
    for (int i = 0; i < sizes.rank; i++) {
        int64_t n = dim_of(t, rank_of(t) - sizes.rank + i), m = sizes.dim[i];
        if (m < 1 || m > INT32_MAX)
            return tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "a size must be positive and under 2^31, not %lld",
                            (long long)m);
        if (n < 1 || n > INT32_MAX)
            return tpn_fail(x.ctx, TPN_ERROR_SHAPE, "cannot resize the axis of %lld in x %s", (long long)n,
                            SHAPE_TEXT(layout_of(t)));
    }
    return t;
}

/* ---- Interpolation ---- */

/* Each input so many times: one copy, whose gradient is a sum. */
static tpn_tensor repeated_along(tpn_tensor x, int axis, int64_t times) {
    tpn_shape shape = tpn_shape_of(x);
    int own = shape.rank + axis;
    tpn_tensor copies = tpn_clone(tpn_expand(tpn_unsqueeze(x, axis), tpn_insert_axis(shape, own + 1, times)));
    shape.dim[own] *= times;
    return tpn_reshape(copies, shape);
}

static tpn_tensor nearest_along(tpn_tensor x, int axis, int64_t n, int64_t m) {
    if (m % n == 0) return repeated_along(x, axis, m / n);
    return take_at(x, axis, tpn_mul_scalar(tpn_arange(x.ctx, TPN_F32, m), (double)((float)n / (float)m)));
}

static tpn_tensor linear_along(tpn_tensor x, int axis, int64_t n, int64_t m, bool align_corners) {
    tpn_tensor places = align_corners ? evenly_spaced(x.ctx, m, n - 1, 0, greatest_i64(m - 1, 1))
                                      : evenly_spaced(x.ctx, m, 2 * n, n - m, 2 * m);
    places = tpn_clamp(places, 0, (double)(n - 1));
    tpn_tensor weights = tpn_cast(tpn_sub(places, tpn_floor(places)), tpn_dtype_of(x));
    tpn_tensor before = take_at(x, axis, places), after = take_at(x, axis, tpn_ceil(places));
    return tpn_lerp(before, after, lined_up(weights, axis));
}

static tpn_tensor interpolated(const char *call, tpn_tensor x, tpn_shape sizes,
                               const tpn_interpolate_options *options) {
    tensor *t = enter_resize(x, call, sizes);
    if (!t) return failed(x.ctx);
    tpn_interpolate_options o = options ? *options : (tpn_interpolate_options){0};
    bool is_linear = o.mode == TPN_INTERPOLATE_LINEAR;
    if (!is_linear && o.mode != TPN_INTERPOLATE_NEAREST)
        tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "there is no mode %d", (int)o.mode);
    if (!is_linear && o.align_corners)
        tpn_fail(x.ctx, TPN_ERROR_ARGUMENT, "only the linear mode has align_corners");

    composite parent = begin_composite(
        x.ctx, (op){call, .gradient_text = "g times its weight in each output, added up"}, INPUTS(t));
    tpn_tensor y = upcast(t);
    for (int axis = -1; axis >= -sizes.rank && !x.ctx->status; axis--) {
        int64_t n = dim_of(t, rank_of(t) + axis), m = sizes.dim[sizes.rank + axis];
        y = is_linear ? linear_along(y, axis, n, m, o.align_corners) : nearest_along(y, axis, n, m);
    }
    return tpn_end_composite(&parent, tpn_cast(y, dtype_of(t)));
}

tpn_tensor tpn_interpolate1d(tpn_tensor x, int64_t length, const tpn_interpolate_options *options) {
    return interpolated("interpolate1d", x, TPN_SHAPE(length), options);
}

tpn_tensor tpn_interpolate2d(tpn_tensor x, int64_t height, int64_t width,
                             const tpn_interpolate_options *options) {
    return interpolated("interpolate2d", x, TPN_SHAPE(height, width), options);
}

/* ---- Adaptive pooling ---- */

/* Takes a row as long as the longest bin for each output, and leaves out what is past the bin's end. */
static tpn_tensor means_of_bins(tpn_tensor x, int axis, int64_t n, int64_t m) {
    tpn_context *ctx = x.ctx;
    tpn_tensor starts = tpn_floor(evenly_spaced(ctx, m, n, 0, m));
    tpn_tensor sizes = tpn_sub(tpn_ceil(evenly_spaced(ctx, m, n, n, m)), starts);
    tpn_tensor offsets = tpn_arange(ctx, TPN_F64, divide_up(n, m) + 1);
    tpn_tensor rows = take_at(x, axis, tpn_add(tpn_unsqueeze(starts, 1), offsets));
    tpn_tensor inside = lined_up(tpn_lt(offsets, tpn_unsqueeze(sizes, 1)), axis);
    tpn_tensor sums = tpn_sum(tpn_where(inside, rows, constant_like(x, 0)), TPN_AXES(axis));
    return tpn_div(sums, lined_up(sizes, axis));
}

static tpn_tensor pooled_to(const char *call, tpn_tensor x, tpn_shape sizes) {
    tensor *t = enter_resize(x, call, sizes);
    if (!t) return failed(x.ctx);
    const int64_t *own = layout_of(t)->dim + rank_of(t) - sizes.rank, *wanted = sizes.dim;
    int last = sizes.rank - 1;
    composite parent =
        begin_composite(x.ctx, (op){call, .gradient_text = "g / n, in all of each bin"}, INPUTS(t));
    if (own[0] % wanted[0] == 0 && own[last] % wanted[last] == 0) {
        int64_t height = own[0] / wanted[0], width = own[last] / wanted[last];
        return tpn_end_composite(&parent, last ? tpn_avg_pool2d(x, height, width, NULL)
                                               : tpn_avg_pool1d(x, width, NULL));
    }
    tpn_tensor y = tpn_cast(x, TPN_F64); /* so that no sum overflows, and the mean rounds once */
    for (int i = 0; i < sizes.rank && !x.ctx->status; i++)
        y = means_of_bins(y, i - sizes.rank, own[i], wanted[i]);
    return tpn_end_composite(&parent, tpn_cast(y, dtype_of(t)));
}

tpn_tensor tpn_adaptive_avg_pool1d(tpn_tensor x, int64_t length) {
    return pooled_to("adaptive_avg_pool1d", x, TPN_SHAPE(length));
}

tpn_tensor tpn_adaptive_avg_pool2d(tpn_tensor x, int64_t height, int64_t width) {
    return pooled_to("adaptive_avg_pool2d", x, TPN_SHAPE(height, width));
}
