/* Floats as the fewest decimal digits that identify them, whatever the locale. */
#ifndef TAPELINE_DECIMAL_H
#define TAPELINE_DECIMAL_H

#include "backends/math/scalar.h"

/* A finite number as d.ddd times 10^exponent, without trailing zeros. */
typedef struct {
    bool negative;
    int count, exponent;
    char digits[20];
} decimal;

/* The shortest decimal that reads back as x in the dtype, rounded if it has more than `places` digits after
 * the point, in scientific or in plain notation. */
decimal tpn_decimal(double x, tpn_dtype dtype, int places, bool scientific);

/* x rounded to that many significant digits. */
decimal tpn_round_decimal(double x, int count);

/* The digit that is worth 10^place. */
static inline char digit_at(const decimal *d, int place) {
    int index = d->exponent - place;
    return (char)(index >= 0 && index < d->count ? d->digits[index] : '0');
}

#endif
