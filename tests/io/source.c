#define _POSIX_C_SOURCE 200809L
#include "io/elements.h"

#include "tests/io/files.h"

TEST_EACH(memory_reads_back_in_pieces_of_any_size, 2) {
    bytes plain = random_bytes(100000);
    bytes stored = _i ? gzipped(plain) : plain;
    source s;
    tpn_source_open_memory(&s, ctx, "test", stored.at, stored.size);
    if (_i) tpn_source_allow_gzip(&s);

    unsigned char *got = scratch(2 * (int64_t)plain.size, 1);
    size_t done = 0;
    for (size_t count = 1; count > 0; done += count)
        count = tpn_source_read_some(&s, got + done, 1 + (size_t)random_below(999));
    expect(tpn_source_expect_end(&s));
    tpn_source_close(&s, true);
    expect(done == plain.size && memcmp(got, plain.at, done) == 0);
}

TEST(gzip_is_left_alone_unless_allowed) {
    bytes stored = gzipped(BYTES(1, 2, 3));
    source s;
    tpn_source_open_memory(&s, ctx, "test", stored.at, stored.size);
    void *got = scratch((int64_t)stored.size, 1);
    expect(tpn_source_read(&s, got, stored.size, "the whole"));
    tpn_source_close(&s, true);
    expect(memcmp(got, stored.at, stored.size) == 0);
}

TEST(every_reader_says_what_it_was_given_by_mistake) {
    static const char *const cases[][2] = {
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"},
        {"{\n \"metadata\": {\"total_size\": 8},\n \"weight_map\": {\"w\": \"part-1\"}\n}\n", "shards"},
        {"{\"hidden_size\": 8}", "JSON"},
        {"<!DOCTYPE html>\n", "web page"},
        {"\r\n <html><body>", "web page"},
        {"Entry not found", "text, perhaps"},
        {"Acc\u00E8s refus\u00E9\n", "text, perhaps"},
        {"\x80\x02\x8A\x0Al\xFC\x9C\x46", "pickle"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        const char *path = write_file(text_bytes(cases[i][0]));
        expect_refused(tpn_load_safetensors(ctx, path), TPN_ERROR_FORMAT, cases[i][1]);
        expect_refused(tpn_load_npy(ctx, path), TPN_ERROR_FORMAT, cases[i][1]);
        expect_refused(tpn_load_idx(ctx, path), TPN_ERROR_FORMAT, cases[i][1]);
        expect(remove(path) == 0);
    }
    expect_refused(tpn_decode_csv(ctx, cases[0][0], strlen(cases[0][0]), NULL), TPN_ERROR_FORMAT,
                   "git lfs pull");
}

TEST(a_null_buffer_is_refused) {
    source s;
    tpn_source_open_memory(&s, ctx, "test", NULL, 4);
    expect(tpn_source_read_some(&s, scratch(4, 1), 4) == 0);
    tpn_source_close(&s, true);
    expect_error(TPN_ERROR_ARGUMENT, "NULL");
}

TEST(little_endian_and_unsigned_elements_decode) {
    bytes stored = BYTES(1, 0, 0, 0, 255, 255, 255, 255, 0x00, 0x3E);
    source s;
    tpn_source_open_memory(&s, ctx, "test", stored.at, stored.size);
    expect_same_bits(tpn_read_elements(&s, (stored_type){.dtype = TPN_I64, .size = 4}, TPN_SHAPE(2))->handle,
                     I64(1, UINT32_MAX));
    expect_same_bits(tpn_read_elements(&s, (stored_type){.dtype = TPN_F16, .size = 2}, TPN_SHAPE(1))->handle,
                     VECTOR(TPN_F16, 1.5));
    tpn_source_close(&s, true);
}
