/* Checking a function's derivatives against its values, at ordinary points and at edges. */
#ifndef TAPELINE_GRADCHECK_H
#define TAPELINE_GRADCHECK_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Computes a float64 tensor of any one shape from x[]. What it makes is freed after each call. */
typedef tpn_tensor tpn_function(const tpn_tensor *x, void *user);

/* Zero means default. A derivative may be off by absolute + relative |slope|, and the estimate's error. */
typedef struct {
    int order;       /* 1, the default, or 2 for both orders */
    double relative; /* default 1e-6 */
    double absolute; /* default 1e-9; lower it for a function whose slopes are all that small */
} tpn_gradcheck_options;

/* The kinds of point, and what a derivative must be at each. */
typedef enum {
    TPN_AT_SMOOTH,   /* the slope */
    TPN_AT_KINK,     /* between the one-sided slopes, also when all elements at kinks move together */
    TPN_AT_INFINITY, /* its limit as the infinite inputs grow, all at one rate */
    TPN_AT_NAN, /* NaN outside the domain, and not all zeros behind a NaN input. Nowhere else may it be NaN */
    TPN_AT_UNRESOLVED,    /* not NaN, nor ruled out by values too large or too rough to show a slope */
    TPN_AT_INFINITE_SLOPE /* the infinity at a pole; where the value is finite, as at a jump, any number */
} tpn_point_kind;

/* The worst derivative. If all pass, it is one of the last kind above that was met. */
typedef struct {
    bool passed;
    int order;
    int input; /* or `count` for the weights of order 2; -1 for all the kinks together, or for nothing */
    int64_t element, output; /* row-major. At order 2, output counts through all the inputs' gradients */
    double analytic, numeric;
    tpn_point_kind kind;
    char message[320]; /* all of this in one line, with what to do next */
} tpn_gradcheck_report;

/* Checks the derivative of every element of f(x) by every element of x[0] to x[count - 1]. f gets float64
 * copies of the float inputs, so the float tensors that it holds itself must be float64; other inputs reach
 * it unchanged. So `mixed_precision` rounds nothing here. Every call of f draws the same random numbers.
 * Order 2 goes on to check the gradient of sum(f(x) weights) in the same way, by x and by the weights.
 *
 * A wrong derivative is a failed report and no error. Bad arguments or an error inside f are both. Tensors,
 * gradients, the random stream and the memory in use are left as they were, and the traps are off meanwhile.
 * It costs a backward pass for each output and 6 to 30 calls for each element, more at extreme sizes and to
 * confirm a failure; outputs times elements may be up to 2^26.
 *
 * Numbers cannot judge a convention, so these pass: any choice between a kink's slopes, also for a point that
 * is on the kink only to rounding; any finite derivative at an infinite slope; most derivatives of an output
 * that is NaN; 0 where input and output are both -inf, as for an absent logit; and NaN where several infinite
 * inputs give an infinite output, as inf - inf may.
 * A composition that misleads, as sqrt(x)^2 does at 0, fails although each of its ops is right. */
TPN_API TPN_MUST_USE tpn_gradcheck_report tpn_gradcheck(tpn_function *f, void *user, int count,
                                                        const tpn_tensor *x,
                                                        const tpn_gradcheck_options *options);

#ifdef __cplusplus
}
#endif

#endif
