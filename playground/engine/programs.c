/* The page's questions about a program. Each parses and evaluates it anew, in a context of its own. */
#include "answer.h"
#include "playground.h"
#include "reports.h"

static char memory[32 << 20];
static program parsed;
static evaluation evaluated;
static tpn_context *ctx;

static bool begin(const char *source) {
    ctx = tpn_open(&(tpn_config){.memory = memory, .memory_size = sizeof memory});
    return parse_program(&parsed, source) && evaluate(&evaluated, &parsed, ctx);
}

static bool begin_with_inputs(const char *source) {
    if (!begin(source)) return false;
    return parsed.input_count > 0 ||
           refuse(&parsed, parsed.output->text, "this needs an input, such as x = 2");
}

static const char *end(void) {
    if (*parsed.message || !check_library(&evaluated, parsed.output)) {
        json *j = begin_answer();
        json_open(j, "error", '{');
        json_text(j, "message", parsed.message);
        json_span(j, "span", &parsed, parsed.mistake);
        json_close(j, '}');
    }
    tpn_close(ctx);
    return end_answer();
}

const char *playground_tape(const char *source) {
    if (begin(source)) report_tape(begin_answer(), &evaluated);
    return end();
}

const char *playground_plot(const char *source, int input, int element, double low, double high) {
    if (begin_with_inputs(source))
        report_plot(begin_answer(), &evaluated, (sweep){input, element, low, high});
    return end();
}

const char *playground_gradcheck(const char *source) {
    if (begin_with_inputs(source)) report_gradcheck(begin_answer(), &evaluated);
    return end();
}

const char *playground_compiled(const char *source) {
    if (begin_with_inputs(source)) report_compiled(begin_answer(), &evaluated);
    return end();
}

const char *playground_c_source(const char *source) {
    if (!begin(source)) return end();
    text_stream code;
    write_c_source(begin_text(&code), &evaluated);
    json_ended_text(begin_answer(), "source", &code);
    return end();
}

const char *playground_language(void) {
    json *j = begin_answer();
    json_text(j, "version", TPN_VERSION);
    json_open(j, "ops", '{');
    for (const named_op *op = named_ops; op->name; op++)
        json_text(j, op->name, op->parameters);
    json_close(j, '}');
    json_open(j, "limits", '{');
    json_number(j, "characters", MAX_CHARACTERS);
    json_number(j, "nesting", MAX_NESTING);
    json_number(j, "tensors", MAX_TENSORS);
    json_number(j, "elements", MAX_ELEMENTS);
    json_close(j, '}');
    return end_answer();
}
