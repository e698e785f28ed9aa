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
#include "tests/autograd/edge_table.h"

enum { PER_TEST = 64 };

/* ---- Reading ---- */

/* Parses one field and moves past it. Returns how many vectors it held. */
static int parse_field(char **cursor, numbers *vectors) {
    if (strncmp(*cursor, "-\t", 2) == 0) {
        *cursor += 2;
        return 0;
    }
    for (int count = 0;;) {
        expect(count < EDGE_INPUTS && vectors[count].length < EDGE_LENGTH);
        vectors[count].at[vectors[count].length++] = strtod(*cursor, cursor);
        char separator = *(*cursor)++;
        if (separator == ';') count++;
        if (separator != ';' && separator != ',') return count + 1;
    }
}

const edge_case *read_edge_cases(void) {
    FILE *file = fopen("tests/autograd/edge_table.tsv", "r");
    expect_that(file != NULL, "run this from the project's root");
    edge_case *cases = scratch(EDGE_CASES, sizeof *cases);
    char text[1024];
    for (edge_case *c = cases; c < cases + EDGE_CASES; c++) {
        expect(fgets(text, sizeof text, file) != NULL);
        c->line = (int)(c - cases) + 1;
        size_t name_length = strcspn(text, "\t");
        (void)snprintf(c->op, sizeof c->op, "%.*s", (int)name_length, text);
        c->dtype = strncmp(text + name_length, "\tf32\t", 5) == 0 ? TPN_F32 : TPN_F64;
        char *cursor = text + name_length + 5;
        parse_field(&cursor, &c->arguments);
        c->inputs = parse_field(&cursor, c->input);
        parse_field(&cursor, &c->seed);
        parse_field(&cursor, &c->value);
        expect(parse_field(&cursor, c->gradient) == c->inputs);
        parse_field(&cursor, &c->slack);
    }
    expect(fgetc(file) == EOF && fclose(file) == 0);
    return cases;
}

/* ---- Running ---- */

tpn_tensor apply_edge_case(const edge_case *c, const tpn_tensor *x, int axis) {
    const double *argument = c->arguments.at;
    const struct {
        const char *name;
        tpn_tensor (*unary)(tpn_tensor), (*binary)(tpn_tensor, tpn_tensor),
            (*reduction)(tpn_tensor, tpn_axes);
        tpn_indexed (*indexed)(tpn_tensor, int);
    } ops[] = {
        {"abs", .unary = tpn_abs},
        {"exp", .unary = tpn_exp},
        {"log", .unary = tpn_log},
        {"relu", .unary = tpn_relu},
        {"sigmoid", .unary = tpn_sigmoid},
        {"sqrt", .unary = tpn_sqrt},
        {"maximum", .binary = tpn_maximum},
        {"minimum", .binary = tpn_minimum},
        {"max", .reduction = tpn_max},
        {"min", .reduction = tpn_min},
        {"logsumexp", .reduction = tpn_logsumexp},
        {"max_indexed", .indexed = tpn_max_indexed},
        {"min_indexed", .indexed = tpn_min_indexed},
    };
    for (int i = 0; i < COUNT(ops); i++) {
        if (strcmp(c->op, ops[i].name) != 0) continue;
        if (ops[i].unary) return ops[i].unary(x[0]);
        if (ops[i].binary) return ops[i].binary(x[0], x[1]);
        if (ops[i].reduction) return ops[i].reduction(x[0], TPN_KEEP(axis));
        return tpn_unsqueeze(ops[i].indexed(x[0], axis).values, axis);
    }
    if (strcmp(c->op, "clamp") == 0) return tpn_clamp(x[0], argument[0], argument[1]);
    if (strcmp(c->op, "lerp") == 0) return tpn_lerp(x[0], x[1], x[2]);
    if (strcmp(c->op, "softmax") == 0) return tpn_softmax(x[0], axis);
    if (strcmp(c->op, "norm") == 0) return tpn_norm(x[0], argument[0], TPN_KEEP(axis));
    expect(strcmp(c->op, "renorm") == 0);
    return tpn_renorm(x[0], argument[0], 1 - axis, argument[1]);
}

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
