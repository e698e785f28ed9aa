/* The commonest pooling, the maximum of 2 by 2 floats, and its gradient. Four outputs are done at a time,
 * since wider vectors shuffle slowly. At a ragged edge, the last four step back and overlap those before
 * them. Gain: 7% on cnn. */

typedef float four_floats __attribute__((vector_size(16)));
typedef int32_t four_ints __attribute__((vector_size(16)));
typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

enum { LOW = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 3 : 0 }; /* the low byte of a lane */

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

static bool suits_fours(const command *c) {
    const window_axis *down = &c->windows.down, *across = &c->windows.across;
    return c->code == POOL_MAX && halves(&c->windows) && c->in[0]->dtype == TPN_F32 &&
           c->out->dtype == TPN_F32 && across->outputs >= 4 && across->outputs == across->size / 2 &&
           down->outputs == down->size / 2;
}

/* Turns the bits of floats into ordinals, and back. */
INLINE four_ints flip_four(four_ints bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

INLINE four_ints larger_four(four_ints a, four_ints b) {
    _Pragma("omp simd") for (int i = 0; i < 4; i++) a[i] = a[i] > b[i] ? a[i] : b[i];
    return a;
}

/* The larger ordinal in each of four pairs. Marks where the right one wins, and where either is NaN. */
INLINE four_ints best_of_pairs(const float *pairs, four_ints *right_wins, four_ints *has_nan) {
    four_ints a, b;
    memcpy(&a, pairs, sizeof a);
    memcpy(&b, pairs + 4, sizeof b);
    four_ints left = flip_four(SHUFFLE(a, b, 0, 2, 4, 6)), right = flip_four(SHUFFLE(a, b, 1, 3, 5, 7));
    *has_nan |= ((four_floats)a != (four_floats)a) | ((four_floats)b != (four_floats)b);
    *right_wins = right > left;
    return larger_four(left, right);
}

/* Pools the output rows [begin, end), up to the first that meets a NaN. Returns that row, or `end`. */
INLINE int64_t pool_fours(const command *c, int64_t begin, int64_t end) {
    const window_axis down = c->windows.down, across = c->windows.across;
    const float *in = c->in[0]->data;
    float *out = c->out->data;
    uint8_t *winners = c->second_out ? c->second_out->data : NULL;
    int64_t y = begin % down.outputs, line = (begin / down.outputs * down.size + 2 * y) * across.size;
    for (int64_t row = begin; row < end; row++, line += 2 * across.size) {
        four_ints has_nan = {0}, top_right, bottom_right;
        for (int64_t next = 0; next < across.outputs; next += 4) {
            int64_t x = least_i64(next, across.outputs - 4), at = row * across.outputs + x;
            four_ints top = best_of_pairs(in + line + 2 * x, &top_right, &has_nan),
                      bottom = best_of_pairs(in + line + across.size + 2 * x, &bottom_right, &has_nan);
            four_ints best = flip_four(larger_four(top, bottom));
            sixteen_bytes taps = (sixteen_bytes)larger_four(-top_right, (bottom > top) & (2 - bottom_right));
            taps = SHUFFLE(taps, taps, LOW, LOW + 4, LOW + 8, LOW + 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
            memcpy(out + at, &best, sizeof best);
            if (winners) memcpy(winners + at, &taps, 4);
        }
        uint64_t words[2];
        memcpy(words, &has_nan, sizeof words);
        if (words[0] | words[1]) return row;
        if (++y == down.outputs) y = 0, line += down.size % 2 * across.size;
    }
    return end;
}

/* Writes four pairs of inputs. `winners` has all four bytes in each lane, of which the lane reads its own. */
INLINE void spread_to_pairs(float *pairs, four_ints g, uint32_t winners, int32_t left_tap) {
    const four_ints own = (four_ints)(sixteen_bytes){255, 0, 0, 0, 0, 255, 0, 0, 0, 0, 255, 0, 0, 0, 0, 255};
    four_ints tap = own & (int32_t)winners, one = own & 0x01010101;
    four_ints left = g & (tap == one * left_tap), right = g & (tap == one * (left_tap + 1));
    four_ints first = SHUFFLE(left, right, 0, 4, 1, 5), second = SHUFFLE(left, right, 2, 6, 3, 7);
    memcpy(pairs, &first, sizeof first);
    memcpy(pairs + 4, &second, sizeof second);
}

/* The gradient of the planes [begin, end). No window reads an odd last row or column. Returns `end`. */
INLINE int64_t spread_fours(const command *c, int64_t begin, int64_t end) {
    const window_axis down = c->windows.down, across = c->windows.across;
    const float *in = c->in[0]->data;
    const uint8_t *winners = c->in[1]->data;
    for (int64_t plane = begin; plane < end; plane++) {
        float *out = (float *)c->out->data + plane * down.size * across.size;
        for (int64_t y = 0; y < down.outputs; y++, out += 2 * across.size) {
            out[across.size - 1] = out[2 * across.size - 1] = 0;
            for (int64_t next = 0; next < across.outputs; next += 4) {
                int64_t x = least_i64(next, across.outputs - 4),
                        at = (plane * down.outputs + y) * across.outputs + x;
                four_floats g;
                uint32_t taps;
                memcpy(&g, in + at, sizeof g);
                memcpy(&taps, winners + at, sizeof taps);
                g += 0; /* a sum starts from +0 */
                spread_to_pairs(out + 2 * x, (four_ints)g, taps, 0);
                spread_to_pairs(out + across.size + 2 * x, (four_ints)g, taps, 2);
            }
        }
        if (down.size % 2) memset(out, 0, (size_t)across.size * sizeof *out);
    }
    return end;
}

#undef SHUFFLE
