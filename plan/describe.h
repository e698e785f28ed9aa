/* A plan's instructions in words, for tpn_print_plan and for the comments of exported C. */
#ifndef TAPELINE_PLAN_DESCRIBE_H
#define TAPELINE_PLAN_DESCRIBE_H

#include "plan/plan.h"

const char *tpn_command_name(const command *c);

typedef struct {
    char text[40];
} number_text;

/* A number as C writes one, which reads back as the same value of that dtype, whatever the locale. */
number_text tpn_number_text(double x, tpn_dtype dtype);

/* What a buffer without a name is called by, before its id. */
static inline char letter_for(const buffer *b) {
    return (char)(b->storage == STORAGE_EXTERNAL ? 'x' : b->storage == STORAGE_CONSTANT ? 'c' : 't');
}

/* As "hidden.weight.gradient", or as "t7" if it has no name. */
void tpn_write_buffer_name(FILE *out, const buffer *b);

/* As "t7[32,64] = tanh(t6)". The instruction is not a fused one. */
void tpn_describe(FILE *out, const instruction *i);

#endif
