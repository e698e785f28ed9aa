#include "io/file_kind.h"

#include <string.h>

#define SHARD_INDEX \
    "the index of a model in shards; load each file that its weight_map names, with tpn_load_safetensors"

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

const file_kind *tpn_file_kind(const unsigned char *bytes, size_t size) {
    for (const file_kind *k = kinds; k < kinds + sizeof kinds / sizeof *kinds; k++)
        if (starts_with(bytes, size, k->start) && (!k->holds || holds(bytes, size, k->holds))) return k;
    return NULL;
}
