#ifndef TAPELINE_CPU_LAPACK_H
#define TAPELINE_CPU_LAPACK_H

#include "backends/cpu/cpu.h"
#include "backends/linalg.h"

/* Has OpenBLAS solve the problem. Returns false, having written nothing, where it is absent, is not allowed
 * on this device, or would gain nothing. */
bool tpn_lapack(cpu_device *cpu, const linalg_problem *p, bool is_double);

#endif
