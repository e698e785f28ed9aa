#include "nodes.h"

#include <math.h>
#include <string.h>

enum { LARGEST_WHOLE = 1000000000 };

node *new_node(program *p, node_kind kind, span text) {
    node *n = &p->nodes[p->node_count++];
    *n = (node){.kind = kind, .text = text};
    return n;
}

node *new_number(program *p, double value, span text) {
    node *n = new_node(p, NODE_LITERAL, text);
    n->numbers = &p->numbers[p->number_count++];
    n->numbers[0] = (number){value, text};
    n->count = 1;
    return n;
}

node *first_axis(program *p) {
    static const char zero[] = "0";
    return new_number(p, 0, (span){zero, zero + 1});
}

bool is_number(const node *n) { return n->kind == NODE_LITERAL && n->shape.rank == 0; }

static node *with_operands(program *p, node *n, int count, node *const *operands) {
    n->operands = memcpy(p->operands + p->operand_count, operands, (size_t)count * sizeof(node *));
    n->count = count;
    p->operand_count += count;
    return n;
}

/* Two numbers are the newest nodes, so the first takes the place of both. */
node *fold_numbers(program *p, char symbol, span text, node *left) {
    double a = left->numbers[0].value, b = left->numbers[1].value;
    left->numbers[0] = (number){symbol == '+'   ? a + b
                                : symbol == '-' ? a - b
                                : symbol == '*' ? a * b
                                                : a / b,
                                text};
    left->text = text;
    p->node_count--;
    p->number_count--;
    return left;
}

/* ---- Lists ---- */

static bool are_alike_literals(int count, node *const *items) {
    tpn_shape first = items[0]->shape;
    for (int i = 0; i < count; i++)
        if (items[i]->kind != NODE_LITERAL || items[i]->shape.rank != first.rank ||
            memcmp(items[i]->shape.dim, first.dim, sizeof first.dim) != 0)
            return false;
    return true;
}

/* The items are the newest nodes, and their numbers lie in a row. So the first item grows over the others. */
static node *join_literals(program *p, span text, int count, node *n) {
    if (n->shape.rank == TPN_MAX_RANK) return refuse(p, text, "a tensor has at most %d axes", TPN_MAX_RANK);
    memmove(n->shape.dim + 1, n->shape.dim, (size_t)n->shape.rank++ * sizeof *n->shape.dim);
    n->shape.dim[0] = count;
    n->count *= count;
    n->text = text;
    p->node_count -= count - 1;
    return n;
}

node *new_list(program *p, span text, int count, node *const *items) {
    if (are_alike_literals(count, items)) return join_literals(p, text, count, items[0]);
    for (int i = 0; i < count; i++)
        if (items[i]->kind == NODE_ALL) return refuse(p, text, "'all' stands only for an op's axes");
    node *parts = with_operands(p, new_node(p, NODE_PARTS, text), count, items);
    node *axis = first_axis(p), *stack = new_node(p, NODE_CALL, text);
    stack->op = find_op("stack", strlen("stack"));
    return with_operands(p, stack, 2, (node *[]){parts, axis});
}

/* ---- Calls ---- */

const char *parameter_text(const named_op *op, int index) {
    const char *text = op->parameters;
    while (index-- > 0)
        text = strchr(text, ',') + strlen(", ");
    return text;
}

static bool holds_whole_numbers(const node *n) {
    if (n->kind != NODE_LITERAL) return false;
    for (const number *x = n->numbers; x < n->numbers + n->count; x++)
        if (x->value != floor(x->value) || fabs(x->value) > LARGEST_WHOLE) return false;
    return true;
}

/* A list in brackets that became a stack. */
static bool is_list_of_tensors(const node *n) {
    return n->kind == NODE_CALL && !*n->name && n->operands[0]->kind == NODE_PARTS &&
           n->operands[0]->text.start == n->text.start;
}

/* What the parameter wants, or NULL if n is that. */
static const char *unmet_want(parameter_kind kind, const node *n) {
    bool is_short_list = holds_whole_numbers(n) && n->shape.rank <= 1 && n->count <= TPN_MAX_RANK;
    switch (kind) {
    case TAKES_TENSOR: return n->kind != NODE_ALL ? NULL : "a tensor";
    case TAKES_PARTS: return is_list_of_tensors(n) ? NULL : "a list of tensors, such as [a, b]";
    case TAKES_INDICES: return holds_whole_numbers(n) ? NULL : "whole numbers, written out";
    case TAKES_DOUBLE: return is_number(n) ? NULL : "a number, written out, as it gets no gradient";
    case TAKES_AXES: return is_short_list || n->kind == NODE_ALL ? NULL : "an axis, a list of axes, or all";
    case TAKES_SHAPE: return is_short_list ? NULL : "a list of sizes, such as [2, 3]";
    case TAKES_INT:
    case TAKES_LONG:
    case TAKES_BOOL: break;
    }
    return is_number(n) && holds_whole_numbers(n) ? NULL : "a whole number of up to nine digits, written out";
}

node *new_call(program *p, const named_op *op, span text, node *const *operands) {
    if (*p->message) return NULL;
    node *taken[MAX_PARAMETERS];
    for (int i = 0; i < parameter_count(op); i++) {
        const char *name = parameter_text(op, i),
                   *want = unmet_want((parameter_kind)op->kinds[i], operands[i]);
        if (want)
            return refuse(p, text, "%s: %.*s must be %s%s", op->name, (int)strcspn(name, ",="), name, want,
                          hint_for(op));
        taken[i] = operands[i];
        if (op->kinds[i] == TAKES_INDICES) taken[i]->kind = NODE_INDICES;
        if (op->kinds[i] == TAKES_PARTS) {
            taken[i] = operands[i]->operands[0];
            *operands[i] = (node){.kind = NODE_PARTS, .text = text}; /* so that nothing stacks them */
        }
    }
    node *n = new_node(p, NODE_CALL, text);
    n->op = op;
    return with_operands(p, n, parameter_count(op), taken);
}
