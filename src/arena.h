/* An arena hands out memory by moving a cursor, and takes it back by moving the cursor to an earlier mark.
 * It grows by blocks, and keeps them for reuse. */
#ifndef TAPELINE_ARENA_H
#define TAPELINE_ARENA_H

#include "backends/backend.h"

enum { ARENA_ALIGNMENT = 16 };

typedef struct block {
    struct block *next;
    char *start;
    size_t size;
} block;

typedef struct arena {
    char *cursor;
    size_t available; /* bytes after the cursor */
    size_t used;      /* bytes handed out */
    block *filled;    /* newest first; the cursor is in the first */
    block *spare;

    /* Where more comes from: the device if there is one, else the allocator. But in the caller's fixed memory
     * one arena is `fixed` and gets no more, and the other takes from the far end of that `neighbour`. */
    const tpn_allocator *allocator;
    const backend *backend;
    device *device;
    bool fixed;
    struct arena *neighbour;
} arena;

typedef struct {
    block *block;
    size_t used, used_of_block;
} arena_mark;

/* malloc and free. */
tpn_allocator tpn_heap(void);

void *tpn_arena_grow(arena *a, size_t bytes);

/* Returns NULL if memory has run out. `bytes` is from 1 to SIZE_MAX / 2. */
static inline void *arena_bump(arena *a, size_t bytes) {
    bytes = (bytes + ARENA_ALIGNMENT - 1) & ~(size_t)(ARENA_ALIGNMENT - 1);
    if (bytes > a->available) return tpn_arena_grow(a, bytes);
    char *memory = a->cursor;
    a->cursor += bytes;
    a->available -= bytes;
    a->used += bytes;
    return memory;
}

static inline arena_mark arena_position(const arena *a) {
    return (arena_mark){a->filled, a->used, a->filled ? (size_t)(a->cursor - a->filled->start) : 0};
}

/* Takes back all that was handed out since the mark. */
void tpn_arena_rewind(arena *a, arena_mark mark);

void tpn_arena_free(arena *a);

#endif
