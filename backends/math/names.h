/* The names of the rows in formulas.h, for the host. */
#ifndef TAPELINE_MATH_NAMES_H
#define TAPELINE_MATH_NAMES_H

#include "backends/math/formulas.h"

#define ROW_NAME(name, ...) #name,

static inline const char *formula_name(formula f) {
    static const char *const names[] = {ALL_FORMULAS(ROW_NAME)};
    return names[f];
}

static inline const char *reduction_name(reduction r) {
    static const char *const names[] = {ALL_REDUCTIONS(ROW_NAME)};
    return names[r];
}

#endif
