/* Wrapping memory whose elements lie apart. */
#include "tests/harness.h"

typedef struct {
    int32_t id;
    float velocity[2];
    double mass;
} body;

enum { BODY = sizeof(body), FLOAT = sizeof(float) };

/* A copy of host memory on the device under test. */
static char *on_device(const void *data, size_t size) {
    return tpn_data(tpn_from(ctx, TPN_F64, TPN_SHAPE((int64_t)size / 8), data));
}

static char *three_bodies(void) {
    static const body bodies[] = {{7, {1, 2}, 10}, {8, {3, 4}, 20}, {9, {5, 6}, 30}};
    return on_device(bodies, sizeof bodies);
}

static tpn_tensor velocities(char *bodies) {
    return tpn_wrap_strided(ctx, TPN_F32, TPN_SHAPE(3, 2), TPN_STRIDES(BODY, FLOAT),
                            bodies + offsetof(body, velocity));
}

TEST(a_field_is_read_and_written_in_place) {
    char *bodies = three_bodies();
    tpn_tensor ids = tpn_wrap_strided(ctx, TPN_I32, TPN_SHAPE(3), TPN_STRIDES(BODY), bodies);
    tpn_tensor masses =
        tpn_wrap_strided(ctx, TPN_F64, TPN_SHAPE(3), TPN_STRIDES(BODY), bodies + offsetof(body, mass));
    tpn_copy(velocities(bodies), tpn_neg(velocities(bodies)));
    tpn_write(masses, (double[]){11, 22, 33}, 3 * sizeof(double));
    expect_values(velocities(bodies), -1, -2, -3, -4, -5, -6);
    expect_values(masses, 11, 22, 33);
    expect_values(ids, 7, 8, 9);
}

TEST(a_field_has_gradients) {
    tpn_tensor v = tpn_variable(velocities(three_bodies()));
    tpn_backward(tpn_sum(tpn_matmul(tpn_mul(v, v), F32(1, 10)), TPN_ALL));
    expect_values(tpn_grad(v), 2, 40, 6, 80, 10, 120);
}

TEST(strides_may_run_backwards_or_by_columns) {
    char *numbers = on_device((double[]){0, 1, 2, 3, 4, 5}, 48);
    expect_values(tpn_wrap_strided(ctx, TPN_F64, TPN_SHAPE(3), TPN_STRIDES(-16), numbers + 40), 5, 3, 1);
    expect_values(tpn_wrap_strided(ctx, TPN_F64, TPN_SHAPE(2, 3), TPN_STRIDES(8, 16), numbers), 0, 2, 4, 1, 3,
                  5);
    expect_values(tpn_wrap_strided(ctx, TPN_F64, TPN_SHAPE(1, 2), TPN_STRIDES(0, 8), numbers), 0, 1);
    expect_values(tpn_wrap_strided(ctx, TPN_F64, TPN_SCALAR, (tpn_strides){0}, numbers + 8), 1);
    expect_shape(tpn_wrap_strided(ctx, TPN_F64, TPN_SHAPE(0, 2), TPN_STRIDES(0, 0), NULL), TPN_SHAPE(0, 2));
}

TEST(only_constant_elements_may_overlap) {
    char *numbers = on_device((double[]){0, 1, 2, 3}, 32);
    tpn_tensor windows = tpn_wrap_strided_const(ctx, TPN_F64, TPN_SHAPE(3, 2), TPN_STRIDES(8, 8), numbers);
    expect_values(windows, 0, 1, 1, 2, 2, 3);
    expect_values(tpn_matmul(windows, F64(1, 10)), 10, 21, 32);
    expect_refused(tpn_copy(windows, F64(0)), TPN_ERROR_READ_ONLY, "copy");
    expect_refused(tpn_wrap_strided(ctx, TPN_F64, TPN_SHAPE(3, 2), TPN_STRIDES(8, 8), numbers),
                   TPN_ERROR_ARGUMENT, "wrap_strided", "overlap");
    expect_refused(tpn_wrap_strided(ctx, TPN_F64, TPN_SHAPE(2), TPN_STRIDES(0), numbers), TPN_ERROR_ARGUMENT,
                   "overlap");
}

TEST(bad_strides_are_refused) {
    char *bodies = three_bodies();
    expect_refused(tpn_wrap_strided(ctx, TPN_F32, TPN_SHAPE(3, 2), TPN_STRIDES(BODY), bodies),
                   TPN_ERROR_SHAPE, "wrap_strided", "[3,2]", "2 strides");
    expect_refused(tpn_wrap_strided(ctx, TPN_F32, TPN_SHAPE(3), TPN_STRIDES(6), bodies), TPN_ERROR_ARGUMENT,
                   "bytes", "6");
    expect_refused(tpn_wrap_strided_const(ctx, TPN_F32, TPN_SHAPE(3), TPN_STRIDES(INT64_MIN), bodies),
                   TPN_ERROR_MEMORY, "wrap_strided_const");
    expect_refused(tpn_wrap_strided(ctx, TPN_F32, TPN_SHAPE(3), TPN_STRIDES(BODY), bodies + 1),
                   TPN_ERROR_ARGUMENT, "aligned");
    expect_refused(tpn_wrap_strided(ctx, TPN_F32, TPN_SHAPE(3), TPN_STRIDES(BODY), NULL), TPN_ERROR_ARGUMENT,
                   "NULL");
}
