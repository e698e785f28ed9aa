/* Lesson 3: fitting a spiral. */
#include <math.h>
#include <tapeline.h>

#include "examples/support/fail.h"
#include "examples/support/plot.h"

enum { ARM = 100, HIDDEN = 32, STEPS = 400, GRID = 240 };

typedef struct {
    tpn_layer first, second, last;
} network;

static tpn_tensor predict(const network *net, tpn_tensor points) {
    tpn_tensor h = tpn_tanh(tpn_linear(points, net->first.weight, net->first.bias));
    h = tpn_tanh(tpn_linear(h, net->second.weight, net->second.bias));
    return tpn_linear(h, net->last.weight, net->last.bias);
}

/* [2 ARM, 2]: one arm of a turn and a half, and then its mirror image through the origin. */
static tpn_tensor spiral(tpn_context *ctx) {
    tpn_tensor radius = tpn_add_scalar(tpn_mul_scalar(tpn_arange(ctx, TPN_F32, ARM), 0.9 / ARM), 0.1);
    tpn_tensor angle = tpn_mul_scalar(radius, 10);
    tpn_tensor x = tpn_mul(radius, tpn_cos(angle));
    tpn_tensor y = tpn_mul(radius, tpn_sin(angle));
    tpn_tensor arm = tpn_stack(2, (tpn_tensor[]){x, y}, 1);
    tpn_tensor points = tpn_concat(2, (tpn_tensor[]){arm, tpn_neg(arm)}, 0);
    return tpn_add(points, tpn_mul_scalar(tpn_randn(ctx, TPN_F32, tpn_shape_of(points)), 0.025));
}

/* Whether each cell of a grid differs from the one before it along an axis. */
static tpn_tensor changes(tpn_tensor grid, int axis) {
    grid = tpn_slice(grid, 1 - axis, 1, TPN_END, 1);
    return tpn_ne(tpn_slice(grid, axis, 1, TPN_END, 1), tpn_slice(grid, axis, 0, -1, 1));
}

/* The boundary is where the predicted class changes. A plot leaves out the other cells, whose y is NaN. */
static void draw(const network *net, tpn_tensor points) {
    tpn_context *ctx = points.ctx;
    tpn_scope scope = tpn_begin_inference(ctx);
    tpn_tensor ticks = tpn_add_scalar(tpn_mul_scalar(tpn_arange(ctx, TPN_F32, GRID), 2.2 / GRID), -1.1);
    tpn_tensor x = tpn_expand(ticks, TPN_SHAPE(GRID, GRID)), y = tpn_transpose(x, 0, 1);
    tpn_tensor classes = tpn_max_indexed(predict(net, tpn_stack(2, (tpn_tensor[]){x, y}, -1)), -1).indices;
    tpn_tensor on_boundary = tpn_maximum(changes(classes, 0), changes(classes, 1));
    x = tpn_slice(tpn_slice(x, 0, 1, TPN_END, 1), 1, 1, TPN_END, 1);
    y = tpn_where(on_boundary, tpn_transpose(x, 0, 1), tpn_scalar(ctx, TPN_F32, NAN));

    tpn_tensor first = tpn_slice(points, 0, 0, ARM, 1), second = tpn_slice(points, 0, ARM, TPN_END, 1);
    series all[] = {
        {"class 0", tpn_select(first, 1, 0), tpn_select(first, 1, 1), .style = DOTS},
        {"class 1", tpn_select(second, 1, 0), tpn_select(second, 1, 1), .style = DOTS},
        {"boundary", x, y, .style = DOTS},
    };
    save_plot(&(plot){"Two spirals, and the boundary that was learned", .equal_scales = true}, 3, all,
              "spiral.svg");
    tpn_end(scope);
}

int main(void) {
    tpn_context *ctx = tpn_open(&(tpn_config){.reproducible = true});
    tpn_tensor points = tpn_name(spiral(ctx), "points");
    tpn_tensor halves[] = {tpn_zeros(ctx, TPN_I64, TPN_SHAPE(ARM)), tpn_ones(ctx, TPN_I64, TPN_SHAPE(ARM))};
    tpn_tensor labels = tpn_name(tpn_concat(2, halves, 0), "labels");

    tpn_params *params = tpn_params_new(ctx);
    network net;
    net.first = tpn_linear_layer(params, "first", 2, HIDDEN, NULL);
    net.second = tpn_linear_layer(params, "second", HIDDEN, HIDDEN, NULL);
    net.last = tpn_linear_layer(params, "last", HIDDEN, 2, NULL);
    tpn_optimizer *adam = tpn_adam(params, 0.02, NULL);

    for (int step = 0; step <= STEPS; step++) {
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor loss = tpn_cross_entropy(predict(&net, points), labels);
        tpn_zero_grad(params);
        tpn_backward(loss);
        tpn_step(adam);
        fail_on_error(ctx);
        if (step % 100 == 0) printf("step %3d  loss %.4f\n", step, tpn_item(loss));
        tpn_end(scope);
    }

    tpn_tensor right = tpn_eq(tpn_max_indexed(predict(&net, points), -1).indices, labels);
    printf("%g of %d points are on the right side\n", tpn_item(tpn_sum(right, TPN_ALL)), 2 * ARM);
    draw(&net, points);
    fail_on_error(ctx);
    tpn_close(ctx);
    return 0;
}
