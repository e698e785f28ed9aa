/* The tape as a table, an array, a picture and a trace. */
#include "tests/op_table.h"
#include "tests/printed.h"

#include <locale.h>

static const tpn_tape_options with_gradients = {.gradients = true};

static tpn_status full_table(tpn_tensor root, FILE *out) {
    return tpn_print_tape(root, out, &with_gradients);
}

static char *trace_of_sum(tpn_tensor y) { return printed(tpn_trace_backward, tpn_sum(y, TPN_ALL)); }

TEST(the_table_has_what_the_root_came_from) {
    tpn_tensor c = tpn_name(F32(0.1, -2), "größe"),
               x = leaf("x", TENSOR(TPN_F32, TPN_SHAPE(2, 2), 1, 2, 3, 4));
    tpn_exp(x);
    tpn_tensor y = tpn_sum(tpn_mul_scalar(tpn_mul(x, c), 3), TPN_ALL);
    expect_string(printed(full_table, y),
                  "name   op                 shape  value               gradient\n"
                  "größe  constant           [2]    [0.1 -2]\n"
                  "x      leaf               [2,2]  [1 2; 3 4]          [0.3 -6; 0.3 -6]\n"
                  "t0     mul(x, größe)      [2,2]  [0.1 -4; 0.3 -8]    [3 3; 3 3]\n"
                  "t1     mul_scalar(t0, 3)  [2,2]  [0.3 -12; 0.9 -24]  [1 1; 1 1]\n"
                  "t2     sum(t1)            []     -34.8               1\n");
    expect_values(tpn_grad(x), 0, 0, 0, 0);
    expect_lacks(printed(table, y), "gradient");
}

TEST(values_are_short_in_any_locale) {
    if (!setlocale(LC_NUMERIC, "de_DE.UTF-8")) setlocale(LC_NUMERIC, "fr_FR.UTF-8");
    char *text = printed(table, F64(1.0 / 3, 1e-5, 123456, 1234567, 100, 0.00012, NaN, -INF, 9));
    setlocale(LC_NUMERIC, "C");
    expect_holds(text, "[0.333333 1e-5 123456 1.23457e6 100 0.00012 NaN -inf ...]\n");
    expect_holds(printed(table, VECTOR(TPN_F16, 0.1)), "[0.1]\n");
    expect_holds(printed(table, tpn_add_scalar(I64(0x1p60), 1)), "[1152921504606846977]\n");
    expect_holds(printed(table, arranged(counting(TPN_F32, TPN_SHAPE(2, 2)), REVERSED)), "[0 1; 2 3]\n");
    expect_holds(printed(table, tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 0))), "[2,0]  []\n");
}

TEST(the_array_has_the_same_facts) {
    tpn_tensor w = tpn_param(tpn_params_new(ctx), "w", F32(0, 2));
    tpn_tensor y = tpn_mul(tpn_mul_scalar(tpn_abs(w), 5), F32(1, 10));
    tpn_tape tape = tpn_tape_of(y, &with_gradients);
    expect(tape.count == 6);
    const tpn_tape_entry *root = &tape.entries[tape.count - 1], *scaled = &tape.entries[root->inputs[0]];
    const tpn_tape_entry *size = &tape.entries[scaled->inputs[0]], *five = &tape.entries[scaled->inputs[1]];
    expect(root->kind == TPN_TAPE_OP && root->input_count == 2 && !root->kink);
    expect(tape.entries[root->inputs[1]].kind == TPN_TAPE_CONSTANT &&
           !tape.entries[root->inputs[1]].gradient.ctx);
    expect(five->kind == TPN_TAPE_NUMBER && tpn_item(five->value) == 5);
    expect_string(size->op, "abs");
    expect_string(size->kink, "abs has slope 0 at 0");
    expect_values(size->gradient, 5, 50);
    expect(size->inputs[0] == 0 && tape.entries[0].kind == TPN_TAPE_LEAF);
    expect_string(tape.entries[0].name, "w");
    expect_values(tape.entries[0].gradient, 0, 50);
    expect(tpn_tape_of(w, NULL).count == 1 && !tpn_tape_of(w, NULL).entries[0].gradient.ctx);
}

TEST(an_op_shows_once_as_it_was_called) {
    tpn_tensor x = leaf("x", counting(TPN_F32, TPN_SHAPE(2, 3))), v = leaf("v", F32(1, 2, 3));
    tpn_tensor labels = tpn_name(I64(0, 1), "labels");
    struct {
        tpn_tensor y;
        const char *shown;
    } cases[] = {
        {tpn_cast(x, TPN_F64), "cast(x)"},
        {tpn_transpose(x, 0, 1), "transpose(x)"},
        {tpn_select(x, 0, 1), "select(x)"},
        {tpn_add_scalar(x, 2), "add_scalar(x, 2)"},
        {tpn_matmul(x, v), "matmul(x, v)"},
        {tpn_layer_norm(x, TPN_NONE, v, 1e-5), "layer_norm(x, v)"},
        {tpn_max_indexed(x, 1).values, "max_indexed(x)"},
        {tpn_cross_entropy(x, labels), "cross_entropy(x, labels)"},
        {tpn_max_pool1d(x, 2, NULL), "max_pool1d(x)"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        char *text = printed(table, cases[i].y);
        expect_holds(text, cases[i].shown);
        expect_lacks(text, "t1");
    }
}

/* Watching changes no bit, and every step has its formula. */
TEST(every_op_can_be_traced_and_drawn) {
    reopen((tpn_config){.trap_nan = true, .trap_inf = true});
    for (const op_case *op = op_table; op < op_table + op_count; op++) {
        note("%s", op->name);
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor x[MAX_OPERANDS], grads[MAX_OPERANDS];
        draw_inputs(op, TPN_F32, FREE, x);
        for (int i = 0; i < op->inputs; i++)
            x[i] = tpn_variable(x[i]);
        tpn_tensor loss = tpn_sum(tpn_sin(apply_op(op, x)), TPN_ALL);
        tpn_vjp(loss, TPN_NONE, op->inputs, x, grads);
        char *text = printed(tpn_trace_backward, loss);
        for (int i = 0; i < op->inputs; i++)
            expect_equal(tpn_grad(x[i]), grads[i]);
        expect_lacks(text, "$");
        for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n"))
            expect_that(!strstr(line, " gets ") || strstr(line, ", which is "), "has no formula: %s", line);
        tpn_tensor slope = tpn_derivative(loss, x[0]);
        if (tpn_is_tracked(slope)) expect_holds(trace_of_sum(slope), " gets ");
        expect_holds(printed(tpn_write_dot, slope), "}\n");
        tpn_end(scope);
    }
}

TEST(a_trace_gives_each_step) {
    tpn_tensor a = leaf("a", F32(1, 2)), b = leaf("b", tpn_scalar(ctx, TPN_F32, 4));
    expect_string(trace_of_sum(tpn_name(tpn_div(a, b), "q")),
                  "t0 = sum(q), with g = 1\n"
                  "    q gets [1 1], which is g, in every element\n"
                  "q = div(a, b), with g = [1 1]\n"
                  "    a gets [0.25 0.25], which is g / b\n"
                  "    b gets -0.1875, which is -g * q / b, summed to shape []\n");
    expect_values(tpn_grad(b), -0.1875);
}

TEST(a_composite_op_is_one_step) {
    tpn_tensor x = leaf("x", F32(0, 0)), t = tpn_name(F32(1, 0), "t");
    expect_string(printed(tpn_trace_backward, tpn_bce_with_logits(x, t)),
                  "t0 = bce_with_logits(x, t), with g = 1\n"
                  "    x gets [-0.25 0.25], which is g * (sigmoid(x) - t) / n\n");
}

TEST(a_trace_notes_where_a_rule_decided) {
    tpn_tensor x = leaf("x", F32(3, 0, 3)), smooth = leaf("s", F32(1, 2, 4));
    expect_holds(trace_of_sum(tpn_max(x, TPN_ALL)), "edge rule at [0] and 1 more: a tie shares the gradient");
    expect_holds(trace_of_sum(tpn_max_indexed(x, 0).values), "the first of a tie");
    expect_holds(trace_of_sum(tpn_norm(x, INF, TPN_ALL)), "edge rule at [0] and 1 more");
    expect_holds(trace_of_sum(tpn_norm(x, 1, TPN_ALL)), "edge rule at [1]:");
    expect_holds(trace_of_sum(tpn_sqrt(x)), "edge rule at [1]: the infinite slope at 0 counts as 0");
    expect_holds(trace_of_sum(tpn_pow_scalar(x, 0.5)), "edge rule at [1]:");
    expect_holds(trace_of_sum(tpn_clamp(tpn_cast(x, TPN_F16), 0, 1)),
                 "edge rule at [1]: a bound has slope 1/2");
    expect_holds(trace_of_sum(tpn_mul(tpn_log(x), F32(1, 0, 1))), "zero is strong");
    expect_holds(trace_of_sum(tpn_mul(tpn_relu(tpn_neg(smooth)), F32(INF))), "zero is strong");
    expect_lacks(trace_of_sum(tpn_log(x)), "edge rule");
    expect_lacks(trace_of_sum(tpn_norm(x, 2, TPN_ALL)), "edge rule");
    expect_lacks(trace_of_sum(tpn_max(tpn_sqrt(tpn_abs(smooth)), TPN_ALL)), "edge rule");
}

TEST(a_trace_notes_the_rules_at_nan_infinity_and_absent_terms) {
    tpn_tensor plain = leaf("s", F32(1, 2, 4)), x = leaf("x", F32(NAN, 2, 4)), v = leaf("v", F32(-INF, 2, 4));
    expect_holds(trace_of_sum(tpn_relu(x)), "edge rule: a NaN wins");
    expect_holds(trace_of_sum(tpn_max(x, TPN_ALL)), "edge rule: a NaN wins");
    expect_holds(trace_of_sum(tpn_minimum(plain, x)), "edge rule: a NaN wins");
    expect_holds(trace_of_sum(tpn_renorm(tpn_unsqueeze(v, 0), 2, 0, 1)),
                 "edge rule: infinity stands for a limit");
    expect_holds(trace_of_sum(tpn_softmax(v, 0)), "edge rule: a logit of -inf is absent");
    expect_holds(trace_of_sum(tpn_lerp_scalar(plain, v, 0)), "edge rule: an end whose weight is 0 is absent");
    expect_holds(trace_of_sum(tpn_so3_exp(leaf("w", F32(0, 0, 0)))), "removable");
    expect_lacks(trace_of_sum(tpn_so3_exp(tpn_lerp_scalar(plain, tpn_softmax(plain, 0), 0.5))), "edge rule");
    expect_holds(trace_of_sum(tpn_norm(plain, 2, TPN_ALL)), "which is g * s / t0");
    expect_holds(trace_of_sum(tpn_norm(plain, INF, TPN_ALL)), "shared among the elements of size t0");
}

TEST(the_steps_of_a_pass_come_as_an_array) {
    tpn_tensor x = leaf("x", F32(0, 2)), mask = tpn_name(F32(0, 3), "mask");
    tpn_tensor logs = tpn_name(tpn_log(x), "logs");
    tpn_trace trace = tpn_backward_steps(tpn_sum(tpn_mul(mask, logs), TPN_ALL));
    expect(trace.count == 3 && trace.tape.count == 5 && trace.steps[0].entry == 4);
    const tpn_trace_step *product = &trace.steps[1], *logarithm = &trace.steps[2];
    expect_string(trace.tape.entries[product->entry].op, "mul");
    expect(!product->terms[0].gradient.ctx && product->rule_count == 0);
    expect_values(product->g, 1, 1);
    expect_values(product->terms[1].gradient, 0, 3);
    expect_string(product->terms[1].formula, "g * mask");
    expect_values(logarithm->terms[0].gradient, 0, 1.5);
    expect(logarithm->rule_count == 1);
    expect_holds(logarithm->rules[0], "zero is strong");
    expect_values(tpn_grad(x), 0, 1.5);

    trace = tpn_backward_steps(leaf("alone", F32(1)));
    expect(trace.count == 0 && trace.tape.count == 1);
    expect(tpn_backward_steps(x).tape.count == 0);
    expect_error(TPN_ERROR_SHAPE, "backward_steps: the loss is [2]");
    expect(tpn_backward_steps(TPN_NONE).count == 0);
}

static tpn_tensor sum_of_terms(const tpn_trace *trace, tpn_tensor x) {
    tpn_tensor sum = tpn_zeros(ctx, tpn_dtype_of(x), tpn_shape_of(x));
    for (const tpn_trace_step *s = trace->steps; s < trace->steps + trace->count; s++) {
        const tpn_tape_entry *e = &trace->tape.entries[s->entry];
        for (int i = 0; i < e->input_count; i++)
            if (s->terms[i].gradient.ctx && trace->tape.entries[e->inputs[i]].value.slot == x.slot)
                sum = tpn_add(sum, s->terms[i].gradient);
    }
    return sum;
}

TEST_EACH(every_op_has_steps_that_change_no_bit, FLOAT_DTYPES) {
    for (const op_case *op = op_table; op < op_table + op_count; op++) {
        note("%s", op->name);
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor x[MAX_OPERANDS], grads[MAX_OPERANDS] = {0};
        draw_inputs(op, (tpn_dtype)_i, FREE, x);
        for (int i = 0; i < op->inputs; i++)
            x[i] = tpn_variable(x[i]);
        tpn_tensor loss = tpn_sum(tpn_sin(apply_op(op, x)), TPN_ALL);
        tpn_backward(loss);
        for (int i = 0; i < op->inputs; i++) {
            grads[i] = tpn_grad(x[i]);
            x[i] = tpn_variable(tpn_detach(x[i]));
        }
        loss = tpn_sum(tpn_sin(apply_op(op, x)), TPN_ALL);
        tpn_trace trace = tpn_backward_steps(loss);
        for (int i = 0; i < op->inputs; i++) {
            expect_same_bits(tpn_grad(x[i]), grads[i]);
            if (_i == TPN_F64) expect_close(sum_of_terms(&trace, x[i]), grads[i], 1e-9, 1e-12);
        }
        tpn_end(scope);
    }
}

/* The line of the graph that has this label. */
static const char *line_of(tpn_tensor root, const char *label) {
    for (char *line = strtok(printed(tpn_write_dot, root), "\n"); line; line = strtok(NULL, "\n"))
        if (strstr(line, label)) return line;
    return "";
}

TEST(a_picture_colours_what_is_special) {
    tpn_tensor x = leaf("x", F32(0, 1));
    expect_holds(line_of(tpn_exp(x), "\"x\\l"), "\"#d8ebff\"");
    expect_holds(line_of(tpn_exp(x), "\"x\\l"), "\\lvalue [0 1]\\lgradient [1 2.71828]\\l");
    expect_holds(line_of(tpn_exp(x), "exp(x)"), "\"#ffffff\"");
    expect_holds(line_of(tpn_abs(x), "abs(x)"), "\"#fff6b8\"");
    expect_holds(line_of(tpn_log(x), "log(x)"), "\"#ffd9b0\"");
    expect_holds(line_of(tpn_log(tpn_neg(x)), "log(t0)"), "\"#ffcfcf\"");
    expect_holds(line_of(tpn_log(tpn_neg(x)), "\"x\\l"), "\"#ffcfcf\", color=\"#0969da\"");
    expect_holds(printed(tpn_write_dot, tpn_mul_scalar(x, 2)), "  n0 -> n2;\n}");
}

TEST(a_name_stays_text) {
    tpn_tensor x = leaf("a\"];\\N<b>&lt;\n\xff\xed\xa0\x80é$1%s", F32(1));
    expect_holds(printed(tpn_write_dot, tpn_exp(x)), "exp(a\\\"];\\\\N<b>&amp;lt;?????é$1%s)");
    expect_holds(trace_of_sum(tpn_log(x)), "g / a\"];\\N<b>&lt;?????é$1%s\n");
    char *name = scratch(20001, 1);
    for (int i = 0; i < 20000; i++)
        name[i] = "é"[i % 2];
    expect_holds(printed(tpn_write_dot, leaf(name, F32(1))), "éé...\\l");
}

TEST(a_picture_says_why_it_has_no_gradients) {
    tpn_tensor x = leaf("x", F32(1)), y = tpn_exp(x);
    tpn_copy(x, F32(2));
    char *text = printed(tpn_write_dot, y);
    expect_holds(text, "No gradients: exp saved its input x, which has been modified");
    expect_holds(text, "exp(x)");
    expect_refused(printed(full_table, y), TPN_ERROR_GRADIENT, "print_tape: exp saved");
}

TEST(looking_keeps_no_memory_and_needs_no_recursion) {
    tpn_tensor y = leaf("x", F32(1));
    for (int i = 0; i < 50000; i++)
        y = tpn_neg(y);
    expect(tpn_tape_of(tpn_name(y, "y"), NULL).count == 50001);
    tpn_tensor z = tpn_exp(leaf("z", F32(1)));
    size_t peak = 0;
    for (int round = 0; round < 3; round++) {
        peak = tpn_peak_memory(ctx);
        printed(full_table, z);
        printed(tpn_write_dot, z);
        printed(tpn_trace_backward, z);
    }
    expect(tpn_peak_memory(ctx) == peak);
}

static void look(void *root) { tpn_tape_of(*(tpn_tensor *)root, NULL); }

TEST(bad_calls_are_refused) {
    tpn_tensor x = leaf("x", F32(1, 2));
    expect_refused(tpn_print_tape(x, NULL, NULL), TPN_ERROR_ARGUMENT, "print_tape: the stream is NULL");
    expect_refused(printed(tpn_trace_backward, x), TPN_ERROR_SHAPE, "trace_backward: the loss is [2]");
    expect(tpn_write_dot(TPN_NONE, stdout) == TPN_ERROR_HANDLE && tpn_tape_of(TPN_NONE, NULL).count == 0);
    expect(tpn_record(ctx, look, &x).generation == 0);
    expect_error(TPN_ERROR_RECORDING, "tape_of");
    FILE *read_only = fopen("LICENSE", "r");
    expect_refused(tpn_write_dot(x, read_only), TPN_ERROR_FILE, "write_dot: the stream cannot be written");
    fclose(read_only);
}
