/* Rotations and poses. No formula here takes the root of a squared angle z, or divides by one. Each is a
 * polynomial in the smooth functions of backends/math/angles.h, so the tape gets every derivative right, at 0
 * too. */
#include "tapeline/rotations.h"

#include "geometry/vectors.h"

static tpn_tensor squared_length(tpn_tensor v) { return tpn_squared_norm(v, TPN_KEEP(-1)); }
static tpn_tensor length_of(tpn_tensor v) { return tpn_norm(v, 2, TPN_KEEP(-1)); }

/* a u + b v */
static tpn_tensor combination(tpn_tensor a, tpn_tensor u, tpn_tensor b, tpn_tensor v) {
    tpn_tensor first = tpn_mul(a, u);
    return tpn_add(first, tpn_mul(b, v));
}

/* a I + b hat(v) + c v v^T */
static tpn_tensor matrix_about(tpn_tensor v, tpn_tensor a, tpn_tensor b, tpn_tensor c) {
    tpn_tensor skew = tpn_hat(tpn_mul(b, v)), column = tpn_unsqueeze(tpn_mul(c, v), -1),
               identity = identity_like(skew);
    return tpn_add(skew, combination(column, tpn_unsqueeze(v, -2), tpn_unsqueeze(a, -1), identity));
}

/* p + a w x p + b w x (w x p) */
static tpn_tensor turned_about(tpn_tensor w, tpn_tensor a, tpn_tensor b, tpn_tensor p) {
    tpn_tensor once = tpn_cross(w, p);
    return tpn_add(p, combination(a, once, b, tpn_cross(w, once)));
}

/* ---- Quaternions: w and then v ---- */

static tpn_tensor real_part(tpn_tensor q) { return entries_of(q, 0, 1); }
static tpn_tensor vector_part(tpn_tensor q) { return entries_of(q, 1, 3); }

/* |q| with the sign of w. Of q and -q, which are one rotation, q over this is the one that turns less. */
static tpn_tensor signed_length(tpn_tensor q) {
    tpn_tensor length = length_of(q), opposite = tpn_neg(length);
    return tpn_where(tpn_lt_scalar(real_part(q), 0), opposite, length);
}

/* cos(angle / 2), and the axis times sin(angle / 2) */
static tpn_tensor quat_exp_formula(const tpn_tensor *x) {
    tpn_tensor half = tpn_mul_scalar(*x, 0.5), z = squared_length(half), w = tpn_stumpff(z, 0);
    return JOINED(-1, w, tpn_mul(tpn_stumpff(z, 1), half));
}

/* u = v / (w + |q|) is the axis times tan(angle / 4), which is at most 1. */
static tpn_tensor quat_log_formula(const tpn_tensor *q) {
    tpn_tensor divisor = signed_length(*q);
    divisor = tpn_add(real_part(*q), divisor);
    tpn_tensor u = tpn_div(vector_part(*q), divisor);
    return tpn_mul(tpn_mul_scalar(tpn_arctan_ratio(squared_length(u), 0), 4), u);
}

static tpn_tensor quat_mul_formula(const tpn_tensor *q) {
    tpn_tensor a = real_part(q[0]), u = vector_part(q[0]), b = real_part(q[1]), v = vector_part(q[1]);
    tpn_tensor dot = tpn_sum(tpn_mul(u, v), TPN_KEEP(-1)), w = tpn_sub(tpn_mul(a, b), dot),
               cross = tpn_cross(u, v);
    return JOINED(-1, w, tpn_add(combination(a, v, b, u), cross));
}

static tpn_tensor quat_conjugate_formula(const tpn_tensor *q) {
    tpn_tensor w = real_part(*q);
    return JOINED(-1, w, tpn_neg(vector_part(*q)));
}

static tpn_tensor quat_to_matrix_formula(const tpn_tensor *q) {
    tpn_tensor unit = tpn_div(*q, length_of(*q)), w = real_part(unit), v = vector_part(unit);
    tpn_tensor cosine = tpn_add_scalar(tpn_mul_scalar(squared_length(v), -2), 1),
               twice = tpn_mul_scalar(w, 2);
    return matrix_about(v, cosine, twice, constant_like(w, 2));
}

/* 4 q q^T is linear in the matrix, and each of its rows is a multiple of q. The one with the largest diagonal
 * entry is far from 0 (Shepperd). */
static tpn_tensor multiple_of_quat(tpn_tensor m) {
    tpn_tensor trace = tpn_trace_of(m), skew = tpn_skew_vector(m), both = tpn_add(m, matrix_transpose(m));
    tpn_tensor excess = tpn_add_scalar(trace, -1), rest = tpn_sub(both, tpn_mul(excess, identity_like(m)));
    tpn_tensor corner = tpn_add_scalar(trace, 1), top = JOINED(-1, corner, tpn_unsqueeze(skew, -2));
    tpn_tensor rows = JOINED(-2, top, JOINED(-1, tpn_unsqueeze(skew, -1), rest));
    tpn_tensor best = tpn_max_indexed(tpn_diagonal(tpn_detach(rows), 0), -1).indices;
    return tpn_squeeze(tpn_gather(rows, -2, tpn_unsqueeze(tpn_unsqueeze(best, -1), -1)), -2);
}

static tpn_tensor matrix_to_quat_formula(const tpn_tensor *m) {
    tpn_tensor q = multiple_of_quat(*m);
    return tpn_div(q, signed_length(q));
}

/* ---- SO(3) and SE(3) ---- */

/* Rodrigues' formula */
static tpn_tensor so3_exp_formula(const tpn_tensor *w) {
    tpn_tensor z = squared_length(*w), c0 = tpn_stumpff(z, 0), c1 = tpn_stumpff(z, 1);
    return matrix_about(*w, c0, c1, tpn_stumpff(z, 2));
}

static tpn_tensor so3_log_formula(const tpn_tensor *m) {
    tpn_tensor q = multiple_of_quat(*m);
    return quat_log_formula(&q);
}

static tpn_tensor se3_exp_formula(const tpn_tensor *twist) {
    tpn_tensor w = entries_of(*twist, 3, 3), z = squared_length(w), c2 = tpn_stumpff(z, 2),
               c3 = tpn_stumpff(z, 3);
    tpn_tensor position = tpn_unsqueeze(turned_about(w, c2, c3, entries_of(*twist, 0, 3)), -1);
    tpn_tensor top = JOINED(-1, so3_exp_formula(&w), position), first_row = tpn_slice(top, -2, 0, 1, 1);
    tpn_tensor last_row = tpn_select(identity_like(top), 0, 3);
    return JOINED(-2, top, tpn_expand(last_row, tpn_shape_of(first_row)));
}

/* The textbook's (1 - c_1 / (2 c_2)) / z is (c_3 / 2 - c_4) / c_2. */
static tpn_tensor se3_log_formula(const tpn_tensor *pose) {
    tpn_tensor top = tpn_slice(*pose, -2, 0, 3, 1), rotation = entries_of(top, 0, 3),
               position = tpn_select(top, -1, 3);
    tpn_tensor w = so3_log_formula(&rotation), z = squared_length(w), c2 = tpn_stumpff(z, 2),
               c4 = tpn_stumpff(z, 4);
    tpn_tensor bend = tpn_div(tpn_sub(tpn_mul_scalar(tpn_stumpff(z, 3), 0.5), c4), c2);
    return JOINED(-1, turned_about(w, constant_like(w, -0.5), bend, position), w);
}

/* ---- The ops ---- */

tpn_tensor tpn_so3_exp(tpn_tensor rotation_vector) {
    static const geometric_op o = {
        {"so3_exp", .gradient_text = "g @ its Jacobian"}, 1, 1, 3, so3_exp_formula};
    return tpn_apply_geometric(&o, &rotation_vector);
}

tpn_tensor tpn_so3_log(tpn_tensor rotation) {
    static const geometric_op o = {
        {"so3_log", .gradient_text = "g @ its Jacobian"}, 1, 2, 3, so3_log_formula};
    return tpn_apply_geometric(&o, &rotation);
}

tpn_tensor tpn_se3_exp(tpn_tensor twist) {
    static const geometric_op o = {
        {"se3_exp", .gradient_text = "g @ its Jacobian"}, 1, 1, 6, se3_exp_formula};
    return tpn_apply_geometric(&o, &twist);
}

tpn_tensor tpn_se3_log(tpn_tensor pose) {
    static const geometric_op o = {
        {"se3_log", .gradient_text = "g @ its Jacobian"}, 1, 2, 4, se3_log_formula};
    return tpn_apply_geometric(&o, &pose);
}

tpn_tensor tpn_quat_exp(tpn_tensor rotation_vector) {
    static const geometric_op o = {
        {"quat_exp", .gradient_text = "g @ its Jacobian"}, 1, 1, 3, quat_exp_formula};
    return tpn_apply_geometric(&o, &rotation_vector);
}

tpn_tensor tpn_quat_log(tpn_tensor q) {
    static const geometric_op o = {
        {"quat_log", .gradient_text = "g @ its Jacobian"}, 1, 1, 4, quat_log_formula};
    return tpn_apply_geometric(&o, &q);
}

tpn_tensor tpn_quat_mul(tpn_tensor a, tpn_tensor b) {
    static const geometric_op o = {
        {"quat_mul", .gradient_text = "quat_mul(g, conjugate($2)); quat_mul(conjugate($1), g)"},
        2,
        1,
        4,
        quat_mul_formula};
    return tpn_apply_geometric(&o, (tpn_tensor[]){a, b});
}

tpn_tensor tpn_quat_conjugate(tpn_tensor q) {
    static const geometric_op o = {
        {"quat_conjugate", .gradient_text = "conjugate(g)"}, 1, 1, 4, quat_conjugate_formula};
    return tpn_apply_geometric(&o, &q);
}

tpn_tensor tpn_quat_to_matrix(tpn_tensor q) {
    static const geometric_op o = {
        {"quat_to_matrix", .gradient_text = "g @ its Jacobian"}, 1, 1, 4, quat_to_matrix_formula};
    return tpn_apply_geometric(&o, &q);
}

tpn_tensor tpn_matrix_to_quat(tpn_tensor rotation) {
    static const geometric_op o = {
        {"matrix_to_quat", .gradient_text = "g @ its Jacobian"}, 1, 2, 3, matrix_to_quat_formula};
    return tpn_apply_geometric(&o, &rotation);
}
