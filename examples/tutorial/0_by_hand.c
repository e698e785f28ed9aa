/* Lesson 0: a tape of scalars, in plain C. Its backward pass is yours to write. */
#include "by_hand/tape.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>

/* The tape is an array of every value, in the order that they were made. So an op's inputs come before it. */
static node tape[TAPE_SIZE];
static int count;

void clear_tape(void) { count = 0; }

static node *record(op kind, node *a, node *b, double value) {
    assert(count < TAPE_SIZE);
    tape[count] = (node){.op = kind, .a = a, .b = b, .value = value, .gradient = 0};
    return &tape[count++];
}

/* ---- Forward: each op computes its value, and notes where that came from ---- */

node *leaf(double value) { return record(LEAF, NULL, NULL, value); }
node *add(node *a, node *b) { return record(ADD, a, b, a->value + b->value); }
node *subtract(node *a, node *b) { return record(SUBTRACT, a, b, a->value - b->value); }
node *multiply(node *a, node *b) { return record(MULTIPLY, a, b, a->value * b->value); }
node *divide(node *a, node *b) { return record(DIVIDE, a, b, a->value / b->value); }
node *sine(node *a) { return record(SINE, a, NULL, sin(a->value)); }
node *exponential(node *a) { return record(EXPONENTIAL, a, NULL, exp(a->value)); }
node *relu(node *a) { return record(RELU, a, NULL, a->value > 0 ? a->value : 0); }

/* ---- Backward ---- */

/* g is the derivative of the loss by y. Each input of y gets g times y's slope in that input. An input may
 * have been used elsewhere too, so this adds to the gradient that it has. */
void apply_chain_rule(node *y) {
    node *a = y->a, *b = y->b;
    double g = y->gradient;
    switch (y->op) {
    case LEAF: break;
    case ADD: /* y = a + b has slope 1 in a, and 1 in b */
        a->gradient += g;
        b->gradient += g;
        break;

    /* Your turn: give each of these its own rule. */
    case SUBTRACT:    /* y = a - b */
    case MULTIPLY:    /* y = a b */
    case DIVIDE:      /* y = a / b */
    case SINE:        /* y = sin(a) */
    case EXPONENTIAL: /* y = exp(a) */
    case RELU: /* y = a if a > 0, and else 0 */ break;
    }
}

/* Leaves in each node the derivative of the loss by that node. */
void backward(node *loss) {
    loss->gradient = 1;
    /* Your turn: apply the chain rule to each node, from the loss down to tape[0]. Why in that order? */
}

int main(void) {
    node *x = leaf(2), *w = leaf(3), *b = leaf(-1);
    node *y = add(multiply(w, x), b);
    node *loss = multiply(y, y);
    backward(loss);
    printf("loss = %g, dloss/dw = %g, dloss/db = %g\n\n", loss->value, w->gradient, b->gradient);

    return check_against_tapeline() ? 0 : 1;
}
