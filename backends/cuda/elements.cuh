/* Dtypes as a kernel's types, and conversions between them. NVRTC compiles this header too. */
#ifndef TAPELINE_CUDA_ELEMENTS_CUH
#define TAPELINE_CUDA_ELEMENTS_CUH

#include "backends/cuda/threads.cuh"

/* NVRTC has no standard library. */
template <bool FIRST, typename A, typename B> struct choice { using type = A; };
template <typename A, typename B> struct choice<false, A, B> { using type = B; };
template <bool FIRST, typename A, typename B> using either = typename choice<FIRST, A, B>::type;

template <typename real> constexpr tpn_dtype dtype_for = TPN_I64;
template <> inline constexpr tpn_dtype dtype_for<float> = TPN_F32;
template <> inline constexpr tpn_dtype dtype_for<double> = TPN_F64;

template <typename real> INLINE real read_element(const void *data, tpn_dtype dtype, int64_t at) {
    if constexpr (dtype_for<real> == TPN_F32)
        return read_element_f32(dtype, data, at);
    else if constexpr (dtype_for<real> == TPN_F64)
        return read_element_f64(dtype, data, at);
    else
        return read_element_i64(dtype, data, at);
}

template <typename real> DEVICE void write_element(void *data, tpn_dtype dtype, int64_t at, real x) {
    if constexpr (dtype_for<real> == TPN_F32)
        write_element_f32(dtype, data, at, x);
    else if constexpr (dtype_for<real> == TPN_F64)
        write_element_f64(dtype, data, at, x);
    else
        write_element_i64(dtype, data, at, x);
}

/* The card's own instructions, which round as math/scalar.h does. */
DEVICE float widen_16_bits(tpn_dtype dtype, uint16_t bits) {
    if (dtype == TPN_BF16) return widen_bf16(bits);
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

DEVICE uint16_t narrow_to_16_bits(tpn_dtype dtype, float x) {
    uint16_t bits;
    if (dtype == TPN_F16)
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    else
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
        bits = (uint16_t)(bits_f32(round_to_bf16(x)) >> 16);
#endif
    return bits;
}

/* Neighbours that move together, in transfers of up to 16 bytes. */
template <typename T, int COUNT> struct alignas(COUNT * sizeof(T) > 16 ? 16 : COUNT * sizeof(T)) neighbours {
    T item[COUNT];
    __device__ T operator[](int i) const { return item[i]; }
};

enum { VEC = 4 };
template <typename T> using vec4 = neighbours<T, VEC>;

/* Numbers of the compute type, or of a 16-bit one where that is float. */
template <typename real> struct float_array {
    void *data;
    tpn_dtype dtype;

    METHOD bool is_16_bit() const { return sizeof(real) == 4 && dtype != TPN_F32; }

    /* Reading takes two steps, so that a thread need not wait for a load before it wants the number. */
    METHOD real widened(real loaded) const {
        if constexpr (sizeof(real) == 4)
            if (is_16_bit()) return widen_16_bits(dtype, (uint16_t)bits_f32(loaded));
        return loaded;
    }

    template <typename stored, typename integer> METHOD real load_as(integer at) const {
        stored x = static_cast<const stored *>(data)[at];
        return sizeof(stored) == 2 ? (real)from_bits_f32((uint32_t)x) : (real)x;
    }

    /* What loading a zero of that sign would give. */
    template <typename stored> DEVICE real zero_as(bool negative) {
        return !negative ? 0 : sizeof(stored) == 2 ? (real)from_bits_f32(0x8000U) : -(real)0;
    }

    METHOD real operator[](int64_t at) const {
        return is_16_bit() ? widened(load_as<uint16_t>(at)) : load_as<real>(at);
    }

    METHOD void set(int64_t at, real x) const {
        if (is_16_bit())
            static_cast<uint16_t *>(data)[at] = narrow_to_16_bits(dtype, (float)x);
        else
            static_cast<real *>(data)[at] = x;
    }
};

#endif
