/* Every differentiable op as a row of one table. An op that joins it is checked against finite differences,
 * in every float dtype, and for the same bits whatever the strides, threads and instruction set, and whether
 * it is called or replayed. */
#ifndef TAPELINE_TESTS_OP_TABLE_H
#define TAPELINE_TESTS_OP_TABLE_H

#include "tests/harness.h"

/* An axis of size FREE may be given any larger size. */
enum { MAX_OPERANDS = 3, FREE = 4 };

typedef struct op_case op_case;
typedef tpn_tensor op_function(const op_case *op, const tpn_tensor *x);

/* A row sets one of the functions, and the arguments that it takes. */
struct op_case {
    const char *name;
    int inputs;
    tpn_shape shape[MAX_OPERANDS];

    tpn_tensor (*unary)(tpn_tensor);
    tpn_tensor (*binary)(tpn_tensor, tpn_tensor);
    tpn_tensor (*ternary)(tpn_tensor, tpn_tensor, tpn_tensor);
    tpn_tensor (*with_number)(tpn_tensor, double);
    tpn_tensor (*with_axis)(tpn_tensor, int);
    tpn_tensor (*with_axes)(tpn_tensor, tpn_axes);
    op_function *custom;

    tpn_tensor (*inner)(tpn_tensor); /* for a custom function that prepares its input */
    double number[2];
    int axis;
    tpn_axes axes;
    bool fixed_sizes; /* no axis is free, though one may have that size */
    bool positive;    /* the op's domain has no negative inputs */
};

extern const op_case op_table[];
extern const int op_count;

op_function apply_op;

/* Whether it multiplies matrices, so that mixed precision changes it. */
bool has_products(const op_case *op);

/* Random inputs of sizes from 0.3 to 2, with each FREE axis of the given size. */
void draw_inputs(const op_case *op, tpn_dtype dtype, int64_t free_size, tpn_tensor *x);

typedef struct {
    tpn_tensor value, grads[MAX_OPERANDS];
} op_result;

/* f(x), and the gradients of sum(f(x) seed) by backward. */
op_result differentiate(op_function *f, const op_case *op, const tpn_tensor *x, tpn_tensor seed);

/* The gradient of sum(f(x) seed) by the float64 input x[which], from central differences. */
tpn_tensor finite_differences(op_function *f, const op_case *op, const tpn_tensor *x, int which,
                              tpn_tensor seed);

#endif
