/* Tensors: making them, asking about them, and moving values in and out. Nothing here is recorded on the
 * tape. */
#ifndef TAPELINE_TENSOR_H
#define TAPELINE_TENSOR_H

#include "context.h"

#include <stdio.h>

/* A handle, passed by value. A failed call returns one that makes later calls do nothing. */
typedef struct {
    tpn_context *ctx;
    uint32_t slot, generation;
} tpn_tensor;

/* TPN_F16 and TPN_BF16 are stored in 16 bits and computed in float32. TPN_BOOL is one byte. */
typedef enum { TPN_F32, TPN_F64, TPN_F16, TPN_BF16, TPN_I64, TPN_I32, TPN_U8, TPN_BOOL } tpn_dtype;

#define TPN_MAX_RANK 8

typedef struct {
    int rank;
    int64_t dim[TPN_MAX_RANK];
} tpn_shape;

/* The axes of a reduction. Negative axes count from the end. */
typedef struct {
    int count; /* -1: all of them; 0: none */
    int axis[TPN_MAX_RANK];
    bool keep; /* leave each reduced axis in the result, with size 1 */
} tpn_axes;

/* TPN_SHAPE(2, 3), TPN_SCALAR         shapes; more than TPN_MAX_RANK entries do not compile
 * TPN_AXES(0, -1), TPN_ALL            axes to reduce and drop
 * TPN_KEEP(0, -1), TPN_KEEP_ALL       axes to reduce and keep
 * TPN_NONE                            an optional tensor left out; a failed handle is never this */
#ifdef __cplusplus
extern "C++" {
/* `| 0` refuses a float, which a cast would quietly cut short. */
template <typename List, typename... Sizes> constexpr List tpn_listed_(Sizes... sizes) {
    static_assert(sizeof...(sizes) <= TPN_MAX_RANK, "too many dimensions");
    return List{static_cast<int>(sizeof...(sizes)), {static_cast<int64_t>(sizes | 0)...}};
}
template <typename... Axes> constexpr tpn_axes tpn_axes_(bool keep, Axes... axes) {
    static_assert(sizeof...(axes) <= TPN_MAX_RANK, "too many axes");
    return tpn_axes{static_cast<int>(sizeof...(axes)), {static_cast<int>(axes | 0)...}, keep};
}
}
#define TPN_SHAPE(...) (tpn_listed_<tpn_shape>(__VA_ARGS__))
#define TPN_AXES(...) (tpn_axes_(false, __VA_ARGS__))
#define TPN_KEEP(...) (tpn_axes_(true, __VA_ARGS__))
#define TPN_SCALAR (tpn_shape{0, {0}})
#define TPN_ALL (tpn_axes{-1, {0}, false})
#define TPN_KEEP_ALL (tpn_axes{-1, {0}, true})
#define TPN_NONE (tpn_tensor{nullptr, 0, 0})
extern "C" {
#else
#define TPN_LENGTH_(...) (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
#define TPN_COUNT_(...) \
    (int)sizeof(char[TPN_LENGTH_(__VA_ARGS__) <= TPN_MAX_RANK ? TPN_LENGTH_(__VA_ARGS__) : -1])
#define TPN_SHAPE(...) ((tpn_shape){TPN_COUNT_(__VA_ARGS__), {__VA_ARGS__}})
#define TPN_AXES(...) ((tpn_axes){TPN_COUNT_(__VA_ARGS__), {__VA_ARGS__}, false})
#define TPN_KEEP(...) ((tpn_axes){TPN_COUNT_(__VA_ARGS__), {__VA_ARGS__}, true})
#define TPN_SCALAR ((tpn_shape){0})
#define TPN_ALL ((tpn_axes){-1, {0}, false})
#define TPN_KEEP_ALL ((tpn_axes){-1, {0}, true})
#define TPN_NONE ((tpn_tensor){0})
#endif

/* ---- Making tensors ----
 * Sizes may be 0. The product of the non-zero sizes must be under 2^59. */

/* Copies row-major host data, which may be NULL only for an empty shape. */
TPN_API tpn_tensor tpn_from(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, const void *data);

/* These borrow row-major memory of the context's device, aligned for the dtype. The tape cannot see a write
 * through the raw pointer, or through a second wrap of it. Writing to a tensor from tpn_wrap_const, or to a
 * view of one, is an error. On CUDA, the memory is the card's own, managed or pinned; any other is an error.
 * The context reads and writes it in the order of its stream: see cuda_stream in tpn_config. */
TPN_API tpn_tensor tpn_wrap(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, void *data);
TPN_API tpn_tensor tpn_wrap_const(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, const void *data);

/* The bytes from an element to the next along each axis: multiples of the element's size, of any sign. */
typedef struct {
    int rank;
    int64_t bytes[TPN_MAX_RANK];
} tpn_strides;
#ifdef __cplusplus
#define TPN_STRIDES(...) (tpn_listed_<tpn_strides>(__VA_ARGS__))
#else
#define TPN_STRIDES(...) ((tpn_strides){TPN_COUNT_(__VA_ARGS__), {__VA_ARGS__}})
#endif

/* The same for elements that lie apart, such as a field in an array of structs. `data` is the first one:
 *
 *     tpn_wrap_strided(ctx, TPN_F32, TPN_SHAPE(n, 3), TPN_STRIDES(sizeof(body), 4), bodies[0].velocity)
 *
 * Only the constant form takes strides that could make elements overlap, as sliding windows do. */
TPN_API tpn_tensor tpn_wrap_strided(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, tpn_strides strides,
                                    void *data);
TPN_API tpn_tensor tpn_wrap_strided_const(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape,
                                          tpn_strides strides, const void *data);

/* A copy in another context, off the tape. A failure on either side is an error on ctx. */
TPN_API tpn_tensor tpn_to(tpn_context *ctx, tpn_tensor t);

/* The value converts to the dtype as in tpn_cast. */
TPN_API tpn_tensor tpn_scalar(tpn_context *ctx, tpn_dtype dtype, double value);
TPN_API tpn_tensor tpn_full(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape, double value);
TPN_API tpn_tensor tpn_zeros(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape);
TPN_API tpn_tensor tpn_ones(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape);

/* [0, 1, ..., n - 1] */
TPN_API tpn_tensor tpn_arange(tpn_context *ctx, tpn_dtype dtype, int64_t n);

/* Draws from the context's random stream: floats uniform in [0, 1), standard normal floats, TPN_I64 uniform
 * in [low, high), and the TPN_I64 numbers 0 to n - 1 in a random order. */
TPN_API tpn_tensor tpn_rand(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape);
TPN_API tpn_tensor tpn_randn(tpn_context *ctx, tpn_dtype dtype, tpn_shape shape);
TPN_API tpn_tensor tpn_randint(tpn_context *ctx, tpn_shape shape, int64_t low, int64_t high);
TPN_API tpn_tensor tpn_randperm(tpn_context *ctx, int64_t n);

/* ---- Questions ----
 * These work while an error is pending. Given a handle that is not valid, all but tpn_valid report it, and
 * answer as for an empty float32 vector. */

/* Whether the handle names a live tensor. Never sets an error. */
TPN_API bool tpn_valid(tpn_tensor t);
TPN_API tpn_shape tpn_shape_of(tpn_tensor t);
TPN_API tpn_dtype tpn_dtype_of(tpn_tensor t);
TPN_API int64_t tpn_dim(tpn_tensor t, int axis); /* the size of one axis; 0 on failure */
TPN_API int64_t tpn_numel(tpn_tensor t);         /* the number of elements */

TPN_API size_t tpn_dtype_size(tpn_dtype dtype);      /* bytes an element; 0 for no dtype */
TPN_API const char *tpn_dtype_name(tpn_dtype dtype); /* "float32", "int64", "bool", ... */

/* ---- Values in and out ---- */

/* Copies the elements to the host, row-major and in t's dtype. `bytes` is the size of `out`, and must be
 * enough. Waits for the device. */
TPN_API tpn_status tpn_read(tpn_tensor t, void *out, size_t bytes);

/* The value of a one-element tensor, or NaN on failure. Waits for the device. */
TPN_API double tpn_item(tpn_tensor t);

/* Overwrites t, and so whatever t is a view of, with row-major host data of exactly t's size. */
TPN_API tpn_status tpn_write(tpn_tensor t, const void *in, size_t bytes);

/* Overwrites `to` likewise with `from`, which has its dtype and broadcasts to its shape. They may overlap.
 *
 * No gradient follows this or tpn_write: what is copied into a buffer or a weight is a constant there.
 * Writing to an op's result succeeds, but a derivative through a later use of it fails. */
TPN_API tpn_status tpn_copy(tpn_tensor to, tpn_tensor from);

/* The first element's address on the context's device. Contiguous tensors only; NULL on failure. Call
 * tpn_sync before your own GPU code touches it, unless that code is in order with the context's stream. */
TPN_API void *tpn_data(tpn_tensor t);

/* The values as NumPy prints them; past 1,000 elements, only the three at each end of an axis. tpn_print
 * adds a newline. tpn_format writes a C string, and fails if it does not fit in `size` bytes. */
TPN_API tpn_status tpn_print(tpn_tensor t, FILE *out);
TPN_API tpn_status tpn_format(tpn_tensor t, char *out, size_t size);

/* Names a tensor in messages and on the tape; tpn_variable inherits the name. Copies it, and returns t. */
TPN_API tpn_tensor tpn_name(tpn_tensor t, const char *name);

/* ---- Typed ways in and out ----
 * The calls above take any pointer, so they would read a double array as float32 if told to. These macros
 * take the dtype from the pointer: float, double, int64_t, int32_t, uint8_t or bool. Any other type does not
 * compile.
 *
 *     double xy[2] = {3, 4};
 *     tpn_tensor p = TPN_FROM(ctx, TPN_SHAPE(2), xy);
 *     TPN_READ(tpn_neg(p), xy, 2);
 */
#define TPN_FROM(ctx, shape, ...) tpn_from(ctx, TPN_DTYPE_AT((__VA_ARGS__)), shape, __VA_ARGS__)
#define TPN_WRAP(ctx, shape, data) tpn_wrap(ctx, TPN_DTYPE_AT(data), shape, data)
#define TPN_READ(t, out, count) tpn_read_typed(t, TPN_DTYPE_AT(out), out, count)
#define TPN_WRITE(t, in, count) tpn_write_typed(t, TPN_DTYPE_AT(in), in, count)

/* tpn_read and tpn_write for an array of `count` elements of that dtype. It is an error if t has another. */
TPN_API tpn_status tpn_read_typed(tpn_tensor t, tpn_dtype dtype, void *out, int64_t count);
TPN_API tpn_status tpn_write_typed(tpn_tensor t, tpn_dtype dtype, const void *in, int64_t count);

/* The dtype of what a pointer points to. The pointer is not evaluated. */
#ifdef __cplusplus
extern "C++" {
template <tpn_dtype dtype> struct tpn_dtype_tag_ {
    static constexpr tpn_dtype value() { return dtype; }
};
tpn_dtype_tag_<TPN_F32> tpn_dtype_at_(const float *);
tpn_dtype_tag_<TPN_F64> tpn_dtype_at_(const double *);
tpn_dtype_tag_<TPN_I64> tpn_dtype_at_(const int64_t *);
tpn_dtype_tag_<TPN_I32> tpn_dtype_at_(const int32_t *);
tpn_dtype_tag_<TPN_U8> tpn_dtype_at_(const uint8_t *);
tpn_dtype_tag_<TPN_BOOL> tpn_dtype_at_(const bool *);
}
#define TPN_DTYPE_AT(pointer) (decltype(tpn_dtype_at_(pointer))::value())
#else
// clang-format off
#define TPN_DTYPE_AT(pointer) _Generic(*(pointer), \
    float: TPN_F32, double: TPN_F64, int64_t: TPN_I64, int32_t: TPN_I32, uint8_t: TPN_U8, bool: TPN_BOOL)
// clang-format on
#endif

/* ---- Carrying values out of a scope ----
 * Both free all that the scope holds but the values of keep[], take those off the tape, and update keep[] in
 * place. tpn_end_detach moves them to the outer scope. tpn_restart leaves the scope open, so that a loop
 * carries its state in flat memory. An entry may be TPN_NONE. One from outside the scope is replaced by an
 * untracked copy like any other, so leave parameters out. If a handle is bad or memory runs out, nothing
 * changes and the scope stays open. */
TPN_API void tpn_end_detach(tpn_scope scope, int count, tpn_tensor *keep);
TPN_API void tpn_restart(tpn_scope scope, int count, tpn_tensor *keep);

#ifdef __cplusplus
}
#endif

#endif
