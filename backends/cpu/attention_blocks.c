/* The steps of a row block, for each instruction set and compute type. A compact build has none. */
#include "backends/cpu/attention_blocks.h"

#include "backends/cpu/gemm_variants.h"
#include "backends/cpu/inner_loops.h"

#ifndef TPN_COMPACT

/* Element [i, j] lies i row + j column elements from data. */
typedef struct {
    const void *data;
    int64_t row, column;
} gemm_operand;

static gemm_operand by_rows(const void *data, int64_t columns) { return (gemm_operand){data, columns, 1}; }
static gemm_operand by_columns(gemm_operand x) { return (gemm_operand){x.data, x.column, x.row}; }

typedef enum { SET_TO_CHAINS, SET_TO_STRONG_CHAINS, CONTINUE_STRONG_CHAINS } chain_kind;

/* out [m, n] gets the chains of x [m, k] and y [k, n]. */
static void run_chains(const row_block *b, chain_kind kind, void *out, gemm_operand x, gemm_operand y,
                       int64_t m, int64_t k, int64_t n) {
    const layout l[] = {{3, false, m * k, {1, m, k}, {0, x.row, x.column}},
                        {3, false, k * n, {1, k, n}, {0, y.row, y.column}},
                        {3, true, m * n, {1, m, n}, {m * n, n, 1}}};
    const view v[] = {{without_const(x.data), &l[0], b->compute, IN_MEMORY, NULL},
                      {without_const(y.data), &l[1], b->compute, IN_MEMORY, NULL},
                      {out, &l[2], b->compute, IN_MEMORY, NULL}};
    tpn_cpu_matmul(b->one_thread, &(command){.kind = COMMAND_MATMUL,
                                             .compute = b->compute,
                                             .inputs = kind == CONTINUE_STRONG_CHAINS ? 3 : 2,
                                             .in = {&v[0], &v[1], &v[2]},
                                             .out = &v[2],
                                             .matmul = {.strong_zero = kind != SET_TO_CHAINS}});
}

/* Converts some rows of an operand, from row `top` on, to a contiguous array. The gemm's packing widens
 * float16 in hardware. Gain: 2.3x on a token with a float16 cache. */
static void load_operand(const row_block *b, void *to, int operand, int64_t top, int64_t rows,
                         int64_t columns) {
    const head_matrix *m = &b->head.at[operand];
    tpn_copy_box(variant_for(b->one_thread, b->compute)->copy, &(box_array){to, b->compute, 0, {columns, 1}},
                 &(box_array){m->data, m->dtype, top * m->row, {m->row, m->column}},
                 (int64_t[BOX_AXES]){rows, columns, 1, 1});
}

/* Converts n entries of query i's mask, from key `left` on. */
static void load_mask(const row_block *b, void *to, int64_t i, int64_t left, int64_t n) {
    const head_matrix *m = &b->head.at[ATTENTION_MASK];
    tile t = {i * m->row + left * m->column, 1, n, 0, m->column};
    loops_for(b->one_thread, b->compute)->load(to, &(view){m->data, NULL, m->dtype, IN_MEMORY, NULL}, &t);
}

static void store_result(const row_block *b, const void *from) {
    const head_matrix *m = &b->head.at[ATTENTION_RESULT];
    tile t = {b->first * m->row, b->rows, b->head.value_width, m->row, m->column};
    loops_for(b->one_thread, b->compute)->store(&(view){m->data, NULL, m->dtype, IN_MEMORY, NULL}, &t, from);
}

static int64_t keys_in_tile(const row_block *b, int64_t left) { return least_i64(TILE_KEYS, b->keys - left); }

/* Prefetches row r's share of what an operand has for a tile's keys, so that the gemm need not wait for it.
 */
INLINE void prefetch_tile(const row_block *b, int operand, int64_t left, int64_t r) {
    const head_matrix *m = &b->head.at[operand];
    if (b->keys <= TILE_KEYS || m->column != 1) return;
    bool is_value = operand == ATTENTION_VALUE || operand == ATTENTION_VALUE_GRADIENT;
    int64_t size = element_size(m->dtype), bytes = (is_value ? b->head.value_width : b->head.width) * size;
    int64_t share = (TILE_KEYS + b->rows - 1) / b->rows,
            end = left + least_i64((r + 1) * share, keys_in_tile(b, left));
    for (int64_t j = left + r * share; j < end; j++)
        for (int64_t byte = 0; byte < bytes; byte += CACHE_LINE)
            PREFETCH(m->data, j * m->row * size + byte, L2_CACHE);
}

#define TARGET
#define ISA(name) name##_plain
#define HAS_FMA false
#include "backends/cpu/attention_types.inc"

#ifdef HAS_X86_VARIANTS
#define TARGET TARGET_AVX2
#define ISA(name) name##_avx2
#define HAS_FMA true
#include "backends/cpu/attention_types.inc"

#define TARGET TARGET_AVX512
#define ISA(name) name##_avx512
#define HAS_FMA true
#include "backends/cpu/attention_types.inc"
#endif

const block_steps *tpn_attention_steps(const device *d, tpn_dtype compute) {
#ifdef HAS_X86_VARIANTS
    instruction_set isa = ((const cpu_device *)d)->isa;
    if (isa != ISA_PLAIN) return (isa == ISA_AVX512 ? block_steps_avx512 : block_steps_avx2)[compute];
#endif
    (void)d;
    return block_steps_plain[compute];
}

#endif
