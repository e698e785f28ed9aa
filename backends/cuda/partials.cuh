/* A reduction's partial result, for templates. NVRTC compiles this header too. */
#ifndef TAPELINE_CUDA_PARTIALS_CUH
#define TAPELINE_CUDA_PARTIALS_CUH

#include "backends/cuda/elements.cuh"

static_assert(int{LANES} == int{WARP}, "lanes are combined by warp shuffles");

/* math/combiners.inc, for the type that a reduction accumulates in. */
template <typename total> struct combining;

#define DEFINE_COMBINING(total, suffix)                                                               \
    template <> struct combining<total> {                                                             \
        static constexpr auto identity = identity##suffix, second_identity = second_identity##suffix; \
        static constexpr auto is_winner = is_winner##suffix, ties_winner = ties_winner##suffix;       \
        static constexpr auto value = combine##suffix;                                                \
        static constexpr auto second = combine_second##suffix;                                        \
    }
DEFINE_COMBINING(float, _f32);
DEFINE_COMBINING(double, _f64);
DEFINE_COMBINING(int64_t, _i64);

/* Sums of floats accumulate in double. */
template <typename real, combiner KIND> struct partial {
    using total = either<KIND == COMBINE_SUM && dtype_for<real> == TPN_F32, double, real>;
    using rules = combining<total>;
    total value, second;

    DEVICE partial identity() { return {rules::identity(KIND), rules::second_identity(KIND)}; }

    METHOD void add(partial other) {
        if (has_second_output(KIND)) second = rules::second(KIND, value, second, other.value, other.second);
        value = rules::value(KIND, value, other.value);
    }

    /* Leaves the result of each run of `lanes` threads in all of them. */
    METHOD void combine_lanes(int lanes) {
        for (int gap = lanes / 2; gap > 0; gap /= 2)
            add({__shfl_xor_sync(WHOLE_WARP, value, gap),
                 has_second_output(KIND) ? __shfl_xor_sync(WHOLE_WARP, second, gap) : 0});
    }
};

#endif
