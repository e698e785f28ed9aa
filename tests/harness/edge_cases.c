#include "tests/edge_cases.h"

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
