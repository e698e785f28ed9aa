/* Functions of an angle's square, which are smooth at 0 where the textbook's quotients are 0 / 0. Rotations
 * and sinc are made of them. They call no libm, so even in float64 they have the same bits everywhere. */
#ifndef TAPELINE_MATH_ANGLES_H
#define TAPELINE_MATH_ANGLES_H

#include "backends/math/elementary.h"

#define HALF_TURN (2 * HALF_PI)

/* Stumpff's function c_k(z) is the sum over j of (-z)^j / (k + 2 j)!. This serves up to z = 2.5 + k^2. */
INLINE double stumpff_series(double z, int k) {
    double sum = 1;
    for (int top = 3 * k + 24; top > k; top -= 2)
        sum = 1 - z * (1.0 / (top * (top - 1))) * sum;
    for (int factor = 2; factor <= k; factor++)
        sum /= factor;
    return sum;
}

/* sin(pi x) and cos(pi x). Whole half turns drop out exactly. */
INLINE double sign_after(double half_turns) {
    return choose(rint(0.5 * half_turns) == 0.5 * half_turns, 1, -1);
}

INLINE double sin_pi(double x) {
    double angle = HALF_TURN * (x - rint(x));
    return sign_after(rint(x)) * angle * stumpff_series(angle * angle, 1);
}

INLINE double cos_pi(double x) { return sign_after(rint(x)) * sin_pi(0.5 - fabs(x - rint(x))); }

/* For z = t^2, c_0 is cos(t), c_1 is sin(t) / t, and c_(k+2) is (1 / k! - c_k) / z. */
INLINE double stumpff(double z, int k) {
    if (z <= 2.5 + k * k) return stumpff_series(z, k);
    if (z == INF && k > 0) return 0;
    double angle = sqrt(z), c = k % 2 ? sin_pi(angle / HALF_TURN) / angle : cos_pi(angle / HALF_TURN);
    double factorial = 1;
    for (int lower = k % 2; lower < k; lower += 2) {
        c = (1 / factorial - c) / z;
        factorial *= (lower + 1) * (lower + 2);
    }
    return c;
}

INLINE double sinc_of(double x) {
    return choose(x == 0, 1, choose(fabs(x) == INF, 0, sin_pi(x) / (HALF_TURN * x)));
}

INLINE double slope_of_sinc(double x) {
    double angle = HALF_TURN * x, z = angle * angle;
    double near = HALF_TURN * angle * (stumpff_series(z, 3) - stumpff_series(z, 2));
    return choose(fabs(x) < 0.5, near, choose(fabs(x) == INF, 0, (cos_pi(x) - sinc_of(x)) / x));
}

/* a_k(z), the integral over s from 0 to 1 of s^(2 k) / (1 + z s^2)^(k + 1), for z from 0 to 1. For z = t^2,
 * a_0 is atan(t) / t. This is Euler's series, whose terms are positive and at least halve. */
INLINE double arctan_ratio(double z, int k) {
    double ratio = z / (1 + z), sum = 1;
    int terms = ratio < 0x1p-8 ? 7 : ratio < 0x1p-3 ? 19 : 56;
    for (int j = k + terms; j > k; j--)
        sum = 1 + ratio * (j / (j + 0.5)) * sum;
    double a = sum / (2 * k + 1);
    for (int power = 0; power <= k; power++)
        a /= 1 + z;
    return a;
}

#define ANGLE_FORMULAS(X) \
    X(stumpff, (z, k), stumpff(z, (int)k)) X(arctan_ratio, (z, k), arctan_ratio(z, (int)k))

#endif
