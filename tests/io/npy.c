#define _POSIX_C_SOURCE 200809L
#include "tests/io/files.h"

static bytes npy(int version, const char *header, bytes data) {
    bytes start = BYTES(0x93, 'N', 'U', 'M', 'P', 'Y', (unsigned char)version, 0);
    start = joined(start, little_endian(strlen(header), version == 1 ? 2 : 4));
    return joined(joined(start, text_bytes(header)), data);
}

static tpn_tensor decode(bytes file) { return tpn_decode_npy(ctx, file.at, file.size); }

static tpn_tensor array(const char *type, const char *order, const char *shape, bytes data) {
    char header[256];
    (void)snprintf(header, sizeof header, "{'descr': %s, 'fortran_order': %s, 'shape': %s, }  \n", type,
                   order, shape);
    return decode(npy(1, header, data));
}

static tpn_tensor pair(const char *type, bytes data) { return array(type, "False", "(2,)", data); }

TEST(reads_each_type_in_either_byte_order) {
    expect_same_bits(pair("'<f4'", BYTES(0, 0, 0xC0, 0x3F, 0, 0, 0, 0x80)), F32(1.5, -0.0));
    expect_same_bits(pair("'>f4'", BYTES(0x3F, 0xC0, 0, 0, 0x7F, 0x80, 0, 0)), F32(1.5, INF));
    expect_same_bits(pair("'<f2'", BYTES(0, 0x3E, 0, 0xC0)), VECTOR(TPN_F16, 1.5, -2));
    expect_same_bits(pair("'|i1'", BYTES(1, 255)), VECTOR(TPN_I32, 1, -1));
    expect_same_bits(pair("'<i2'", BYTES(1, 2, 254, 255)), VECTOR(TPN_I32, 513, -2));
    expect_same_bits(pair("'>u2'", BYTES(1, 2, 255, 254)), VECTOR(TPN_I32, 258, 65534));
    expect_same_bits(pair("'<u4'", BYTES(1, 0, 0, 0, 255, 255, 255, 255)), I64(1, UINT32_MAX));
    expect_same_bits(pair("'|b1'", BYTES(0, 7)), BOOLS(0, 1));
}

TEST_EACH(reads_every_version_with_keys_in_any_order, 3) {
    bytes file = npy(_i + 1, "{\"shape\":(1L, 2L),'fortran_order':False , 'descr':'|u1'}", BYTES(4, 5));
    expect_same_bits(decode(file), TENSOR(TPN_U8, TPN_SHAPE(1, 2), 4, 5));
}

TEST(a_column_major_array_comes_out_row_major) {
    tpn_tensor t = array("'|u1'", "True", "(2, 3, 2)", BYTES(0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11));
    expect_same_bits(t, counting(TPN_U8, TPN_SHAPE(2, 3, 2)));
    expect(tpn_data(t) != NULL);
    expect_same_bits(array("'|u1'", "True", "()", BYTES(9)), TENSOR(TPN_U8, TPN_SCALAR, 9));
    expect_shape(array("'<f8'", "True", "(0, 3)", zeroed(0)), TPN_SHAPE(0, 3));
    expect_refused(array("'<f8'", "True", "(2, 3)", zeroed(1)), TPN_ERROR_FORMAT, "decode_npy", "cut short");
}

TEST(writes_the_bytes_that_numpy_expects) {
    char header[119];
    (void)snprintf(header, sizeof header, "%-117s\n",
                   "{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }");
    expect(same_bytes(encoded(tpn_encode_npy(F32(1.5))), npy(1, header, BYTES(0, 0, 0xC0, 0x3F))));
}

TEST_EACH(what_is_saved_loads_the_same, DTYPES) {
    const char *path = write_file(zeroed(0));
    for (int round = 0; round < 2 * ARRANGEMENTS && _i != TPN_BF16; round++) {
        tpn_tensor t = tpn_cast(special_tensor(TPN_F64, random_shape(4, 4)), (tpn_dtype)_i);
        t = arranged(t, (arrangement)(round % ARRANGEMENTS));
        tpn_save_npy(t, path);
        expect_same_bits(tpn_load_npy(ctx, path), t);
        expect(same_bytes(read_file(path), encoded(tpn_encode_npy(t))));
    }
    expect_refused(tpn_save_npy(VECTOR(TPN_BF16, 1), path), TPN_ERROR_DTYPE, "save_npy", "bfloat16");
    expect(remove(path) == 0);
}

TEST(the_longest_shape_fits_the_header) {
    tpn_shape shape = TPN_SHAPE(0, 1, 1, 1, 1, 1, 1, INT64_C(1) << 58);
    expect_shape(decode(encoded(tpn_encode_npy(tpn_zeros(ctx, TPN_F32, shape)))), shape);
}

TEST(refuses_what_no_tensor_can_hold_by_name) {
    expect_refused(pair("'|O'", zeroed(0)), TPN_ERROR_FORMAT, "decode_npy", "objects");
    expect_refused(pair("[('x', '<f4')]", zeroed(8)), TPN_ERROR_FORMAT, "records");
    expect_refused(pair("'<U3'", zeroed(24)), TPN_ERROR_FORMAT, "strings");
    expect_refused(pair("'<c8'", zeroed(16)), TPN_ERROR_FORMAT, "complex");
    expect_refused(pair("'<u8'", zeroed(16)), TPN_ERROR_FORMAT, "'<u8'");
    expect_refused(array("'|u1'", "False", "(1,1,1,1,1,1,1,1,1)", zeroed(1)), TPN_ERROR_FORMAT, "more axes");
}

TEST(refuses_a_malformed_header) {
    static const char *const headers[] = {
        "",
        "{'descr': '|u1', 'shape': ()}",
        "{'descr': '|u1', 'descr': '|u1', 'shape': ()}",
        "{'descr': '', 'fortran_order': False, 'shape': ()}",
        "{'descr': '|u1', 'fortran_order': 0, 'shape': ()}",
        "{'descr': '|u1', 'fortran_order': False, 'shape': (-1,)}",
        "{'descr': '|u1', 'fortran_order': False, 'shape': (1 1)}",
        "{'descr': '|u1', 'fortran_order': False, 'shape': ()} x",
        "{'descr': '|u1",
    };
    for (int i = 0; i < COUNT(headers); i++) {
        note("%s", headers[i]);
        expect_refused(decode(npy(1, headers[i], zeroed(1))), TPN_ERROR_FORMAT, "header");
    }
    expect_refused(decode(npy(4, "", zeroed(0))), TPN_ERROR_FORMAT, "version 4.0");
    expect_refused(decode(text_bytes("PK\3\4....")), TPN_ERROR_FORMAT, "npz");
    expect_refused(decode(text_bytes("x,y\n1,2\n")), TPN_ERROR_FORMAT, "not an npy file");
}

TEST(refuses_a_file_cut_anywhere_or_too_long) {
    bytes whole = encoded(tpn_encode_npy(F32(1, 2)));
    for (size_t size = 0; size < whole.size; size++)
        expect_refused(decode(part(whole, 0, size)), TPN_ERROR_FORMAT, "cut short");
    expect_refused(decode(joined(whole, zeroed(1))), TPN_ERROR_FORMAT, "longer than its header");
}

TEST(a_false_claim_takes_no_memory) {
    size_t before = tpn_peak_memory(ctx);
    expect_refused(array("'<f8'", "False", "(1000000, 1000000)", zeroed(8)), TPN_ERROR_FORMAT,
                   "8 of 8000000000000");
    expect_refused(array("'<f8'", "False", "(99999999999999999999,)", zeroed(8)), TPN_ERROR_FORMAT,
                   "overflows");
    expect_refused(decode(BYTES(0x93, 'N', 'U', 'M', 'P', 'Y', 2, 0, 0, 0, 0, 255)), TPN_ERROR_FORMAT,
                   "limit");
    expect(tpn_peak_memory(ctx) - before < 1024);
}
