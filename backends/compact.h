/* What a build with TPN_COMPACT leaves out, to fit a microcontroller: traps, traces, and what is named here.
 */
#ifndef TAPELINE_COMPACT_H
#define TAPELINE_COMPACT_H

#include "backends/backend.h"

/* A compact build has only the CPU. Ops name its large kernels directly, and not through the backend's table,
 * so that the linker drops those that a program does not use. */
#ifdef TPN_COMPACT
#include "backends/cpu/cpu.h"
#define IS_COMPACT 1
#define LARGE_KERNEL(backend, name) tpn_cpu_##name
#else
#define IS_COMPACT 0
#define LARGE_KERNEL(backend, name) ((backend)->name)
#endif

#define LACKS_DTYPE(dtype) (IS_COMPACT && ((dtype) == TPN_F16 || (dtype) == TPN_BF16))

/* float64 stays, as float32's sums and norms are computed in it, but not the formulas that need libm for it.
 */
#define LACKS_IN_FLOAT64(f)                                                                   \
    (IS_COMPACT && (AMONG(f, exp, tanh_gradient) || AMONG(f, softplus, gelu_tanh_gradient) || \
                    AMONG(f, pow, atan2_gradient1)))
#define AMONG(f, first, last) ((f) >= FORMULA_##first && (f) <= FORMULA_##last)

#endif
