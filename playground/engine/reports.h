/* What the page asks about a program that has been evaluated. Each report writes members of a JSON object,
 * and a failure is a mistake in the program. */
#ifndef PLAYGROUND_REPORTS_H
#define PLAYGROUND_REPORTS_H

#include "evaluate.h"
#include "json.h"

/* The inputs with their gradients, the tape, and each step of backward. */
void report_tape(json *j, evaluation *e);

/* The loss and its first two derivatives, as one element of one input goes from `low` to `high`. */
typedef struct {
    int input, element;
    double low, high;
} sweep;
void report_plot(json *j, evaluation *e, sweep range);

/* tpn_gradcheck of the output, at both orders. */
void report_gradcheck(json *j, evaluation *e);

/* The plan of the output and its gradients, and that plan as exported C. */
void report_compiled(json *j, evaluation *e);

/* A C program that makes the same calls, and prints the output and the gradients. */
void write_c_source(FILE *out, const evaluation *e);

/* {line, from, to}, counting from 0. Before any comment, a column is a byte and a character alike. */
void json_span(json *j, const char *key, const program *p, span s);

#endif
