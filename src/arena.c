#include "src/arena.h"

/* A new block is a quarter of what is in use, within these bounds, unless a request would fill most of it. */
enum { SMALLEST_BLOCK = 64 << 10, LARGEST_BLOCK = 32 << 20 };

/* A block's header is always on the host. Host memory follows it in the same allocation. */
static size_t host_bytes(const arena *a, size_t size) {
    return sizeof(block) + (a->device ? 0 : ARENA_ALIGNMENT + size);
}

static void release_host(const arena *a, block *b) {
    a->allocator->release(a->allocator->user, b, host_bytes(a, b->size));
}

static block *new_block(const arena *a, size_t size) {
    block *b = a->allocator->allocate(a->allocator->user, host_bytes(a, size));
    if (!b) return NULL;
    char *after = (char *)(b + 1);
    b->start =
        a->device ? a->backend->allocate(a->device, size) : after + (0 - (uintptr_t)after) % ARENA_ALIGNMENT;
    b->size = size;
    if (b->start) return b;
    release_host(a, b);
    return NULL;
}

static void free_spares(arena *a) {
    while (a->spare) {
        block *b = a->spare;
        a->spare = b->next;
        if (a->device) a->backend->release(a->device, b->start);
        release_host(a, b);
    }
}

/* The first spare that fits, so a step that repeats gets the blocks that it had. If none does they are all
 * outgrown, and keeping them would make a loop whose tensors grow hoard every size. */
static block *next_block(arena *a, size_t bytes) {
    for (block **link = &a->spare; *link; link = &(*link)->next) {
        block *b = *link;
        if (b->size < bytes) continue;
        *link = b->next;
        return b;
    }
    free_spares(a);
    size_t usual = (size_t)least_i64(greatest_i64((int64_t)(a->used / 4), SMALLEST_BLOCK), LARGEST_BLOCK);
    block *b = bytes < usual / 2 ? new_block(a, usual) : NULL;
    return b ? b : new_block(a, bytes);
}

void *tpn_arena_grow(arena *a, size_t bytes) {
    if (a->neighbour) {
        if (bytes > a->neighbour->available) return NULL;
        a->neighbour->available -= bytes;
        a->used += bytes;
        return a->neighbour->cursor + a->neighbour->available;
    }
    block *b = a->fixed ? NULL : next_block(a, bytes);
    if (!b) return NULL;
    b->next = a->filled;
    a->filled = b;
    a->cursor = b->start + bytes;
    a->available = b->size - bytes;
    a->used += bytes;
    return b->start;
}

void tpn_arena_rewind(arena *a, arena_mark mark) {
    size_t freed = a->used - mark.used;
    a->used = mark.used;
    if (a->neighbour) {
        a->neighbour->available += freed;
    } else if (a->fixed) {
        a->cursor -= freed;
        a->available += freed;
    } else {
        while (a->filled != mark.block) {
            block *b = a->filled;
            a->filled = b->next;
            b->next = a->spare;
            a->spare = b;
        }
        a->cursor = mark.block ? mark.block->start + mark.used_of_block : NULL;
        a->available = mark.block ? mark.block->size - mark.used_of_block : 0;
    }
}

void tpn_arena_free(arena *a) {
    tpn_arena_rewind(a, (arena_mark){0});
    free_spares(a);
}
