/* Programs of the op table's ops, for the tests that compare a step with its plan and with its exported C. */
#ifndef TAPELINE_TESTS_PLAN_PROGRAMS_H
#define TAPELINE_TESTS_PLAN_PROGRAMS_H

#include "tests/op_table.h"

enum { MAX_PROGRAM_INPUTS = 4, MAX_PROGRAM_OUTPUTS = 16 };

typedef struct {
    /* Sets out[0], out[1], .. from the inputs, in their context, and returns how many it set. It may write to
     * the inputs and draw random numbers, but must make the same calls each time. */
    int (*run)(const void *user, const tpn_tensor *in, tpn_tensor *out);
    const void *user;
    int input_count;
    tpn_tensor examples[MAX_PROGRAM_INPUTS]; /* the first inputs; later ones have their shapes and dtypes */
} program;

/* An op, with its first and second derivatives. */
program op_program(const op_case *op, tpn_dtype dtype, int64_t free_size);

/* Each number gives its own. They have what one op lacks: results with several uses or none, views of views,
 * changes of dtype, random draws, inner scopes, and writes to the inputs. */
program random_program(int number);

/* How many to try: the usual count, or that in the variable TPN_RANDOM_PROGRAMS. */
int random_program_count(int usual);

/* A program with inputs of its own. Outputs that it does not set are its inputs. */
typedef struct {
    const program *program;
    tpn_tensor in[MAX_PROGRAM_INPUTS], out[MAX_PROGRAM_OUTPUTS];
    int output_count;
} instance;

instance instance_in(tpn_context *context, const program *p);
void run_instance(void *user);

/* Where each round's inputs come from, in turn. The last hold zeros, NaN and infinities. */
enum { GIVEN, CARRIED_OVER, SCALED, SPECIAL, ROUNDS };
void feed(const instance *all, int count, int round);

#endif
