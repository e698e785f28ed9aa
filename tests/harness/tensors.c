/* Tensors for tests, to and from doubles. The conversions are the tests' own, so that they can judge the
 * library's. */
#include "tests/harness.h"

#include <float.h>

/* ---- Float formats ---- */

typedef struct {
    int fraction_bits, min_exponent, max_exponent;
} float_format;

static const float_format formats[FLOAT_DTYPES] = {[TPN_F32] = {23, -126, 127},
                                                   [TPN_F64] = {52, -1022, 1023},
                                                   [TPN_F16] = {10, -14, 15},
                                                   [TPN_BF16] = {7, -126, 127}};

double epsilon_of(tpn_dtype dtype) { return ldexp(1, -formats[dtype].fraction_bits); }

static int exponent_in(float_format f, double value) {
    return fabs(value) < ldexp(1, f.min_exponent) ? f.min_exponent : ilogb(value);
}

double rounded_to(tpn_dtype dtype, double value) {
    if (dtype == TPN_F64 || !isfinite(value)) return value;
    float_format f = formats[dtype];
    double step = ldexp(1, exponent_in(f, value) - f.fraction_bits);
    double result = nearbyint(value / step) * step;
    return fabs(result) >= ldexp(2, f.max_exponent) ? copysign(INF, value) : result;
}

static uint16_t encode16(tpn_dtype dtype, double value) {
    float_format f = formats[dtype];
    int infinity = (2 * f.max_exponent + 1) << f.fraction_bits, sign = signbit(value) ? 0x8000 : 0;
    double size = fabs(rounded_to(dtype, value));
    if (!isfinite(size)) return (uint16_t)(sign | (isnan(size) ? 0x7fff : infinity));
    int exponent = exponent_in(f, size), significand = (int)ldexp(size, f.fraction_bits - exponent);
    return (uint16_t)(sign | (((exponent - f.min_exponent) << f.fraction_bits) + significand));
}

static double decode16(tpn_dtype dtype, uint16_t bits) {
    float_format f = formats[dtype];
    int one = 1 << f.fraction_bits, field = (bits & 0x7fff) / one, fraction = bits % one;
    double size = field == 0 ? ldexp(fraction, f.min_exponent - f.fraction_bits)
                             : ldexp(one + fraction, field - f.max_exponent - f.fraction_bits);
    if (field == 2 * f.max_exponent + 1) size = fraction ? NaN : INF;
    return bits & 0x8000 ? -size : size;
}

/* ---- To and from doubles ---- */

int64_t numel_of(tpn_shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= shape.dim[axis];
    return count;
}

tpn_tensor from_doubles(tpn_dtype dtype, tpn_shape shape, const double *values) {
    int64_t count = numel_of(shape);
    void *data = scratch(count, tpn_dtype_size(dtype));
    for (int64_t i = 0; i < count; i++) {
        switch (dtype) {
        case TPN_F32: ((float *)data)[i] = (float)values[i]; break;
        case TPN_F64: ((double *)data)[i] = values[i]; break;
        case TPN_F16:
        case TPN_BF16: ((uint16_t *)data)[i] = encode16(dtype, values[i]); break;
        case TPN_I64: ((int64_t *)data)[i] = (int64_t)values[i]; break;
        case TPN_I32: ((int32_t *)data)[i] = (int32_t)values[i]; break;
        case TPN_U8: ((uint8_t *)data)[i] = (uint8_t)(int64_t)values[i]; break;
        case TPN_BOOL: ((uint8_t *)data)[i] = values[i] != 0; break;
        }
    }
    return tpn_from(ctx, dtype, shape, data);
}

tpn_tensor from_list_(test_site site, tpn_dtype dtype, tpn_shape shape, int64_t count, const double *values) {
    if (count != numel_of(shape)) fail_at_(site, "the list has %lld values", (long long)count);
    return from_doubles(dtype, shape, values);
}

double *values_of(tpn_tensor t) {
    tpn_dtype dtype = tpn_dtype_of(t);
    int64_t count = tpn_numel(t);
    void *data = scratch(count, tpn_dtype_size(dtype));
    expect_that(tpn_read(t, data, (size_t)count * tpn_dtype_size(dtype)) == TPN_OK, "%s",
                tpn_error_message(t.ctx ? t.ctx : ctx));
    double *values = scratch(count, sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        switch (dtype) {
        case TPN_F32: values[i] = (double)((float *)data)[i]; break;
        case TPN_F64: values[i] = ((double *)data)[i]; break;
        case TPN_F16:
        case TPN_BF16: values[i] = decode16(dtype, ((uint16_t *)data)[i]); break;
        case TPN_I64: values[i] = (double)((int64_t *)data)[i]; break;
        case TPN_I32: values[i] = ((int32_t *)data)[i]; break;
        case TPN_U8:
        case TPN_BOOL: values[i] = ((uint8_t *)data)[i]; break;
        }
    }
    return values;
}

tpn_tensor counting(tpn_dtype dtype, tpn_shape shape) {
    int64_t count = numel_of(shape);
    double *values = scratch(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (double)i;
    return from_doubles(dtype, shape, values);
}

/* ---- Random draws: SplitMix64 ---- */

static uint64_t random_state;

void restart_random(uint64_t seed) { random_state = seed * 0xd1342543de82ef95U; }

uint64_t random_bits(void) {
    random_state += 0x9e3779b97f4a7c15U;
    uint64_t z = random_state;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

int random_below(int bound) { return (int)(random_bits() % (uint64_t)bound); }

double random_between(double low, double high) {
    return low + (high - low) * ((double)(random_bits() >> 11) * 0x1p-53);
}

tpn_shape random_shape(int max_rank, int max_size) {
    tpn_shape shape = {.rank = random_below(max_rank + 1)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = 1 + random_below(max_size);
    return shape;
}

tpn_tensor random_tensor(tpn_dtype dtype, tpn_shape shape, double low, double high) {
    int64_t count = numel_of(shape);
    double *values = scratch(count, sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        values[i] = random_between(low, high);
        if ((int)dtype >= FLOAT_DTYPES) values[i] = floor(values[i]);
    }
    return from_doubles(dtype, shape, values);
}

double special_value(int index) {
    static const double sizes[SPECIAL_VALUES / 2] = {
        0,       INF,     1,  2, 3, 0.5, 0x1p-24, 65504, 1e-20, 1e20, 0x1p-149, 0x1p-126, 0x1.fffffep127,
        DBL_MIN, DBL_MAX, NaN};
    return index % 2 ? -sizes[index / 2] : sizes[index / 2];
}

tpn_tensor special_tensor(tpn_dtype dtype, tpn_shape shape) {
    int64_t count = numel_of(shape);
    double *values = scratch(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = random_below(2) ? special_value(random_below(SPECIAL_VALUES)) : random_between(-4, 4);
    return from_doubles(dtype, shape, values);
}

/* ---- Strided variants ---- */

static tpn_tensor storage_for(tpn_tensor t, arrangement how) {
    tpn_shape shape = tpn_shape_of(t), stored = shape;
    tpn_axes backwards = {.count = shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        backwards.axis[axis] = shape.rank - 1 - axis;
        if (how == TRANSPOSED) stored.dim[axis] = shape.dim[backwards.axis[axis]];
        if (how == SLICED)
            stored.dim[axis] = axis == shape.rank - 1 ? 2 * shape.dim[axis] + 1 : shape.dim[axis] + 1;
    }

    tpn_tensor storage =
        tpn_full(t.ctx, tpn_dtype_of(t), stored, 77); /* shows if an op reads between elements */
    if (how == TRANSPOSED) return tpn_permute(storage, backwards);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (how == SLICED) storage = tpn_slice(storage, axis, 1, TPN_END, axis == shape.rank - 1 ? 2 : 1);
        if (how == REVERSED) storage = tpn_slice(storage, axis, -1, TPN_END, -1);
    }
    return storage;
}

tpn_tensor arranged(tpn_tensor t, arrangement how) {
    tpn_tensor storage = storage_for(t, how);
    tpn_copy(storage, t);
    return storage;
}

const char *arrangement_name(arrangement how) {
    static const char *const names[ARRANGEMENTS] = {"contiguous", "transposed", "sliced", "reversed"};
    return names[how];
}
