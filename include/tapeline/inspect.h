/* Looking at the tape: as a table, a picture, an array, or step by step during backward.
 *
 * Each shows `root` and all that it was computed from, in the order that they were made. A tensor goes by the
 * name that tpn_name gave it, or else by t0, t1, ..; what no leaf went into is not recorded, and shows as a
 * constant. An op shows once, as it was called, even where the library makes it of others.
 *
 * All wait for the device, so a captured step cannot call them. Only a trace sets off a trap.
 *
 * The traps, trap_nan and trap_inf in tpn_config, fail an op or its gradient that makes such a value from
 * inputs that hold none: "log: NaN at [2] from speeds = -6". An elementwise op is judged element by element;
 * for any other, one such value anywhere in the inputs excuses it. A trap waits for the device after every
 * op, so a captured step refuses it.
 *
 * The third trap, trap_singular, fails a derivative through a point where an op has none, and an edge rule
 * would choose one: "norm: no derivative for w at [0], where it is 0; tpn_squared_norm is smooth". Those
 * points are 0 for sqrt and for powers between 0 and 1, the origin for norm, normalize, cdist, std and
 * atan2, -1 and 1 for asin and acos, and vectors in line for angle_between. The kinks of relu, abs, clamp,
 * min and max do not count. A point counts even where tpn_where does not pick its result, so guard the op's
 * input. No trap or trace changes a bit of any result. */
#ifndef TAPELINE_INSPECT_H
#define TAPELINE_INSPECT_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    /* Adds the gradient of sum(root) by each tracked tensor. It comes from a backward pass of its own, before
     * or after yours, which leaves the leaves' gradients alone and fails where tpn_vjp would. */
    bool gradients;
} tpn_tape_options;

/* A row for each tensor: its name, op and inputs, shape, and first eight values, to six digits. NULL options
 * mean the defaults. */
TPN_API tpn_status tpn_print_tape(tpn_tensor root, FILE *out, const tpn_tape_options *options);

/* The same as a Graphviz graph, for `dot -Tsvg`. Leaves are blue; what holds a NaN is red, an infinity
 * orange, and an op at a kink yellow. It has the gradients too, or else a caption that says why there are
 * none. */
TPN_API tpn_status tpn_write_dot(tpn_tensor root, FILE *out);

/* tpn_backward, which also prints each step: the op, the gradient g that came in, what each input gets and by
 * which formula, and where an edge rule decided. */
TPN_API tpn_status tpn_trace_backward(tpn_tensor loss, FILE *out);

typedef enum {
    TPN_TAPE_LEAF,     /* a variable or a parameter */
    TPN_TAPE_CONSTANT, /* a tensor that is not tracked */
    TPN_TAPE_NUMBER,   /* an op's `double` operand */
    TPN_TAPE_OP        /* the result of a recorded op */
} tpn_tape_kind;

typedef struct {
    tpn_tape_kind kind;
    const char *name; /* never NULL; a number's is its value */
    const char *op;   /* the function without "tpn_", a custom op's name, or "leaf", "constant" or "number" */
    int input_count;
    const int *inputs; /* indices of earlier entries */
    tpn_tensor value;
    tpn_tensor gradient; /* TPN_NONE unless it was asked for and the value is tracked */
    const char *kink;    /* the edge rule that decides the op's slope at some element, or NULL */
} tpn_tape_entry;

typedef struct {
    int count;                     /* 0 on failure */
    const tpn_tape_entry *entries; /* root is the last */
} tpn_tape;

/* The same facts for a program. The array and all that it points to last until the current scope ends. */
TPN_API tpn_tape tpn_tape_of(tpn_tensor root, const tpn_tape_options *options);

/* What one input gets from one op, in a backward pass. */
typedef struct {
    tpn_tensor gradient; /* of the input's shape and dtype, or TPN_NONE if it gets nothing */
    const char *formula; /* as in "g * w"; empty for a custom op that gives none */
} tpn_trace_term;

typedef struct {
    int entry;                   /* the op, as an index into the tape */
    tpn_tensor g;                /* the gradient that came in */
    const tpn_trace_term *terms; /* one for each of the entry's inputs */
    int rule_count;
    const char *const *rules; /* the edge rules that decided at some element, in words */
} tpn_trace_step;

typedef struct {
    tpn_tape tape;               /* without gradients; empty on failure */
    int count;                   /* of the ops that a gradient reached */
    const tpn_trace_step *steps; /* in the order that the pass took them */
} tpn_trace;

/* tpn_backward, which also returns what tpn_trace_backward would print. That lasts until the current scope
 * ends, and holds a copy of every term. */
TPN_API tpn_trace tpn_backward_steps(tpn_tensor loss);

#ifdef __cplusplus
}
#endif

#endif
