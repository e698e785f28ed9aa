/* The rules of algebra.h. */
#include "plan/export/algebra.h"

#include "backends/math/indexing.h"

/* ---- Scalars ---- */

static bool is_arithmetic(const scalar *s) { return s->is.kind >= SCALAR_CONVERSION; }

/* Each rounding adds less than this to the logarithm of a size. */
static const double rounding_allowance = 0x1p-20;

static void find_size(const algebra *a, scalar *s) {
    s->log_factor = s->is.kind == SCALAR_LITERAL ? log2(fmax(fabs(s->is.literal), 1)) : 0;
    s->degree = s->is.kind != SCALAR_LITERAL;
    if (!is_arithmetic(s)) return;
    const scalar *x = &a->at[s->is.in[0]], *y = &a->at[s->is.in[1]], *addend = &a->at[s->is.in[2]];
    if (s->is.kind == SCALAR_SUM) addend = y, y = &a->at[0];
    s->log_factor = x->log_factor + y->log_factor + rounding_allowance;
    s->degree = fmax(x->degree + y->degree, addend->degree);
    if (addend != a->at)
        s->log_factor = log2(exp2(s->log_factor) + exp2(addend->log_factor)) + rounding_allowance;
}

symbol tpn_symbol(algebra *a, expression e) {
    a->gave_up = a->gave_up || a->count + 1 >= a->capacity || (e.dtype != TPN_F32 && e.dtype != TPN_F64);
    if (a->gave_up) return (symbol){0};
    uint64_t words[sizeof e / sizeof(uint64_t)], hash = 0, places = 2 * (uint64_t)a->capacity;
    memcpy(words, &e, sizeof e);
    for (int i = 0; i < LENGTH(words); i++)
        hash = scramble(hash + words[i]);
    while (a->table[hash % places] &&
           memcmp((const char *)&a->at[a->table[hash % places]].is, words, sizeof e) != 0)
        hash++;
    int *found = &a->table[hash % places];
    if (*found == 0) {
        *found = ++a->count;
        a->at[*found].is = e;
        find_size(a, &a->at[*found]);
    }
    return (symbol){*found, false};
}

symbol tpn_literal(algebra *a, tpn_dtype dtype, double x) {
    return tpn_symbol(a, (expression){SCALAR_LITERAL, dtype, .literal = dtype == TPN_F32 ? (float)x : x});
}

static const expression *expression_of(const algebra *a, symbol x) { return &a->at[x.scalar].is; }

static bool is_number(const algebra *a, symbol x, double number) {
    return expression_of(a, x)->kind == SCALAR_LITERAL && expression_of(a, x)->literal == number;
}

static symbol loose(symbol x) { return (symbol){x.scalar, true}; }

int tpn_exactly(algebra *a, symbol x) {
    a->gave_up = a->gave_up || (x.is_loose && is_number(a, x, 0));
    if (x.is_loose && expression_of(a, x)->kind != SCALAR_LITERAL) a->at[x.scalar].must_be_nonzero = true;
    return x.scalar;
}

double tpn_safe_bound(const algebra *a) {
    double exponent = FLT_MAX_EXP - 1;
    for (const scalar *s = a->at + 1; s <= a->at + a->count; s++) {
        double room = (s->is.dtype == TPN_F32 ? FLT_MAX_EXP : DBL_MAX_EXP) - 1 - s->log_factor;
        if (is_arithmetic(s)) exponent = fmin(exponent, room / fmax(s->degree, 1));
    }
    return exp2(floor(exponent));
}

/* ---- Arithmetic ---- */

/* An operand must be finite even if it drops out, since 0 times infinity is NaN. */
static tpn_dtype take_operand(algebra *a, symbol x) {
    scalar *s = &a->at[x.scalar];
    a->gave_up = a->gave_up || !isfinite(s->is.literal);
    if (s->is.kind == SCALAR_INPUT || s->is.kind == SCALAR_FORMULA) s->must_be_bounded = true;
    return s->is.dtype;
}

symbol tpn_converted(algebra *a, symbol x, tpn_dtype dtype) {
    if (expression_of(a, x)->dtype == dtype) return x;
    take_operand(a, x);
    symbol result = expression_of(a, x)->kind == SCALAR_LITERAL
                        ? tpn_literal(a, dtype, expression_of(a, x)->literal)
                        : tpn_symbol(a, (expression){SCALAR_CONVERSION, dtype, .in = {x.scalar}});
    return (symbol){result.scalar, x.is_loose};
}

static symbol negated(algebra *a, symbol x) {
    tpn_dtype dtype = take_operand(a, x);
    const expression *e = expression_of(a, x);
    symbol result = e->kind == SCALAR_LITERAL ? tpn_literal(a, dtype, -e->literal)
                    : e->kind == SCALAR_NEGATION
                        ? (symbol){e->in[0], false}
                        : tpn_symbol(a, (expression){SCALAR_NEGATION, dtype, .in = {x.scalar}});
    return (symbol){result.scalar, x.is_loose};
}

static bool is_surely_plus_zero(const algebra *a, symbol x) {
    return !x.is_loose && is_number(a, x, 0) && !signbit(expression_of(a, x)->literal);
}

symbol tpn_plus(algebra *a, symbol x, symbol y) {
    tpn_dtype dtype = take_operand(a, x);
    take_operand(a, y);
    if (is_number(a, y, 0))
        return is_surely_plus_zero(a, x) ? x : is_surely_plus_zero(a, y) && is_number(a, x, 0) ? y : loose(x);
    if (is_number(a, x, 0)) return loose(y);
    return loose(tpn_symbol(a, (expression){SCALAR_SUM, dtype, .in = {x.scalar, y.scalar}}));
}

static bool is_plain_factor(const algebra *a, symbol x) {
    return is_number(a, x, 0) || is_number(a, x, 1) || is_number(a, x, -1);
}

static symbol times(algebra *a, symbol x, symbol y) {
    tpn_dtype dtype = take_operand(a, x);
    take_operand(a, y);
    if (!is_plain_factor(a, x) && !is_plain_factor(a, y))
        return loose(tpn_symbol(a, (expression){SCALAR_PRODUCT, dtype, .in = {x.scalar, y.scalar}}));
    symbol plain = is_plain_factor(a, x) ? x : y, other = is_plain_factor(a, x) ? y : x;
    return loose(is_number(a, plain, 0) ? plain : is_number(a, plain, 1) ? other : negated(a, other));
}

symbol tpn_fused(algebra *a, symbol x, symbol y, symbol addend) {
    if (is_plain_factor(a, x) || is_plain_factor(a, y) || is_number(a, addend, 0))
        return tpn_plus(a, times(a, x, y), addend);
    take_operand(a, x);
    take_operand(a, y);
    return loose(tpn_symbol(
        a, (expression){SCALAR_FUSED, take_operand(a, addend), .in = {x.scalar, y.scalar, addend.scalar}}));
}

static symbol chain_times(algebra *a, symbol x, symbol y) {
    return is_number(a, x, 0) || is_number(a, y, 0) ? tpn_literal(a, expression_of(a, x)->dtype, 0)
                                                    : times(a, x, y);
}

static symbol opaque(algebra *a, formula code, tpn_dtype dtype, int count, const symbol *in) {
    expression e = {SCALAR_FORMULA, dtype, .code = (int)code, .element = count};
    for (int i = 0; i < count; i++)
        e.in[i] = in[i].scalar ? tpn_exactly(a, in[i]) : 0;
    return tpn_symbol(a, e);
}

symbol tpn_apply_formula(algebra *a, formula code, tpn_dtype dtype, int count, const symbol *in) {
    switch (code) {
    case FORMULA_copy: return in[0];
    case FORMULA_neg: return negated(a, in[0]);
    case FORMULA_add: return tpn_plus(a, in[0], in[1]);
    case FORMULA_sub: return tpn_plus(a, in[0], negated(a, in[1]));
    case FORMULA_mul: return times(a, in[0], in[1]);
    case FORMULA_chain_mul: return chain_times(a, in[0], in[1]);
    case FORMULA_mul_gradient0: return chain_times(a, in[2], in[1]);
    case FORMULA_mul_gradient1: return chain_times(a, in[2], in[0]);
    case FORMULA_sin_gradient: return chain_times(a, in[1], opaque(a, FORMULA_cos, dtype, 1, in));
    case FORMULA_cos_gradient: return chain_times(a, in[1], negated(a, opaque(a, FORMULA_sin, dtype, 1, in)));
    default: return opaque(a, code, dtype, count, in);
    }
}
