/* Ops that other ops and their gradients are made of. Like the public ones, they can be differentiated. */
#ifndef TAPELINE_INTERNAL_OPS_H
#define TAPELINE_INTERNAL_OPS_H

#include "autograd/tape.h"
#include "tapeline/ops.h"

/* a * b, but 0 if either is 0, even against NaN or infinity: the multiplication of the chain rule. Its
 * derivative is the ordinary product's. */
tpn_tensor tpn_chain_mul(tpn_tensor a, tpn_tensor b);

/* tpn_matmul without the terms that have a factor of 0. */
tpn_tensor tpn_chain_matmul(tpn_tensor a, tpn_tensor b);

/* The same, but never in mixed precision: for the inside of an op that is no product to its user. */
tpn_tensor tpn_precise_chain_matmul(tpn_tensor a, tpn_tensor b);

/* Stumpff's function c_k(z), and a_k(z) for z from 0 to 1, of a float64 z. backends/math/angles.h defines
 * both. */
tpn_tensor tpn_stumpff(tpn_tensor z, int k);
tpn_tensor tpn_arctan_ratio(tpn_tensor z, int k);

/* The positions [rows, k], rising, of the k largest entries in each row of a float32 or float64 [rows,
 * count]. */
tpn_tensor tpn_positions_of_largest(tpn_tensor rows, int64_t k);

/* tpn_take and tpn_cross_entropy, under the name that a bad index is to be reported by. */
tpn_tensor tpn_take_as(const char *call, tpn_tensor x, int axis, tpn_tensor indices);
tpn_tensor tpn_cross_entropy_as(const char *call, tpn_tensor logits, tpn_tensor labels);

/* The Huber loss of each difference. */
tpn_tensor tpn_huber_terms(tpn_tensor d, double delta);

/* g where a matches b, and 0 elsewhere. The formula is FORMULA_where_equal or FORMULA_where_winner; only g
 * has a gradient. a and b are compared in the type that `compute` computes in, which must hold g too. */
tpn_tensor tpn_masked(formula f, tpn_dtype compute, tensor *a, tensor *b, tpn_tensor g);

/* x + y, and x where `seen` holds and -inf elsewhere. Both overwrite x, which must be the contiguous result
 * of a part of a composite op, that nothing else reads. The other operand broadcasts to it. */
tpn_tensor tpn_add_over(tpn_tensor x, tpn_tensor y);
tpn_tensor tpn_hide_over(tpn_tensor x, tpn_tensor seen);

/* Ends such an op. */
static inline tpn_tensor record_over(tpn_context *ctx, const op *o, tensor *x, formula f, inputs in) {
    if (ctx->status) return failed(ctx);
    return record(ctx, o, tpn_map_into(ctx, tpn_new_view(x, layout_of(x), 0), f, dtype_of(x), in), in);
}

/* 0 where x equals the number, and y elsewhere. */
tpn_tensor tpn_zero_where(tpn_tensor x, double number, tpn_tensor y);

/* standardize(x) weight + bias, as one op. The weight and the bias broadcast to x and compute in its type.
 * Either may be NULL. */
tpn_tensor tpn_affine_standardize(tpn_tensor x, tpn_axes axes, double epsilon, tensor *weight, tensor *bias);

/* A bit for each axis of `full` that a shape which broadcasts to it lacks, or is stretched along. */
unsigned tpn_broadcast_axes(const layout *full, const layout *shape);

/* Undoes broadcasting: sums g down to a shape that broadcasts to its own. The result may be a view of g. */
tpn_tensor tpn_sum_to(tensor *g, const layout *shape, tpn_dtype dtype);

/* A reduction's gradient with the reduced axes back in, at size 1. */
tpn_tensor tpn_restore_axes(const request *r, unsigned axes);

/* The entries that equal their slice's `best`, which keeps the axes, where more than one does. */
tpn_tensor tpn_tied(tpn_tensor x, tpn_tensor best, unsigned axes);

/* x[.., index, ..] along the last axis, off the tape, for a column of indices. An ignored label reads as
 * 0. */
tensor *tpn_pick(tensor *x, tensor *labels);

/* A compute type that holds both x and the indices 0 to count - 1 exactly, for an argmax. */
tpn_dtype tpn_index_type(const tensor *x, int64_t count);

bool tpn_check_indices(const tensor *indices);

/* Over any axes, of any float tensor. */
tpn_tensor tpn_softmax_over(tpn_tensor x, unsigned axes);

/* A number of the dtype that x computes in. */
static inline tpn_tensor constant_like(tpn_tensor x, double value) {
    const tensor *t = operand(x.ctx, x);
    return handle_of(x.ctx, t ? tpn_constant(x.ctx, dtype_of(t), value) : NULL);
}

/* t in the type that it computes in, so that a formula of several ops does not round to 16 bits on the
 * way. */
static inline tpn_tensor upcast(const tensor *t) { return tpn_cast(t->handle, compute_type(dtype_of(t))); }

/* Lets a 16-bit tensor meet a float32 one. */
static inline bool check_computes_alike(const tensor *a, const tensor *b) {
    return (is_float(dtype_of(a)) && compute_type(dtype_of(a)) == compute_type(dtype_of(b))) ||
           tpn_check_same_dtype(a, b);
}

/* A tensor like g for a fused gradient to write: g itself if that may be overwritten. */
static inline tensor *gradient_buffer(const request *r) {
    return r->may_overwrite_g ? r->g : new_tensor(r->ctx, dtype_of(r->g), layout_of(r->g));
}

/* ---- For tangent rules ---- */

/* [directions, t's shape] */
static inline tpn_shape tangent_shape(const request *r, const tensor *t) {
    return tpn_insert_axis(shape_of(layout_of(t)), 0, dim_of(r->g, 0));
}

/* The input's tangents with axes of size 1 after the first, so that they broadcast as the input did. */
tpn_tensor tpn_lifted_tangent(const request *r);

/* The rule of an op that reduces these axes of its input: the sum of the tangents times the slopes. The
 * second is for an op whose arguments begin with the axes. */
tpn_tensor tpn_tangent_over(const request *r, unsigned axes);
tpn_tensor tpn_reduction_tangent(const request *r);

/* The axes whose bits are set, to be reduced and kept. */
static inline tpn_axes kept_axes(unsigned mask) {
    tpn_axes axes = {.keep = true};
    for (int axis = 0; axis < TPN_MAX_RANK; axis++)
        if (mask >> axis & 1U) axes.axis[axes.count++] = axis;
    return axes;
}

/* Starts a public reduction of a float tensor: checks the arguments, and sets a bit of *mask for each
 * axis. */
static inline tensor *enter_float_reduction(tpn_tensor x, const char *call, tpn_axes axes, unsigned *mask) {
    tensor *t = enter(x, call);
    return t && tpn_check_float(x.ctx, dtype_of(t)) && tpn_check_axes(x.ctx, layout_of(t), axes, mask) ? t
                                                                                                       : NULL;
}

#endif
