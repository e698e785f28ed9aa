#include "src/arena.h"

/* A new chunk is a quarter of what is in use, within these bounds, unless a request would fill most of it. */
enum { SMALLEST_CHUNK = 64 << 10, LARGEST_CHUNK = 32 << 20 };

/* A chunk's header is always on the host. Host memory follows it in the same allocation. */
static size_t host_bytes(const arena *a, size_t size) {
    return sizeof(chunk) + (a->device ? 0 : ARENA_ALIGNMENT + size);
}

static void release_host(const arena *a, chunk *c) {
    a->allocator->release(a->allocator->user, c, host_bytes(a, c->size));
}

static chunk *new_chunk(const arena *a, size_t size) {
    chunk *c = a->allocator->allocate(a->allocator->user, host_bytes(a, size));
    if (!c) return NULL;
    char *after = (char *)(c + 1);
    c->start =
        a->device ? a->backend->allocate(a->device, size) : after + (0 - (uintptr_t)after) % ARENA_ALIGNMENT;
    c->size = size;
    if (c->start) return c;
    release_host(a, c);
    return NULL;
}

static void free_spares(arena *a) {
    while (a->spare) {
        chunk *c = a->spare;
        a->spare = c->next;
        if (a->device) a->backend->release(a->device, c->start);
        release_host(a, c);
    }
}

/* The first spare that fits, so a step that repeats gets the chunks that it had. If none does they are all
 * outgrown, and keeping them would make a loop whose tensors grow hoard every size. */
static chunk *next_chunk(arena *a, size_t bytes) {
    for (chunk **link = &a->spare; *link; link = &(*link)->next) {
        chunk *c = *link;
        if (c->size < bytes) continue;
        *link = c->next;
        return c;
    }
    free_spares(a);
    size_t usual = (size_t)least_i64(greatest_i64((int64_t)(a->used / 4), SMALLEST_CHUNK), LARGEST_CHUNK);
    chunk *c = bytes < usual / 2 ? new_chunk(a, usual) : NULL;
    return c ? c : new_chunk(a, bytes);
}

void *tpn_arena_grow(arena *a, size_t bytes) {
    if (a->neighbour) {
        if (bytes > a->neighbour->room) return NULL;
        a->neighbour->room -= bytes;
        a->used += bytes;
        return a->neighbour->cursor + a->neighbour->room;
    }
    chunk *c = a->fixed ? NULL : next_chunk(a, bytes);
    if (!c) return NULL;
    c->next = a->filled;
    a->filled = c;
    a->cursor = c->start + bytes;
    a->room = c->size - bytes;
    a->used += bytes;
    return c->start;
}

void tpn_arena_rewind(arena *a, arena_mark mark) {
    size_t freed = a->used - mark.used;
    a->used = mark.used;
    if (a->neighbour) {
        a->neighbour->room += freed;
    } else if (a->fixed) {
        a->cursor -= freed;
        a->room += freed;
    } else {
        while (a->filled != mark.chunk) {
            chunk *c = a->filled;
            a->filled = c->next;
            c->next = a->spare;
            a->spare = c;
        }
        a->cursor = mark.chunk ? mark.chunk->start + mark.used_of_chunk : NULL;
        a->room = mark.chunk ? mark.chunk->size - mark.used_of_chunk : 0;
    }
}

void tpn_arena_free(arena *a) {
    tpn_arena_rewind(a, (arena_mark){0});
    free_spares(a);
}
