/* Compiles the kernels of products and convolutions for each instruction set, in float and in double. */
#include "backends/cpu/gemm_variants.h"

/* What one call of the macro-kernel computes:
 * out [rows, ..] = start + a [rows, depth] x b [depth, ..], where all but a are contiguous along a row. */
typedef struct {
    const void *a, *b, *start;
    void *out;
    int64_t rows, depth, a_row, a_column, b_row, start_row, out_row;
    bool start_repeats;   /* it has one number for each row */
    bool repairs_at_once; /* the sums start from numbers that they overwrite, so strong zeros cannot wait */
} macro_tile;

/* How packing.inc copies a row. */
typedef enum {
    ROW_OF_VECTORS,
    ROW_OF_BLOCKS,
    ROW_OF_FOURS,
    ROW_GATHERED,
    ROW_SCATTERED,
    ROW_OF_ONES,
    ROW_NARROWED
} row_method;

/* Each instruction set goes by the bits in its vectors. */
#define GEMM_PLAIN 1
#define GEMM_NEON 128
#define GEMM_AVX2 256
#define GEMM_AVX512 512
#define GEMM_JOIN(name, isa, bits) gemm_##name##_v##isa##_f##bits
#define GEMM_NAME(name, isa, bits) GEMM_JOIN(name, isa, bits)

/* EACH is a loop over i < count that is unrolled in full, so that the arrays it indexes can be registers. */
#ifdef __GNUC__
#define EACH(i, count, most) \
    _Pragma("GCC unroll 12") for (int64_t i = 0; (i) < (most); (i)++) if ((i) < (count))
#else
#define EACH(i, count, most) for (int64_t i = 0; (i) < (count); (i)++)
#endif

#if defined(__aarch64__) && defined(__GNUC__)
#include <arm_neon.h>
#define GEMM_BASELINE GEMM_NEON
#else
#define GEMM_BASELINE GEMM_PLAIN
#endif

#define GEMM_ISA GEMM_BASELINE
#define GEMM_BITS 32
#include "backends/cpu/gemm_variant.inc"
#define GEMM_BITS 64
#include "backends/cpu/gemm_variant.inc"
#undef GEMM_ISA

#ifdef HAS_X86_VARIANTS
#include <immintrin.h>

#define GEMM_ISA GEMM_AVX2
#define GEMM_BITS 32
#include "backends/cpu/gemm_variant.inc"
#define GEMM_BITS 64
#include "backends/cpu/gemm_variant.inc"
#undef GEMM_ISA

#define GEMM_ISA GEMM_AVX512
#define GEMM_BITS 32
#include "backends/cpu/gemm_variant.inc"
#define GEMM_BITS 64
#include "backends/cpu/gemm_variant.inc"
#undef GEMM_ISA
#endif

const gemm_variant *const tpn_gemm_variants[][2] = {
    [ISA_PLAIN] = {&GEMM_NAME(variant, GEMM_BASELINE, 32), &GEMM_NAME(variant, GEMM_BASELINE, 64)},
#ifdef HAS_X86_VARIANTS
    [ISA_AVX2] = {&GEMM_NAME(variant, GEMM_AVX2, 32), &GEMM_NAME(variant, GEMM_AVX2, 64)},
    [ISA_AVX512] = {&GEMM_NAME(variant, GEMM_AVX512, 32), &GEMM_NAME(variant, GEMM_AVX512, 64)},
#endif
};
