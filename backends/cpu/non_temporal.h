/* Non-temporal stores, which write past the caches. An ordinary store first reads its cache line, which is
 * wasted on an output that no cache could keep. Gain: 1.1x to 1.5x on a map of 64 MiB. */
#ifndef TAPELINE_CPU_NON_TEMPORAL_H
#define TAPELINE_CPU_NON_TEMPORAL_H

#include "backends/cpu/cpu.h"

enum { NON_TEMPORAL_FROM_BYTES = 32 << 20 };

#ifdef HAS_X86_VARIANTS
#include <emmintrin.h>

enum { HAS_NON_TEMPORAL = true };

/* As memcpy. Only whole lines go past the caches. */
static inline void store_non_temporal(char *to, const char *from, int64_t bytes) {
    int64_t done = least_i64(bytes, (int64_t)((0 - (uintptr_t)to) % CACHE_LINE));
    if (done > 0) memcpy(to, from, (size_t)done);
    for (; done + CACHE_LINE <= bytes; done += CACHE_LINE)
        for (int64_t at = done; at < done + CACHE_LINE; at += (int64_t)sizeof(__m128i))
            _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
    if (done < bytes) memcpy(to + done, from + done, (size_t)(bytes - done));
}

/* Other threads may read the bytes once this one has called this. */
static inline void fence_non_temporal(void) { _mm_sfence(); }
#else
enum { HAS_NON_TEMPORAL = false };
static inline void store_non_temporal(char *to, const char *from, int64_t bytes) {
    memcpy(to, from, (size_t)bytes);
}
static inline void fence_non_temporal(void) {}
#endif

#endif
