/* Work that is shared among the pool's threads, or a host's, gives one thread's bits in any floating-point
 * mode. */
#include "host.h"
#include "large_ops.h"

#include <fenv.h>
#include <string.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

enum { COUNT = 1 << 18, THREADS = 3, MODES = 4, FLUSHING = 3 };

/* Does nothing where this test knows no way to flush. */
static void set_mode(int rounding, bool flushes) {
    fesetround(rounding);
#if defined(__SSE__)
    _mm_setcsr((_mm_getcsr() & ~0x8040U) | (flushes ? 0x8040U : 0));
#elif defined(__aarch64__)
    uint64_t control, bit = 1 << 24;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(flushes ? control | bit : control & ~bit));
#else
    (void)flushes;
#endif
}

static bool is_flushing(void) {
    volatile float small = 1e-30F, product = small * 1e-10F;
    return product == 0;
}

/* Runs the tasks backwards, in the usual mode as a host's workers would, and that mode must stay. */
static void run_jobs(void *calls, int count, tpn_task *task, void *data) {
    require(count > 1 && count <= THREADS);
    ++*(int *)calls;
    int rounding = fegetround();
    bool flushes = is_flushing();
    set_mode(FE_TONEAREST, false);
    while (count-- > 0) {
        task(data, count);
        require(fegetround() == FE_TONEAREST && !is_flushing());
    }
    set_mode(rounding, flushes);
}

/* Each product is inexact and subnormal. */
static void multiply(tpn_context *ctx, float *products) {
    tpn_scope scope = tpn_begin(ctx);
    tpn_tensor x = tpn_mul(tpn_arange(ctx, TPN_F32, COUNT), tpn_scalar(ctx, TPN_F32, 1e-30));
    require(tpn_read(tpn_mul(x, tpn_scalar(ctx, TPN_F32, 1e-14)), products, COUNT * sizeof(float)) == TPN_OK);
    tpn_end(scope);
}

static bool same_bytes(const void *a, const void *b) { return memcmp(a, b, COUNT * sizeof(float)) == 0; }

int main(void) {
    static float usual[COUNT], want[COUNT], got[COUNT];
    int calls = 0;
    tpn_context *alone = tpn_open(&(tpn_config){.threads = 1}),
                *pooled = tpn_open(&(tpn_config){.threads = THREADS});
    tpn_context *hosted = tpn_open(&(tpn_config){.threads = THREADS, .jobs = {run_jobs, &calls}});
    tpn_context *by_default = tpn_open(NULL), *others[] = {pooled, hosted, by_default};
    require(computes_rightly(hosted, 10) && calls == 0);
    for (int i = 0; i < 3; i++)
        require(computes_rightly(others[i], THREADED_SIDE)); /* so that workers start in the usual mode */
    require(calls > 0);
    multiply(alone, usual);

    const int roundings[MODES] = {FE_TONEAREST, FE_UPWARD, FE_TOWARDZERO, FE_TONEAREST};
    for (int mode = MODES - 1; mode >= 0; mode--) {
        set_mode(roundings[mode], mode == FLUSHING);
        if (mode == FLUSHING && !is_flushing()) continue;
        multiply(alone, want);
        require(same_bytes(want, usual) == (mode == 0));
        for (int round = 0; round < 30; round++) {
            multiply(others[round % 3], got);
            require(same_bytes(got, want));
        }
        require(fegetround() == roundings[mode] && is_flushing() == (mode == FLUSHING));
    }
    tpn_close(alone);
    for (int i = 0; i < 3; i++)
        tpn_close(others[i]);
    return EXIT_SUCCESS;
}
