/* What the tape knows of an op: how to get its gradients, and how to show it to people. */
#ifndef TAPELINE_OP_H
#define TAPELINE_OP_H

#include "src/compute.h"

/* The backward pass asks an op for the gradient of one input. The forward sweep asks what one input adds to
 * the tangent of the result. There, g is that input's tangents: [directions, its shape]. */
typedef struct {
    tpn_context *ctx;
    int input; /* which one */
    tensor *const *in;
    tensor *out;
    const void *args; /* what the op recorded beside its inputs */
    tensor *g;        /* the gradient that has arrived at `out`, of its shape and dtype */

    /* An op may ignore the rest, which only saves work. */
    bool may_overwrite_g; /* g is contiguous, and nothing will read it again */
    void **cache;        /* NULL at first, and the op's to set. It is shared by the requests for all inputs */
    tensor *accumulator; /* or NULL: the input's gradient so far, which the op may add to, by tpn_build_up if
 it has 16 bits, and then answer TPN_NONE */

    tensor *const *tangents; /* in the forward sweep, those of all the inputs; NULL stands for zeros */
} request;

typedef enum {
    SAVES_NOTHING = 0,
    SAVES_INPUTS = 1,
    SAVES_OUTPUT = 2,
    SAVES_BOTH = SAVES_INPUTS | SAVES_OUTPUT,
    SAVES_INDICES = 4 /* the inputs that are not floats */
} saved_values;

/* A kink is a point where an op has no one derivative, such as abs at 0, so that a rule decides. */
typedef struct {
    tpn_tensor (*find)(const request *r); /* a TPN_BOOL that is true there; it reads only in, out and args */
    const char *rule;
} kink;

/* A singular point is one where an op has no derivative, though a smooth function may well be built through
 * it: sqrt(x)^2 at 0. There the rule's choice can be wrong for that function, as a plain kink's seldom is. */
typedef struct {
    tpn_tensor (*find)(const request *r); /* as for a kink, but it may read r->input too */
    const char *point, *remedy;
} singularity;

typedef struct {
    const char *name;

    /* Answers with any float dtype, and any shape that the input broadcasts to: the pass sums and casts the
     * answer. TPN_NONE means zero. ctx->recording is set when the gradient will be differentiated too, and
     * the answer must then be made of ops. */
    tpn_tensor (*gradient)(const request *r);

    saved_values saves;     /* whose values `gradient` reads, so that changing them is an error */
    bool has_bias;          /* a third input is only added, and so is not saved */
    bool accumulates;       /* `gradient` can use the request's accumulator */
    bool takes_any_strides; /* even one that is not contiguous */
    bool permutes;          /* it only reorders axes, and its arguments are that order */

    /* Optional, and made of ops. It answers with any float dtype, and any shape that broadcasts to
     * [directions, the result's shape]. forward.c says what an op without one gets. */
    tpn_tensor (*tangent)(const request *r);

    /* The rest is for people: for traces, pictures and traps. The text has each input's gradient, parted by
     * ';'. In it $1, $2, .. are the inputs, and $y is the result. */
    const char *gradient_text;
    kink kink;
    const singularity *singularity; /* or NULL */
    bool elementwise;               /* an element of the result depends on one element of each input */
    bool is_custom;                 /* its gradient is the user's, who expects a g of the result's shape */
    bool reads_others;              /* that gradient may also depend on tracked tensors that are not inputs */
    int internal_inputs;            /* how many of the last inputs the op made itself; they are not shown */
} op;

#endif
