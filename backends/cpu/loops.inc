/* The loops of one instruction set, for each compute type. The includer defines TARGET, the functions'
 * attribute, and ISA(name), a name for that set. Sums accumulate in the type TOTAL. */

#define real float
#define ORDINAL int32_t
#define F(name) name##_f32
#define LOOP(name) ISA(name##_f32)
#define FORMULAS F32_FORMULAS
#define REDUCTIONS F32_REDUCTIONS
#define TOTAL double
#define TOTAL_F(name) name##_f64
#include "backends/cpu/typed_loops.inc"

#define real double
#define ORDINAL int64_t
#define F(name) name##_f64
#define LOOP(name) ISA(name##_f64)
#ifdef TPN_COMPACT /* the C library's float64 functions would not fit */
#define FORMULAS F64_BASIC_FORMULAS
#else
#define FORMULAS F64_FORMULAS
#endif
#define REDUCTIONS F64_REDUCTIONS
#define TOTAL double
#define TOTAL_F(name) name##_f64
#include "backends/cpu/typed_loops.inc"

#define INTEGERS
#define real int64_t
#define ORDINAL int64_t
#define F(name) name##_i64
#define LOOP(name) ISA(name##_i64)
#define FORMULAS I64_FORMULAS
#define REDUCTIONS I64_REDUCTIONS
#define TOTAL int64_t
#define TOTAL_F(name) name##_i64
#include "backends/cpu/typed_loops.inc"
#undef INTEGERS

loop_set ISA(tpn_loops) = {
    [TPN_F32] = &ISA(loops_f32), [TPN_F64] = &ISA(loops_f64), [TPN_I64] = &ISA(loops_i64)};

#undef TARGET
#undef ISA
