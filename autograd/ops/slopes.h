/* What all elementwise ops have in common: checking operands, running the formula, and the chain rule. */
#ifndef TAPELINE_SLOPES_H
#define TAPELINE_SLOPES_H

#include "autograd/ops/ops.h"

/* A second derivative that is asked for: of `slope`, the one in input `first`, by input `second`. */
typedef struct {
    tpn_tensor in[3], slope;
    int first, second;
} curve;

typedef enum { FLOATS, NUMBERS /* integers too */, ANY_DTYPE } domain;

typedef struct {
    op op;
    int arity;
    formula value, gradient; /* gradient + i is the formula for input i */
    domain takes;
    tpn_tensor (*curvature)(const curve *c); /* made of ops; NULL or TPN_NONE where it is zero */
} elementwise;

tpn_tensor tpn_slope_gradient(const request *r);

/* An op whose rows in backends/math/elementwise.inc begin with its value. The last arguments are its gradient
 * in words, and its `.kink` if it has one. */
#define ELEMENTWISE(name, ...) ELEMENTWISE_AS(#name, name, __VA_ARGS__)
#define ELEMENTWISE_AS(call, name, arity, takes, curvature, ...)                                   \
    {                                                                                              \
        {call, tpn_slope_gradient, SAVES_INPUTS, .by_element = true, .words = __VA_ARGS__}, arity, \
            FORMULA_##name, FORMULA_##name + 1, takes, curvature                                   \
    }

/* Applies the op to `count` tensors, and then as many numbers as it has inputs left. */
tpn_tensor tpn_apply(const elementwise *e, int count, const tpn_tensor *x, const double *numbers);

/* The op's slope in one input, as an op whose own gradient is the curvature. */
tpn_tensor tpn_slope(const elementwise *e, int input, const tpn_tensor *x);

#endif
