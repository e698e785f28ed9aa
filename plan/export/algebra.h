/* Arithmetic on scalars that stand for numbers. It drops what a factor of 0 or 1 makes needless, and shares
 * equal expressions. That changes no value, but for the sign of a zero, as long as everything is finite. So
 * it notes what the exported code must check: that some scalars are small enough for nothing to overflow, and
 * that others are not zero. */
#ifndef TAPELINE_PLAN_EXPORT_ALGEBRA_H
#define TAPELINE_PLAN_EXPORT_ALGEBRA_H

#include "plan/plan.h"

typedef enum {
    SCALAR_LITERAL,
    SCALAR_INPUT,
    SCALAR_FORMULA, /* of which algebra knows nothing */
    SCALAR_CONVERSION,
    SCALAR_NEGATION,
    SCALAR_SUM,
    SCALAR_PRODUCT,
    SCALAR_FUSED /* in[0] in[1] + in[2], rounded once */
} scalar_kind;

/* Equal ones are equal byte for byte. */
typedef struct {
    scalar_kind kind;
    tpn_dtype dtype;
    int in[MAX_INPUTS]; /* earlier scalars; 0 is none */
    int code, element;  /* an input's buffer and its place there, or a formula and how many it takes */
    double literal;
} expression;

typedef struct {
    expression is;
    double log_factor,
        degree; /* |this| <= 2^log_factor bound^degree, if those that must be are within bound */
    bool must_be_bounded, must_be_nonzero, is_needed;
} scalar;

/* A scalar in place of a number that the kernels would compute. A loose one may be the other zero. */
typedef struct {
    int scalar;
    bool is_loose;
} symbol;

typedef struct {
    scalar *at; /* from 1 */
    int *table; /* hashes them, in twice as many places as they may be */
    int count, capacity;
    bool gave_up; /* after which the results mean nothing */
} algebra;

symbol tpn_symbol(algebra *a, expression e);
symbol tpn_literal(algebra *a, tpn_dtype dtype, double x);
symbol tpn_converted(algebra *a, symbol x, tpn_dtype dtype);
symbol tpn_plus(algebra *a, symbol x, symbol y);
symbol tpn_fused(algebra *a, symbol x, symbol y, symbol addend);
symbol tpn_apply_formula(algebra *a, formula code, tpn_dtype dtype, int count, const symbol *in);

/* The scalar, for a use in which every bit counts. */
int tpn_exactly(algebra *a, symbol x);

/* The largest power of 2 that serves as the bound. */
double tpn_safe_bound(const algebra *a);

#endif
