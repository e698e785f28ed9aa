/* What the kernels need of an instruction set, given GEMM_ISA and GEMM_BITS:
 *
 *   VECTOR                   holds WIDTH numbers
 *   TILE_ROWS, TILE_VECTORS  the largest tile of sums that leaves registers for its operands
 *   PACK_DEPTH               the rows of the packed buffer, which is as wide as a tile
 *   LOAD_PART, STORE_PART    touch only the first `count` numbers; the others load as 0
 *   WIDEN_F16, WIDEN_BF16    load a vector of float from 16-bit numbers
 *   STORE_F16                stores one as float16
 *   total(to, v)             to[j] = the sum of the numbers in v[j], for j < 4
 *   transpose_block          to[l pitch + j] = from[j from_pitch + l],
 *                            for l < TRANSPOSE_DEPTH and j < TRANSPOSE_COLUMNS */

#if GEMM_ISA == GEMM_AVX512 || GEMM_ISA == GEMM_AVX2
#define TILE_ROWS 6
#define TRANSPOSE_COLUMNS PICK(8, 4)
#define TRANSPOSE_DEPTH PICK(4, 2)
#define LOAD X86(loadu)
#define STORE X86(storeu)
#define SPLAT X86(set1)
#define ADD X86(add)
#define MULTIPLY_ADD X86(fmadd)

#if GEMM_ISA == GEMM_AVX512
#define GEMM_TARGET TARGET_AVX512
#define X86(op) PICK(_mm512_##op##_ps, _mm512_##op##_pd)
#define VECTOR PICK(__m512, __m512d)
#define TILE_VECTORS 4
#define PACK_DEPTH 160
#define FIRST(count) ((PICK(__mmask16, __mmask8))((1U << (count)) - 1))
#define LOAD_PART(from, count) X86(maskz_loadu)(FIRST(count), from)
#define STORE_PART(to, count, v) X86(mask_storeu)(to, FIRST(count), v)
#define HAS_NAN(v) PICK(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(v, v, _CMP_UNORD_Q)
#define HALF(v, which) PICK(_mm512_extractf32x8_ps, _mm512_extractf64x4_pd)(v, which)
#define TO_256(v) PICK(_mm256_add_ps, _mm256_add_pd)(HALF(v, 0), HALF(v, 1))
#define STORE_F16(to, v) _mm256_storeu_si256(to, _mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT))
#define WIDEN_F16(from) _mm512_cvtph_ps(_mm256_loadu_si256(from))
#define WIDEN_BF16(from) \
    _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16))
#else
#define GEMM_TARGET __attribute__((target("avx2,fma,f16c"))) /* F16C is older than both of the others */
#define X86(op) PICK(_mm256_##op##_ps, _mm256_##op##_pd)
#define VECTOR PICK(__m256, __m256d)
#define TILE_VECTORS 2
#define PACK_DEPTH 256
#define FIRST(count) \
    _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(count)*PICK(1, 2)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
#define LOAD_PART(from, count) X86(maskload)(from, FIRST(count))
#define STORE_PART(to, count, v) ((count) == WIDTH ? STORE(to, v) : X86(maskstore)(to, FIRST(count), v))
#define HAS_NAN(v) X86(movemask)(X86(cmp)(v, v, _CMP_UNORD_Q))
#define TO_256(v) (v)
#define STORE_F16(to, v) _mm_storeu_si128(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT))
#define WIDEN_F16(from) _mm256_cvtph_ps(_mm_loadu_si128(from))
#define WIDEN_BF16(from) \
    _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16))
#endif

#if GEMM_BITS == 32
/* As _mm256_hadd_ps, which is slower. */
INLINE GEMM_TARGET __m256 TYPED(add_pairs)(__m256 x, __m256 y) {
    return _mm256_add_ps(_mm256_shuffle_ps(x, y, 0x88), _mm256_shuffle_ps(x, y, 0xdd));
}
#endif

INLINE GEMM_TARGET void TYPED(total)(REAL *to, const VECTOR *v) {
#if GEMM_BITS == 32
    __m256 halves = TYPED(add_pairs)(TYPED(add_pairs)(TO_256(v[0]), TO_256(v[1])),
                                     TYPED(add_pairs)(TO_256(v[2]), TO_256(v[3])));
    _mm_storeu_ps(to, _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1)));
#else
    __m256d x = _mm256_hadd_pd(TO_256(v[0]), TO_256(v[1])), y = _mm256_hadd_pd(TO_256(v[2]), TO_256(v[3]));
    _mm256_storeu_pd(to, _mm256_add_pd(_mm256_permute2f128_pd(x, y, 0x21), _mm256_blend_pd(x, y, 0xc)));
#endif
}

/* The loads put each half of a register in its place, so no shuffle has to cross between halves. */
INLINE GEMM_TARGET void TYPED(transpose_block)(REAL *to, int64_t pitch, const REAL *from,
                                               int64_t from_pitch) {
#if GEMM_BITS == 32
    __m256 v[4];
    for (int64_t j = 0; j < 4; j++)
        v[j] = _mm256_loadu2_m128(from + (j + 4) * from_pitch, from + j * from_pitch);
    __m256 low01 = _mm256_unpacklo_ps(v[0], v[1]), high01 = _mm256_unpackhi_ps(v[0], v[1]);
    __m256 low23 = _mm256_unpacklo_ps(v[2], v[3]), high23 = _mm256_unpackhi_ps(v[2], v[3]);
    _mm256_storeu_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps(to + pitch, _mm256_shuffle_ps(low01, low23, 0xee));
    _mm256_storeu_ps(to + 2 * pitch, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps(to + 3 * pitch, _mm256_shuffle_ps(high01, high23, 0xee));
#else
    __m256d x = _mm256_loadu2_m128d(from + 2 * from_pitch, from),
            y = _mm256_loadu2_m128d(from + 3 * from_pitch, from + from_pitch);
    _mm256_storeu_pd(to, _mm256_unpacklo_pd(x, y));
    _mm256_storeu_pd(to + pitch, _mm256_unpackhi_pd(x, y));
#endif
}

#elif GEMM_ISA == GEMM_NEON
#define GEMM_TARGET
#define NEON(op) PICK(op##_f32, op##_f64)
#define VECTOR PICK(float32x4_t, float64x2_t)
#define TILE_ROWS 6
#define PACK_DEPTH 256
#define TILE_VECTORS 4
#define TRANSPOSE_COLUMNS WIDTH
#define TRANSPOSE_DEPTH WIDTH
#define LOAD NEON(vld1q)
#define STORE NEON(vst1q)
#define SPLAT NEON(vdupq_n)
#define ADD NEON(vaddq)
#define MULTIPLY_ADD(x, y, sum) NEON(vfmaq)(sum, x, y)
#define LOAD_PART TYPED(load_part)
#define STORE_PART TYPED(store_part)
#define HAS_NAN(v) isnan(NEON(vaddvq)(v))
#define STORE_F16(to, v) vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(v)))
#define WIDEN_F16(from) vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)))
#define WIDEN_BF16(from) vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16))

INLINE VECTOR TYPED(load_part)(const REAL *from, int64_t count) {
    if (count == WIDTH) return LOAD(from);
    REAL part[4] = {from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
    return LOAD(part);
}

INLINE void TYPED(store_part)(REAL *to, int64_t count, VECTOR v) {
    for (int j = 0; j < WIDTH; j++)
        if (j < count) to[j] = v[j];
}

INLINE void TYPED(total)(REAL *to, const VECTOR *v) {
    for (int j = 0; j < 4; j++)
        to[j] = NEON(vaddvq)(v[j]);
}

/* Zipping the first half of the rows with the second, log2(WIDTH) times, transposes them. */
INLINE void TYPED(transpose_block)(REAL *to, int64_t pitch, const REAL *from, int64_t from_pitch) {
    VECTOR v[WIDTH], zipped[WIDTH];
    for (int64_t j = 0; j < WIDTH; j++)
        v[j] = LOAD(from + j * from_pitch);
    for (int round = 1; round < WIDTH; round *= 2) {
        for (int64_t j = 0; j < WIDTH / 2; j++) {
            zipped[2 * j] = NEON(vzip1q)(v[j], v[j + WIDTH / 2]);
            zipped[2 * j + 1] = NEON(vzip2q)(v[j], v[j + WIDTH / 2]);
        }
        memcpy(v, zipped, sizeof v);
    }
    for (int64_t l = 0; l < WIDTH; l++)
        STORE(to + l * pitch, v[l]);
}

#else /* Plain C, where a vector is one number, and a fused multiply-add may be a slow library call. */
#define GEMM_TARGET
#define VECTOR REAL
#define TILE_ROWS 4
#define PACK_DEPTH 48
#define TILE_VECTORS 4
#define TRANSPOSE_COLUMNS 1
#define TRANSPOSE_DEPTH 1
#define LOAD(from) (*(from))
#define STORE(to, v) (*(to) = (v))
#define SPLAT(x) (x)
#define ADD(x, y) ((x) + (y))
#define MULTIPLY_ADD(x, y, sum) ((x) * (y) + (sum))
#define LOAD_PART(from, count) ((void)(count), LOAD(from))
#define STORE_PART(to, count, v) ((void)(count), STORE(to, v))
#define HAS_NAN(v) isnan(v)
#define STORE_F16(to, v) (*(uint16_t *)(to) = narrow(v, 10, 15))
#define WIDEN_F16(from) widen_f16(*(const uint16_t *)(from))
#define WIDEN_BF16(from) widen_bf16(*(const uint16_t *)(from))

INLINE void TYPED(total)(REAL *to, const VECTOR *v) { memcpy(to, v, 4 * sizeof *v); }

INLINE void TYPED(transpose_block)(REAL *to, int64_t pitch, const REAL *from, int64_t from_pitch) {
    (void)pitch, (void)from_pitch;
    *to = *from;
}
#endif
