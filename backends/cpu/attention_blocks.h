/* The CPU takes a head's queries a few at a time, as a row block. It keeps that block's scores for all the
 * keys that it sees, so each score and each exponential is computed once. The scores are cut into tiles of
 * TILE_KEYS keys, each of which is one matrix for the gemm and stays in the cache between two steps.
 *
 * A forward pass that need not be reproducible keeps only one tile, and rescales its sums whenever a row's
 * max rises. That is an online softmax. A sum that this leaves NaN is repaired like one that overflowed.
 * Gain: 3% at length 8,192 on a Xeon, and a workspace that does not grow. */
#ifndef TAPELINE_CPU_ATTENTION_BLOCKS_H
#define TAPELINE_CPU_ATTENTION_BLOCKS_H

#include "backends/attention.h"
#include "backends/cpu/loops.h"

/* Both are whole tiles of the gemm. Rows that lay a power of two apart would evict each other from the cache.
 */
enum { BLOCK_QUERIES = 96, TILE_KEYS = 240 };

/* One thread's part of the workspace. All are of the compute type, and contiguous. */
typedef struct {
    void *queries; /* [rows, width], scaled */
    void *weights; /* tiles of [rows, keys]: the scores at first */
    void *lanes;   /* [rows, ATTENTION_LANES] */
    void *factors; /* a tile's keys or values, if the gemm cannot take them where they lie */
    union {
        struct {
            void *sums, *means; /* forward: [rows, value width] */
        };
        struct {
            void *g;      /* backward: [rows, value width] */
            void *slopes; /* tiles like the weights: the pulls at first */
        };
    };
} block_buffers;

typedef struct {
    attention_head head;
    device *one_thread; /* for the gemm */
    tpn_dtype compute;
    int64_t first, rows; /* its queries */
    int64_t keys;        /* it sees none from this one on */
    bool is_online;
    block_buffers in;
} row_block;

/* The steps, for one instruction set and one compute type. */
typedef struct {
    void (*attend)(const row_block *b); /* writes the block's rows of both outputs */

    /* Writes the block's rows of the query's gradient, and leaves the weights and slopes for add_key_terms.
     * If `adds_key_terms`, it calls that itself for each tile. */
    void (*differentiate)(const row_block *b, bool adds_key_terms);

    /* Adds the block's terms to the gradients of the tile's keys and values. `left` is its first key. */
    void (*add_key_terms)(const row_block *b, int64_t left);

    void (*finish)(void *chains, int64_t count, double scale, bool mixed_precision); /* makes them outputs */
} block_steps;

const block_steps *tpn_attention_steps(const device *d, tpn_dtype compute);

/* attention_exp(x, 0) factor for x <= 0, with fused multiply-adds and so other last bits. It takes two steps,
 * as that does. The power of two is made 2^64 times too large, and its bits are 0 at the lowest x.
 * Gain: 5% on attention at length 8,192. */
INLINE float fused_exp_argument(float x, float factor, float *power) {
    const float rounder = ROUNDER_F32 + 127 + 64, lowest = -132.4F;
    x = x > lowest ? x : lowest;
    float rounded = fmaf(x, (float)LOG2_E, rounder), n = rounded - rounder;
    *power = from_bits_f32(bits_f32(rounded) << 23) * (factor * 0x1p-64F);
    return fmaf(n, -LN2_TAIL_F32, fmaf(n, -LN2_HEAD_F32, x));
}

INLINE float fused_exp_series(float r, float power) {
    const float c[] = {EXP_F32}, square = r * r;
    float high = fmaf(fmaf(c[0], r, c[1]), square, fmaf(c[2], r, c[3]));
    return fmaf(fmaf(fmaf(high, square, fmaf(c[4], r, c[5])), square, r), power, power);
}

/* Whether keys or values go through `factors`. */
static inline bool needs_conversion(const attention_head *h, int operand, tpn_dtype compute) {
    return h->spec.mixed_precision || h->at[operand].dtype != compute || h->at[operand].column != 1;
}

#endif
