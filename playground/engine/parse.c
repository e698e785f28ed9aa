/* A parser by recursive descent. From loose to tight, the operators are the comparisons, + and -, then *, /
 * and @, then a sign, then ^, and then an index. Each function returns NULL after a mistake. */
#include "nodes.h"
#include "tokens.h"

#include <string.h>

typedef struct {
    program *p;
    token next;
    const char *taken_end; /* where the token before it ends */
    int nesting;
} parser;

static token take(parser *s) {
    token t = s->next;
    s->taken_end = t.text.end;
    s->next = token_at(t.text.end);
    return t;
}

static bool accept(parser *s, const char *symbol) {
    if (!is_text(s->next.text, symbol)) return false;
    take(s);
    return true;
}

static span since(const parser *s, const char *start) { return (span){start, s->taken_end}; }

static node *expected(parser *s, const char *what) {
    span found = s->next.text;
    if (s->next.kind == TOKEN_END) return refuse(s->p, found, "expected %s, but the line ends", what);
    int shown = span_length(found) < MAX_NAME ? span_length(found) : MAX_NAME;
    return refuse(s->p, found, "expected %s, but found '%.*s'", what, shown, found.start);
}

static node *call_named(parser *s, const char *op, const char *start, node *const *operands) {
    return new_call(s->p, find_op(op, strlen(op)), since(s, start), operands);
}

/* Whether a name and an = come next. */
static bool at_assignment(const parser *s) {
    return s->next.kind == TOKEN_NAME && is_text(token_at(s->next.text.end).text, "=");
}

/* ---- Expressions ---- */

/* NOLINTBEGIN(misc-no-recursion): MAX_NESTING bounds the depth */
static node *parse_binary(parser *s, int level);
static node *parse_expression(parser *s) { return parse_binary(s, 0); }

/* After a comma, a list may go on in the next line. */
static bool accept_comma(parser *s) {
    if (!accept(s, ",")) return false;
    const char *line_end = s->next.text.start + strcspn(s->next.text.start, "\n");
    if (s->next.kind == TOKEN_END && *line_end) s->next = token_at(line_end + 1);
    return true;
}

static node *parse_list(parser *s, const char *start) {
    node *items[MAX_ELEMENTS];
    int count = 0;
    do {
        if (count == MAX_ELEMENTS)
            return refuse(s->p, since(s, start), "this list is past the limit of %d elements", MAX_ELEMENTS);
        items[count] = parse_expression(s);
        if (!items[count++]) return NULL;
    } while (accept_comma(s) && !is_text(s->next.text, "]"));
    return accept(s, "]") ? new_list(s->p, since(s, start), count, items) : expected(s, "',' or ']'");
}

/* The parameter that the next argument is for, or the count of them if there is none such. */
static int next_parameter(parser *s, const named_op *op, int position) {
    if (!at_assignment(s)) return position;
    span name = take(s).text;
    take(s);
    int i = 0;
    for (; i < parameter_count(op); i++) {
        const char *text = parameter_text(op, i);
        if ((int)strcspn(text, ",=") == span_length(name) && !strncmp(text, name.start, strcspn(text, ",=")))
            break;
    }
    return i;
}

static node *parse_default(const parser *s, const named_op *op, int index) {
    const char *text = parameter_text(op, index);
    text += strcspn(text, ",=");
    return *text == '=' ? parse_expression(&(parser){.p = s->p, .next = token_at(text + 1)}) : NULL;
}

static node *parse_call(parser *s, span name) {
    size_t prefix =
        strncmp(name.start, "tpn_", strlen("tpn_")) == 0 ? strlen("tpn_") : 0; /* as messages have */
    const named_op *op = find_op(name.start + prefix, (size_t)span_length(name) - prefix);
    if (!op) return refuse(s->p, name, "there is no op called %.*s", span_length(name), name.start);
    node *operands[MAX_PARAMETERS] = {0};
    bool fits = true;
    for (int position = 0; fits && !accept(s, ")"); position++) {
        if (position > 0 && !accept(s, ",")) return expected(s, "',' or ')'");
        int i = next_parameter(s, op, position);
        fits = i < parameter_count(op) && !operands[i];
        if (fits) operands[i] = parse_expression(s);
        if (fits && !operands[i]) return NULL;
    }
    for (int i = 0; fits && i < parameter_count(op); i++) {
        if (!operands[i]) operands[i] = parse_default(s, op, i);
        fits = operands[i] != NULL;
    }
    if (!fits)
        return refuse(s->p, name, "%s: the arguments do not fit %s(%s)", op->name, op->name, op->parameters);
    return new_call(s->p, op, since(s, name.start), operands);
}

static node *parse_name(parser *s) {
    span name = take(s).text;
    int length = span_length(name);
    if (length > MAX_NAME) return refuse(s->p, name, "a name has at most %d characters", MAX_NAME);
    if (accept(s, "(")) return parse_call(s, name);
    node *n = find_definition(s->p, name.start, (size_t)length);
    if (n) return n;
    if (is_text(name, "all")) return new_node(s->p, NODE_ALL, name);
    const named_op *op = find_op(name.start, (size_t)length);
    if (op) return refuse(s->p, name, "%s is an op; call it as %s(%s)", op->name, op->name, op->parameters);
    return refuse(s->p, name, "%.*s is not defined; give it a value on an earlier line", length, name.start);
}

static node *parse_primary(parser *s) {
    const char *start = s->next.text.start;
    if (s->next.kind == TOKEN_NAME) return parse_name(s);
    if (s->next.kind == TOKEN_NUMBER) {
        token t = take(s);
        return new_number(s->p, t.value, t.text);
    }
    if (accept(s, "[")) return parse_list(s, start);
    if (!accept(s, "(")) return expected(s, "a number, a name or a list");
    node *n = parse_expression(s);
    if (!n || !accept(s, ")")) return expected(s, "')'");
    if (!*n->name) n->text = since(s, start); /* a constant's text is its name in formulas */
    n->is_infix = false;
    return n;
}

/* x[i][j] and x[i, j] both select along the first axis twice. */
static node *parse_indexed(parser *s) {
    const char *start = s->next.text.start;
    node *n = parse_primary(s);
    while (n && accept(s, "[")) {
        do {
            node *axis = first_axis(s->p), *index = parse_expression(s);
            n = call_named(s, "select", start, (node *[]){n, axis, index});
        } while (n && accept(s, ","));
        if (!n || !accept(s, "]")) return expected(s, "']'");
        n->text = since(s, start);
    }
    return n;
}

static node *negate(parser *s, const char *start, node *n) {
    if (!n || !is_number(n)) return call_named(s, "neg", start, &n);
    n->text = since(s, start);
    n->numbers[0] = (number){-n->numbers[0].value, n->text};
    return n;
}

/* Every way down to a deeper expression passes here. */
static node *parse_signed(parser *s) {
    const char *start = s->next.text.start;
    if (s->nesting > MAX_NESTING)
        return refuse(s->p, s->next.text, "this is nested past the limit of %d levels", MAX_NESTING);
    s->nesting++;
    node *n = NULL;
    if (accept(s, "-")) {
        n = negate(s, start, parse_signed(s));
    } else if (accept(s, "+")) {
        n = parse_signed(s);
    } else {
        n = parse_indexed(s);
        if (n && (accept(s, "^") || accept(s, "**"))) {
            node *exponent = parse_signed(s);
            n = call_named(s, "pow", start, (node *[]){n, exponent});
        }
    }
    s->nesting--;
    return n;
}

/* Takes an operator of that level, and returns its op; or NULL. */
static const char *take_operator(parser *s, int level) {
    static const struct {
        int level;
        const char *symbol, *op;
    } operators[] = {{0, "<", "lt"},  {0, "<=", "le"}, {0, ">", "gt"},    {0, ">=", "ge"},
                     {0, "==", "eq"}, {0, "!=", "ne"}, {1, "+", "add"},   {1, "-", "sub"},
                     {2, "*", "mul"}, {2, "/", "div"}, {2, "@", "matmul"}};
    for (size_t i = 0; i < sizeof operators / sizeof *operators; i++)
        if (operators[i].level == level && accept(s, operators[i].symbol)) return operators[i].op;
    return NULL;
}

static node *parse_binary(parser *s, int level) {
    enum { LEVELS = 3 };
    if (level == LEVELS) return parse_signed(s);
    const char *start = s->next.text.start;
    node *left = parse_binary(s, level + 1);
    char symbol = *s->next.text.start;
    for (const char *op; left && (op = take_operator(s, level)); symbol = *s->next.text.start) {
        node *right = parse_binary(s, level + 1);
        bool folds = right && is_number(left) && is_number(right) && strchr("+-*/", symbol);
        left = folds ? fold_numbers(s->p, symbol, since(s, start), left)
                     : call_named(s, op, start, (node *[]){left, right});
        if (left) left->is_infix = true;
    }
    return left;
}
/* NOLINTEND(misc-no-recursion) */

/* ---- Lines ---- */

static int tensor_count(const program *p) {
    int count = 0;
    for (const node *n = p->nodes; n < p->nodes + p->node_count; n++)
        count += n->kind == NODE_INPUT || n->kind == NODE_CALL || n->shape.rank > 0;
    return count;
}

static void define(program *p, span name, node *value) {
    definition *d = &p->definitions[p->definition_count++];
    snprintf(d->name, sizeof d->name, "%.*s", span_length(name), name.start);
    d->value = value;
    if (!*value->name) memcpy(value->name, d->name, sizeof d->name);
}

/* Takes `name =`, and returns the name; or an empty span. */
static span parse_target(parser *s) {
    if (!at_assignment(s)) return (span){s->next.text.start, s->next.text.start};
    span name = take(s).text;
    take(s);
    int length = span_length(name);
    if (length > MAX_NAME) refuse(s->p, name, "a name has at most %d characters", MAX_NAME);
    if (is_text(name, "all")) refuse(s->p, name, "'all' stands only for an op's axes");
    if (find_definition(s->p, name.start, (size_t)length))
        refuse(s->p, name, "%.*s is defined already; choose a new name", length, name.start);
    return name;
}

static node *parse_line(parser *s) {
    program *p = s->p;
    span name = parse_target(s);
    node *value = parse_expression(s);
    if (!value || s->next.kind != TOKEN_END) expected(s, "an operator, or the end of the line");
    if (*p->message) return NULL;
    if (value->kind == NODE_ALL) return refuse(p, value->text, "'all' stands only for an op's axes");
    bool is_named = span_length(name) > 0, is_input = is_named && value->kind == NODE_LITERAL;
    if (is_input) value->kind = NODE_INPUT;
    if (is_named && *value->name)
        value = call_named(s, "clone", name.start, &value); /* to bear the new name */
    if (tensor_count(p) > MAX_TENSORS)
        return refuse(p, since(s, name.start), "the program is past the limit of %d tensors", MAX_TENSORS);
    if (is_input) p->inputs[p->input_count++] = value;
    if (is_named) define(p, name, value);
    return value;
}

static void check_length(program *p) {
    const char *c = p->source;
    for (int count = 0; *c && count < MAX_CHARACTERS; count++)
        c = next_character(c);
    if (*c) refuse(p, (span){c, c}, "the program is past the limit of %d characters", MAX_CHARACTERS);
}

/* An output that its line does not name is y, or else the like. */
static void name_output(program *p) {
    char name[MAX_NAME + 1] = "y";
    if (find_definition(p, name, 1)) free_name(p, "y", &(int){1}, name);
    define(p, (span){name, name + strlen(name)}, p->output);
}

bool parse_program(program *p, const char *source) {
    p->source = source;
    p->node_count = p->number_count = p->operand_count = p->definition_count = p->input_count = 0;
    p->output = NULL;
    *p->message = '\0';
    check_length(p);
    for (const char *line = source; *line && !*p->message;) {
        parser s = {.p = p, .next = token_at(line)};
        if (s.next.kind != TOKEN_END) p->output = parse_line(&s);
        line = s.next.text.start + strcspn(s.next.text.start, "\n");
        line += *line == '\n';
    }
    if (!p->output) refuse(p, (span){source, source}, "write a line such as x = 2, and then y = x * x");
    if (*p->message) return false;
    if (!*p->output->name) name_output(p);
    return true;
}
