/* The inner loops, which run over plain arrays of one compute type. loops.inc defines them, for each row of
 * the tables in backends/math and each instruction set. The rest of the backend cuts tensors into tiles,
 * which are small rectangles that these loops can run on. */
#ifndef TAPELINE_CPU_LOOPS_H
#define TAPELINE_CPU_LOOPS_H

#include "backends/cpu/cpu.h"

#ifdef __GNUC__
#define NOINLINE __attribute__((noinline))
#else
#define NOINLINE
#endif

/* A tile is small enough for a few to stay in the L1 cache, or on a microcontroller's stack. */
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

enum { COLUMN_RUN = 16 };

/* A compact build has one loop for all maps, and its table holds their scalar functions. That saves 5 KiB. */
#ifdef TPN_COMPACT
typedef void map_loop(void);
#else
typedef void map_loop(ptrdiff_t n, void *out, const void *const *in);
#endif

/* `along` combines n terms of one result, into its LANES sums or into its max or min. `across` combines term
 * i into result i, for n results that `reset` has prepared. */
typedef struct {
    ptrdiff_t n;
    const void *const *in;
    void *values, *seconds; /* the results; the latter only if the combiner has a second output */
    bool first;             /* for along: these are the result's first terms */
    ptrdiff_t ahead;        /* for across: unless it is 0, how many bytes ahead to prefetch the first input */
} reduce_args;

typedef void reduce_loop(const reduce_args *args);

typedef struct {
    reduce_loop *along, *across;
} reduce_loops;

typedef struct {
    void (*load)(void *to, const view *from, const tile *t); /* converts, and closes the gaps between rows */
    void (*store)(const view *to, const tile *t, const void *from);
    void (*reset)(combiner kind, ptrdiff_t n, void *values, void *seconds);
    void (*update)(const command *c, step_counter counter, int64_t n, void *weight, const void *gradient,
                   void *mean, void *square);
    void (*add_lanes)(void *lanes); /* pairwise, into the first */
    void (*sum_columns)(const void *from, const tile *t,
                        void *sums); /* up to LANES rows, by whole runs of columns */
    void (*shared_map)(map_loop *scalar, int inputs, ptrdiff_t n, void *out, const void *const *in);
    map_loop *map[FORMULA_COUNT]; /* NULL for a formula that the type lacks */
    reduce_loops reduce[REDUCTION_COUNT];
} loops;

static inline void run_map_loop(const loops *l, const command *c, int64_t n, void *out,
                                const void *const *in) {
#ifdef TPN_COMPACT
    l->shared_map(l->map[c->code], c->inputs, (ptrdiff_t)n, out, in);
#else
    l->map[c->code]((ptrdiff_t)n, out, in);
#endif
}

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
