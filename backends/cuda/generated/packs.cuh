/* The values of a generated kernel, which stay in registers, and how they come from memory and go back.
 *
 * A kernel's elements are numbered row-major. A place says which of them a thread has: RUNS runs of WIDTH
 * neighbours, of which `first(run)` is a multiple of WIDTH. A run that is not there has `has(run)` false, and
 * stands in for the first elements. An array says where each element lies. */
#ifndef TAPELINE_CUDA_PACKS_CUH
#define TAPELINE_CUDA_PACKS_CUH

#include "backends/cuda/elements.cuh"

template <tpn_dtype DTYPE>
using stored_as =
    either<DTYPE == TPN_F32, float,
           either<DTYPE == TPN_F64, double,
                  either<DTYPE == TPN_I64, int64_t,
                         either<DTYPE == TPN_I32, int32_t,
                                either<DTYPE == TPN_F16 || DTYPE == TPN_BF16, uint16_t, uint8_t>>>>>;

/* A thread's values of one view, rounded to its dtype as memory would hold them. A shorter pack repeats, as
 * a number does for all elements, and a row's result for all of that row. */
template <tpn_dtype DTYPE, int COUNT> struct pack {
    static constexpr bool ROUNDS_TO_BF16 = DTYPE == TPN_BF16, IS_16_BIT = DTYPE == TPN_F16 || ROUNDS_TO_BF16;
    stored_as<DTYPE> item[COUNT];

    template <typename real> METHOD real get(int i) const {
        if constexpr (IS_16_BIT)
            return (real)widen_16_bits(DTYPE, item[i % COUNT]);
        else
            return read_element<real>(item, DTYPE, i % COUNT);
    }

    template <typename real> METHOD void set(int i, real x) {
        if constexpr (IS_16_BIT && dtype_for<real> == TPN_F32)
            item[i] = narrow_to_16_bits(DTYPE, x);
        else
            write_element(item, DTYPE, i, x);
    }
};

template <tpn_dtype DTYPE> DEVICE pack<DTYPE, 1> number(uint64_t bits) {
    pack<DTYPE, 1> x;
    memcpy(x.item, &bits, sizeof x.item);
    return x;
}

/* ---- Where elements lie ---- */

/* Nested loops as pairs of a size and a stride, the innermost first. */
template <int SIZE, int STRIDE, int... OUTER> struct loops {
    static constexpr int INNER_SIZE = SIZE, INNER_STRIDE = STRIDE;

    DEVICE int offset_of(int i) {
        if constexpr (sizeof...(OUTER) == 0)
            return i * STRIDE;
        else
            return (int)((unsigned)i % SIZE) * STRIDE + loops<OUTER...>::offset_of((int)((unsigned)i / SIZE));
    }

    /* Of the j-th of the WIDTH neighbours from `first` on. */
    template <int WIDTH> DEVICE int offset_of(int first, int j) {
        return SIZE % WIDTH == 0 ? offset_of(first) + j * STRIDE : offset_of(first + j);
    }
};

/* Each run of ALIGNED neighbours can move in one transfer. */
template <tpn_dtype DTYPE, int ALIGNED, typename Loops> struct array {
    void *data;

    template <int WIDTH> METHOD auto *run_at(int first) const {
        return reinterpret_cast<neighbours<stored_as<DTYPE>, WIDTH> *>(static_cast<stored_as<DTYPE> *>(data) +
                                                                       Loops::offset_of(first));
    }

    template <int WIDTH> METHOD auto &element_at(int first, int j) const {
        return static_cast<stored_as<DTYPE> *>(data)[Loops::template offset_of<WIDTH>(first, j)];
    }

    template <typename Place> METHOD auto load(const Place &at) const {
        constexpr int WIDTH = Place::WIDTH;
        pack<DTYPE, Place::RUNS * WIDTH> x;
        unrolled<Place::RUNS>([&](int run) {
            if constexpr (ALIGNED % WIDTH == 0) {
                const auto whole = *run_at<WIDTH>(at.first(run));
                unrolled<WIDTH>([&](int j) { x.item[run * WIDTH + j] = whole[j]; });
            } else {
                unrolled<WIDTH>(
                    [&](int j) { x.item[run * WIDTH + j] = element_at<WIDTH>(at.first(run), j); });
            }
        });
        return x;
    }

    template <typename Place, int COUNT>
    METHOD void store(const Place &at, const pack<DTYPE, COUNT> &x) const {
        constexpr int WIDTH = Place::WIDTH;
        unrolled<Place::RUNS>([&](int run) {
            neighbours<stored_as<DTYPE>, WIDTH> whole;
            unrolled<WIDTH>([&](int j) { whole.item[j] = x.item[run * WIDTH + j]; });
            if (!at.has(run)) return;
            if constexpr (ALIGNED % WIDTH == 0)
                *run_at<WIDTH>(at.first(run)) = whole;
            else
                unrolled<WIDTH>([&](int j) { element_at<WIDTH>(at.first(run), j) = whole[j]; });
        });
    }
};

/* Each element's own offset. */
template <typename Loops, typename Place> DEVICE auto positions(const Place &at) {
    constexpr int WIDTH = Place::WIDTH;
    pack<TPN_I64, Place::RUNS * WIDTH> x;
    unrolled<Place::RUNS * WIDTH>(
        [&](int i) { x.item[i] = Loops::template offset_of<WIDTH>(at.first(i / WIDTH), i % WIDTH); });
    return x;
}

/* ---- The simplest place: the blocks take the elements in order ---- */

template <int ELEMENTS, int RUN_COUNT, int RUN_WIDTH> struct flat_place {
    static constexpr int RUNS = RUN_COUNT, WIDTH = RUN_WIDTH, EACH = BLOCK * RUNS * WIDTH;
    const int start = (int)blockIdx.x * EACH + (int)threadIdx.x * WIDTH;

    METHOD bool has(int run) const { return ELEMENTS % EACH == 0 || start + run * BLOCK * WIDTH < ELEMENTS; }
    METHOD int first(int run) const { return has(run) ? start + run * BLOCK * WIDTH : 0; }
};

/* A kernel's argument. */
template <int COUNT> struct pointers { void *at[COUNT > 0 ? COUNT : 1]; };

/* A struct from its bytes, which the compiler then treats as constants. */
template <typename T, int WORDS> DEVICE T from_words(const uint64_t (&words)[WORDS]) {
    T value;
    memcpy(&value, words, sizeof value);
    return value;
}

#endif
