#include "src/decimal.h"

#include <stdlib.h>

enum { TEXT_SIZE = 40 };

static double rounded_to(tpn_dtype dtype, double x) {
    if (dtype == TPN_F16) return widen_f16(narrow(x, 10, 15));
    if (dtype == TPN_BF16) return widen_bf16(narrow(x, 7, 127));
    return dtype == TPN_F32 ? (double)(float)x : x;
}

/* Only the digits and the exponent are taken from printf, as the point is the locale's. */
decimal tpn_round_decimal(double x, int count) {
    char text[TEXT_SIZE];
    (void)snprintf(text, sizeof text, "%.*e", count - 1, x);
    decimal d = {.negative = text[0] == '-'};
    const char *c = text;
    for (; *c != 'e'; c++)
        if (*c >= '0' && *c <= '9') d.digits[d.count++] = *c;
    d.exponent = (int)strtol(c + 1, NULL, 10);
    while (d.count > 1 && d.digits[d.count - 1] == '0')
        d.count--;
    return d;
}

decimal tpn_decimal(double x, tpn_dtype dtype, int places, bool scientific) {
    int count = 1;
    for (; count < 17; count++) {
        char text[TEXT_SIZE];
        (void)snprintf(text, sizeof text, "%.*e", count - 1, x);
        if (rounded_to(dtype, strtod(text, NULL)) == x) break;
    }
    decimal d = tpn_round_decimal(x, count);
    int most = places + 1 + (scientific ? 0 : d.exponent);
    return count > most ? tpn_round_decimal(x, most) : d;
}
