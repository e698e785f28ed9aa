/* Ops of your own: a forward and a backward function, over tensor ops or over raw data. They show on the
 * tape, in traces and in traps as any other op does. docs/tutorial.md writes one. On a GPU, tpn_data is an
 * address on the device: host code goes through tpn_read and tpn_from. */
#ifndef TAPELINE_CUSTOM_H
#define TAPELINE_CUSTOM_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TPN_MAX_SAVED 8

/* What both functions are given. Neither may write to x, y or g. Backward fails if x, y or a saved tensor has
 * been written to since forward. */
typedef struct {
    tpn_context *ctx;
    int count;
    const tpn_tensor *x; /* the inputs */
    void *user;
    tpn_tensor saved[TPN_MAX_SAVED]; /* whatever forward puts here for backward; TPN_NONE at first */
    tpn_tensor y, g; /* in backward: the result, and its gradient, contiguous and of y's shape and dtype */
} tpn_custom_call;

typedef struct {
    const char *name;

    /* Returns the result. The ops that it calls are not recorded, so only x[] can get a gradient. */
    tpn_tensor (*forward)(tpn_custom_call *call);

    /* Sets grads[i] to the gradient of x[i], of its shape and dtype. One left at TPN_NONE is zero. It runs
     * once a pass for all inputs, and cannot start a pass of its own. The tensors that it makes are not to be
     * kept. */
    void (*backward)(const tpn_custom_call *call, tpn_tensor *grads);

    /* Says that backward is made of ops on x, y and g, so that it can be differentiated too. Without this, or
     * through a float tensor that forward made and saved, a second derivative is an error. */
    bool higher_order;

    /* Says that the inputs broadcast to the result, each element of which depends on one of each. A trap then
     * names those elements. */
    bool elementwise;

    /* For traces, or NULL: each input's gradient, parted by ';', in which $1 to $9 stand for the inputs and
     * $y for the result. A product has "g * $2; g * $1". */
    const char *formula;
} tpn_custom_op;

/* Applies the op to x[0] to x[count - 1], for a count of 1 or more, and records it if one of them is tracked.
 * The op is copied; `user` must last as long as the result. An error inside either function bears the op's
 * name. In a captured step both run once, and only the ops that they call are replayed. */
TPN_API tpn_tensor tpn_custom(const tpn_custom_op *op, void *user, int count, const tpn_tensor *x);

/* Reports a failure from inside forward or backward, which should then return. The status is any but TPN_OK,
 * and the message is copied. The result is a failed tensor, for forward to return. */
TPN_API tpn_tensor tpn_custom_fail(const tpn_custom_call *call, tpn_status status, const char *message);

#ifdef __cplusplus
}
#endif

#endif
