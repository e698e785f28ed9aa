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

#endif
