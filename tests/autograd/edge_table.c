/* Values and gradients at zero, NaN, infinity and the ends of the range, from edge_table.tsv. Its figures
 * were computed to 400 digits. A line has eight fields, with tabs between them and commas between numbers:
 *
 *   op         applied to vectors. A reduction, softmax or renorm treats a vector as one slice
 *   dtype      f32 or f64
 *   arguments  p for norm; p and max_norm for renorm; the bounds for clamp; otherwise "-"
 *   inputs     a vector for each operand, with semicolons between them
 *   seed       the output's gradient
 *   value      the output
 *   gradients  laid out like the inputs
 *   slack      the absolute error that a gradient may have where its terms cancel
 *
 * Finite figures must also be met to a relative 1e-5 in f32 and 1e-13 in f64, and the others exactly. */
#include "tests/edge_cases.h"

enum { PER_TEST = 64 };

/* ---- Reading ---- */

/* The case takes every third of `lines` vectors, so that it meets every place in a vector register. The
 * others are ordinary, and their results must stay finite. */
typedef struct {
    const char *name;
    int lines, axis;
    arrangement how;
} placement;

static const placement placements[] = {
    {"alone", 1, 1, CONTIGUOUS},
    {"as rows", 52, 1, CONTIGUOUS},
    {"as columns", 52, 0, CONTIGUOUS},
    {"as sliced rows", 4, 1, SLICED},
    {"as reversed columns", 4, 0, REVERSED},
};

static int position(const placement *p, const numbers *vector, int line, int k) {
    return p->axis ? line * vector->length + k : k * p->lines + line;
}

static tpn_tensor placed(const edge_case *c, const placement *p, const numbers *vector) {
    tpn_shape shape = p->axis ? TPN_SHAPE(p->lines, vector->length) : TPN_SHAPE(vector->length, p->lines);
    double *values = scratch(numel_of(shape), sizeof *values);
    for (int line = 0; line < p->lines; line++)
        for (int k = 0; k < vector->length; k++)
            values[position(p, vector, line, k)] = line % 3 ? random_between(0.5, 2) : vector->at[k];
    tpn_tensor matrix = from_doubles(c->dtype, shape, values);
    return p->how == CONTIGUOUS ? matrix : arranged(matrix, p->how);
}

static void expect_placed(const edge_case *c, const placement *p, tpn_tensor t, const numbers *want,
                          double slack, const char *what) {
    const double *values = values_of(t);
    expect(tpn_numel(t) == (int64_t)p->lines * want->length);
    for (int line = 0; line < p->lines; line++) {
        for (int k = 0; k < want->length; k++) {
            double got = values[position(p, want, line, k)], right = rounded_to(c->dtype, want->at[k]);
            if (line % 3)
                expect_that(isfinite(got), "a neighbour's %s is %g", what, got);
            else
                expect_that(is_close(got, right, c->dtype == TPN_F32 ? 1e-5 : 1e-13, slack),
                            "%s[%d] is %.17g, expected %.17g", what, k, got, right);
        }
    }
}

static void run_case(const edge_case *c, const placement *p) {
    note("line %d, %s %s", c->line, c->op, p->name);
    tpn_scope scope = tpn_begin(ctx);
    tpn_tensor x[EDGE_INPUTS] = {{0}}, grads[EDGE_INPUTS];
    for (int i = 0; i < c->inputs; i++)
        x[i] = tpn_variable(placed(c, p, &c->input[i]));
    tpn_tensor y = apply_edge_case(c, x, p->axis);
    tpn_vjp(y, placed(c, p, &c->seed), c->inputs, x, grads);
    expect_placed(c, p, y, &c->value, 0, "value");
    for (int i = 0; i < c->inputs; i++)
        expect_placed(c, p, grads[i], &c->gradient[i], c->slack.at[0], "gradient");
    tpn_end(scope);
}

TEST_EACH(every_line_of_the_table, EDGE_CASES / PER_TEST) {
    const edge_case *cases = read_edge_cases();
    for (int i = _i * PER_TEST; i < (_i + 1) * PER_TEST; i++)
        for (int p = 0; p < COUNT(placements); p++)
            run_case(&cases[i], &placements[p]);
}
