/* The inner loops: plain arrays of one compute type in, one out. They are stamped from the tables in
 * backends/math for each instruction set. The rest of the backend cuts tensors into tiles that they can run
 * on. */
#ifndef TAPELINE_CPU_LOOPS_H
#define TAPELINE_CPU_LOOPS_H

#include "backends/cpu/cpu.h"

#ifdef __GNUC__
#define NOINLINE __attribute__((noinline))
#else
#define NOINLINE
#endif

/* A tile is small enough for a few to stay in the first cache, or on a microcontroller's stack. */
#if SIZE_MAX > UINT32_MAX
enum { TILE_BYTES = 4096 };
#else
enum { TILE_BYTES = 512 };
#endif

typedef union {
    _Alignas(64) double f64[TILE_BYTES / sizeof(double)];
    float f32[TILE_BYTES / sizeof(float)];
    int64_t i64[TILE_BYTES / sizeof(int64_t)];
} tile_buffer;

/* A rectangle of a view, in elements. */
typedef struct {
    int64_t offset, rows, columns, row_stride, column_stride;
} tile;

typedef void map_loop(int64_t n, void *out, const void *const *in);

/* `along` folds n terms into LANES sums or one extreme, which it resets on the first part of a chunk.
 * `across` folds term i into accumulator i, which `reset` has prepared, and prefetches the first input that
 * many bytes `ahead`. */
typedef struct {
    void (*along)(int64_t n, void *values, void *tallies, const void *const *in, bool first);
    void (*across)(int64_t n, void *values, void *tallies, const void *const *in, int64_t ahead);
} fold_loops;

typedef struct {
    void (*load)(void *to, const view *from, const tile *t); /* converts, and packs the rows together */
    void (*store)(const view *to, const tile *t, const void *from);
    void (*reset)(fold_kind kind, int64_t n, void *values, void *tallies);
    void (*update)(const command *c, update_clock clock, int64_t n, void *weight, const void *gradient,
                   void *mean, void *square);
    void (*collapse)(void *lanes); /* adds them up pairwise, into the first */
    map_loop *map[FORMULA_COUNT];
    fold_loops fold[REDUCTION_COUNT];
} loops;

/* By compute type. */
typedef const loops *const loop_set[TPN_I64 + 1];
extern loop_set tpn_loops_plain, tpn_loops_avx2, tpn_loops_avx512;

static inline const loops *loops_for(const device *d, tpn_dtype compute) {
#ifdef HAS_X86_VARIANTS
    instruction_set isa = ((const cpu_device *)d)->isa;
    if (isa != ISA_PLAIN) return (isa == ISA_AVX512 ? tpn_loops_avx512 : tpn_loops_avx2)[compute];
#endif
    (void)d;
    return tpn_loops_plain[compute];
}

#endif
