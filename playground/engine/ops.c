#include "ops.h"

#include <string.h>

/* The compiler checks each function against its type. */
#define OP(name, type, parameters)                                    \
    {                                                                 \
#name, parameters, #type, TYPE_##type, { .type = tpn_##name } \
    }

const named_op named_ops[] = {
    /* Elementwise */
    OP(neg, t, "x"),
    OP(abs, t, "x"),
    OP(sqrt, t, "x"),
    OP(exp, t, "x"),
    OP(expm1, t, "x"),
    OP(log, t, "x"),
    OP(log1p, t, "x"),
    OP(sin, t, "x"),
    OP(cos, t, "x"),
    OP(tan, t, "x"),
    OP(asin, t, "x"),
    OP(acos, t, "x"),
    OP(atan, t, "x"),
    OP(sinc, t, "x"),
    OP(tanh, t, "x"),
    OP(sigmoid, t, "x"),
    OP(relu, t, "x"),
    OP(sign, t, "x"),
    OP(floor, t, "x"),
    OP(ceil, t, "x"),
    OP(round, t, "x"),
    OP(gelu, t, "x"),
    OP(gelu_tanh, t, "x"),
    OP(silu, t, "x"),
    OP(softplus, t, "x"),
    OP(log_sigmoid, t, "x"),
    OP(leaky_relu, td, "x, slope=0.01"),
    OP(elu, td, "x, alpha=1"),
    OP(clamp, tdd, "x, low, high"),
    OP(add, tt, "a, b"),
    OP(sub, tt, "a, b"),
    OP(mul, tt, "a, b"),
    OP(div, tt, "a, b"),
    OP(maximum, tt, "a, b"),
    OP(minimum, tt, "a, b"),
    OP(pow, tt, "x, y"),
    OP(atan2, tt, "y, x"),
    OP(lerp, ttt, "a, b, weight"),
    OP(where, ttt, "condition, a, b"),
    OP(add_scalar, td, "x, c"),
    OP(mul_scalar, td, "x, c"),
    OP(div_scalar, td, "x, c"),
    OP(pow_scalar, td, "x, c"),
    OP(lerp_scalar, ttd, "a, b, weight"),

    /* Tests */
    OP(eq, tt, "a, b"),
    OP(ne, tt, "a, b"),
    OP(lt, tt, "a, b"),
    OP(le, tt, "a, b"),
    OP(gt, tt, "a, b"),
    OP(ge, tt, "a, b"),
    OP(isnan, t, "x"),
    OP(isinf, t, "x"),
    OP(logical_not, t, "x"),
    OP(eq_scalar, td, "x, c"),
    OP(ne_scalar, td, "x, c"),
    OP(lt_scalar, td, "x, c"),
    OP(le_scalar, td, "x, c"),
    OP(gt_scalar, td, "x, c"),
    OP(ge_scalar, td, "x, c"),

    /* Reductions */
    OP(sum, ta, "x, axes=all"),
    OP(mean, ta, "x, axes=all"),
    OP(prod, ta, "x, axes=all"),
    OP(max, ta, "x, axes=all"),
    OP(min, ta, "x, axes=all"),
    OP(squared_norm, ta, "x, axes=all"),
    OP(logsumexp, ta, "x, axes=all"),
    OP(var, tai, "x, axes=all, correction=1"),
    OP(std, tai, "x, axes=all, correction=1"),
    OP(norm, tda, "x, p=2, axes=all"),
    OP(normalize, tda, "x, p=2, axes=all"),
    OP(renorm, tdid, "x, p, axis, max_norm"),
    OP(cumsum, ti, "x, axis=-1"),
    OP(softmax, ti, "x, axis=-1"),
    OP(log_softmax, ti, "x, axis=-1"),
    OP(max_indexed, tix, "x, axis=-1"),
    OP(min_indexed, tix, "x, axis=-1"),
    OP(sort, tibx, "x, axis=-1, descending=0"),
    OP(topk, tilx, "x, axis, k"),
    OP(cdist, ttd, "a, b, p=2"),
    OP(squared_cdist, tt, "a, b"),
    OP(standardize, tad, "x, axes=all, epsilon=0"),
    OP(layer_norm, tttd, "x, weight, bias, epsilon=1e-5"),
    OP(rms_norm, ttd, "x, weight, epsilon=1e-6"),
    OP(entropy, t, "logits"),

    /* Losses */
    OP(mse, tt, "prediction, target"),
    OP(huber, ttd, "prediction, target, delta=1"),
    OP(bce_with_logits, tt, "logits, targets"),
    OP(cross_entropy, tk, "logits, labels"),
    OP(cross_entropy_smoothed, tkd, "logits, labels, smoothing"),
    OP(cross_entropy_soft, tt, "logits, probabilities"),

    /* Views and copies */
    OP(reshape, ts, "x, shape"),
    OP(expand, ts, "x, shape"),
    OP(permute, ta, "x, order"),
    OP(transpose, tii, "x, axis_a=0, axis_b=1"),
    OP(slice, tilll, "x, axis, start, stop, step=1"),
    OP(select, til, "x, axis, index"),
    OP(squeeze, ti, "x, axis"),
    OP(unsqueeze, ti, "x, axis"),
    OP(detach, t, "x"),
    OP(clone, t, "x"),
    OP(contiguous, t, "x"),
    {"cast", "x", "t", TYPE_cast, {.cast = tpn_cast}},
    OP(concat, pi, "parts, axis=0"),
    OP(stack, pi, "parts, axis=0"),
    OP(pad, tilld, "x, axis, before, after, value=0"),
    OP(slice_scatter, ttilll, "x, values, axis, start, stop, step=1"),
    OP(take, tik, "x, axis, indices"),
    OP(gather, tik, "x, axis, indices"),
    OP(scatter_add, tikt, "x, axis, indices, values"),

    /* Matrices */
    OP(matmul, tt, "a, b"),
    OP(solve, tt, "a, b"),
    OP(linear, ttt, "x, weight, bias"),
    OP(diagonal, tl, "x, offset=0"),
    OP(tril, tl, "x, diagonal=0"),
    OP(triu, tl, "x, diagonal=0"),
    OP(solve_triangular, ttb, "a, b, upper=0"),
    OP(cholesky, t, "a"),
    OP(inverse, t, "a"),
    OP(det, t, "a"),
    OP(log_abs_det, t, "a"),

    /* Rotations */
    OP(so3_exp, t, "rotation_vector"),
    OP(quat_exp, t, "rotation_vector"),
    OP(so3_log, t, "rotation"),
    OP(matrix_to_quat, t, "rotation"),
    OP(se3_exp, t, "twist"),
    OP(se3_log, t, "pose"),
    OP(quat_log, t, "q"),
    OP(quat_conjugate, t, "q"),
    OP(quat_to_matrix, t, "q"),
    OP(nearest_rotation, t, "m"),
    OP(quat_mul, tt, "a, b"),
    OP(cross, tt, "a, b"),
    OP(angle_between, tt, "a, b"),
    {0},
};

const named_op *find_op(const char *name, size_t length) {
    for (const named_op *op = named_ops; op->name; op++)
        if (strlen(op->name) == length && memcmp(op->name, name, length) == 0) return op;
    return NULL;
}

int parameter_count(const named_op *op) { return (int)strcspn(op->kinds, "x"); }

bool returns_indexed(const named_op *op) { return strchr(op->kinds, 'x') != NULL; }

tpn_tensor call_op(const named_op *op, const argument *a) {
    tpn_tensor x = a[0].tensor;
    switch (op->type) {
    case TYPE_t: return op->function.t(x);
    case TYPE_tt: return op->function.tt(x, a[1].tensor);
    case TYPE_tk: return op->function.tk(x, a[1].tensor);
    case TYPE_ttt: return op->function.ttt(x, a[1].tensor, a[2].tensor);
    case TYPE_td: return op->function.td(x, a[1].number);
    case TYPE_tdd: return op->function.tdd(x, a[1].number, a[2].number);
    case TYPE_ttd: return op->function.ttd(x, a[1].tensor, a[2].number);
    case TYPE_tkd: return op->function.tkd(x, a[1].tensor, a[2].number);
    case TYPE_tttd: return op->function.tttd(x, a[1].tensor, a[2].tensor, a[3].number);
    case TYPE_ttb: return op->function.ttb(x, a[1].tensor, a[2].whole);
    case TYPE_ti: return op->function.ti(x, a[1].whole);
    case TYPE_tii: return op->function.tii(x, a[1].whole, a[2].whole);
    case TYPE_tl: return op->function.tl(x, a[1].whole);
    case TYPE_til: return op->function.til(x, a[1].whole, a[2].whole);
    case TYPE_tilll: return op->function.tilll(x, a[1].whole, a[2].whole, a[3].whole, a[4].whole);
    case TYPE_tilld: return op->function.tilld(x, a[1].whole, a[2].whole, a[3].whole, a[4].number);
    case TYPE_ttilll:
        return op->function.ttilll(x, a[1].tensor, a[2].whole, a[3].whole, a[4].whole, a[5].whole);
    case TYPE_tik: return op->function.tik(x, a[1].whole, a[2].tensor);
    case TYPE_tikt: return op->function.tikt(x, a[1].whole, a[2].tensor, a[3].tensor);
    case TYPE_tdid: return op->function.tdid(x, a[1].number, a[2].whole, a[3].number);
    case TYPE_ta: return op->function.ta(x, a[1].axes);
    case TYPE_tda: return op->function.tda(x, a[1].number, a[2].axes);
    case TYPE_tai: return op->function.tai(x, a[1].axes, a[2].whole);
    case TYPE_tad: return op->function.tad(x, a[1].axes, a[2].number);
    case TYPE_ts: return op->function.ts(x, a[1].shape);
    case TYPE_pi: return op->function.pi(a[0].whole, a[0].parts, a[1].whole);
    case TYPE_tix: return op->function.tix(x, a[1].whole).values;
    case TYPE_tibx: return op->function.tibx(x, a[1].whole, a[2].whole).values;
    case TYPE_tilx: return op->function.tilx(x, a[1].whole, a[2].whole).values;
    case TYPE_cast: return op->function.cast(x, TPN_F64);
    }
    return TPN_NONE;
}

const char *hint_for(const named_op *op) {
    if (strcmp(op->name, "max") == 0) return "; the larger of two is maximum(a, b)";
    return strcmp(op->name, "min") == 0 ? "; the smaller of two is minimum(a, b)" : "";
}
