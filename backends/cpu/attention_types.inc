/* The steps of one instruction set, for each compute type. TARGET and ISA are as for loops.inc, and HAS_FMA
 * says whether fmaf is a vector instruction. */

#define real float
#define ORDINAL int32_t
#define F(name) name##_f32
#define STEP(name) ISA(block_##name##_f32)
#include "backends/cpu/attention_steps.inc"

#define real double
#define ORDINAL int64_t
#define F(name) name##_f64
#define STEP(name) ISA(block_##name##_f64)
#include "backends/cpu/attention_steps.inc"

static const block_steps *const ISA(block_steps)[] = {
    [TPN_F32] = &ISA(block_steps_f32), [TPN_F64] = &ISA(block_steps_f64)};

#undef TARGET
#undef ISA
#undef HAS_FMA
