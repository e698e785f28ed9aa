/* Counter-based random numbers: draw i of a stream is a pure function of the stream's state and i, so any
 * device and any number of threads produce the same ones. The generator is SplitMix64. */
#ifndef TAPELINE_MATH_RANDOM_H
#define TAPELINE_MATH_RANDOM_H

#include "backends/math/elementary.h"

INLINE uint64_t scramble(uint64_t z) {
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
    z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
    return z ^ z >> 31;
}

/* The state after that many draws. */
INLINE uint64_t skip_draws(int64_t state, int64_t draws) {
    return (uint64_t)state + (uint64_t)draws * 0x9e3779b97f4a7c15ULL;
}

INLINE uint64_t draw(int64_t state, int64_t i) { return scramble(skip_draws(state, i + 1)); }

/* Uniform in [low, high). A draw that would favour small remainders is replaced. */
INLINE int64_t draw_between(int64_t state, int64_t i, int64_t low, int64_t high) {
    uint64_t range = (uint64_t)high - (uint64_t)low, bits = draw(state, i);
    while (bits < (0 - range) % range)
        bits = draw((int64_t)bits, 0);
    return (int64_t)((uint64_t)low + bits % range);
}

/* Where a random permutation of 0..n-1 sends i. A Feistel network permutes a power of four that covers n, and
 * is applied until it lands below n. It needs no sort and no memory. */
INLINE int64_t shuffled(int64_t state, int64_t i, int64_t n) {
    unsigned half = 4;
    while ((uint64_t)(n - 1) >> 2 * half != 0)
        half++;
    uint64_t mask = (1ULL << half) - 1, x = (uint64_t)i;
    int64_t key = (int64_t)draw(state, 0);
    do {
        for (uint64_t round = 0; round < 12; round++) {
            uint64_t left = x >> half, right = x & mask;
            x = right << half | ((left ^ draw(key, (int64_t)(round << 32 | right))) & mask);
        }
    } while (x >= (uint64_t)n);
    return (int64_t)x;
}

/* The leading 53 bits of a draw. Here and below, whole numbers pass between double and int64 in the low bits
 * of a sum, because AVX2 has no instruction that converts them. */
INLINE double leading_bits(uint64_t bits) {
    double high = from_bits_f64(bits_f64(0x1p84) | bits >> 43) - 0x1p84;
    return high + (from_bits_f64(bits_f64(0x1p52) | (bits >> 11 & UINT32_MAX)) - 0x1p52);
}

INLINE int64_t whole_to_i64(double n) { return (int64_t)(bits_f64(n + 0x1p52) - bits_f64(0x1p52)); }

/* Box and Muller's transform of the draws i and count + i. `state` has the bits of the stream's state. */
INLINE double normal(double state, double i, double count) {
    double first = leading_bits(draw((int64_t)bits_f64(state), whole_to_i64(i)));
    double second = leading_bits(draw((int64_t)bits_f64(state), whole_to_i64(count + i)));
    double quarters = second * 0x1p-51, whole = round_small(quarters);
    return sqrt(-2 * portable_log((first + 1) * 0x1p-53)) * sin_of_quarters(whole, quarters - whole);
}

/* -log(1 - u) for a uniform u, above 0 and finite. It has float32's precision, even for the least u. */
INLINE double exponential_wait(double u) {
    float near = (float)u, low = 0x1p-54F, high = 1 - 0x1p-24F;
    return -(double)(float)portable_log1p(-(double)(near < low ? low : near > high ? high : near));
}

#define RANDOM_INTEGER_FORMULAS(X)                                            \
    X(skip_draws, (state, draws), (int64_t)skip_draws(state, draws))          \
    X(draw_bits, (state, i, bits), (int64_t)(draw(state, i) >> (64 - bits)))  \
    X(draw_between, (state, i, low, high), draw_between(state, i, low, high)) \
    X(shuffled, (state, i, n), shuffled(state, i, n))

#define RANDOM_FORMULAS(X) \
    X(normal, (state, i, count), normal(state, i, count)) X(exponential_wait, (u), exponential_wait(u))

#endif
