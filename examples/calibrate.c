/* Finds a camera, and where a chessboard stood in each of its pictures, by Levenberg-Marquardt.
 *
 * Every rotation starts at exactly zero. There the textbook's formula has a derivative of NaN or 0, and the
 * search would never turn a board. tpn_so3_exp has the true one. */
#include <math.h>
#include <stdlib.h>
#include <tapeline.h>

#include "examples/support/fail.h"
#include "examples/support/flags.h"
#include "examples/support/plot.h"

/* The unknowns are the lens, and then a rotation vector and a position for each view. */
enum { LENS = 6, POSE = 6, ACROSS = 9, DOWN = 6, CORNERS = ACROSS * DOWN };
static const char *const lens_names[LENS] = {"focal x",  "focal y",  "centre x",
                                             "centre y", "radial 1", "radial 2"};
static const double true_lens[LENS] = {820, 790, 330, 235, -0.25, 0.08},
                    first_lens[LENS] = {600, 600, 320, 240};

static tpn_tensor part(tpn_tensor t, int axis, int64_t first, int64_t count) {
    return tpn_slice(t, axis, first, first + count, 1);
}

/* [3, CORNERS], in metres. */
static tpn_tensor chessboard(tpn_context *ctx) {
    double corners[3][CORNERS] = {{0}};
    for (int i = 0; i < CORNERS; i++) {
        corners[0][i] = 0.04 * (i % ACROSS - (ACROSS - 1) / 2.0);
        corners[1][i] = 0.04 * (floor((double)i / ACROSS) - (DOWN - 1) / 2.0);
    }
    return TPN_FROM(ctx, TPN_SHAPE(3, CORNERS), &corners[0][0]);
}

/* The board is about 0.7 m away. `scatter` [views, POSE] moves it from there. */
static tpn_tensor unknowns_of(const double *lens, tpn_tensor scatter) {
    tpn_tensor ahead = TPN_FROM(scatter.ctx, TPN_SHAPE(POSE), (double[]){0, 0, 0, 0, 0, 0.7});
    tpn_tensor poses = tpn_reshape(tpn_add(ahead, scatter), TPN_SHAPE(-1));
    return tpn_concat(2, (tpn_tensor[]){TPN_FROM(scatter.ctx, TPN_SHAPE(LENS), lens), poses}, 0);
}

/* Where a pinhole camera with radial distortion sees the corners: [views, 2, CORNERS], in pixels. */
static tpn_tensor project(tpn_tensor unknowns, tpn_tensor board) {
    tpn_tensor lens = tpn_unsqueeze(part(unknowns, 0, 0, LENS), 1);
    tpn_tensor poses = tpn_reshape(tpn_slice(unknowns, 0, LENS, TPN_END, 1), TPN_SHAPE(-1, POSE));
    tpn_tensor turned = tpn_matmul(tpn_so3_exp(part(poses, 1, 0, 3)), board);
    tpn_tensor seen = tpn_add(turned, tpn_unsqueeze(part(poses, 1, 3, 3), 2));
    tpn_tensor flat = tpn_div(part(seen, 1, 0, 2), part(seen, 1, 2, 1));
    tpn_tensor r2 = tpn_squared_norm(flat, TPN_KEEP(1));
    tpn_tensor growth = tpn_mul(r2, tpn_add(part(lens, 0, 4, 1), tpn_mul(r2, part(lens, 0, 5, 1))));
    tpn_tensor bent = tpn_mul(flat, tpn_add_scalar(growth, 1));
    return tpn_add(tpn_mul(bent, part(lens, 0, 0, 2)), part(lens, 0, 2, 2));
}

static double rms_error(tpn_tensor unknowns, tpn_tensor board, tpn_tensor measured) {
    return sqrt(tpn_item(tpn_mse(project(unknowns, board), measured)));
}

/* Solves (J^T J + damping diag(J^T J)) step = J^T errors. */
static tpn_tensor after_step(tpn_tensor unknowns, tpn_tensor board, tpn_tensor measured, double damping) {
    tpn_tensor x = tpn_variable(unknowns),
               errors = tpn_reshape(tpn_sub(project(x, board), measured), TPN_SHAPE(-1));
    tpn_tensor jacobian = tpn_detach(tpn_jacobian(errors, x)), transposed = tpn_transpose(jacobian, 0, 1);
    tpn_tensor normal = tpn_matmul(transposed, jacobian), identity = tpn_eye(x.ctx, TPN_F64, tpn_numel(x));
    tpn_tensor damped = tpn_mul(normal, tpn_add_scalar(tpn_mul_scalar(identity, damping), 1));
    return tpn_sub(unknowns, tpn_solve(damped, tpn_matmul(transposed, tpn_detach(errors))));
}

/* A step that helps is kept, and the next is bolder. Returns the error that is left. */
static double fit(tpn_tensor unknowns, tpn_tensor board, tpn_tensor measured, int steps) {
    double error = rms_error(unknowns, board, measured), damping = 1e-2, gain = 1;
    for (int step = 0; step < steps && gain > 1e-9 && damping < 1e9; step++) {
        printf("step %3d  error %10.4f px  damping %.0e\n", step, error, damping);
        tpn_scope scope = tpn_begin(unknowns.ctx);
        tpn_tensor trial = after_step(unknowns, board, measured, damping);
        double trial_error = rms_error(trial, board, measured);
        damping *= trial_error < error ? 0.1 : 10;
        if (trial_error < error) {
            tpn_copy(unknowns, trial);
            gain = error - trial_error;
            error = trial_error;
        }
        tpn_end(scope);
        fail_on_error(unknowns.ctx);
    }
    return error;
}

static series first_view(const char *name, tpn_tensor pixels, series_style style) {
    tpn_tensor view = tpn_reshape(tpn_select(pixels, 0, 0), TPN_SHAPE(2, DOWN, ACROSS));
    view = tpn_pad(view, 2, 0, 1, NAN); /* lifts the pen after each row */
    return (series){.name = name, .x = tpn_select(view, 0, 0), .y = tpn_select(view, 0, 1), .style = style};
}

int main(int argc, char **argv) {
    tpn_config config = {0};
    int views = 10, steps = 100;
    double noise = 0.3;
    const char *svg = "calibrate.svg";
    const flag flags[] = {
        {"--device", "where to compute", .device = &config.device},
        {"--views", "pictures of the board, 3 or more", .count = &views},
        {"--noise", "of each measured corner, in pixels", .number = &noise},
        {"--steps", "of Levenberg-Marquardt, at most", .count = &steps},
        {"--plot", "where to save the first view, as SVG", .path = &svg},
        {"--seed", "for the poses and the noise", .seed = &config.seed},
        {0},
    };
    parse_flags(argc, argv, "Calibrates a simulated camera from pictures of a chessboard.", flags);
    if (views < 3) fail("--views must be 3 or more, as fewer do not determine a camera");

    tpn_context *ctx = tpn_open(&config);
    tpn_tensor board = chessboard(ctx),
               uniform = tpn_add_scalar(tpn_rand(ctx, TPN_F64, TPN_SHAPE(views, POSE)), -0.5);
    tpn_tensor scatter =
        tpn_mul(uniform, TPN_FROM(ctx, TPN_SHAPE(POSE), (double[]){1.2, 1.2, 1, 0.2, 0.15, 0.2}));
    tpn_tensor exact = project(unknowns_of(true_lens, scatter), board);
    tpn_tensor measured = tpn_add(exact, tpn_mul_scalar(tpn_randn(ctx, TPN_F64, tpn_shape_of(exact)), noise));
    tpn_tensor unknowns = unknowns_of(first_lens, tpn_zeros(ctx, TPN_F64, TPN_SHAPE(views, POSE)));
    tpn_tensor at_first = project(unknowns, board);
    fail_on_error(ctx);

    double error = fit(unknowns, board, measured, steps), lens[LENS];
    TPN_READ(part(unknowns, 0, 0, LENS), lens, LENS);
    fail_on_error(ctx);
    for (int i = 0; i < LENS; i++)
        printf("%-9s %9.3f, and truly %9.3f\n", lens_names[i], lens[i], true_lens[i]);
    printf("error %.4f px, with noise of %.4f px\n", error, noise);

    const series all[] = {first_view("at first", at_first, FAINT_LINE),
                          first_view("fitted", project(unknowns, board), LINE),
                          first_view("measured", measured, DOTS)};
    save_plot(&(plot){"The board in the first view", "x in pixels", "y in pixels", true}, 3, all, svg);
    printf("plot: %s\n", svg);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
