/* LU factors and solves of small matrices, a part of linalg.c for float and double. One matrix is a long
 * chain of steps that wait for each other, so these take a group at once, each in its own lane of the
 * vectors. Every element gets the operations of math/linalg.inc in the same order, and so its bits. */

typedef real F(group)[GROUP];

INLINE void F(load_lanes)(real *to, linalg_operand x, ptrdiff_t h, ptrdiff_t i, ptrdiff_t j) {
    for (int g = 0; g < GROUP; g++)
        to[g] = F(entry)(x, h + g, i, j);
}

INLINE void F(subtract_lanes)(real *x, const real *a, const real *b) { EACH_LANE x[g] -= a[g] * b[g]; }

/* m is column-major, as the result is. */
INLINE void F(factor_group)(const linalg_problem *p, ptrdiff_t h) {
    const ptrdiff_t n = p->n;
    F(group) m[SMALL_ROWS * SMALL_ROWS], best, size;
    for (ptrdiff_t j = 0; j < n; j++)
        for (ptrdiff_t i = 0; i < n; i++)
            F(load_lanes)(m[j * n + i], p->a, h, i, j);
    for (ptrdiff_t k = 0; k < n; k++) {
        F(group) *column = m + k * n;
        EACH_LANE best[g] = size[g] = -1;
        for (ptrdiff_t i = k; i < n; i++) {
            EACH_LANE {
                real offered = LIBM(fabs)(column[i][g]);
                bool wins = (size[g] == size[g]) & !(offered <= size[g]);
                best[g] = wins ? (real)i : best[g];
                size[g] = wins ? offered : size[g];
            }
        }
        for (int g = 0; g < GROUP; g++) {
            const ptrdiff_t row = (ptrdiff_t)best[g];
            p->out_pivots[(h + g) * n + k] = (int32_t)row + 1;
            for (ptrdiff_t j = 0; j < n; j++)
                F(exchange)(&m[j * n + k][g], &m[j * n + row][g]);
        }
        for (ptrdiff_t i = k + 1; i < n; i++) {
            EACH_LANE column[i][g] /= column[k][g] == 0 ? 1 : column[k][g];
            for (ptrdiff_t j = k + 1; j < n; j++)
                F(subtract_lanes)(m[j * n + i], column[i], m[j * n + k]);
        }
    }
    for (int g = 0; g < GROUP; g++)
        for (ptrdiff_t j = 0; j < n; j++)
            for (ptrdiff_t i = 0; i < n; i++)
                ((real *)p->out)[((h + g) * n + j) * n + i] = m[j * n + i][g];
}

/* LINALG_SOLVE_LU for one column, without strong zeros. */
INLINE void F(solve_group)(const linalg_problem *p, ptrdiff_t h) {
    const ptrdiff_t n = p->n;
    F(group) x[SMALL_ROWS], a;
    for (ptrdiff_t i = 0; i < n; i++)
        F(load_lanes)(x[i], p->b, h, i, 0);
    for (ptrdiff_t k = 0; k < n; k++)
        for (int g = 0; g < GROUP; g++)
            F(exchange)(&x[k][g], &x[F(pivot_row)(p, h + g, k)][g]);
    for (ptrdiff_t j = 0; j < n; j++) {
        for (ptrdiff_t i = j + 1; i < n; i++) {
            F(load_lanes)(a, p->a, h, i, j);
            F(subtract_lanes)(x[i], a, x[j]);
        }
    }
    for (ptrdiff_t j = n; j-- > 0;) {
        F(load_lanes)(a, p->a, h, j, j);
        EACH_LANE x[j][g] /= a[g];
        for (ptrdiff_t i = 0; i < j; i++) {
            F(load_lanes)(a, p->a, h, i, j);
            F(subtract_lanes)(x[i], a, x[j]);
        }
    }
    for (int g = 0; g < GROUP; g++)
        for (ptrdiff_t i = 0; i < n; i++)
            ((real *)p->out)[(h + g) * n + i] = x[i][g];
}

#undef real
#undef F
#undef LIBM
