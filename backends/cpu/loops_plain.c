#include "backends/cpu/stamps.h"

#define TARGET
#define ISA(name) name##_plain
#include "backends/cpu/loops.inc"
