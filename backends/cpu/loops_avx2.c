#include "backends/cpu/inner_loops.h"

#ifdef HAS_X86_VARIANTS
#define TARGET TARGET_AVX2
#define ISA(name) name##_avx2
#include "backends/cpu/loops.inc"
#endif
