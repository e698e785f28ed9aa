#define _POSIX_C_SOURCE 200809L
#include "tests/io/files.h"

/* A header's first four bytes, and one of its sizes. */
#define START(code, rank) 0, 0, code, rank
#define SIZE(n) (n) >> 24 & 255, (n) >> 16 & 255, (n) >> 8 & 255, (n)&255

static tpn_tensor load(bytes content) {
    const char *path = write_file(content);
    tpn_tensor t = tpn_load_idx(ctx, path);
    expect(remove(path) == 0);
    return t;
}

static bytes two_by_three(void) { return BYTES(START(0x08, 2), SIZE(2), SIZE(3), 0, 1, 2, 127, 128, 255); }

static void expect_two_by_three(tpn_tensor t) {
    expect_same_bits(t, TENSOR(TPN_U8, TPN_SHAPE(2, 3), 0, 1, 2, 127, 128, 255));
}

TEST(reads_bytes_plain_or_gzipped) {
    expect_two_by_three(load(two_by_three()));
    expect_two_by_three(load(gzipped(two_by_three())));
}

TEST_EACH(reads_memory_as_it_does_a_file, 2) {
    bytes file = _i ? gzipped(two_by_three()) : two_by_three();
    expect_two_by_three(tpn_decode_idx(ctx, file.at, file.size));
    expect_refused(tpn_decode_idx(ctx, file.at, file.size - 1), TPN_ERROR_FORMAT, "decode_idx", "cut short");
}

TEST(reads_gzip_members_as_one_file) {
    bytes whole = two_by_three();
    for (size_t cut = 0; cut <= whole.size; cut++)
        expect_two_by_three(
            load(joined(gzipped(part(whole, 0, cut)), gzipped(part(whole, cut, whole.size)))));
}

TEST(small_integers_widen_with_their_sign) {
    expect_same_bits(load(BYTES(START(0x09, 1), SIZE(4), 0, 127, 128, 255)),
                     VECTOR(TPN_I32, 0, 127, -128, -1));
    expect_same_bits(load(BYTES(START(0x0B, 1), SIZE(3), 1, 2, 128, 0, 255, 254)),
                     VECTOR(TPN_I32, 258, -32768, -2));
}

TEST(wide_elements_are_big_endian) {
    expect_same_bits(load(BYTES(START(0x0C, 1), SIZE(2), 1, 2, 3, 4, 128, 0, 0, 0)),
                     VECTOR(TPN_I32, 0x01020304, INT32_MIN));
    expect_same_bits(load(BYTES(START(0x0D, 1), SIZE(2), 0x3F, 0xC0, 0, 1, 0xFF, 0x80, 0, 0)),
                     F32(1.5 + 0x1p-23, -INF));
    expect_same_bits(load(BYTES(START(0x0E, 1), SIZE(1), 0xC0, 0x04, 0, 0, 0, 0, 0, 1)), F64(-2.5 - 0x1p-51));
}

TEST(reads_scalars_empty_tensors_and_the_highest_rank) {
    expect_same_bits(load(BYTES(START(0x08, 0), 7)), TENSOR(TPN_U8, TPN_SCALAR, 7));
    expect_shape(load(BYTES(START(0x0D, 2), SIZE(0), SIZE(0xFFFFFFFFU))), TPN_SHAPE(0, 0xFFFFFFFF));
    bytes deep =
        BYTES(START(0x08, 8), SIZE(1), SIZE(1), SIZE(1), SIZE(1), SIZE(1), SIZE(1), SIZE(1), SIZE(2), 3, 4);
    expect_same_bits(load(deep), TENSOR(TPN_U8, TPN_SHAPE(1, 1, 1, 1, 1, 1, 1, 2), 3, 4));
}

TEST(reads_a_file_of_many_buffers) {
    enum { LENGTH = 300001 };
    bytes data = random_bytes((size_t)2 * LENGTH);
    double *want = scratch(LENGTH, sizeof *want);
    for (size_t i = 0; i < LENGTH; i++)
        want[i] = 256 * data.at[2 * i] + data.at[2 * i + 1] - (data.at[2 * i] < 128 ? 0 : 65536);
    bytes file = joined(BYTES(START(0x0B, 1), SIZE(LENGTH)), data);
    expect_array(load(file), want, 0, 0);
    expect_array(load(gzipped(file)), want, 0, 0);
}

TEST_EACH(refuses_a_file_cut_anywhere, 2) {
    bytes whole = _i ? gzipped(two_by_three()) : two_by_three();
    for (size_t size = 0; size < whole.size; size++) {
        note("%zu of %zu bytes", size, whole.size);
        expect(!tpn_valid(load(part(whole, 0, size))));
        expect_error(TPN_ERROR_FORMAT, "load_idx", FILE_PREFIX, "cut short");
    }
    expect_two_by_three(load(whole));
}

TEST(refuses_bytes_past_the_end) {
    bytes longer = joined(two_by_three(), BYTES(0));
    expect_refused(load(longer), TPN_ERROR_FORMAT, "load_idx", "longer than its header");
    expect_refused(load(gzipped(longer)), TPN_ERROR_FORMAT, "load_idx", "longer than its header");
    expect_refused(load(joined(gzipped(two_by_three()), BYTES(1, 2, 3))), TPN_ERROR_FORMAT, "gzip");
}

TEST(refuses_a_wrong_gzip_checksum) {
    bytes file = gzipped(two_by_three());
    file.at[file.size - 8] ^= 1;
    expect_refused(load(file), TPN_ERROR_FORMAT, "load_idx", "gzip", "damaged");
}

TEST(refuses_other_formats) {
    expect_refused(load(BYTES('<', 'h', 't', 'm', 'l', '>')), TPN_ERROR_FORMAT, "not an IDX file", "3C 68");
    expect_refused(load(BYTES(START(0x0A, 0), 0)), TPN_ERROR_FORMAT, "not an IDX file", "0x0A");
    expect_refused(load(BYTES(START(0x08, 9))), TPN_ERROR_FORMAT, "9 axes");
}

/* Had the claim of 2^51 bytes been believed, the error would be one of memory. */
TEST(a_false_claim_takes_no_memory) {
    bytes liar = BYTES(START(0x0E, 2), SIZE(1 << 24), SIZE(1 << 24), 1, 2, 3);
    size_t before = tpn_peak_memory(ctx);
    expect_refused(load(liar), TPN_ERROR_FORMAT, "cut short", "3 of 2251799813685248 bytes");
    expect_refused(load(gzipped(liar)), TPN_ERROR_FORMAT, "cut short", "3 of 2251799813685248 bytes");
    expect(tpn_peak_memory(ctx) - before < 1024);
}

TEST(refuses_a_size_that_overflows) {
    bytes huge = BYTES(START(0x08, 3), SIZE(1U << 31), SIZE(1U << 31), SIZE(4));
    expect_refused(load(huge), TPN_ERROR_MEMORY, "load_idx", "overflows");
}

TEST(names_a_path_that_it_cannot_read) {
    expect_refused(tpn_load_idx(ctx, "no/such.idx"), TPN_ERROR_FILE, "load_idx", "no/such.idx",
                   "cannot open");
    expect_refused(tpn_load_idx(ctx, "."), TPN_ERROR_FILE, "load_idx", "cannot");
    expect_refused(tpn_load_idx(ctx, NULL), TPN_ERROR_ARGUMENT, "load_idx", "NULL");

    char *endless = memset(scratch(2001, 1), 'a', 2000);
    expect_refused(tpn_load_idx(ctx, endless), TPN_ERROR_FILE, "...aaa", "cannot open");
}

TEST(does_nothing_while_an_error_is_pending) {
    tpn_zeros(ctx, TPN_F32, TPN_SHAPE(-1));
    expect(!tpn_valid(load(two_by_three())));
    expect_error(TPN_ERROR_SHAPE, "zeros");
    expect(!tpn_valid(tpn_load_idx(NULL, "no/such.idx")));
}

CPU_TEST(a_file_too_large_for_fixed_memory_is_an_ordinary_error) {
    enum { CAPACITY = 1 << 16 };
    reopen((tpn_config){.memory = scratch(CAPACITY, 1), .memory_size = CAPACITY});
    expect_refused(load(joined(BYTES(START(0x08, 1), SIZE(CAPACITY)), random_bytes(CAPACITY))),
                   TPN_ERROR_MEMORY, "load_idx");
    expect_two_by_three(load(two_by_three()));
}
