/* Jacobians and solves in float64. robotics.py has their twins. */
#include "bench/bench.h"

static tpn_tensor draw_doubles(bench *b, tpn_shape shape) { return tpn_cast(draw(b, shape), TPN_F64); }

/* ---- The position Jacobian of an arm ---- */

enum { JOINTS = 7 };

/* A joint's transform is fixed + cos(angle) by_cosine + sin(angle) by_sine. Each is [JOINTS, 4, 4]. */
typedef struct {
    tpn_tensor fixed, by_cosine, by_sine, angles, jacobian;
    tpn_plan plan;
    exported_step code;
    void *given, *found; /* the addresses of the angles and of the Jacobian */
} arm;

/* From the Denavit-Hartenberg table of a seven-joint arm: d, a, cos(alpha) and sin(alpha). */
static void describe_arm(tpn_context *ctx, arm *a) {
    static const double table[JOINTS][4] = {{0.333, 0, 0, -1},   {0, 0, 0, 1},     {0.316, 0.0825, 0, 1},
                                            {0, -0.0825, 0, -1}, {0.384, 0, 0, 1}, {0, 0.088, 0, 1},
                                            {0.107, 0.05, 1, 0}};
    tpn_tensor parts[JOINTS];
    for (int i = 0; i < JOINTS; i++) {
        double d = table[i][0], reach = table[i][1], c = table[i][2], s = table[i][3];
        const double three[3][16] = {{0, 0, 0, 0, 0, 0, 0, 0, 0, s, c, d, 0, 0, 0, 1},
                                     {1, 0, 0, reach, 0, c, -s, 0},
                                     {0, -c, s, 0, 1, 0, 0, reach}};
        parts[i] = tpn_from(ctx, TPN_F64, TPN_SHAPE(3, 4, 4), three);
    }
    tpn_tensor all = tpn_stack(JOINTS, parts, 1);
    a->fixed = tpn_select(all, 0, 0);
    a->by_cosine = tpn_select(all, 0, 1);
    a->by_sine = tpn_select(all, 0, 2);
}

static void find_arm_jacobian(void *state) {
    arm *a = state;
    tpn_tensor q = tpn_variable(a->angles), each = tpn_reshape(q, TPN_SHAPE(JOINTS, 1, 1));
    tpn_tensor joints = tpn_add(a->fixed, tpn_mul(tpn_cos(each), a->by_cosine));
    joints = tpn_add(joints, tpn_mul(tpn_sin(each), a->by_sine));
    tpn_tensor pose = tpn_select(joints, 0, 0);
    for (int i = 1; i < JOINTS; i++)
        pose = tpn_matmul(pose, tpn_select(joints, 0, i));
    a->jacobian = tpn_jacobian(tpn_slice(tpn_select(pose, 1, 3), 0, 0, 3, 1), q);
}

static void called_arm_step(void *state, tpn_tensor *results) {
    find_arm_jacobian(state);
    results[0] = ((arm *)state)->jacobian;
}

static void replayed_arm_step(void *state, tpn_tensor *results) {
    const arm *a = state;
    tpn_replay(a->plan);
    results[0] = a->jacobian;
}

static void exported_arm_step(void *state, tpn_tensor *results) {
    const arm *a = state;
    a->code.step(a->code.state, a->given, NULL, a->found);
    results[0] = a->jacobian;
}

/* The argument is EAGER, COMPILED or EXPORTED. */
measurement arm_jacobian(bench *b, const double *arguments) {
    arm a = {.angles = draw_doubles(b, TPN_SHAPE(JOINTS))};
    describe_arm(b->ctx, &a);
    if (arguments[0] == EAGER) return measure(b, called_arm_step, &a, 1);
    a.plan = tpn_compile(b->ctx, find_arm_jacobian, &a, 1, &a.jacobian);
    if (b->prints_plans) tpn_print_plan(a.plan, stderr);
    if (arguments[0] == COMPILED) return measure(b, replayed_arm_step, &a, 1);
    a.code = build_exported(a.plan, 1, &a.angles);
    a.jacobian = tpn_zeros(b->ctx, TPN_F64, TPN_SHAPE(3, JOINTS));
    a.given = tpn_data(a.angles);
    a.found = tpn_data(a.jacobian);
    measurement m = measure(b, exported_arm_step, &a, 1);
    free_exported(a.code);
    return m;
}

/* ---- The Jacobian of a camera's calibration ---- */

/* The unknowns are two focal lengths, a centre, two terms of distortion, and a rotation vector and a
 * translation for each view. */
typedef struct {
    tpn_tensor unknowns, points;
} calibration;

static void calibration_step(void *state, tpn_tensor *results) {
    const calibration *c = state;
    tpn_tensor x = tpn_variable(c->unknowns),
               poses = tpn_reshape(tpn_slice(x, 0, 6, TPN_END, 1), TPN_SHAPE(-1, 6));
    tpn_tensor rotations = tpn_so3_exp(tpn_slice(poses, 1, 0, 3, 1)),
               shifts = tpn_unsqueeze(tpn_slice(poses, 1, 3, 6, 1), 2);
    tpn_tensor seen = tpn_add(tpn_matmul(rotations, c->points), shifts);
    tpn_tensor flat = tpn_div(tpn_slice(seen, 1, 0, 2, 1), tpn_add_scalar(tpn_slice(seen, 1, 2, 3, 1), 5));
    tpn_tensor r2 = tpn_squared_norm(flat, TPN_KEEP(1));
    tpn_tensor growth = tpn_mul(r2, tpn_add(tpn_select(x, 0, 4), tpn_mul(r2, tpn_select(x, 0, 5))));
    tpn_tensor focal = tpn_unsqueeze(tpn_slice(x, 0, 0, 2, 1), 1),
               centre = tpn_unsqueeze(tpn_slice(x, 0, 2, 4, 1), 1);
    tpn_tensor pixels = tpn_add(tpn_mul(tpn_mul(flat, tpn_add_scalar(growth, 1)), focal), centre);
    results[0] = tpn_jacobian(pixels, x);
}

/* Arguments: the views, and the points in each. */
measurement calibration_jacobian(bench *b, const double *arguments) {
    calibration c = {.unknowns = draw_doubles(b, TPN_SHAPE(6 + 6 * (int64_t)arguments[0]))};
    c.points = draw_doubles(b, TPN_SHAPE(3, (int64_t)arguments[1]));
    return measure(b, calibration_step, &c, 1);
}

/* ---- Solves ---- */

static void solve_step(void *state, tpn_tensor *results) {
    const tpn_tensor *system = state;
    results[0] = tpn_solve(system[0], system[1]);
}

/* Random matrices, which need their pivots, and one column for each. Arguments: their number, and their rows.
 */
measurement solves(bench *b, const double *arguments) {
    int64_t count = (int64_t)arguments[0], n = (int64_t)arguments[1];
    tpn_tensor system[2] = {draw_doubles(b, TPN_SHAPE(count, n, n))};
    system[1] = draw_doubles(b, TPN_SHAPE(count, n, 1));
    return measure(b, solve_step, system, 1);
}
