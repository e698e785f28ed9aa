/* Moves a cloud of points onto a heart by descending a kernel distance, and draws their paths.
 *
 * The distance compares every point with every other, itself included. Those terms are the square root of
 * exactly 0, where the slope is infinite: taken literally, that would make every gradient NaN. Here they add
 * 0. */
#include <math.h>
#include <stdlib.h>
#include <tapeline.h>

#include "examples/support/fail.h"
#include "examples/support/flags.h"
#include "examples/support/plot.h"

/* The mean of exp(-|a - b|) over all pairs from a [n, 2] and b [m, 2]. */
static tpn_tensor likeness(tpn_tensor a, tpn_tensor b) {
    return tpn_mean(tpn_exp(tpn_neg(tpn_cdist(a, b, 2))), TPN_ALL);
}

/* The squared maximum mean discrepancy, which is 0 only for equal clouds. */
static tpn_tensor kernel_distance(tpn_tensor x, tpn_tensor y) {
    tpn_tensor within_x = likeness(x, x);
    tpn_tensor within_y = likeness(y, y);
    tpn_tensor between = likeness(x, y);
    return tpn_sub(tpn_add(within_x, within_y), tpn_mul_scalar(between, 2));
}

/* x = sin t, y = 0.8 cos t + 0.6 |sin t|, shrunk to well within the kernel's reach. */
static tpn_tensor heart(tpn_context *ctx, int count) {
    tpn_tensor t = tpn_mul_scalar(tpn_arange(ctx, TPN_F32, count), 6.283185307179586 / count);
    tpn_tensor x = tpn_sin(t);
    tpn_tensor y = tpn_add(tpn_mul_scalar(tpn_cos(t), 0.8), tpn_mul_scalar(tpn_abs(x), 0.6));
    return tpn_mul_scalar(tpn_stack(2, (tpn_tensor[]){x, y}, 1), 0.2);
}

static series series_of(const char *name, tpn_tensor points, series_style style) {
    return (series){
        .name = name, .x = tpn_select(points, -1, 0), .y = tpn_select(points, -1, 1), .style = style};
}

int main(int argc, char **argv) {
    tpn_config config = {0};
    int count = 100, steps = 500;
    const char *svg = "point_cloud.svg";
    const flag flags[] = {
        {"--device", "where to compute", .device = &config.device},
        {"--points", "in each cloud", .count = &count},
        {"--steps", "of gradient descent", .count = &steps},
        {"--plot", "where to save the paths, as SVG", .path = &svg},
        {"--seed", "for the first positions", .seed = &config.seed},
        {0},
    };
    parse_flags(argc, argv, "Moves one cloud of points onto another.", flags);

    tpn_context *ctx = tpn_open(&config);
    tpn_tensor target = heart(ctx, count);
    tpn_tensor blob = tpn_mul_scalar(tpn_randn(ctx, TPN_F32, TPN_SHAPE(count, 2)), 0.05);
    tpn_tensor cloud = tpn_variable(tpn_add(blob, tpn_from(ctx, TPN_F32, TPN_SHAPE(2), (float[]){-0.5F, 0})));
    /* A last NaN after each point's positions lifts the pen. */
    tpn_tensor paths = tpn_full(ctx, TPN_F32, TPN_SHAPE(count, (int64_t)steps + 2, 2), NAN);
    fail_on_error(ctx);

    for (int64_t step = 0; step <= steps; step++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_copy(tpn_select(paths, 1, step), cloud);
        tpn_tensor distance = kernel_distance(cloud, target);
        tpn_tensor gradient;
        tpn_vjp(distance, TPN_NONE, 1, &cloud, &gradient);
        double value = tpn_item(distance);
        /* Each point has a share 1 / count of the distance, so its step is scaled back up. */
        tpn_copy(cloud, tpn_sub(cloud, tpn_mul_scalar(gradient, 0.08 * count)));
        tpn_end(scope);
        fail_on_error(ctx);
        if (step % 100 == 0 || step == steps) printf("step %4lld  distance %.6f\n", (long long)step, value);
    }

    const series all[] = {
        series_of("paths", paths, FAINT_LINE),
        series_of("target", target, LINE),
        series_of("start", tpn_select(paths, 1, 0), DOTS),
        series_of("end", tpn_select(paths, 1, steps), DOTS),
    };
    save_plot(&(plot){.title = "A cloud descends a kernel distance", .equal_scales = true}, 4, all, svg);
    printf("paths: %s\n", svg);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
