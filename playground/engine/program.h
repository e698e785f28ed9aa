/* A student's program, parsed. docs/playground.md describes the language. */
#ifndef PLAYGROUND_PROGRAM_H
#define PLAYGROUND_PROGRAM_H

#include "ops.h"

/* The limits that the page states. */
enum {
    MAX_CHARACTERS = 2000,
    MAX_NESTING = 20,
    MAX_TENSORS = 100,  /* inputs, lists and results of ops */
    MAX_ELEMENTS = 100, /* of one tensor */
    MAX_NAME = 32
};

/* No program within those limits has more nodes, numbers or operands than this. */
enum { POOL_SIZE = 2 * MAX_CHARACTERS };

/* A piece of the source. */
typedef struct {
    const char *start, *end;
} span;

static inline int span_length(span s) { return (int)(s.end - s.start); }

typedef struct {
    double value;
    span text;
} number;

typedef enum {
    NODE_LITERAL, /* numbers that are written out */
    NODE_INPUT,   /* a literal that a line names, which makes it a leaf */
    NODE_INDICES, /* a literal that an op takes as whole numbers */
    NODE_CALL,
    NODE_PARTS, /* a list whose items are the parts of a concat or a stack */
    NODE_ALL    /* the word for all axes */
} node_kind;

typedef struct node {
    node_kind kind;
    span text;
    char name[MAX_NAME + 1]; /* empty unless a line gives it one */

    bool is_infix; /* its text needs parentheses inside a formula */

    tpn_shape shape; /* of a literal */
    number *numbers; /* row-major */
    int count;       /* of those, or of the operands */

    const named_op *op;
    struct node **operands;
} node;

typedef struct {
    char name[MAX_NAME + 1];
    node *value;
} definition;

typedef struct {
    const char *source;
    node nodes[POOL_SIZE]; /* operands come before what uses them */
    number numbers[POOL_SIZE];
    node *operands[POOL_SIZE];
    definition definitions[POOL_SIZE];
    node *inputs[MAX_TENSORS];
    int node_count, number_count, operand_count, definition_count, input_count;
    node *output; /* it has a name */

    /* The first mistake. The message is empty if there is none. */
    char message[512];
    span mistake;
} program;

/* Returns whether the source has no mistake. It must outlive the program. */
bool parse_program(program *p, const char *source);

/* Notes a mistake, unless there is one already. Returns NULL. */
#ifdef __GNUC__
__attribute__((format(printf, 3, 4)))
#endif
node *
refuse(program *p, span where, const char *format, ...);

/* What a name stands for, or NULL. */
node *find_definition(const program *p, const char *name, size_t length);

/* The first of prefix0, prefix1, .. from *counter on that no line defines. Moves the counter past it. */
void free_name(const program *p, const char *prefix, int *counter, char name[MAX_NAME + 1]);

#endif
