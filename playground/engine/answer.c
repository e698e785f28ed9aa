#include "answer.h"

static text_stream answer;
static json writer;

json *begin_answer(void) {
    if (answer.out) free(end_text(&answer));
    writer = (json){begin_text(&answer), false};
    json_open(&writer, NULL, '{');
    return &writer;
}

const char *end_answer(void) {
    json_close(&writer, '}');
    fflush(answer.out);
    return answer.bytes;
}

const char *end_answer_of(const tpn_context *ctx) {
    if (tpn_error(ctx) == TPN_OK) return end_answer();
    json *j = begin_answer();
    json_open(j, "error", '{');
    json_text(j, "message", tpn_error_message(ctx));
    json_close(j, '}');
    return end_answer();
}
