/* The playground's language, and its answers about a program. */
#include "playground/engine/ops.h"
#include "playground/engine/playground.h"
#include "tests/printed.h"

#include <stdarg.h>

enum { LONGEST_TEXT = 8000 };

static char *new_text(void) { return scratch(LONGEST_TEXT, 1); }

__attribute__((format(printf, 2, 3))) static void append(char *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + strlen(text), LONGEST_TEXT - strlen(text), format, arguments);
    va_end(arguments);
}

static char *repeated(const char *before, const char *piece, int count, const char *after) {
    char *text = new_text();
    append(text, "%s", before);
    for (int i = 0; i < count; i++)
        append(text, "%s", piece);
    append(text, "%s", after);
    return text;
}

static bool is_error(const char *answer) { return strncmp(answer, "{\"error\"", strlen("{\"error\"")) == 0; }

/* The output's first element. */
static double output_of(const char *source) {
    const char *answer = playground_tape(source);
    expect_that(!is_error(answer), "%s\ngives %s", source, answer);
    return strtod(strstr(answer, "\"values\":[") + strlen("\"values\":["), NULL);
}

static void expect_mistake(const char *source, int line, const char *words) {
    note("%s", source);
    const char *answer = playground_tape(source);
    char *place = new_text();
    append(place, "\"line\":%d,", line - 1);
    expect_that(is_error(answer), "is taken");
    expect_holds(answer, words);
    expect_holds(answer, place);
}

/* ---- The language ---- */

TEST(formulas_mean_what_they_do_on_paper) {
    static const struct {
        const char *source;
        double value;
    } cases[] = {
        {"1 + 2 * 3", 7},
        {"8 - 4 - 2", 2},
        {"8 / 4 / 2", 1},
        {"-2^2", -4},
        {"(-2)^2", 4},
        {"2^3**2", 512},
        {"2^-1", 0.5},
        {"sum([1 / 2, -(1 + 2) * 4, 2 - 1])", -10.5},
        {"m = [[1, 2], # a row\r\n  [3, 4]]\ntpn_sum(m)", 10},
        {"- -.5e1", 5},
        {"1 + 1 >= 2", 1},
        {"[1, 2] @ [3, 4,]", 11},
        {"m = [[1, 2], [3, 4]]\nm[1, 0] + 10 * m[0][-1]", 23},
        {"a = 3\r\n\n  # nothing\nb = a # the same\nsum([a, b, 1])", 7},
        {"v = [3, -4]\nnorm(v) + 10 * norm(v, p=1)", 75},
        {"norm([[3, 4], [6, 8]], axes=1)[1]", 10},
        {"sum([[1, 2], [3, 4]], [0, 1]) + sum([1], all)", 11},
        {"a = [1]\nconcat([a, [2, 3]])[2]", 3},
        {"take([5, 6, 7], 0, [2, 0])[0]", 7},
        {"sum = 2\nsum([sum, sum])", 4},
        {"cast(isnan(nan)) + cast(isinf(-inf)) + floor(pi)", 5},
    };
    for (int i = 0; i < COUNT(cases); i++)
        expect_that(output_of(cases[i].source) == cases[i].value, "%s", cases[i].source);
}

TEST(a_mistake_names_its_line_and_its_cause) {
    expect_mistake("# nothing", 1, "write a line");
    expect_mistake("a = 1\ny = a +", 2, "but the line ends");
    expect_mistake("a = 1\ny = 2a", 2, "expected an operator, or the end of the line, but found 'a'");
    expect_mistake("y = (1\nz = 2", 1, "expected ')'");
    expect_mistake("y = [1 2]", 1, "expected ',' or ']'");
    expect_mistake("y = 1 − 2", 1, "found '−'");
    expect_mistake("y = \"\\", 1, "found '\\u0022'");
    expect_mistake("y = b\nb = 1", 1, "b is not defined");
    expect_mistake("a = 1\n\na = 2", 3, "a is defined already");
    expect_mistake("y = sqr(4)", 1, "there is no op called sqr");
    expect_mistake("y = sqrt", 1, "call it as sqrt(x)");
    expect_mistake("y = sqrt(1, 2)", 1, "do not fit sqrt(x)");
    expect_mistake("y = clamp(1, 2)", 1, "do not fit clamp(x, low, high)");
    expect_mistake("y = norm(1, q=2)", 1, "do not fit norm(x, p=2, axes=all)");
    expect_mistake("p = 2\ny = norm([1], p)", 2, "norm: p must be a number");
    expect_mistake("v = [1, 2]\ny = v[0.5]", 2, "select: index must be a whole number");
    expect_mistake("y = [all, 1]", 1, "only for an op's axes");
    expect_mistake("y = [[[[[[[[[1]]]]]]]]]", 1, "at most 8 axes");
    expect_mistake(repeated("", "n", 33, " = 1"), 1, "at most 32 characters");
}

TEST(the_library_words_its_own_errors) {
    tpn_add(F64(1, 2), F64(1, 2, 3));
    expect_mistake("a = [1, 2]\nb = a + [1, 2, 3]\ny = sum(b)", 2, tpn_error_message(ctx));
    tpn_clear_error(ctx);
    tpn_take(F64(1, 2), 0, I64(2));
    expect_mistake("a = [1, 2]\nb = take(a, 0, [2])\ny = sum(b)", 2, tpn_error_message(ctx));
    tpn_clear_error(ctx);
}

TEST(each_limit_is_exact) {
    expect(output_of(repeated("1 #", "é", 1997, "")) == 1);
    expect_mistake(repeated("1 #", "é", 1998, ""), 1, "limit of 2000 characters");
    expect(output_of(repeated(repeated("", "(", 20, "1"), ")", 20, "")) == 1);
    expect_mistake(repeated(repeated("", "(", 21, "1"), ")", 21, ""), 1, "limit of 20 levels");
    expect_mistake(repeated("", "-", 1000, "1"), 1, "limit of 20 levels");
    expect(output_of(repeated("x = 1\nx", "+x", 99, "")) == 100);
    expect_mistake(repeated("x = 1\nx", "+x", 100, ""), 2, "limit of 100 tensors");
    expect_mistake(repeated("x = 1\nx[0", ",0", 990, "]"), 2, "limit of 100 tensors");
    expect(output_of(repeated("sum([1", ",1", 99, "])")) == 100);
    expect_mistake(repeated("sum([1", ",1", 100, "])"), 1, "limit of 100 elements");
    expect_mistake(repeated("[[1,1]", ",[1,1]", 50, "]"), 1, "102 elements is past the limit of 100");
    expect_mistake("expand(1, [1000000, 1000000])", 1, "past the limit of 100");
    expect_mistake("expand(1, [0, 1000000])", 1, "past the limit of 100");
    expect_mistake("pad([1], 0, 0, 100000000)", 1, "limit of memory");
}

/* ---- Every op ---- */

/* An argument that suits a parameter of this name, or else x. */
static const char *sample_for(const char *name, size_t length) {
    static const char *const samples[][2] = {{"condition", "x > 1"},
                                             {"parts", "[x, x]"},
                                             {"indices", "[1, 0, 1]"},
                                             {"labels", "1"},
                                             {"shape", "[3]"},
                                             {"order", "[0]"},
                                             {"axis", "0"},
                                             {"start", "0"},
                                             {"stop", "3"},
                                             {"index", "1"},
                                             {"before", "1"},
                                             {"after", "2"},
                                             {"low", "0"},
                                             {"high", "1"},
                                             {"c", "2"},
                                             {"p", "3"},
                                             {"k", "2"},
                                             {"max_norm", "1"},
                                             {"smoothing", "0.1"}};
    for (int i = 0; i < COUNT(samples); i++)
        if (strlen(samples[i][0]) == length && !strncmp(name, samples[i][0], length)) return samples[i][1];
    return "x";
}

static char *sample_call(const named_op *op, const char *x) {
    char *source = new_text();
    append(source, "x = %s\ny = %s(", x, op->name);
    const char *name = op->parameters;
    for (int i = 0; i < parameter_count(op); i++) {
        size_t length = strcspn(name, ",=");
        const char *sample = op->kinds[i] == TAKES_DOUBLE && *name == 'w' ? "0.25" : sample_for(name, length);
        if (!strcmp(op->name, "linear") && *name == 'b') sample = "x[0]";
        if (name[length] != '=') append(source, "%s%s", i ? ", " : "", sample);
        name += strcspn(name, " ") + 1;
    }
    append(source, ")");
    return source;
}

TEST(every_op_runs_in_every_panel) {
    static const char *const inputs[] = {"[0.3, 0.5, 0.2]",
                                         "[[2, 0.1, 0.3], [0.2, 3, 0.4], [0.5, 0.6, 4]]",
                                         "[0.3, 0.5, 0.2, 0.7]",
                                         "[0.3, 0.5, 0.2, 0.7, 0.1, 0.4]",
                                         "[[1, 0, 0, 1], [0, 1, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1]]",
                                         "[0.3]"};
    for (const named_op *op = named_ops; op->name; op++) {
        const char *source = NULL;
        for (int i = 0; i < COUNT(inputs) && (!source || is_error(playground_tape(source))); i++)
            source = sample_call(op, inputs[i]);
        note("%s", source);
        expect_lacks(playground_tape(source), "{\"error\"");
        expect_holds(playground_c_source(source), op->name);
        expect_holds(playground_compiled(source), "model_step");
        expect_holds(playground_plot(source, 0, 0, 0.25, 0.375), "\"breaks\"");
        expect_holds(playground_gradcheck(source), strcmp(op->name, "detach") ? "\"passed\":true" : "failed");
    }
}

TEST(what_students_type_is_taken_or_explained) {
    expect_holds(playground_tape("x = 1 / 4\nx * x"), "\"inputs\":[{\"name\":\"x\"");
    expect_holds(playground_tape("x = 2\ny = x"), "{\"name\":\"y\"");
    expect_holds(playground_tape("x = 2\nx / (1 + 2) + div(x, 1 + 2)"), "g / (1 + 2)");
    expect_lacks(playground_tape("x = 2\ndiv(x, 1 + 2)"), "g / 1 + 2");
    expect_mistake("a = 1\nmax(a, a)", 2, "maximum(a, b)");
    expect_mistake("a = 1\nmin(a, 0)", 2, "minimum(a, b)");
    expect_mistake("m = [1,\n2]\nm +", 3, "the line ends");
}

/* A typist's slips, in programs that were right. The sanitizers judge the rest. */
TEST(every_slip_gets_an_answer) {
    static const char *const programs[] = {
        "a = 9\nv = [3, -4]\ny = sqrt(a) + norm(v, p=inf)^2 # end",
        "m = [[1, 2], [3, 4]]\nb = m[0, 1]\nconcat([m @ m, [[b, -b]]], 0) >= take(m, 1, [0])[1]",
        "x = [1, 2]\nsum(where(x > 1, reshape(x, [2, 1]), (0)), all)"};
    static const char keys[] = "[](),=-+*^@.019 \n#abmvxy";
    int taken = 0;
    for (int round = 0; round < 3000; round++) {
        char source[128];
        snprintf(source, sizeof source, "%s", programs[round % COUNT(programs)]);
        for (int slips = 1 + random_below(2); slips > 0; slips--)
            source[random_below((int)strlen(source))] = keys[random_below(COUNT(keys) - 1)];
        note("%s", source);
        const char *answer = playground_tape(source);
        expect_holds(answer, is_error(answer) ? "\"span\"" : "\"steps\"");
        if (is_error(answer)) continue;
        taken++;
        expect_holds(playground_c_source(source), "int main");
    }
    expect(taken > 100);
}

/* ---- Plots ---- */

TEST(a_plot_finds_each_break_and_no_other) {
    static const struct {
        const char *formula;
        int breaks, kinks;
        const char *holds;
    } cases[] = {
        {"abs(x)", 1, 1, "\"at\":[0,0,0,0]"},
        {"maximum(x, 0.37)", 1, 1, "\"at\":[0.37,0.37,0.5,0]"},
        {"abs(x - 0.01) + abs(x - 0.02)", 2, 2, "abs has slope 0 at 0"},
        {"abs(x * x - 2)", 2, 2, "\"kink\":true,\"rule\":null"}, /* no double is on these */
        {"sqrt(x)", 1, 1, "the infinite slope at 0 counts as 0"},
        {"1 / x", 1, 0, "\"Infinity\""},
        {"tan(x)", 2, 0, "\"at\":[1.57079632679489"},
        {"where(x > 1, 2 * x, x)", 1, 0, "\"at\":[1,1,1,0]"},
        {"x^3 + abs(0 * x)", 0, 0, "\"here\":[2,8,12,12]"},
        {"relu(x - 0.3)^2 + tanh(100 * x) + sin(30 * x)", 0, 0, "\"complete\":true"},
        {"sin(x)^2 + cos(x)^2", 0, 0, "\"complete\":true"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        note("%s", cases[i].formula);
        const char *answer = playground_plot(repeated("x = 2\n", cases[i].formula, 1, ""), 0, 0, -4, 4);
        int breaks = 0, kinks = 0;
        for (const char *at = strstr(answer, "\"kink\":"); at; at = strstr(at + 1, "\"kink\":")) {
            breaks++;
            kinks += at[strlen("\"kink\":")] == 't';
        }
        expect_that(breaks == cases[i].breaks && kinks == cases[i].kinks, "%d and %d", breaks, kinks);
        expect_holds(answer, cases[i].holds);
    }
    expect_holds(playground_plot("x = 2\nsin(1e9 * x)", 0, 0, -4, 4), "\"complete\":false");
    expect_holds(playground_plot("x = 2", 0, 1, -4, 4), "no such element");
    expect_holds(playground_plot("2", 0, 0, -4, 4), "needs an input");
}
