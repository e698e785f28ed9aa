/* The inner loop of every map. See inner_loops.h. */

typedef struct {
    const real *at[MAX_INPUTS];
} LOOP(arrays);

/* The first `count` inputs. The other places repeat the first, and scalar functions ignore them. */
GENERIC_LOOP LOOP(arrays) LOOP(arrays_of)(int count, const void *const *in) {
    return (LOOP(arrays)){{in[0], in[count > 1 ? 1 : 0], in[count > 2 ? 2 : 0], in[count > 3 ? 3 : 0],
                           in[count > 4 ? 4 : 0], in[count > 5 ? 5 : 0], in[count > 6 ? 6 : 0],
                           in[count > 7 ? 7 : 0]}};
}

typedef real LOOP(formula)(real, real, real, real, real, real, real, real);

GENERIC_LOOP void LOOP(map)(ptrdiff_t n, real *out, const void *const *in, int input_count,
                            LOOP(formula) * f) {
    LOOP(arrays) x = LOOP(arrays_of)(input_count, in);
    SIMD for (ptrdiff_t i = 0; i < n; i++) out[i] = f(ELEMENTS(x, i));
}

TARGET static void LOOP(shared_map)(map_loop *scalar, int inputs, ptrdiff_t n, void *out,
                                    const void *const *in) {
    if (IS_COMPACT) LOOP(map)(n, out, in, inputs, (LOOP(formula) *)(void (*)(void))scalar);
}
