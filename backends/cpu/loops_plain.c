#include "backends/cpu/inner_loops.h"

#define TARGET
#define ISA(name) name##_plain
#include "backends/cpu/loops.inc"
