/* Square float32 products by the built-in kernels and by OpenBLAS, in GFLOP/s. Each way runs in a process of
 * its own, so that no idle threads of another spin beside it.
 *
 *   blas built-in THREADS    tpn_matmul, with OpenBLAS kept out
 *   blas whole THREADS       one call of OpenBLAS, on its own threads
 *   blas bands THREADS       a call of OpenBLAS on one thread, for each thread's band of rows */
#define _POSIX_C_SOURCE 200809L

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tapeline.h>

#include "examples/support/clock.h"
#include "examples/support/fail.h"

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };
typedef void sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha, const float *a,
                   int a_pitch, const float *b, int b_pitch, float beta, float *out, int out_pitch);

static sgemm *load_sgemm(const char *threads) {
    setenv("OPENBLAS_NUM_THREADS", threads, 1);
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    if (!library) fail("%s", dlerror());
    union {
        void *address;
        sgemm *call;
    } symbol = {dlsym(library, "cblas_sgemm")};
    return symbol.call;
}

/* The three products of a linear layer's step: x W^T, g W and g^T x. */
static void multiply(sgemm *blas, int bands, tpn_tensor a, tpn_tensor b, float *out, int n) {
    if (!blas) {
        tpn_matmul(a, tpn_transpose(b, 0, 1));
        tpn_matmul(a, b);
        tpn_matmul(tpn_transpose(a, 0, 1), b);
        return;
    }
    const float *x = tpn_data(a), *y = tpn_data(b);
    for (int form = 0; form < 3; form++) {
#pragma omp parallel for num_threads(bands)
        for (int band = 0; band < bands; band++) {
            ptrdiff_t top = band * n / bands;
            blas(ROW_MAJOR, form == 2 ? TRANSPOSED : AS_IS, form == 0 ? TRANSPOSED : AS_IS,
                 (band + 1) * n / bands - (int)top, n, n, 1, x + (form == 2 ? top : top * n), n, y, n, 0,
                 out + ((ptrdiff_t)form * n + top) * n, n);
        }
    }
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage: blas built-in|whole|bands THREADS");
    int threads = (int)strtol(argv[2], NULL, 10);
    bool in_bands = strcmp(argv[1], "bands") == 0, whole = strcmp(argv[1], "whole") == 0;
    if (threads < 1 || !(in_bands || whole || strcmp(argv[1], "built-in") == 0))
        fail("no such way or threads");
    sgemm *blas = in_bands || whole ? load_sgemm(whole ? argv[2] : "1") : NULL;
    tpn_context *ctx = tpn_open(&(tpn_config){.threads = threads, .reproducible = true});
    const int sides[] = {128, 256, 512, 1000, 1024, 2000, 2048, 4096};
    printf("%-8s %2d", argv[1], threads);
    for (size_t i = 0; i < sizeof sides / sizeof *sides && (sides[i] <= 2048 || threads > 2); i++) {
        int n = sides[i];
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor a = tpn_rand(ctx, TPN_F32, TPN_SHAPE(n, n)), b = tpn_rand(ctx, TPN_F32, TPN_SHAPE(n, n));
        float *out = tpn_data(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(3, n, n)));
        fail_on_error(ctx);
        double best = HUGE_VAL, deadline = seconds_now() + 0.1;
        for (int run = 0; run < 2 || seconds_now() < deadline; run++) {
            tpn_scope step = tpn_begin(ctx);
            double began = seconds_now();
            multiply(blas, in_bands ? threads : 1, a, b, out, n);
            best = fmin(best, seconds_now() - began);
            tpn_end(step);
        }
        printf("  %d: %.0f", n, 6e-9 * n * n * n / best);
        tpn_end(scope);
    }
    printf("\n");
    fail_on_error(ctx);
    tpn_close(ctx);
    return EXIT_SUCCESS;
}
