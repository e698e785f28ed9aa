/* Ways to compile and to replay that bring a pass's faults to light. */
#ifndef TAPELINE_TESTS_PLAN_SETTINGS_H
#define TAPELINE_TESTS_PLAN_SETTINGS_H

#include "plan/plan.h"
#include "tests/harness.h"

/* The default settings, with the verifier on. */
compile_settings verified(void);

/* The same with tiny blocks, and with recomputation however little it saves. */
compile_settings as_if_large(void);

/* tpn_replay, but each buffer that shares memory is filled with NaN before its first use and after its last.
 */
void replay_poisoned(tpn_plan handle);

/* What tpn_print_plan writes, in scratch memory. */
const char *plan_text(tpn_plan handle);

/* Whether a plan's text has each word in one kernel with the next. The words end with NULL. */
bool are_fused(const char *text, const char *const *words);
#define expect_fused(text, ...) expect(are_fused(text, (const char *[]){__VA_ARGS__, NULL}))

#endif
