/* A part of linalg.h, for float and double. */

INLINE real F(entry)(linalg_operand x, ptrdiff_t h, ptrdiff_t i, ptrdiff_t j) {
    return ((const real *)x.data)[h * x.batch + i * x.row + j * x.column];
}

INLINE void F(exchange)(real *x, real *y) {
    real held = *x;
    *x = *y;
    *y = held;
}

/* ---- Factorisations, in place ---- */

/* Copies matrix h of a to the result, where it is then factored. */
INLINE real *F(load_matrix)(thread_team team, const linalg_problem *p, ptrdiff_t h) {
    real *m = (real *)p->out + h * p->n * p->n;
    for (ptrdiff_t i = 0; i < p->n; i++) {
        SHARE(j, 0, p->n, team) {
            m[i * p->n + j] = p->kind == LINALG_LU ? F(entry)(p->a, h, j, i) : F(entry)(p->a, h, i, j);
        }
    }
    wait_for_team(team);
    return m;
}

/* The pivot is the largest entry of what is left of its column, or the first NaN. A column of zeros stays as
 * it is.
 */
INLINE void F(factor_lu)(thread_team team, ptrdiff_t n, real *m, int32_t *pivots) {
    for (ptrdiff_t k = 0; k < n; k++) {
        real *column = m + k * n, pivot = column[k];
        ptrdiff_t best = k;
        for (ptrdiff_t i = k + 1; i < n; i++) {
            bool wins = pivot == pivot && !(LIBM(fabs)(column[i]) <= LIBM(fabs)(pivot));
            best = wins ? i : best;
            pivot = wins ? column[i] : pivot;
        }
        wait_for_team(team);
        if (team.member == 0) pivots[k] = (int32_t)(best + 1);
        SHARE(j, 0, n, team) { F(exchange)(m + j * n + k, m + j * n + best); }
        wait_for_team(team);
        SHARE(i, k + 1, n, team) { column[i] /= pivot == 0 ? 1 : pivot; }
        for (real *later = column + n; later < m + n * n; later += n) {
            const real above = later[k];
            SHARE(i, k + 1, n, team) { later[i] -= column[i] * above; }
        }
        wait_for_team(team);
    }
}

/* A pivot that is not positive becomes NaN, which spreads to the last one. */
INLINE void F(factor_cholesky)(thread_team team, ptrdiff_t n, real *m) {
    for (ptrdiff_t j = 0; j < n; j++) {
        SHARE(i, j, n, team) {
            real rest = m[i * n + j];
            for (ptrdiff_t k = 0; k < j; k++)
                rest -= m[i * n + k] * m[j * n + k];
            m[i * n + j] = rest;
        }
        wait_for_team(team);
        const real square = m[j * n + j], root = square > 0 ? LIBM(sqrt)(square) : (real)NAN;
        wait_for_team(team);
        SHARE(i, j, n, team) { m[i * n + j] = i == j ? root : m[i * n + j] / root; }
        wait_for_team(team);
    }
}

/* Clears what is above the diagonal, or sets everything to NaN if there was no factor. */
INLINE void F(finish_cholesky)(thread_team team, ptrdiff_t n, real *m, bool has_failed) {
    has_failed = has_failed || !(m[n * n - 1] > 0);
    wait_for_team(team);
    for (ptrdiff_t i = 0; i < n; i++) {
        SHARE(j, has_failed ? 0 : i + 1, n, team) { m[i * n + j] = has_failed ? (real)NAN : 0; }
    }
}

/* Another library's factorisation may lose a NaN. This puts it in the first and last pivots, from which it
 * reaches all that is computed from the factors. */
INLINE void F(keep_nan)(thread_team team, const linalg_problem *p, ptrdiff_t h, ptrdiff_t row) {
    real *m = (real *)p->out + h * p->n * p->n;
    SHARE(j, 0, p->kind == LINALG_LU ? p->n : row + 1, team) {
        if (isnan(F(entry)(p->a, h, row, j))) m[0] = m[p->n * p->n - 1] = (real)NAN;
    }
}

INLINE void F(factorise)(thread_team team, const linalg_problem *p, ptrdiff_t h) {
    real *m = F(load_matrix)(team, p, h);
    if (p->kind == LINALG_LU) {
        F(factor_lu)(team, p->n, m, p->out_pivots + h * p->n);
    } else if (p->kind == LINALG_CHOLESKY) {
        F(factor_cholesky)(team, p->n, m);
        F(finish_cholesky)(team, p->n, m, false);
    } else if (team.member == 0) {
        double wide[9];
        for (int i = 0; i < 9; i++)
            wide[i] = m[i];
        round_to_rotation(wide);
        for (int i = 0; i < 9; i++)
            m[i] = (real)wide[i];
    }
}

/* ---- Solves, in place. x is the first of `count` columns of result h. ---- */

INLINE void F(substitute)(thread_team team, const linalg_problem *p, ptrdiff_t h, real *x, ptrdiff_t count,
                          bool upper, diagonal_use how) {
    const ptrdiff_t n = p->n, pitch = p->columns;
    for (ptrdiff_t step = 0; step < n; step++) {
        const ptrdiff_t j = upper ? n - 1 - step : step;
        const real diagonal = F(entry)(p->a, h, j, j);
        real *known = x + j * pitch;
        for (ptrdiff_t c = 0; how == DIVIDE_BY_DIAGONAL && team.member == 0 && c < count; c++)
            known[c] = p->strong_zero && known[c] == 0 ? 0 : known[c] / diagonal;
        SHARE(i, 0, how == MULTIPLY_BY_DIAGONAL ? n : 0, team) {
            for (ptrdiff_t c = 0; i != j && c < count; c++)
                x[i * pitch + c] *= diagonal;
        }
        wait_for_team(team);
        SHARE(i, upper ? 0 : j + 1, upper ? j : n, team) {
            const real factor = F(entry)(p->a, h, i, j);
            for (ptrdiff_t c = 0; c < count; c++)
                x[i * pitch + c] -= p->strong_zero ? F(chain_mul)(factor, known[c]) : factor * known[c];
        }
        wait_for_team(team);
    }
}

INLINE ptrdiff_t F(pivot_row)(const linalg_problem *p, ptrdiff_t h, ptrdiff_t k) {
    return ((const int32_t *)p->pivots.data)[h * p->pivots.batch + k] - 1;
}

/* Multiplies by P, or else by its transpose. */
INLINE void F(swap_rows)(thread_team team, const linalg_problem *p, ptrdiff_t h, real *x, ptrdiff_t count,
                         bool transposed) {
    for (ptrdiff_t step = 0; team.member == 0 && step < p->n; step++) {
        const ptrdiff_t k = transposed ? p->n - 1 - step : step, other = F(pivot_row)(p, h, k);
        for (ptrdiff_t c = 0; c < count; c++)
            F(exchange)(x + k * p->columns + c, x + other * p->columns + c);
    }
    wait_for_team(team);
}

/* Copies columns of b to the result, and returns x. Cofactors start from the identity, with the sign of P. */
INLINE real *F(load_columns)(thread_team team, const linalg_problem *p, ptrdiff_t h, ptrdiff_t first,
                             ptrdiff_t count) {
    real *x = (real *)p->out + h * p->n * p->columns + first, sign = 1;
    for (ptrdiff_t k = 0; p->kind == LINALG_COFACTORS && k < p->n; k++)
        sign = F(pivot_row)(p, h, k) == k ? sign : -sign;
    SHARE(i, 0, p->n, team) {
        for (ptrdiff_t c = 0; c < count; c++)
            x[i * p->columns + c] = p->kind != LINALG_COFACTORS ? F(entry)(p->b, h, i, first + c)
                                    : i == first + c            ? sign
                                                                : 0;
    }
    wait_for_team(team);
    return x;
}

INLINE void F(solve)(thread_team team, const linalg_problem *p, ptrdiff_t h, ptrdiff_t first,
                     ptrdiff_t count) {
    real *x = F(load_columns)(team, p, h, first, count);
    if (p->kind == LINALG_SOLVE_LOWER || p->kind == LINALG_SOLVE_UPPER) {
        F(substitute)(team, p, h, x, count, p->kind == LINALG_SOLVE_UPPER, DIVIDE_BY_DIAGONAL);
    } else if (p->kind == LINALG_SOLVE_LU) {
        F(swap_rows)(team, p, h, x, count, false);
        F(substitute)(team, p, h, x, count, false, UNIT_DIAGONAL);
        F(substitute)(team, p, h, x, count, true, DIVIDE_BY_DIAGONAL);
    } else {
        F(substitute)
        (team, p, h, x, count, false,
         p->kind == LINALG_COFACTORS ? MULTIPLY_BY_DIAGONAL : DIVIDE_BY_DIAGONAL);
        F(substitute)(team, p, h, x, count, true, UNIT_DIAGONAL);
        F(swap_rows)(team, p, h, x, count, true);
    }
}

#undef real
#undef F
#undef LIBM
