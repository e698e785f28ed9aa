/* The tape of lesson 0, as its check sees it. */
#ifndef BY_HAND_TAPE_H
#define BY_HAND_TAPE_H

#include <stdbool.h>

enum { TAPE_SIZE = 100 };

typedef enum { LEAF, ADD, SUBTRACT, MULTIPLY, DIVIDE, SINE, EXPONENTIAL, RELU } op;

typedef struct node {
    op op;
    struct node *a, *b; /* its inputs, or NULL */
    double value;
    double gradient; /* the derivative of the loss by this value */
} node;

void clear_tape(void);

node *leaf(double value);
node *add(node *a, node *b);
node *subtract(node *a, node *b);
node *multiply(node *a, node *b);
node *divide(node *a, node *b);
node *sine(node *a);
node *exponential(node *a);
node *relu(node *a);

void apply_chain_rule(node *y);
void backward(node *loss);

/* Compares each op's rule and the walk with Tapeline's, and prints a line for each. Returns whether all
 * agree. */
bool check_against_tapeline(void);

#endif
