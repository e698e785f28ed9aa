/* A thread's floating-point mode: its rounding, and whether it flushes subnormals to zero. */
#ifndef TAPELINE_CPU_FLOAT_MODE_H
#define TAPELINE_CPU_FLOAT_MODE_H

#if defined(__GNUC__) && defined(__SSE__) && (defined(__x86_64__) || defined(__i386__))

/* MinGW's fesetenv does not set these registers. The x87 unit's matters to some C libraries' functions. */
typedef struct {
    unsigned sse;
    unsigned short x87;
} float_mode;

static inline void get_float_mode(float_mode *mode) {
    __asm__ volatile("stmxcsr %0\n\tfnstcw %1" : "=m"(mode->sse), "=m"(mode->x87));
}

static inline void set_float_mode(const float_mode *mode) {
    __asm__ volatile("ldmxcsr %0\n\tfldcw %1" : : "m"(mode->sse), "m"(mode->x87) : "memory");
}

#else

#include <fenv.h>

typedef fenv_t float_mode;
static inline void get_float_mode(float_mode *mode) { fegetenv(mode); }
static inline void set_float_mode(const float_mode *mode) { fesetenv(mode); }

#endif

#endif
