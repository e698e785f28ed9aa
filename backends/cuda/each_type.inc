/* Expands STAMP(formulas, reductions) once for each compute type, with that type's tables and names. */

#define real float
#define F(name) name##_f32
#define LIBM(name) name##f
STAMP(F32_FORMULAS, F32_REDUCTIONS)
#undef real
#undef F
#undef LIBM

#define real double
#define F(name) name##_f64
#define LIBM(name) name
STAMP(F64_FORMULAS, F64_REDUCTIONS)
#undef real
#undef F
#undef LIBM

#define real int64_t
#define F(name) name##_i64
STAMP(I64_FORMULAS, I64_REDUCTIONS)
#undef real
#undef F
