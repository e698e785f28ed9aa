#include "backends/cpu/inner_loops.h"

#ifdef HAS_X86_VARIANTS
#define TARGET TARGET_AVX512
#define ISA(name) name##_avx512
#include "backends/cpu/loops.inc"
#endif
