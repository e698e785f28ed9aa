/* The kernels for float32 pooling, against the plain loops that float64 has. */
#include "tests/backends/products.h"

/* Few values, so that most windows have ties. Only the last is NaN. */
static tpn_tensor random_planes(tpn_shape shape, bool has_nans) {
    const float values[] = {0, -0.0F, 1, -1, 2, -2, INFINITY, -INFINITY, NAN};
    int64_t count = shape.dim[0] * shape.dim[1] * shape.dim[2];
    float *x = scratch(count, sizeof *x);
    for (int64_t i = 0; i < count; i++)
        x[i] = values[random_below(COUNT(values) - (has_nans && random_below(20) == 0 ? 0 : 1))];
    return tpn_from(ctx, TPN_F32, shape, x);
}

/* Sets the maxima of 2 by 2 windows and their gradient, as float32. */
static void halve(tpn_dtype dtype, tpn_tensor planes, tpn_tensor seed, tpn_tensor *results) {
    tpn_tensor x = tpn_variable(tpn_cast(planes, dtype)), y = tpn_max_pool2d(x, 2, 2, NULL), gradient;
    tpn_vjp(y, tpn_cast(seed, dtype), 1, &x, &gradient);
    results[0] = tpn_cast(tpn_detach(y), TPN_F32);
    results[1] = tpn_cast(gradient, TPN_F32);
}

TEST(halving_keeps_ties_zeros_and_nans_at_every_size) {
    reopen((tpn_config){.threads = 3});
    for (int trial = 0; trial < 200; trial++) {
        int64_t planes = trial % 50 ? 1 + random_below(3) : 2000, height = 2 + random_below(8),
                width = 2 + random_below(30);
        note("%d planes of %d by %d", (int)planes, (int)height, (int)width);
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor x = random_planes(TPN_SHAPE(planes, height, width), trial % 3 == 0), want[2], got[2];
        tpn_tensor seed = random_planes(TPN_SHAPE(planes, height / 2, width / 2), true);
        halve(TPN_F64, x, seed, want);
        do {
            halve(TPN_F32, x, seed, got);
            expect_same_bits(got[0], want[0]);
            expect_same_bits(got[1], want[1]);
        } while (next_instruction_set());
        tpn_end(scope);
    }
}
