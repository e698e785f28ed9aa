/* The JSON object that a function of playground.h returns. */
#ifndef PLAYGROUND_ANSWER_H
#define PLAYGROUND_ANSWER_H

#include "json.h"

#include <tapeline.h>

/* Starts an empty object, and frees the one before it, even if that has not ended. */
json *begin_answer(void);
const char *end_answer(void);

/* The same, but the context's error takes the answer's place if there is one. */
const char *end_answer_of(const tpn_context *ctx);

#endif
