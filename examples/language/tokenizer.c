#include "examples/language/tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "examples/support/array.h"

enum { MOST_SPLITS = 8, MOST_FIRST_IDS = 4 };

/* Contractions, and runs of letters, digits or other marks with the space before them, and then runs of
 * space. PCRE2's \s has one character more than Unicode's white space, so it is spelled out. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
static const char gpt2_words[] = "'(?:[stmd]|re|ve|ll)| ?(?:\\p{L}+|\\p{N}+|[^" SPACE
                                 "\\p{L}\\p{N}]+)|[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+";

struct tokenizer {
    bpe bpe;
    int vocabulary;
    token *by_id;
    json_t *added_list; /* which holds the text of these: */
    token *added;
    size_t added_count;
    bool begins_added[256];
    pcre2_code *splits[MOST_SPLITS]; /* each cuts the pieces that the one before it left */
    int split_count;
    int32_t first_ids[MOST_FIRST_IDS]; /* such as the beginning of a text */
    size_t first_count;
};

/* ---- Reading ---- */

static bool has_type(settings s, const char *type) { return strcmp(text_setting(s, "type", ""), type) == 0; }

static void add_split(tokenizer *t, const char *pattern) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    if (t->split_count == MOST_SPLITS) fail("tokenizer.json has more than %d pre-tokenizers", MOST_SPLITS);
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP,
                                     &error, &offset, NULL);
    if (!code)
        fail("tokenizer.json: PCRE2 does not take the pattern %.80s, at character %zu", pattern, offset);
    t->splits[t->split_count++] = code;
}

/* A step is either one object, or a "Sequence" with a list of them under `key`. */
static size_t step_count(settings s, const char *key) {
    return has_type(s, "Sequence") ? json_array_size(setting(s, key)) : s.json != NULL;
}
static settings step_at(settings s, const char *key, size_t index) {
    return has_type(s, "Sequence") ? (settings){json_array_get(setting(s, key), index), s.file} : s;
}

static void read_split(tokenizer *t, settings s) {
    REFUSE_IF_SET(s, "add_prefix_space", "invert");
    if (has_type(s, "ByteLevel")) {
        if (switch_setting(s, "use_regex", true)) add_split(t, gpt2_words);
    } else if (has_type(s, "Digits")) {
        add_split(t, switch_setting(s, "individual_digits", false) ? "\\p{N}" : "\\p{N}+");
    } else if (has_type(s, "Split")) {
        settings pattern = settings_under(s, "pattern");
        if (strcmp(text_setting(s, "behavior", ""), "Isolated") != 0)
            refuse_setting(s, "behavior", "Isolated");
        if (!setting(pattern, "Regex")) refuse_setting(s, "pattern", "a Regex");
        add_split(t, text_setting(pattern, "Regex", ""));
    } else {
        refuse_setting(s, "type", "ByteLevel, Digits or Split");
    }
}

static void read_splits(tokenizer *t, settings file) {
    settings s = settings_under(file, "pre_tokenizer");
    size_t count = step_count(s, "pretokenizers");
    if (count == 0 || !has_type(step_at(s, "pretokenizers", count - 1), "ByteLevel"))
        fail("%s is not a byte-level tokenizer, which is the only kind that is supported", file.file);
    for (size_t i = 0; i < count; i++)
        read_split(t, step_at(s, "pretokenizers", i));
}

static int checked_id(const tokenizer *t, json_int_t id) {
    if (id < 0 || id >= t->vocabulary)
        fail("tokenizer.json has a token %lld, but config.json has a vocab_size of %d", (long long)id,
             t->vocabulary);
    return (int)id;
}

/* Its template lists the special tokens that go before the text, and then the text. */
static void read_template(tokenizer *t, settings s) {
    const json_t *parts = setting(s, "single");
    for (size_t i = 0; i + 1 < json_array_size(parts); i++) {
        const char *name = NULL;
        json_int_t id = 0;
        if (json_unpack(json_array_get(parts, i), "{s:{s:s}}", "SpecialToken", "id", &name) != 0 ||
            json_unpack(setting(s, "special_tokens"), "{s:{s:[I!]}}", name, "ids", &id) != 0 ||
            t->first_count == MOST_FIRST_IDS)
            refuse_setting(s, "single", "a few special tokens and then the text");
        t->first_ids[t->first_count++] = checked_id(t, id);
    }
}

static void read_post_processor(tokenizer *t, settings s) {
    for (size_t i = 0; i < step_count(s, "processors"); i++) {
        settings step = step_at(s, "processors", i);
        if (has_type(step, "TemplateProcessing"))
            read_template(t, step);
        else if (!has_type(step, "ByteLevel"))
            refuse_setting(step, "type", "ByteLevel or TemplateProcessing");
    }
}

static void read_added(tokenizer *t, settings file) {
    t->added_list = json_incref(setting(file, "added_tokens"));
    t->added = zeroed_array(json_array_size(t->added_list), sizeof(token));
    for (; t->added_count < json_array_size(t->added_list); t->added_count++) {
        settings s = {json_array_get(t->added_list, t->added_count), file.file};
        REFUSE_IF_SET(s, "single_word", "lstrip", "rstrip");
        const char *text = text_setting(s, "content", "");
        if (!*text) refuse_setting(s, "content", "some text");
        if (!json_is_integer(setting(s, "id"))) refuse_setting(s, "id", "a whole number");
        token added = {text, (int)strlen(text), checked_id(t, json_integer_value(setting(s, "id")))};
        t->by_id[added.id] = t->added[t->added_count] = added;
        t->begins_added[(unsigned char)*text] = true;
    }
}

tokenizer *open_tokenizer(const char *folder, int vocabulary) {
    settings file = read_settings(folder, "tokenizer.json");
    tokenizer *t = zeroed_array(1, sizeof *t);
    t->vocabulary = vocabulary;
    read_splits(t, file);
    REFUSE_IF_SET(file, "normalizer");
    read_post_processor(t, settings_under(file, "post_processor"));
    t->bpe = read_bpe(settings_under(file, "model"));
    t->by_id = zeroed_array((size_t)vocabulary, sizeof(token));
    for (size_t i = 0; i < t->bpe.token_count; i++)
        t->by_id[checked_id(t, t->bpe.tokens[i].id)] = t->bpe.tokens[i];
    read_added(t, file);
    json_decref(file.json);
    return t;
}

void close_tokenizer(tokenizer *t) {
    for (int i = 0; i < t->split_count; i++)
        pcre2_code_free(t->splits[i]);
    free_bpe(&t->bpe);
    json_decref(t->added_list);
    free(t->added);
    free(t->by_id);
    free(t);
}

/* ---- Encoding ---- */

typedef struct {
    const tokenizer *t;
    pcre2_match_data *match;
    int32_t *ids;
    size_t count;
} encoder;

/* Each match of this split is a piece, and so is the text between two. The next split cuts those. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as there are splits */
static void encode_piece(encoder *e, const char *text, size_t length, int split) {
    if (length > 0 && split == e->t->split_count) {
        e->count += encode_word(&e->t->bpe, text, length, e->ids + e->count);
        return;
    }
    for (size_t done = 0; done < length;) {
        int found = pcre2_match(e->t->splits[split], (PCRE2_SPTR)text, length, done,
                                PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, e->match, NULL);
        if (found < PCRE2_ERROR_NOMATCH)
            fail("tokenizer.json: PCRE2 gave up on a pattern, with error %d", found);
        size_t start = found < 0 ? length : pcre2_get_ovector_pointer(e->match)[0];
        size_t end = found < 0 ? length : pcre2_get_ovector_pointer(e->match)[1];
        encode_piece(e, text + done, start - done, split + 1);
        encode_piece(e, text + start, end - start, split + 1);
        done = end;
    }
}

/* The longest added token that the text starts with, or NULL. */
static const token *added_at(const tokenizer *t, const char *text) {
    const token *longest = NULL;
    for (const token *a = t->added; t->begins_added[(unsigned char)*text] && a < t->added + t->added_count;
         a++)
        if (strncmp(text, a->bytes, (size_t)a->length) == 0 && (!longest || a->length > longest->length))
            longest = a;
    return longest;
}

tpn_tensor tokenize(tpn_context *ctx, const tokenizer *t, const char *text, const char *source) {
    json_t *if_utf8 = json_string(text);
    if (!if_utf8) fail("%s is not UTF-8; save it as that", source);
    json_decref(if_utf8);
    encoder e = {t, pcre2_match_data_create(1, NULL),
                 zeroed_array(t->first_count + strlen(text), sizeof(int32_t)), t->first_count};
    memcpy(e.ids, t->first_ids, t->first_count * sizeof *e.ids);
    while (*text) {
        size_t plain = 0;
        const token *added = NULL;
        while (text[plain] && !(added = added_at(t, text + plain)))
            plain++;
        encode_piece(&e, text, plain, 0);
        if (added) e.ids[e.count++] = added->id;
        text += plain + (added ? (size_t)added->length : 0);
    }
    tpn_tensor ids = TPN_FROM(ctx, TPN_SHAPE((int64_t)e.count), e.ids);
    pcre2_match_data_free(e.match);
    free(e.ids);
    fail_on_error(ctx);
    return ids;
}

void print_token(const tokenizer *t, int id, FILE *out) {
    if (t->by_id[id].length) fwrite(t->by_id[id].bytes, 1, (size_t)t->by_id[id].length, out);
}
