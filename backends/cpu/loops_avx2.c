#include "backends/cpu/stamps.h"

#ifdef HAS_X86_VARIANTS
#define TARGET TARGET_AVX2
#define ISA(name) name##_avx2
#include "backends/cpu/loops.inc"
#endif
