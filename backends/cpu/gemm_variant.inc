/* The kernels for one GEMM_ISA and GEMM_BITS. Defines TYPED(variant). */

#if GEMM_BITS == 32
#define PICK(for_float, for_double) for_float
#else
#define PICK(for_float, for_double) for_double
#endif
#define REAL PICK(float, double)
#define WIDTH (((int64_t)GEMM_ISA + GEMM_BITS - 1) / GEMM_BITS)
#define PITCH ((int64_t)TILE_VECTORS * WIDTH) /* the columns of a packed buffer */
#define TYPED(name) GEMM_NAME(name, GEMM_ISA, GEMM_BITS)

#include "backends/cpu/gemm_vectors.inc"

#include "backends/cpu/gemm_kernel.inc"

#ifdef TPN_COMPACT
static const gemm_variant TYPED(variant) = {.block = TYPED(block)};
#else
#include "backends/cpu/packing.inc"
#include "backends/cpu/patch_kernels.inc"

static const gemm_variant TYPED(variant) = {
    .block = TYPED(block),
    .tiny = TYPED(tiny),
    .copy = TYPED(copy),
    .round_to_bf16 = TYPED(round_all),
    .along = {TYPED(along_filters), TYPED(along_outputs), TYPED(along_terms)},
    .width = WIDTH,
    .panel = PITCH,
    .depth = PACK_DEPTH};
#endif

#undef ADD
#undef FIRST
#undef HALF
#undef HAS_NAN
#undef LOAD
#undef LOAD_PART
#undef MULTIPLY_ADD
#undef NEON
#undef TYPED
#undef PACK_DEPTH
#undef PICK
#undef PITCH
#undef GEMM_TARGET
#undef REAL
#undef SPLAT
#undef STORE
#undef STORE_F16
#undef STORE_PART
#undef TILE_ROWS
#undef TILE_VECTORS
#undef TO_256
#undef TRANSPOSE_COLUMNS
#undef TRANSPOSE_DEPTH
#undef VECTOR
#undef WIDEN_BF16
#undef WIDEN_F16
#undef WIDTH
#undef X86
#undef GEMM_BITS
