/* Writes the file that the build puts through tapeline-embed, for embedded.c. */
#include <math.h>
#include <stdlib.h>
#include <tapeline.h>

enum { DTYPES = TPN_BOOL + 1 };

int main(int argc, char **argv) {
    if (argc != 2) return EXIT_FAILURE;
    tpn_context *ctx = tpn_open(NULL);
    const float edges[] = {-0.0F, INFINITY, -NAN, 0x1p-149F};
    tpn_named_tensor all[] = {
        [DTYPES] = {"edges", tpn_from(ctx, TPN_F32, TPN_SHAPE(4), edges)},
        {"empty", tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 0))},
        {"a \"name\"\\ */ ?\?/ \n1 %s \xc3\xa9", tpn_scalar(ctx, TPN_I64, -1e18)},
    };
    tpn_tensor values = tpn_mul_scalar(tpn_randn(ctx, TPN_F64, TPN_SHAPE(3, 1, 11)), 100);
    for (int dtype = 0; dtype < DTYPES; dtype++)
        all[dtype] = (tpn_named_tensor){tpn_dtype_name((tpn_dtype)dtype), tpn_cast(values, (tpn_dtype)dtype)};
    tpn_archive archive = {.tensor_count = sizeof all / sizeof *all, .tensors = all};
    tpn_status status = tpn_save_safetensors(ctx, &archive, argv[1]);
    fputs(tpn_error_message(ctx), stderr);
    tpn_close(ctx);
    return status == TPN_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
