#include "examples/language/bpe.h"

#include <string.h>

#include "examples/support/array.h"

static int by_bytes(const void *first, const void *second) {
    const token *a = first, *b = second;
    return a->length != b->length ? a->length - b->length : memcmp(a->bytes, b->bytes, (size_t)a->length);
}

static int by_pair(const void *first, const void *second) {
    const merge *a = first, *b = second;
    return a->left != b->left ? a->left - b->left : a->right - b->right;
}

/* -1 if there is no such token. */
static int id_of(const bpe *b, const char *bytes, size_t length) {
    const token *found =
        bsearch(&(token){bytes, (int)length, 0}, b->tokens, b->token_count, sizeof(token), by_bytes);
    return found ? found->id : -1;
}

/* ---- Reading ---- */

/* The file spells each byte as one character: as itself if that is visible in Latin-1, and otherwise as the
 * next unused one from U+0100 on. Returns -1 for any other character. */
static int byte_spelled_as(int character) {
    enum {
        FIRST_STAND_IN = 0x100,
        CONTROLS_AND_SPACE = 33,
        DELETE = 127,
        UPPER_CONTROLS = 34,
        SOFT_HYPHEN = 173
    };
    int index = character - FIRST_STAND_IN;
    if (index < CONTROLS_AND_SPACE) return index < 0 ? character : index;
    index -= CONTROLS_AND_SPACE;
    if (index < UPPER_CONTROLS) return DELETE + index;
    return index == UPPER_CONTROLS ? SOFT_HYPHEN : -1;
}

/* A token that is spelled with other characters, as an added one may be, stands for its own text. */
static token spelled_token(const char *spelling, int id, char *bytes) {
    int length = 0;
    for (const unsigned char *c = (const unsigned char *)spelling; *c; c += 1 + (*c >= 0x80)) {
        int byte = *c >= 0xE0 ? -1 : byte_spelled_as(*c < 0x80 ? *c : (*c & 0x1F) << 6 | (c[1] & 0x3F));
        if (byte < 0)
            return (token){memcpy(bytes, spelling, strlen(spelling) + 1), (int)strlen(spelling), id};
        bytes[length++] = (char)byte;
    }
    return (token){bytes, length, id};
}

static void read_tokens(bpe *b, settings vocabulary) {
    b->tokens = zeroed_array(json_object_size(vocabulary.json), sizeof(token));
    const char *spelling = NULL;
    json_t *id = NULL;
    size_t size = 0;
    json_object_foreach(vocabulary.json, spelling, id) size += strlen(spelling);
    char *bytes = b->all_bytes = zeroed_array(size, 1);
    json_object_foreach(vocabulary.json, spelling, id) {
        if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= LARGEST_SIZE)
            refuse_setting(vocabulary, spelling, "a token's id");
        b->tokens[b->token_count] = spelled_token(spelling, (int)json_integer_value(id), bytes);
        bytes += b->tokens[b->token_count++].length;
    }
    qsort(b->tokens, b->token_count, sizeof(token), by_bytes);
    for (int byte = 0; byte < 256; byte++)
        b->of_byte[byte] = id_of(b, &(char){(char)byte}, 1);
}

/* A merge is written as "left right" or as ["left", "right"]. */
static merge read_merge(settings vocabulary, const json_t *pair, int rank) {
    const char *left = json_string_value(json_is_array(pair) ? json_array_get(pair, 0) : pair);
    const char *right = json_is_array(pair) ? json_string_value(json_array_get(pair, 1)) : left;
    if (!left || !right) fail("%s: merge %d is not a pair of tokens", vocabulary.file, rank);
    size_t left_length = strcspn(left, " ");
    if (right == left) right += left_length + (left[left_length] != 0);
    char *joined = zeroed_array(left_length + strlen(right), 1);
    const json_t *ids[3];
    ids[0] = json_object_get(vocabulary.json, memcpy(joined, left, left_length));
    ids[1] = json_object_get(vocabulary.json, right);
    memcpy(joined + left_length, right, strlen(right) + 1);
    ids[2] = json_object_get(vocabulary.json, joined);
    free(joined);
    if (!ids[0] || !ids[1] || !ids[2])
        fail("%s: merge %d has a token that is not in \"vocab\"", vocabulary.file, rank);
    return (merge){(int)json_integer_value(ids[0]), (int)json_integer_value(ids[1]), rank,
                   (int)json_integer_value(ids[2])};
}

bpe read_bpe(settings model) {
    if (strcmp(text_setting(model, "type", "BPE"), "BPE") != 0) refuse_setting(model, "type", "BPE");
    REFUSE_IF_SET(model, "dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix");
    settings vocabulary = settings_under(model, "vocab");
    const json_t *merges = setting(model, "merges");
    if (!vocabulary.json) refuse_setting(model, "vocab", "an object");
    if (!json_is_array(merges)) refuse_setting(model, "merges", "a list");

    bpe b = {.takes_whole_words = switch_setting(model, "ignore_merges", false)};
    read_tokens(&b, vocabulary);
    for (int byte = 0; byte < 256; byte++)
        if (b.of_byte[byte] < 0) REFUSE_IF_SET(model, "unk_token");
    b.merges = zeroed_array(json_array_size(merges), sizeof(merge));
    for (; b.merge_count < json_array_size(merges); b.merge_count++)
        b.merges[b.merge_count] =
            read_merge(vocabulary, json_array_get(merges, b.merge_count), (int)b.merge_count);
    qsort(b.merges, b.merge_count, sizeof(merge), by_pair);
    return b;
}

void free_bpe(const bpe *b) {
    free(b->all_bytes);
    free(b->tokens);
    free(b->merges);
}

/* ---- Encoding. The merges that could be done wait in a heap, so that a long word takes n log n. ---- */

typedef struct {
    int id; /* -1 once it has been joined to the one before it */
    int previous, next;
} symbol;

typedef struct {
    const merge *merge;
    int at; /* the left symbol */
} candidate;

typedef struct {
    const bpe *b;
    symbol *symbols; /* between two that are no tokens */
    candidate *heap;
    size_t waiting;
} word_state;

static bool goes_first(candidate a, candidate b) {
    return a.merge->rank != b.merge->rank ? a.merge->rank < b.merge->rank : a.at < b.at;
}

static void offer_pair(word_state *w, int at) {
    merge pair = {.left = w->symbols[at].id, .right = w->symbols[w->symbols[at].next].id};
    candidate c = {bsearch(&pair, w->b->merges, w->b->merge_count, sizeof pair, by_pair), at};
    if (!c.merge) return;
    size_t i = w->waiting++;
    for (; i > 0 && goes_first(c, w->heap[(i - 1) / 2]); i = (i - 1) / 2)
        w->heap[i] = w->heap[(i - 1) / 2];
    w->heap[i] = c;
}

static candidate take_first(word_state *w) {
    candidate first = w->heap[0], last = w->heap[--w->waiting];
    size_t i = 0;
    for (size_t child = 1; child < w->waiting; i = child, child = 2 * i + 1) {
        child += child + 1 < w->waiting && goes_first(w->heap[child + 1], w->heap[child]);
        if (goes_first(last, w->heap[child])) break;
        w->heap[i] = w->heap[child];
    }
    w->heap[i] = last;
    return first;
}

static void merge_all(word_state *w) {
    while (w->waiting > 0) {
        candidate c = take_first(w);
        symbol *left = &w->symbols[c.at], *right = &w->symbols[left->next];
        if (left->id != c.merge->left || right->id != c.merge->right) continue; /* one has changed since */
        left->id = c.merge->joined;
        left->next = right->next;
        right->id = -1;
        w->symbols[left->next].previous = c.at;
        offer_pair(w, left->previous);
        offer_pair(w, c.at);
    }
}

size_t encode_word(const bpe *b, const char *word, size_t length, int32_t *ids) {
    if (b->takes_whole_words && (*ids = id_of(b, word, length)) >= 0) return 1;
    word_state w = {b, zeroed_array(length + 2, sizeof(symbol)), zeroed_array(2 * length, sizeof(candidate)),
                    0};
    int end = 1;
    w.symbols[0] = (symbol){-1, 0, 1};
    for (size_t i = 0; i < length; i++) {
        w.symbols[end] = (symbol){b->of_byte[(unsigned char)word[i]], end - 1, end + 1};
        end += w.symbols[end].id >= 0;
    }
    w.symbols[end] = (symbol){-1, end - 1, end};
    for (int at = 1; at < end; at++)
        offer_pair(&w, at);
    merge_all(&w);

    size_t count = 0;
    for (int at = 1; at < end; at = w.symbols[at].next)
        ids[count++] = w.symbols[at].id;
    free(w.symbols);
    free(w.heap);
    return count;
}
