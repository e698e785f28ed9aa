/* The check of lesson 0. It tries each rule without the walk, and the walk with only sums, so that a mistake
 * shows where it was made. */
#include "tape.h"

#include <math.h>
#include <tapeline.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* An op by hand and in Tapeline. It has either one input or two. */
typedef struct {
    const char *name;
    node *(*unary)(node *);
    tpn_tensor (*tapeline_unary)(tpn_tensor);
    node *(*binary)(node *, node *);
    tpn_tensor (*tapeline_binary)(tpn_tensor, tpn_tensor);
} op_pair;

static const op_pair pairs[] = {
    {"add", .binary = add, .tapeline_binary = tpn_add},
    {"subtract", .binary = subtract, .tapeline_binary = tpn_sub},
    {"multiply", .binary = multiply, .tapeline_binary = tpn_mul},
    {"divide", .binary = divide, .tapeline_binary = tpn_div},
    {"sine", .unary = sine, .tapeline_unary = tpn_sin},
    {"exponential", .unary = exponential, .tapeline_unary = tpn_exp},
    {"relu", .unary = relu, .tapeline_unary = tpn_relu},
};

static bool agree(double a, double b) { return fabs(a - b) <= 1e-9 * (1 + fabs(b)); }

static tpn_tensor variable(tpn_context *ctx, double value) {
    return tpn_variable(tpn_scalar(ctx, TPN_F64, value));
}

/* ---- One op's rule ---- */

typedef struct {
    double x[2], g;
    double before; /* the gradient that each input has already */
} trial;

/* The first of these that fails points to the mistake. */
static const struct {
    trial trial;
    const char *advice;
} trials[] = {
    {{{2, 5}, 1, 0}, "check the slope"},
    {{{-0.75, 1.5}, 1, 0}, "check the slope"},
    {{{0, -3}, 1, 0}, "check the slope at 0"},
    {{{2, 5}, 3, 0}, "multiply the slope by g"},
    {{{2, 5}, -3, 0}, "multiply the slope by g, whatever its sign"},
    {{{2, 5}, 3, 10}, "it had 10 already, so add with +="},
    {{{-2, 5}, 3, 10}, "it had 10 already, so add with +="},
};

static void gradients_by_hand(const op_pair *pair, trial t, double *gradients) {
    clear_tape();
    node *a = leaf(t.x[0]), *b = leaf(t.x[1]), *y = pair->unary ? pair->unary(a) : pair->binary(a, b);
    a->gradient = b->gradient = t.before;
    y->gradient = t.g;
    apply_chain_rule(y);
    gradients[0] = a->gradient;
    gradients[1] = b->gradient;
}

static void gradients_by_tapeline(tpn_context *ctx, const op_pair *pair, trial t, double *gradients) {
    tpn_tensor a = variable(ctx, t.x[0]), b = variable(ctx, t.x[1]);
    tpn_backward(tpn_mul_scalar(pair->unary ? pair->tapeline_unary(a) : pair->tapeline_binary(a, b), t.g));
    gradients[0] = t.before + tpn_item(tpn_grad(a));
    gradients[1] = t.before + tpn_item(tpn_grad(b));
}

static bool check_rule(tpn_context *ctx, const op_pair *pair) {
    printf("%-12s ", pair->name);
    for (int i = 0; i < COUNT(trials); i++) {
        trial t = trials[i].trial;
        double yours[2], right[2];
        gradients_by_hand(pair, t, yours);
        gradients_by_tapeline(ctx, pair, t, right);
        int input = agree(yours[0], right[0]); /* the first that may be wrong */
        if (agree(yours[input], right[input])) continue;
        printf("WRONG at a = %g, ", t.x[0]);
        if (pair->binary) printf("b = %g, ", t.x[1]);
        printf("g = %g: %c has %g, where Tapeline has %g; %s\n", t.g, "ab"[input], yours[input], right[input],
               trials[i].advice);
        return false;
    }
    puts("right");
    return true;
}

/* ---- The walk ---- */

/* `twice` is used twice, so the order matters. The loss is not the last node on the tape. */
static bool check_walk(tpn_context *ctx) {
    clear_tape();
    node *x = leaf(1), *twice = add(x, x), *thrice = add(twice, x), *loss = add(twice, thrice);
    add(loss, x);
    backward(loss);

    tpn_tensor tx = variable(ctx, 1), t_twice = tpn_add(tx, tx);
    tpn_backward(tpn_add(t_twice, tpn_add(t_twice, tx)));
    double right = tpn_item(tpn_grad(tx));

    printf("%-12s ", "the walk");
    if (agree(x->gradient, right))
        puts("right");
    else
        printf("WRONG for a sum of sums: x has %g, where Tapeline has %g; visit each node once, the last "
               "first\n",
               x->gradient, right);
    return agree(x->gradient, right);
}

bool check_against_tapeline(void) {
    tpn_context *ctx = tpn_open(NULL);
    int wrong = 0;
    for (int i = 0; i < COUNT(pairs); i++)
        wrong += !check_rule(ctx, &pairs[i]);
    wrong += !check_walk(ctx);
    if (tpn_error(ctx) != TPN_OK) fprintf(stderr, "error: %s\n", tpn_error_message(ctx));
    tpn_close(ctx);

    if (wrong) printf("\n%d to go. Edit examples/tutorial/0_by_hand.c, and run it again.\n", wrong);
    if (!wrong) puts("\nAll agree with Tapeline. You have written automatic differentiation.");
    return wrong == 0;
}
