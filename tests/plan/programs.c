#include "tests/plan/programs.h"

/* ---- One op ---- */

static int op_and_derivatives(const void *user, const tpn_tensor *in, tpn_tensor *out) {
    const op_case *op = user;
    tpn_tensor x[MAX_OPERANDS] = {{0}};
    for (int i = 0; i < op->inputs; i++)
        x[i] = tpn_variable(in[i]);
    int count = 0;
    out[count++] = apply_op(op, in); /* off the tape, where some ops take a shorter way */
    tpn_tensor y = out[count++] = apply_op(op, x), loss = tpn_sum(tpn_sin(y), TPN_ALL);
    tpn_backward(loss);
    for (int i = 0; i < op->inputs; i++) {
        out[count++] = tpn_grad(x[i]);
        out[count++] = tpn_derivative(tpn_sin(tpn_derivative(loss, x[i])), x[i]);
    }
    return count;
}

program op_program(const op_case *op, tpn_dtype dtype, int64_t free_size) {
    program p = {op_and_derivatives, op, .input_count = op->inputs};
    draw_inputs(op, dtype, free_size, p.examples);
    return p;
}

/* ---- Random programs ---- */

enum { MAX_STATEMENTS = 24, INPUTS = 3, KEPT_VALUES = 3 };

typedef enum { PLAIN, IN_ANOTHER_DTYPE, WITH_NOISE, IN_AN_INNER_SCOPE, VARIANTS } variant;

/* Makes a value from earlier ones. The first values are the inputs. */
typedef struct {
    const op_case *op;
    int operands[MAX_OPERANDS];
    int64_t free_size;
    variant variant;
    tpn_dtype other_dtype;
} statement;

typedef struct {
    int count;
    statement statements[MAX_STATEMENTS];
    int kept[KEPT_VALUES]; /* the values that are outputs, and that the loss is made of */
    bool is_second_order;  /* the loss takes in its own gradient */
} source;

/* Any value as an operand of this shape: itself where it fits, and else its elements, repeated or cut
 * short. */
static tpn_tensor fitted(tpn_tensor value, tpn_shape shape) {
    int64_t has = tpn_numel(value), needs = numel_of(shape);
    tpn_tensor flat = tpn_reshape(value, TPN_SHAPE(has));
    if (has < needs) flat = tpn_reshape(tpn_expand(flat, TPN_SHAPE(needs / has + 1, has)), TPN_SHAPE(-1));
    return tpn_reshape(has == needs ? value : tpn_slice(flat, 0, -needs, TPN_END, 1), shape);
}

static tpn_tensor operand_for(const statement *s, int which, const tpn_tensor *values) {
    tpn_shape shape = s->op->shape[which];
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] == FREE && !s->op->fixed_sizes) shape.dim[axis] = s->free_size;
    tpn_tensor x = fitted(values[s->operands[which]], shape);
    if (s->variant == WITH_NOISE) x = tpn_add(x, tpn_rand(x.ctx, tpn_dtype_of(x), shape));
    if (s->op->positive) x = tpn_add_scalar(tpn_abs(x), 0.25);
    return s->variant == IN_ANOTHER_DTYPE ? tpn_cast(x, s->other_dtype) : x;
}

/* Half of the statements clamp their value, or most programs would end in NaN. */
static tpn_tensor run_statement(const statement *s, const tpn_tensor *values) {
    tpn_tensor x[MAX_OPERANDS] = {{0}};
    tpn_scope inner = s->variant == IN_AN_INNER_SCOPE ? tpn_begin_inference(values->ctx) : (tpn_scope){0};
    for (int i = 0; i < s->op->inputs; i++)
        x[i] = operand_for(s, i, values);
    tpn_tensor y = tpn_cast(apply_op(s->op, x), tpn_dtype_of(values[0]));
    if (s->free_size % 2) y = tpn_clamp(y, -3, 3);
    if (s->variant == IN_AN_INNER_SCOPE) tpn_end_detach(inner, 1, &y);
    return y;
}

static int run_source(const void *user, const tpn_tensor *in, tpn_tensor *out) {
    const source *code = user;
    tpn_tensor values[INPUTS + MAX_STATEMENTS];
    for (int i = 0; i < INPUTS; i++)
        values[i] = tpn_variable(in[i]);
    for (int i = 0; i < code->count; i++)
        values[INPUTS + i] = run_statement(&code->statements[i], values);

    int count = 0;
    tpn_tensor loss = tpn_mean(tpn_sin(values[0]), TPN_ALL);
    for (int i = 0; i < KEPT_VALUES; i++) {
        out[count++] = values[code->kept[i]];
        loss = tpn_add(loss, tpn_mean(tpn_sin(values[code->kept[i]]), TPN_ALL));
    }
    if (code->is_second_order)
        loss = tpn_add(loss, tpn_mean(tpn_sin(tpn_derivative(loss, values[0])), TPN_ALL));
    tpn_backward(loss);
    for (int i = 0; i < INPUTS; i++)
        out[count++] = tpn_grad(values[i]);
    /* A step of descent, which must wait for all that reads the input, and which the next run sees. */
    tpn_copy(in[0], tpn_sub(in[0], tpn_mul_scalar(tpn_grad(values[0]), 0.5)));
    return count;
}

/* Mostly one of the latest values, so that programs are deep. */
static int earlier_value(int values) { return values - 1 - random_below(random_below(3) ? INPUTS : values); }

static source random_source(void) {
    source code = {.count = 4 + random_below(MAX_STATEMENTS - 3)};
    code.is_second_order = code.count < 10 && random_below(2);
    for (int i = 0; i < code.count; i++) {
        statement *s = &code.statements[i];
        s->op = &op_table[random_below(op_count)];
        for (int k = 0; k < s->op->inputs; k++)
            s->operands[k] = earlier_value(INPUTS + i);
        s->free_size = FREE + random_below(random_below(8) ? 3 : 400);
        s->variant = random_below(2) ? PLAIN : (variant)random_below(VARIANTS);
        s->other_dtype = (tpn_dtype)random_below(FLOAT_DTYPES);
    }
    for (int i = 0; i < KEPT_VALUES; i++)
        code.kept[i] = earlier_value(INPUTS + code.count);
    return code;
}

program random_program(int number) {
    restart_random((uint64_t)number);
    source *code = scratch(1, sizeof *code);
    *code = random_source();
    tpn_dtype dtype = number % 2 ? TPN_F32 : (tpn_dtype)(number / 2 % FLOAT_DTYPES);
    program p = {run_source, code, .input_count = INPUTS};
    for (int i = 0; i < INPUTS; i++)
        p.examples[i] = random_tensor(dtype, TPN_SHAPE(3, FREE + i), -2, 2);
    return p;
}

int random_program_count(int usual) {
    const char *wanted = getenv("TPN_RANDOM_PROGRAMS");
    return wanted ? (int)strtol(wanted, NULL, 10) : usual;
}

/* ---- Running one ---- */

instance instance_in(tpn_context *context, const program *p) {
    instance made = {.program = p};
    for (int i = 0; i < p->input_count; i++)
        made.in[i] = tpn_to(context, p->examples[i]);
    return made;
}

void run_instance(void *user) {
    instance *it = user;
    it->output_count = it->program->run(it->program->user, it->in, it->out);
    for (int i = it->output_count; i < MAX_PROGRAM_OUTPUTS; i++)
        it->out[i] = it->in[i % it->program->input_count];
}

void feed(const instance *all, int count, int round) {
    for (int i = 0; i < all->program->input_count && round > CARRIED_OVER; i++) {
        tpn_tensor x = all->program->examples[i];
        x = round == SCALED ? tpn_mul_scalar(x, 0.625) : special_tensor(tpn_dtype_of(x), tpn_shape_of(x));
        for (const instance *it = all; it < all + count; it++)
            tpn_copy(it->in[i], tpn_to(it->in[i].ctx, x));
    }
}
