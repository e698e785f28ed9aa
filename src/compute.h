/* Running the formulas of backends/math on tensors, by issuing commands. A map applies a formula to each
 * element, and a reduction combines terms along some axes. Nothing here checks dtypes or is recorded on the
 * tape.
 *
 * An argument named `compute` chooses the arithmetic: it is done in compute_type(compute). */
#ifndef TAPELINE_COMPUTE_H
#define TAPELINE_COMPUTE_H

#include "src/shape.h"

typedef struct {
    int count;
    tensor *const *at;
} inputs;

#define INPUTS(...) \
    ((inputs){(int)(sizeof((tensor *[]){__VA_ARGS__}) / sizeof(tensor *)), (tensor *[]){__VA_ARGS__}})

#define NO_INPUTS ((inputs){0, NULL})

/* Inputs that have no handle, and last until the end of the enclosing block: a number, or a tensor whose
 * elements are their own offsets in a layout. */
#define NUMBER(x) (&(tensor){.view = {&(double){x}, tpn_scalar_layout(), TPN_F64, IMMEDIATE, NULL}})
#define INTEGER(x) (&(tensor){.view = {&(int64_t){x}, tpn_scalar_layout(), TPN_I64, IMMEDIATE, NULL}})
#define OFFSETS(l) (&(tensor){.view = {NULL, l, TPN_I64, POSITIONS, NULL}})

/* The same in the current scope, where the tape can keep them: a number in the type that `dtype` computes in,
 * and 0, 1, 2, .. along one axis of x. */
tensor *tpn_constant(tpn_context *ctx, tpn_dtype dtype, double value);
tensor *tpn_positions(const tensor *x, int axis);

/* Every command goes through here: to the backend's kernel, or to the step that is being captured. `in` has
 * the tensors behind its inputs. */
static inline void issue(tpn_context *ctx, const command *c, inputs in) {
    for (int i = 0; i < in.count; i++) {
        const tensor *owner = in.at[i]->owner; /* a NUMBER has none */
        if (owner && owner->holds == HOLDS_NOTHING_YET && !tpn_check_computed(ctx, in.at[i])) return;
    }
    if (ctx->capture)
        ctx->capture->add(ctx, c);
    else
        ctx->backend->kernels[c->kind](ctx->device, c);
    if (ctx->device->fault.status) tpn_report_fault(ctx);
}

/* out = f(in..), for each element. Returns out. */
tensor *tpn_map_into(tpn_context *ctx, tensor *out, formula f, tpn_dtype compute, inputs in);

/* The same into a tensor that the user holds: the write is noted for the tape, and a pending fault prevents
 * it. */
void tpn_map_over(tpn_context *ctx, tensor *out, formula f, tpn_dtype compute, inputs in);

/* The same into a new tensor of `dtype`, of the shape that the inputs broadcast to. */
tensor *tpn_map(tpn_context *ctx, tpn_dtype dtype, formula f, tpn_dtype compute, inputs in);

/* A contiguous copy in any dtype. */
tensor *tpn_convert(tpn_context *ctx, tensor *x, tpn_dtype dtype);

tensor *tpn_filled(tpn_context *ctx, region *r, tpn_dtype dtype, const layout *shape, double value);

/* A reduction to run. */
typedef struct {
    reduction code;
    tpn_dtype compute;
    tpn_dtype dtype, second_dtype; /* of the outputs */
    unsigned axes;                 /* a bit for each axis to reduce */
} reducer;

/* The reduced axes stay, at size 1, so that the results broadcast against the inputs. */
typedef struct {
    tensor *value;
    tensor *second; /* a second result, such as a maximum's count of ties or its index; or NULL */
} reduced;

reduced tpn_reduce(tpn_context *ctx, reducer r, inputs in);

/* The same in two steps, for results that must outlive their inputs. */
reduced tpn_new_results(tpn_context *ctx, reducer r, const layout *shape);
void tpn_reduce_into(tpn_context *ctx, reduced result, reducer r, inputs in);

/* A reduction with one output, which is float64. */
static inline tensor *reduce_to_f64(tpn_context *ctx, reduction code, tpn_dtype compute, unsigned axes,
                                    inputs in) {
    return tpn_reduce(ctx, (reducer){code, compute, TPN_F64, TPN_F64, axes}, in).value;
}

/* Removes the reduced axes from a new result's shape, unless they are to be kept. */
tensor *tpn_drop_axes(tpn_context *ctx, tensor *t, unsigned axes, bool keep);

#endif
