/* What the library's headers take from C's, which NVRTC does not have. */
#ifndef TAPELINE_CUDA_PRELUDE_CUH
#define TAPELINE_CUDA_PRELUDE_CUH

using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
using uintptr_t = uint64_t;
struct FILE;

#define UINT8_MAX 0xff
#define UINT32_MAX 0xffffffffU
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define INT32_MAX 0x7fffffff
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MAX 0x7fffffffffffffffLL
#define INT64_MIN (-INT64_MAX - 1)
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)

#endif
