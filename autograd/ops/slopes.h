/* What all elementwise ops have in common: checking operands, running the formula, and the chain rule. */
#ifndef TAPELINE_SLOPES_H
#define TAPELINE_SLOPES_H

#include "autograd/ops/ops.h"

/* A second derivative that is asked for: of `slope`, the one in input `first`, by input `second`. */
typedef struct {
    tpn_tensor in[3], slope;
    int first, second;
} second_request;

typedef enum { FLOATS, NUMBERS /* integers too */, ANY_DTYPE } domain;

typedef struct {
    op op;
    int arity;
    formula value, gradients[3]; /* one for each input that is a tensor */
    domain takes;
    tpn_tensor (*second_derivative)(
        const second_request *c); /* made of ops; NULL or TPN_NONE where it is zero */
} elementwise_op;

tpn_tensor tpn_slope_gradient(const request *r);

/* The arity and the formulas of an op, by the macro that made its rows in backends/math/elementwise.inc. */
// clang-format off
#define UNARY_CODES(op) 1, FORMULA_##op, {FORMULA_##op##_gradient}
#define WITH_NUMBER_CODES(op) 2, FORMULA_##op, {FORMULA_##op##_gradient}
#define WITH_BOUNDS_CODES(op) 3, FORMULA_##op, {FORMULA_##op##_gradient}
#define BINARY_CODES(op) 2, FORMULA_##op, {FORMULA_##op##_gradient0, FORMULA_##op##_gradient1}
#define TERNARY_CODES(op) 3, FORMULA_##op, \
    {FORMULA_##op##_gradient0, FORMULA_##op##_gradient1, FORMULA_##op##_gradient2}
// clang-format on

/* Describes such an op. The last arguments are its gradient as text, and its `.kink` if it has one. */
#define ELEMENTWISE(name, ...) ELEMENTWISE_AS(#name, name, __VA_ARGS__)
#define ELEMENTWISE_AS(call, name, rows, takes, second_derivative, ...)                              \
    {                                                                                                \
        {call, tpn_slope_gradient, SAVES_INPUTS, .elementwise = true, .gradient_text = __VA_ARGS__}, \
            rows##_CODES(name), takes, second_derivative                                             \
    }

/* Applies the op to `count` tensors, and then as many numbers as it has inputs left. */
tpn_tensor tpn_apply(const elementwise_op *e, int count, const tpn_tensor *x, const double *numbers);

/* The op's slope in one input, as an op whose own gradient is the second derivative. */
tpn_tensor tpn_slope(const elementwise_op *e, int input, const tpn_tensor *x);

#endif
