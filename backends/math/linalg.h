/* Factorisations and triangular solves. This one text runs on a CPU's thread, on a GPU's thread or block, and
 * in exported C. Each element takes its updates in one order, so all of them get the same bits. */
#ifndef TAPELINE_MATH_LINALG_H
#define TAPELINE_MATH_LINALG_H

#include "backends/math/formulas.h"

/* What to compute from a matrix a [n, n], and for a solve from b [n, columns]. */
typedef enum {
    LINALG_LU,               /* P a = L U, as LAPACK leaves it: column-major, with row swaps counted from 1 */
    LINALG_CHOLESKY,         /* the lower factor, from a's lower triangle; all NaN if there is none */
    LINALG_NEAREST_ROTATION, /* for n = 3 */
    LINALG_SOLVE_LOWER,      /* these two read only that triangle of a */
    LINALG_SOLVE_UPPER,
    LINALG_SOLVE_LU,            /* a holds the factors of the matrix to solve with */
    LINALG_SOLVE_LU_TRANSPOSED, /* a holds them transposed, to solve with that matrix's transpose */
    LINALG_COFACTORS            /* a is the same, and gives that matrix's cofactors */
} linalg_kind;

/* Whether each column of the result can be computed by itself. */
INLINE bool goes_by_columns(linalg_kind kind) { return kind >= LINALG_SOLVE_LOWER; }

/* Element [h, i, j] lies h batch + i row + j column elements from data. */
typedef struct {
    const void *data;
    ptrdiff_t batch, row, column;
} linalg_operand;

typedef struct {
    linalg_kind kind;
    bool strong_zero; /* in a solve, 0 times or over anything is 0 */
    ptrdiff_t batch, n, columns;
    linalg_operand a, b, pivots; /* the pivots are int32, and a row for each matrix */
    void *out;                   /* [batch, n, columns], contiguous */
    int32_t *out_pivots;         /* [batch, n] */
} linalg_problem;

/* The threads that work on one matrix together: one, or all of a GPU's block. */
typedef struct {
    ptrdiff_t member, size;
} thread_team;

#define SHARE(i, first, end, team) \
    for (ptrdiff_t i = (first) + (team).member; (i) < (end); (i) += (team).size)

INLINE void wait_for_team(thread_team team) {
#ifdef __CUDA_ARCH__
    if (team.size > 1) __syncthreads();
#endif
    (void)team;
}

/* What a substitution does with the diagonal. To multiply the other rows gives the determinant times the
 * solution, with no division, and so for a singular matrix too. */
typedef enum { UNIT_DIAGONAL, DIVIDE_BY_DIAGONAL, MULTIPLY_BY_DIAGONAL } diagonal_use;

/* Turns rows p and q of a 4 x 4 matrix, or with the strides exchanged, its columns. */
INLINE void turn_pair(double *m, ptrdiff_t apart, ptrdiff_t along, ptrdiff_t p, ptrdiff_t q, double cosine,
                      double sine) {
    for (ptrdiff_t i = 0; i < 4; i++) {
        double x = m[p * apart + i * along], y = m[q * apart + i * along];
        m[p * apart + i * along] = cosine * x - sine * y;
        m[q * apart + i * along] = sine * x + cosine * y;
    }
}

/* The unit eigenvector of a symmetric 4 x 4 matrix that has the largest eigenvalue, by Jacobi's method. */
INLINE void top_eigenvector(double *k, double *vector) {
    double rows[16] = {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1};
    for (ptrdiff_t sweep = 0; sweep < 8; sweep++) {
        for (ptrdiff_t p = 0; p < 3; p++) {
            for (ptrdiff_t q = p + 1; q < 4; q++) {
                double gap = k[5 * q] - k[5 * p], twice = 2 * k[4 * p + q];
                double reach = fabs(gap) + sqrt(gap * gap + twice * twice);
                if (twice == 0 || reach == 0) continue;
                double tangent = twice / copysign(reach, gap), cosine = 1 / sqrt(1 + tangent * tangent);
                turn_pair(k, 4, 1, p, q, cosine, tangent * cosine);
                turn_pair(k, 1, 4, p, q, cosine, tangent * cosine);
                turn_pair(rows, 4, 1, p, q, cosine, tangent * cosine);
                k[4 * p + q] = k[4 * q + p] = 0;
            }
        }
    }
    ptrdiff_t best = 0;
    for (ptrdiff_t i = 1; i < 4; i++)
        if (k[5 * i] > k[5 * best]) best = i;
    for (ptrdiff_t i = 0; i < 4; i++)
        vector[i] = rows[4 * best + i];
}

/* Replaces m [3, 3] by the rotation R with the largest trace of R^T m. That trace is a quadratic form in R's
 * quaternion (Davenport's q-method), so equal singular values and reflections need no care. */
INLINE void round_to_rotation(double *m) {
    double scale = DBL_MIN, q[4];
    for (ptrdiff_t i = 0; i < 9; i++)
        scale = greatest_f64(scale, fabs(m[i]));
    for (ptrdiff_t i = 0; i < 9; i++)
        m[i] /= scale;
    double k[16] = {m[0] + m[4] + m[8]};
    for (ptrdiff_t i = 0; i < 3; i++) {
        ptrdiff_t next = (i + 1) % 3, last = (i + 2) % 3;
        k[i + 1] = k[4 * i + 4] = m[3 * last + next] - m[3 * next + last];
        for (ptrdiff_t j = 0; j < 3; j++)
            k[4 * i + j + 5] = m[3 * i + j] + m[3 * j + i] - (i == j ? k[0] : 0);
    }
    top_eigenvector(k, q);
    const double *v = q + 1;
    double twice = 2 / (q[0] * q[0] + v[0] * v[0] + v[1] * v[1] + v[2] * v[2]);
    for (ptrdiff_t i = 0; i < 3; i++) {
        ptrdiff_t next = (i + 1) % 3, last = (i + 2) % 3;
        m[4 * i] = 1 - twice * (v[next] * v[next] + v[last] * v[last]);
        m[3 * next + last] = twice * (v[next] * v[last] - q[0] * v[i]);
        m[3 * last + next] = twice * (v[next] * v[last] + q[0] * v[i]);
    }
}

#define real float
#define F(name) name##_f32
#define LIBM(name) name##f
#include "backends/math/linalg.inc"

#define real double
#define F(name) name##_f64
#define LIBM(name) name
#include "backends/math/linalg.inc"

#endif
