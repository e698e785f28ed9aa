/* A simulated arm traces a figure of eight at 1 kHz. Its joints sag under a payload that it is not told of,
 * and that changes half way. One differentiable model serves twice: its Jacobian steers the arm, and its
 * gradient learns the payload from a camera that is noisy and sometimes gives NaN. All of it runs in a static
 * buffer. */
#include <math.h>
#include <stdlib.h>
#include <tapeline.h>

#include "examples/support/clock.h"
#include "examples/support/fail.h"
#include "examples/support/flags.h"
#include "examples/support/plot.h"

enum { JOINTS = 3, TICKS_A_SECOND = 1000, TICKS_A_LAP = 4000 };
static const double max_speed = 2;   /* of a joint, in radians a second */
static const double softness = 0.03; /* of a joint: radians of sag for each kilogram metre that it holds up */

/* ---- The robot, in plain C ---- */

typedef struct {
    float length;  /* of the link, in metres */
    float weight;  /* of the links from here on, as kilograms at this one's end */
    float command; /* the angle from the link before, in radians */
} joint;

typedef struct {
    float x, y;
} point;

static point true_tip(const joint *arm, double payload) {
    double moment[JOINTS], held = 0, angle = 0, x = 0, y = 0;
    for (int i = 0; i < JOINTS; i++) {
        angle += arm[i].command;
        held += moment[i] = arm[i].length * cos(angle) * (arm[i].weight + payload);
    }
    angle = 0;
    for (int i = 0; i < JOINTS; i++) {
        angle += arm[i].command - softness * held;
        held -= moment[i];
        x += arm[i].length * cos(angle);
        y += arm[i].length * sin(angle);
    }
    return (point){(float)x, (float)y};
}

/* Within a millimetre, but for one reading in 500. */
static point camera(point tip, int tick) {
    if (tick % 500 == 499) return (point){NAN, NAN};
    return (point){tip.x + 0.001F * (float)sin(tick * 12.9898), tip.y + 0.001F * (float)sin(tick * 78.233)};
}

static point target_at(int tick) {
    double phase = 2 * acos(-1) * (tick % TICKS_A_LAP) / TICKS_A_LAP;
    return (point){(float)(0.65 + 0.2 * sin(phase)), (float)(0.2 + 0.1 * sin(2 * phase))};
}

/* ---- The controller ---- */

typedef struct {
    tpn_tensor length, weight, command; /* the joints' own fields, not copies */
    tpn_tensor running_sum, identity;
    tpn_params *params;
    tpn_tensor payload;
    tpn_optimizer *adam;
} controller;

static tpn_tensor field(tpn_context *ctx, float *first) {
    return tpn_wrap_strided(ctx, TPN_F32, TPN_SHAPE(JOINTS), TPN_STRIDES(sizeof(joint)), first);
}

static controller make_controller(tpn_context *ctx, joint *arm) {
    static const float lower_triangle[] = {1, 0, 0, 1, 1, 0, 1, 1, 1}, identity[] = {1, 0, 0, 1};
    controller c;
    c.length = field(ctx, &arm->length);
    c.weight = field(ctx, &arm->weight);
    c.command = field(ctx, &arm->command);
    c.running_sum = tpn_wrap_const(ctx, TPN_F32, TPN_SHAPE(JOINTS, JOINTS), lower_triangle);
    c.identity = tpn_wrap_const(ctx, TPN_F32, TPN_SHAPE(2, 2), identity);
    c.params = tpn_params_new(ctx);
    c.payload = tpn_param(c.params, "payload", tpn_scalar(ctx, TPN_F32, 0));
    c.adam = tpn_adam(c.params, 0.002, NULL);
    return c;
}

/* Where the tip [2] should be for these commands [JOINTS], given the payload as learned so far. */
static tpn_tensor predict_tip(const controller *c, tpn_tensor command) {
    tpn_tensor reach = tpn_mul(c->length, tpn_cos(tpn_matmul(c->running_sum, command)));
    tpn_tensor held = tpn_matmul(tpn_mul(reach, tpn_add(c->weight, c->payload)), c->running_sum);
    tpn_tensor angle = tpn_matmul(c->running_sum, tpn_sub(command, tpn_mul_scalar(held, softness)));
    return tpn_matmul(tpn_stack(2, (tpn_tensor[]){tpn_cos(angle), tpn_sin(angle)}, 0), c->length);
}

/* Damped least squares: J^T (J J^T + damping I)^-1 miss. */
static tpn_tensor turn_towards(const controller *c, tpn_tensor jacobian, tpn_tensor miss) {
    tpn_tensor a = tpn_add(tpn_linear(jacobian, jacobian, TPN_NONE), tpn_mul_scalar(c->identity, 0.002));
    return tpn_matmul(tpn_solve(a, miss), jacobian);
}

/* One tick. Returns whether the camera's reading could be used. */
static bool control(const controller *c, point seen, point target) {
    tpn_context *ctx = c->command.ctx;
    tpn_scope tick = tpn_begin(ctx);
    tpn_tensor command = tpn_variable(c->command), tip = predict_tip(c, command);
    tpn_zero_grad(c->params);
    tpn_tensor loss = tpn_mse(tip, tpn_wrap_const(ctx, TPN_F32, TPN_SHAPE(2), &seen));
    tpn_backward(loss);

    tpn_scope steering = tpn_begin_inference(ctx);
    tpn_tensor miss = tpn_sub(tpn_wrap_const(ctx, TPN_F32, TPN_SHAPE(2), &target), tip);
    tpn_tensor turn = turn_towards(c, tpn_jacobian(tip, command), miss);
    /* The fastest joint sets the pace for all, so the tip keeps its direction. */
    turn = tpn_renorm(tpn_unsqueeze(turn, 0), INFINITY, 0, max_speed / TICKS_A_SECOND);
    tpn_copy(c->command, tpn_add(c->command, tpn_squeeze(turn, 0)));
    tpn_end(steering);

    bool learned = tpn_item(tpn_step_if_loss_finite(c->adam, loss)) == 1;
    tpn_end(tick);
    return learned;
}

/* ---- The report ---- */

enum { SAMPLES = 2000, TICKS_A_SAMPLE = 10, BINS = 6000 };
static const double bin_ratio = 1.005; /* ticks are counted by their time: bin n ends at 1.005^n ns */

typedef struct {
    point target, tip;
} sample;

typedef struct {
    int ticks, skipped, samples, ticks_by_time[BINS];
    double worst_time;
    sample path[SAMPLES];
} journal;

static void note_time(journal *j, double seconds) {
    j->ticks_by_time[(int)fmin(ceil(log(fmax(1e9 * seconds, 1)) / log(bin_ratio)), BINS - 1)]++;
    j->worst_time = fmax(j->worst_time, seconds);
    j->ticks++;
}

/* The time, in microseconds, within which this share of the ticks was done. */
static double time_of_share(const journal *j, double share) {
    int bins = 0;
    for (int done = 0; done < share * j->ticks; bins++)
        done += j->ticks_by_time[bins];
    return fmin(1e-3 * pow(bin_ratio, bins - 1), 1e6 * j->worst_time);
}

static tpn_tensor column(tpn_context *ctx, const journal *j, const float *first) {
    return tpn_wrap_strided_const(ctx, TPN_F32, TPN_SHAPE(j->samples), TPN_STRIDES(sizeof(sample)), first);
}

/* Every fifth sample of the first lap. */
static tpn_tensor thinned(tpn_tensor samples) {
    return tpn_slice(samples, 0, 0, TICKS_A_LAP / TICKS_A_SAMPLE, 5);
}

static void draw_path(const journal *j, const char *svg) {
    tpn_context *ctx = tpn_open(NULL);
    const sample *s = j->path;
    const series paths[] = {
        {"tip", column(ctx, j, &s->tip.x), column(ctx, j, &s->tip.y), .style = LINE},
        {"target", thinned(column(ctx, j, &s->target.x)), thinned(column(ctx, j, &s->target.y)),
         .style = DOTS},
    };
    save_plot(&(plot){"An arm learns its payload", "x (m)", "y (m)", .equal_scales = true}, 2, paths, svg);
    tpn_close(ctx);
}

int main(int argc, char **argv) {
    int ticks = 4 * TICKS_A_LAP;
    const char *svg = "arm.svg";
    const flag flags[] = {
        {"--ticks", "milliseconds to simulate", .count = &ticks},
        {"--plot", "where to save the path of the first 20 s, as SVG", .path = &svg},
        {0},
    };
    parse_flags(argc, argv, "Steers a simulated arm, and learns its payload on the way.", flags);

    static char memory[64 << 10];
    static journal notes;
    joint arm[JOINTS] = {{0.4F, 1.5F, 1.2F}, {0.35F, 0.7F, -1.0F}, {0.25F, 0.2F, -0.9F}};
    tpn_context *ctx = tpn_open(&(tpn_config){.memory = memory, .memory_size = sizeof memory});
    controller c = make_controller(ctx, arm);

    double payload = 0, miss = 0;
    size_t memory_at_tenth = 0;
    for (int tick = 0; tick < ticks; tick++) {
        payload = tick < ticks / 2 ? 2 : 0.8;
        sample now = {target_at(tick), true_tip(arm, payload)};
        point seen = camera(now.tip, tick), next = target_at(tick + 1);
        double start = seconds_now();
        notes.skipped += !control(&c, seen, next);
        note_time(&notes, seconds_now() - start);
        fail_on_error(ctx);

        miss = hypotf(now.tip.x - now.target.x, now.tip.y - now.target.y);
        if (tick % TICKS_A_SAMPLE == 0 && notes.samples < SAMPLES) notes.path[notes.samples++] = now;
        if (tick < 10) memory_at_tenth = tpn_peak_memory(ctx);
    }

    printf("payload: %.3f kg, learned as %.3f\n", payload, tpn_item(c.payload));
    printf("last miss: %.2f mm\n", 1000 * miss);
    printf("bad readings skipped: %d\n", notes.skipped);
    printf("tick: median %.1f us, 99.9th percentile %.1f us, worst %.1f us\n", time_of_share(&notes, 0.5),
           time_of_share(&notes, 0.999), 1e6 * notes.worst_time);
    printf("memory: %zu bytes after 10 ticks, %zu after %d\n", memory_at_tenth, tpn_peak_memory(ctx), ticks);
    if (tpn_peak_memory(ctx) != memory_at_tenth) fail("the memory in use grew");
    draw_path(&notes, svg);
    printf("path: %s\n", svg);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
