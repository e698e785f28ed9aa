/* Making tensors, and moving values in and out. */
#include "tests/harness.h"

TEST(dtypes_have_sizes_and_names) {
    const char *names[DTYPES] = {"float32", "float64", "float16", "bfloat16",
                                 "int64",   "int32",   "uint8",   "bool"};
    const size_t sizes[DTYPES] = {4, 8, 2, 2, 8, 4, 1, 1};
    for (int dtype = 0; dtype < DTYPES; dtype++) {
        expect_string(tpn_dtype_name((tpn_dtype)dtype), names[dtype]);
        expect(tpn_dtype_size((tpn_dtype)dtype) == sizes[dtype]);
    }
    expect(tpn_dtype_size((tpn_dtype)99) == 0 && tpn_dtype_name((tpn_dtype)99) != NULL);
}

TEST_EACH(constructors_take_every_dtype, DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    expect_same_bits(tpn_zeros(ctx, dtype, TPN_SHAPE(2)), VECTOR(dtype, 0, 0));
    expect_same_bits(tpn_ones(ctx, dtype, TPN_SHAPE(2)), VECTOR(dtype, 1, 1));
    expect_same_bits(tpn_full(ctx, dtype, TPN_SHAPE(1, 2), 7.3), TENSOR(dtype, TPN_SHAPE(1, 2), 7.3, 7.3));
    expect_same_bits(tpn_scalar(ctx, dtype, 5), TENSOR(dtype, TPN_SCALAR, 5));
    expect_same_bits(tpn_arange(ctx, dtype, 200), counting(dtype, TPN_SHAPE(200)));
    expect_shape(tpn_arange(ctx, dtype, 0), TPN_SHAPE(0));
    expect(tpn_item(tpn_ones(ctx, dtype, TPN_SHAPE(1, 1))) == 1);
}

TEST(full_converts_as_cast_does) {
    expect_values(tpn_scalar(ctx, TPN_U8, 300), 255);
    expect_values(tpn_scalar(ctx, TPN_I32, -2.9), -2);
    expect_values(tpn_scalar(ctx, TPN_I32, 16777217), 16777217);
    expect_values(tpn_scalar(ctx, TPN_I64, NaN), 0);
    expect_values(tpn_scalar(ctx, TPN_BOOL, 1e-300), 1);
    expect_values(tpn_scalar(ctx, TPN_F16, 1 + 0x1p-11 + 0x1p-40), 1 + 0x1p-10);
    expect_same_bits(tpn_full(ctx, TPN_F32, TPN_SHAPE(1), -0.0), F32(-0.0));
}

TEST(every_rank_from_0_to_8) {
    tpn_shape shape = TPN_SCALAR;
    for (int rank = 0; rank <= TPN_MAX_RANK; rank++) {
        note("rank %d", rank);
        shape.rank = rank;
        if (rank > 0) shape.dim[rank - 1] = 2 + rank % 2;
        double count = (double)numel_of(shape);
        tpn_tensor x = counting(TPN_F32, shape);
        expect_shape(x, shape);
        expect(tpn_numel(x) == numel_of(shape));
        expect(rank == 0 || (tpn_dim(x, -1) == shape.dim[rank - 1] && tpn_dim(x, 0) == 3));
        for (arrangement how = 0; how < ARRANGEMENTS; how++) {
            tpn_tensor v = tpn_variable(arranged(x, how)), sum = tpn_sum(tpn_add(v, x), TPN_ALL);
            expect_values(sum, count * (count - 1));
            tpn_backward(sum);
            expect_same_bits(tpn_grad(v), tpn_ones(ctx, TPN_F32, shape));
        }
    }
}

TEST(from_copies_its_data) {
    int64_t data[] = {INT64_MIN, INT64_MAX, (INT64_C(1) << 53) + 1}, back[4] = {0, 0, 0, 42};
    tpn_tensor x = tpn_from(ctx, TPN_I64, TPN_SHAPE(3), data);
    data[0] = 0;
    expect(tpn_read(x, back, sizeof back) == TPN_OK);
    expect(back[0] == INT64_MIN && back[1] == data[1] && back[2] == data[2] && back[3] == 42);
}

TEST(empty_tensors_need_no_memory) {
    tpn_tensor empty = tpn_from(ctx, TPN_F32, TPN_SHAPE(3, 0), NULL);
    expect_shape(empty, TPN_SHAPE(3, 0));
    expect(tpn_numel(empty) == 0);
    expect(tpn_read(empty, NULL, 0) == TPN_OK && tpn_write(empty, NULL, 0) == TPN_OK);
    expect(tpn_copy(empty, F32(1)) == TPN_OK);
}

TEST(wrap_borrows_memory) {
    tpn_tensor owner = F32(1, 2, 3, 4);
    tpn_tensor borrowed = tpn_wrap(ctx, TPN_F32, TPN_SHAPE(2, 2), tpn_data(owner));
    expect(tpn_data(borrowed) == tpn_data(owner));
    expect(tpn_data(tpn_select(borrowed, 0, 1)) == (float *)tpn_data(owner) + 2);
    tpn_copy(tpn_select(borrowed, 1, 0), F32(0));
    expect_values(owner, 0, 2, 0, 4);
}

CPU_TEST(wrap_sees_host_writes) {
    float data[] = {1, 2};
    tpn_tensor x = tpn_wrap(ctx, TPN_F32, TPN_SHAPE(2), data);
    data[1] = 5;
    expect_values(tpn_neg(x), -1, -5);
}

TEST(constant_and_broadcast_memory_cannot_be_written) {
    const float data[4] = {0};
    tpn_tensor owner = F32(1, 2), zero = F32(0);
    tpn_tensor constant = tpn_wrap_const(ctx, TPN_F32, TPN_SHAPE(2), tpn_data(owner));
    tpn_tensor repeated = tpn_expand(owner, TPN_SHAPE(2, 2));
    expect_refused(tpn_copy(constant, zero), TPN_ERROR_READ_ONLY, "copy");
    expect_refused(tpn_write(constant, data, 8), TPN_ERROR_READ_ONLY, "write");
    expect_refused(tpn_copy(tpn_select(constant, 0, 1), zero), TPN_ERROR_READ_ONLY, "copy");
    expect_refused(tpn_copy(tpn_detach(tpn_variable(constant)), zero), TPN_ERROR_READ_ONLY, "copy");
    expect_refused(tpn_copy(repeated, zero), TPN_ERROR_READ_ONLY, "copy");
    expect_refused(tpn_write(repeated, data, 16), TPN_ERROR_READ_ONLY, "write");
    expect_values(owner, 1, 2);

    expect(tpn_copy(tpn_clone(constant), zero) == TPN_OK);
    expect(tpn_copy(tpn_expand(owner, TPN_SHAPE(1, 2)), zero) == TPN_OK); /* nothing repeats */
    expect_values(constant, 0, 0);
}

TEST(write_goes_through_a_view) {
    tpn_tensor x = tpn_zeros(ctx, TPN_I32, TPN_SHAPE(2, 4));
    const int32_t data[] = {1, 2, 3, 4};
    expect(tpn_write(tpn_transpose(tpn_slice(x, 1, -1, TPN_END, -2), 0, 1), data, sizeof data) == TPN_OK);
    expect_values(x, 0, 3, 0, 1, 0, 4, 0, 2);
}

TEST(copy_broadcasts_and_is_not_recorded) {
    tpn_tensor x = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, 3));
    tpn_copy(x, tpn_variable(F32(1, 2, 3)));
    expect_values(x, 1, 2, 3, 1, 2, 3);
    expect(!tpn_is_tracked(x));
}

TEST(an_overlapping_copy_reads_first) {
    enum { SIDE = 70, SIZE = SIDE * SIDE };
    tpn_tensor line = counting(TPN_F32, TPN_SHAPE(SIZE)), square = tpn_reshape(line, TPN_SHAPE(SIDE, SIDE));
    tpn_tensor head = tpn_slice(line, 0, 0, -1, 1), tail = tpn_slice(line, 0, 1, TPN_END, 1);
    const tpn_tensor pairs[][2] = {
        {head, tail},
        {tail, head},
        {line, line},
        {line, tpn_slice(line, 0, -1, TPN_END, -1)},
        {square, tpn_transpose(square, 0, 1)},
        {square, tpn_select(square, 1, 3)},
        {tail, tpn_wrap(ctx, TPN_F32, TPN_SHAPE(SIZE - 1), tpn_data(line))},
    };
    for (int i = 0; i < COUNT(pairs); i++) {
        note("pair %d", i);
        tpn_copy(line, tpn_arange(ctx, TPN_F32, SIZE));
        tpn_tensor want = tpn_clone(tpn_expand(pairs[i][1], tpn_shape_of(pairs[i][0])));
        tpn_copy(pairs[i][0], pairs[i][1]);
        expect_same_bits(pairs[i][0], want);
    }
}

CPU_TEST(reading_and_writing_a_tensors_own_memory_reads_first) {
    float data[] = {1, 2, 3, 4};
    tpn_tensor x = tpn_wrap(ctx, TPN_F32, TPN_SHAPE(4), data), reversed = tpn_slice(x, 0, -1, TPN_END, -1);
    tpn_write(reversed, data, sizeof data);
    expect_values(x, 4, 3, 2, 1);
    tpn_read(reversed, data, sizeof data);
    expect_values(x, 1, 2, 3, 4);
}

TEST(constructors_refuse_bad_arguments) {
    double data[2] = {0};
    expect_refused(tpn_zeros(ctx, TPN_F32, TPN_SHAPE(2, -3)), TPN_ERROR_SHAPE, "zeros", "-3");
    expect_refused(tpn_zeros(ctx, TPN_F32, (tpn_shape){.rank = 9}), TPN_ERROR_SHAPE, "zeros", "9");
    expect_refused(tpn_zeros(ctx, TPN_F32, (tpn_shape){.rank = -1}), TPN_ERROR_SHAPE, "zeros");
    expect_refused(tpn_ones(ctx, (tpn_dtype)DTYPES, TPN_SHAPE(2)), TPN_ERROR_DTYPE, "ones");
    expect_refused(tpn_scalar(ctx, (tpn_dtype)-1, 0), TPN_ERROR_DTYPE, "scalar");
    expect_refused(tpn_arange(ctx, TPN_F32, -1), TPN_ERROR_SHAPE, "arange", "-1");
    expect_refused(tpn_from(ctx, TPN_F32, TPN_SHAPE(2), NULL), TPN_ERROR_ARGUMENT, "from");
    expect_refused(tpn_wrap(ctx, TPN_F32, TPN_SHAPE(2), NULL), TPN_ERROR_ARGUMENT, "wrap");
    expect_refused(tpn_wrap_const(ctx, TPN_F32, TPN_SHAPE(2), (char *)data + 1), TPN_ERROR_ARGUMENT,
                   "wrap_const", "align");
}

TEST(reads_and_writes_refuse_bad_arguments) {
    float data[4] = {9, 9, 9, 9};
    tpn_tensor x = F32(1, 2, 3);
    expect(tpn_read(x, data, 11) == TPN_ERROR_ARGUMENT && data[0] == 9);
    expect_error(TPN_ERROR_ARGUMENT, "read", "11", "12");
    expect_refused(tpn_read(x, NULL, 12), TPN_ERROR_ARGUMENT, "read");
    expect_refused(tpn_write(x, data, 8), TPN_ERROR_ARGUMENT, "write", "8", "12");
    expect_refused(tpn_write(x, data, 16), TPN_ERROR_ARGUMENT, "write", "16", "12");
    expect_refused(tpn_write(x, NULL, 12), TPN_ERROR_ARGUMENT, "write");
    expect_refused(tpn_copy(x, F32(1, 2)), TPN_ERROR_SHAPE, "copy", "[2]", "[3]");
    expect_refused(tpn_copy(F32(1), x), TPN_ERROR_SHAPE, "copy");
    expect_refused(tpn_copy(x, F64(1)), TPN_ERROR_DTYPE, "copy", "float32", "float64");
    expect(isnan(tpn_item(x)));
    expect_error(TPN_ERROR_SHAPE, "item", "[3]");
    expect(tpn_dim(x, -2) == 0);
    expect_error(TPN_ERROR_AXIS, "dim", "-2");
    expect(tpn_data(tpn_slice(x, 0, 0, TPN_END, 2)) == NULL);
    expect(tpn_error(ctx) != TPN_OK && strstr(tpn_error_message(ctx), "contiguous") != NULL);
    tpn_clear_error(ctx);
    expect_values(x, 1, 2, 3);
}

TEST(typed_arrays_bring_their_dtype) {
    const double given[] = {1.5, 2.5};
    float singles[3] = {0};
    double doubles[2] = {0};
    tpn_tensor t = TPN_FROM(ctx, TPN_SHAPE(2), given);
    expect(tpn_dtype_of(t) == TPN_F64 && TPN_READ(t, doubles, 2) == TPN_OK && doubles[1] == 2.5);
    expect_refused(TPN_READ(t, singles, 3), TPN_ERROR_DTYPE,
                   "read: the array is float32, but the tensor is float64");
    expect_refused(TPN_READ(tpn_cast(t, TPN_F32), doubles, 2), TPN_ERROR_DTYPE, "the array is float64");
    expect_refused(TPN_READ(t, doubles, 1), TPN_ERROR_ARGUMENT, "has 1 elements, but [2] has 2");
    expect_refused(TPN_WRITE(t, singles, 2), TPN_ERROR_DTYPE, "write");
    expect_refused(TPN_WRITE(tpn_cast(t, TPN_F32), singles, 3), TPN_ERROR_ARGUMENT, "has 3 elements");
    doubles[0] = 7;
    TPN_WRITE(t, doubles, 2);
    expect_values(t, 7, 2.5);
    expect(tpn_dtype_of(TPN_FROM(ctx, TPN_SHAPE(2), (bool[]){true, false})) == TPN_BOOL);
    if (!on_cuda()) expect_values(TPN_WRAP(ctx, TPN_SHAPE(2), doubles), 7, 2.5);
}
