#include "io/file_kind.h"

#include <string.h>

enum { SAMPLE_SIZE = 512, SHORTEST_TEXT = 8 };

#define SHARD_INDEX \
    "the index of a model in shards; tpn_open_params reads it, and each file that its weight_map names"

static const file_kind kinds[] = {
    {"version https://git-lfs", NULL,
     "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`", true},
    {"/annex/objects/", NULL, "a git-annex pointer, not the file itself; fetch that with `git annex get`",
     true},
    {"{", "\"weight_map\"", SHARD_INDEX, false},
    {"{", NULL, "JSON text", false},
    {"<!", NULL, "a web page, as a failed download leaves", false},
    {"<html", NULL, "a web page, as a failed download leaves", false},
    {"<?xml", NULL, "XML, as a failed download leaves", false},
    {"PK\3\4", NULL, "a zip, such as a workbook; unzip it, or save the sheet as CSV", false},
    {"\xD0\xCF\x11\xE0", NULL, "an Excel workbook; save the sheet as CSV", false},
    {"\x1F\x8B", NULL, "a gzip file; gunzip it first", false},
    {"\x93NUMPY", NULL, "an npy file, which tpn_load_npy reads", false},
    {"\x80\x02", NULL, "a Python pickle", false},
    {"\x80\x03", NULL, "a Python pickle", false},
    {"\x80\x04", NULL, "a Python pickle", false},
    {"\x80\x05", NULL, "a Python pickle", false},
    {"\x89HDF", NULL, "an HDF5 file", false},
    {"GGUF", NULL, "a GGUF file", false},
    {"PAR1", NULL, "a Parquet file", false},
};

static bool starts_with(const unsigned char *bytes, size_t size, const char *text) {
    return size >= strlen(text) && memcmp(bytes, text, strlen(text)) == 0;
}

static bool holds(const unsigned char *bytes, size_t size, const char *text) {
    for (size_t i = 0; i < size; i++)
        if (starts_with(bytes + i, size - i, text)) return true;
    return false;
}

/* By their first two bytes: what is overlong, a surrogate, or past U+10FFFF. */
static bool is_forbidden(int pair) {
    return pair < 0xC280 || pair >> 5 == 0xE080 >> 5 || pair >> 5 == 0xEDA0 >> 5 || pair >> 4 == 0xF08 ||
           pair > 0xF48F;
}

size_t tpn_utf8_length(const void *bytes, size_t size) {
    size_t done = 0;
    for (const unsigned char *c = bytes; done < size && *c;) {
        size_t length = 1U + (*c >= 0x80) + (*c >= 0xE0) + (*c >= 0xF0);
        if (length > size - done || (length > 1 && is_forbidden(c[0] << 8 | c[1]))) break;
        for (size_t i = 1; i < length; i++)
            if ((c[i] & 0xC0) != 0x80) return done;
        c += length, done += length;
    }
    return done;
}

static bool is_space(unsigned char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

bool tpn_starts_as_binary(const void *bytes, size_t size) {
    const unsigned char *c = bytes;
    for (size_t i = 0; i < size && i < SAMPLE_SIZE; i++)
        if (c[i] < ' ' && !is_space(c[i])) return true;
    return false;
}

const file_kind *tpn_file_kind(const unsigned char *bytes, size_t size) {
    static const file_kind text = {"", NULL, "text, perhaps the message of a failed download", false};
    bool is_text = !tpn_starts_as_binary(bytes, size) && tpn_utf8_length(bytes, size) >= SHORTEST_TEXT;
    size_t blank = is_text && starts_with(bytes, size, "\xEF\xBB\xBF") ? 3 : 0;
    while (is_text && blank < size && is_space(bytes[blank]))
        blank++;
    bytes += blank, size -= blank;
    for (const file_kind *k = kinds; k < kinds + sizeof kinds / sizeof *kinds; k++)
        if (starts_with(bytes, size, k->start) && (!k->holds || holds(bytes, size, k->holds))) return k;
    return is_text ? &text : NULL;
}
