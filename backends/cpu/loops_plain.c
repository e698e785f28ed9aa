#include "backends/cpu/stamps.h"

#ifdef TPN_COMPACT
#include "backends/cpu/compact_stamps.h"
#endif

#define TARGET
#define ISA(name) name##_plain
#include "backends/cpu/loops.inc"
