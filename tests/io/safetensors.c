#define _POSIX_C_SOURCE 200809L
#include "tests/io/files.h"

#include <sys/wait.h>
#include <unistd.h>

static tpn_archive decode(bytes file) { return tpn_decode_safetensors(ctx, file.at, file.size); }
static tpn_tensor pick(bytes file, const char *name) {
    return tpn_decode_tensor(ctx, file.at, file.size, name);
}

/* Its keys are out of order, and its float is not aligned. */
static bytes sample(void) {
    return safetensors(
        "{'w':{'data_offsets':[1,5],'shape':[],'dtype':'F32'},'__metadata__':{'z':'','a':'\\u00e9'},"
        "'none':{'dtype':'F64','shape':[3,0],'data_offsets':[1,1]},"
        "'b':{'dtype':'I8','shape':[1],'data_offsets':[0,1]}}  ",
        BYTES(255, 0, 0, 0xC0, 0x3F));
}

TEST(reads_all_of_a_file_in_sorted_order) {
    tpn_archive a = decode(sample());
    expect(a.tensor_count == 3 && a.metadata_count == 2);
    expect_string(a.tensors[0].name, "b");
    expect_same_bits(a.tensors[0].tensor, VECTOR(TPN_I32, -1));
    expect_shape(a.tensors[1].tensor, TPN_SHAPE(3, 0));
    expect_same_bits(a.tensors[2].tensor, TENSOR(TPN_F32, TPN_SCALAR, 1.5));
    expect_string(a.metadata[0].key, "a");
    expect_string(a.metadata[0].value, "\xC3\xA9");
    expect(decode(safetensors("{}", zeroed(0))).tensor_count == 0);
}

TEST(reads_one_tensor_or_one_value) {
    bytes file = sample();
    expect_values(pick(file, "w"), 1.5);
    expect_refused(pick(file, "x"), TPN_ERROR_FORMAT, "decode_tensor", "no tensor \"x\"",
                   "\"b\", \"none\", \"w\"");
    expect_string(tpn_decode_metadata(ctx, file.at, file.size, "z"), "");
    expect(tpn_decode_metadata(ctx, file.at, file.size, "absent") == NULL);
}

static bytes small_between_large(void) {
    tpn_tensor large = counting(TPN_F32, TPN_SHAPE(30000));
    const tpn_named_tensor all[] = {{"before", large}, {"small", F32(7)}, {"after", large}};
    return encoded(tpn_encode_safetensors(ctx, &(tpn_archive){.tensor_count = 3, .tensors = all}));
}

TEST(one_tensor_takes_no_memory_for_the_others) {
    const char *path = write_file(small_between_large());
    reopen((tpn_config){0});
    size_t before = tpn_peak_memory(ctx);
    expect_values(tpn_load_tensor(ctx, path, "small"), 7);
    expect(tpn_peak_memory(ctx) - before < 10000);
    expect(remove(path) == 0);
}

CPU_TEST_EACH(reads_a_pipe_to_its_end, 2) {
    bytes file = small_between_large();
    int ends[2];
    expect(pipe(ends) == 0);
    if (fork() == 0) _exit(write(ends[1], file.at, file.size - (size_t)_i) < 0);
    close(ends[1]);
    char path[32];
    (void)snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    tpn_tensor t = tpn_load_tensor(ctx, path, "small");
    close(ends[0]);
    expect(wait(NULL) > 0);
    if (_i)
        expect_error(TPN_ERROR_FORMAT, "cut short");
    else
        expect_values(t, 7);
}

TEST(writes_the_widest_elements_first_after_a_padded_header) {
    const tpn_named_tensor all[] = {{"a", VECTOR(TPN_U8, 1)}, {"b", F32(1.5)}};
    bytes want = safetensors("{'b':{'dtype':'F32','shape':[1],'data_offsets':[0,4]},"
                             "'a':{'dtype':'U8','shape':[1],'data_offsets':[4,5]}}      ",
                             BYTES(0, 0, 0xC0, 0x3F, 1));
    expect(same_bytes(encoded(tpn_encode_safetensors(ctx, &(tpn_archive){.tensor_count = 2, .tensors = all})),
                      want));
}

TEST(what_is_saved_loads_the_same) {
    static const char *const names[DTYPES] = {"", "\n", "\"", "\\", "a.b", "b", "c", "\xE2\x82\xAC"};
    tpn_named_tensor all[DTYPES];
    for (int i = 0; i < DTYPES; i++) {
        tpn_tensor t = tpn_cast(special_tensor(TPN_F64, random_shape(4, 4)), (tpn_dtype)i);
        all[i] = (tpn_named_tensor){names[i], arranged(t, (arrangement)(i % ARRANGEMENTS))};
    }
    const char *path = write_file(zeroed(0));
    tpn_save_safetensors(ctx, &(tpn_archive){DTYPES, all, 1, &(tpn_metadata){"\"}", "a\n\\"}}, path);
    tpn_archive a = tpn_load_safetensors(ctx, path);
    expect(a.tensor_count == DTYPES);
    for (int i = 0; i < DTYPES; i++) {
        expect_string(a.tensors[i].name, names[i]);
        expect_same_bits(a.tensors[i].tensor, all[i].tensor);
    }
    expect_string(tpn_load_metadata(ctx, path, "\"}"), "a\n\\");
    expect(remove(path) == 0);
}

static void encode_pair(const char *name, tpn_tensor t) {
    const tpn_named_tensor all[] = {{"w", F32(1)}, {name, t}};
    expect(tpn_encode_safetensors(ctx, &(tpn_archive){.tensor_count = 2, .tensors = all}).data == NULL);
}

TEST(refuses_to_write_what_could_not_be_read) {
    expect_refused(encode_pair("w", F32(2)), TPN_ERROR_ARGUMENT, "encode_safetensors", "\"w\"", "twice");
    expect_refused(encode_pair("__metadata__", F32(2)), TPN_ERROR_ARGUMENT, "__metadata__");
    expect_refused(encode_pair("\xFF", F32(2)), TPN_ERROR_ARGUMENT, "UTF-8");
    expect_refused(encode_pair(NULL, F32(2)), TPN_ERROR_ARGUMENT, "NULL");
    expect_refused(encode_pair("v", TPN_NONE), TPN_ERROR_HANDLE, "TPN_NONE");
    expect_refused(tpn_encode_safetensors(ctx, NULL), TPN_ERROR_ARGUMENT, "NULL");
    expect_refused(tpn_encode_safetensors(ctx, &(tpn_archive){.tensor_count = 1}), TPN_ERROR_ARGUMENT,
                   "tensors");
}

#define ENTRY(name, type, shape, offsets) \
    "'" name "':{'dtype':'" type "','shape':[" shape "],'data_offsets':[" offsets "]}"

TEST(refuses_an_inconsistent_header_by_name) {
    static const char *const cases[][2] = {
        {"{" ENTRY("a", "U8", "2", "0,2") "," ENTRY("b", "U8", "3", "1,4") "}", "\"b\" overlaps \"a\""},
        {"{" ENTRY("a", "U8", "1", "0,1") "," ENTRY("b", "U8", "2", "2,4") "}", "hole before \"b\""},
        {"{" ENTRY("a", "U8", "2", "0,2") "," ENTRY("a", "U8", "2", "2,4") "}", "duplicate"},
        {"{" ENTRY("a", "U8", "3", "0,3") "}", "longer than its header"},
        {"{" ENTRY("a", "F32", "2", "0,4") "}", "F32 [2], which does not fit its 4 bytes"},
        {"{" ENTRY("a", "F32", "4611686018427387905", "0,4") "}", "does not fit"},
        {"{" ENTRY("a", "U8", "4000000000000", "0,4000000000000") "}", "4 of 4000000000000 bytes"},
        {"{" ENTRY("a", "U8", "-4", "0,4") "}", "shape of \"a\""},
        {"{" ENTRY("a", "U8", "4.0", "0,4") "}", "shape of \"a\""},
        {"{" ENTRY("a", "U8", "4", "4,0") "}", "data_offsets of \"a\""},
        {"{" ENTRY("a", "U8", "4", "0,4,4") "}", "data_offsets of \"a\""},
        {"{" ENTRY("a", "F8_E4M3", "4", "0,4") "}", "F8_E4M3"},
        {"{" ENTRY("a", "U8", "1,1,1,1,1,1,1,1,4", "0,4") "}", "9 axes"},
        {"{'a':1}", "\"a\" has no dtype"},
        {"{'__metadata__':{'k':1}}", "\"k\" is not a string"},
        {"{'__metadata__':[]}", "__metadata__"},
        {"[]", "not a JSON object"},
        {"{", "not valid JSON"},
    };
    size_t before = tpn_peak_memory(ctx);
    for (int i = 0; i < COUNT(cases); i++) {
        note("%s", cases[i][0]);
        expect(decode(safetensors(cases[i][0], zeroed(4))).tensor_count == 0);
        expect_error(TPN_ERROR_FORMAT, "decode_safetensors", cases[i][1]);
    }
    expect(tpn_peak_memory(ctx) - before < 1024);
    expect_refused(decode(little_endian(100000001, 8)), TPN_ERROR_FORMAT, "limit of 100000000");
    expect_refused(decode(text_bytes("PK\3\4....")), TPN_ERROR_FORMAT, "torch.save");
}

TEST(a_zero_character_becomes_the_replacement_character) {
    bytes file = safetensors(
        "{'__metadata__':{'k':'a\\u0000b\\\\u0000','\\u0000':''}," ENTRY("w", "U8", "1", "0,1") "}",
        BYTES(7));
    expect_values(pick(file, "w"), 7);
    expect_string(tpn_decode_metadata(ctx, file.at, file.size, "k"), "a\uFFFDb\\u0000");
    expect_string(tpn_decode_metadata(ctx, file.at, file.size, "\uFFFD"), "");
}

TEST(a_header_may_be_as_long_as_another_format_starts) {
    const size_t lengths[] = {'{', 0x280, 0x213C};
    for (int i = 0; i < COUNT(lengths); i++) {
        char *header = scratch(10000, 1);
        (void)sprintf(header, "%-*s", (int)lengths[i], "{" ENTRY("w", "U8", "1", "0,1") "}");
        expect_values(pick(safetensors(header, BYTES(7)), "w"), 7);
    }
}

TEST(a_type_that_is_not_asked_for_may_be_unknown) {
    bytes file =
        safetensors("{" ENTRY("a", "F8_E4M3", "1", "0,1") "," ENTRY("b", "U8", "1", "1,2") "}", BYTES(1, 2));
    expect_values(pick(file, "b"), 2);
}

TEST(refuses_a_cut_even_in_bytes_that_were_not_asked_for) {
    bytes whole = sample();
    for (size_t size = 0; size < whole.size; size++) {
        expect_refused(pick(part(whole, 0, size), "b"), TPN_ERROR_FORMAT, "cut short");
        expect_refused(tpn_decode_metadata(ctx, whole.at, size, "a"), TPN_ERROR_FORMAT, "cut short");
    }
}
