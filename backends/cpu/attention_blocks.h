/* The CPU takes a head's queries a few at a time, as a row block. It keeps that block's scores for all the
 * keys that it sees, so each score and each exponential is computed once. The scores are cut into tiles of
 * TILE_KEYS keys, each of which is one matrix for the gemm and stays in the cache between two steps. */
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

/* Whether keys or values go through `factors`. */
static inline bool needs_conversion(const attention_head *h, int operand, tpn_dtype compute) {
    return h->spec.mixed_precision || h->at[operand].dtype != compute || h->at[operand].column != 1;
}

#endif
