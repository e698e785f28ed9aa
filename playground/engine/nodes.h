/* Making a program's nodes, for the parser. Each function refuses what is wrong, and then returns NULL. */
#ifndef PLAYGROUND_NODES_H
#define PLAYGROUND_NODES_H

#include "program.h"

node *new_node(program *p, node_kind kind, span text);
node *new_number(program *p, double value, span text);

/* The 0 that a list or an index implies. */
node *first_axis(program *p);

/* One literal if the items are literals of one shape, and else their stack. */
node *new_list(program *p, span text, int count, node *const *items);

/* There is an operand for each parameter. Any may be NULL after a mistake. */
node *new_call(program *p, const named_op *op, span text, node *const *operands);

/* The text of a parameter, from its name to the end of the list. */
const char *parameter_text(const named_op *op, int index);

/* Whether it is one number that is written out. */
bool is_number(const node *n);

/* The number `left` and the one after it, joined by + - * or /, so that a line such as x = pi / 2 is an
 * input. */
node *fold_numbers(program *p, char symbol, span text, node *left);

#endif
