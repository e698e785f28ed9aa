/* The allocator of a context that was given none. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "src/arena.h"

#include <stdlib.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

enum { HUGE_PAGE = 2 << 20 };

/* Huge pages spare a large tensor most of its page faults and TLB misses. This is advice, and may be refused.
 * Gain: 1.1x on gpt with the Xeon, and none with the EPYC. */
static void *heap_allocate(void *user, size_t size) {
    (void)user;
    char *memory = malloc(size);
#ifdef MADV_HUGEPAGE
    if (memory && size / HUGE_PAGE >= 2) {
        size_t head = (0 - (uintptr_t)memory) % HUGE_PAGE;
        madvise(memory + head, (size - head) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    }
#endif
    return memory;
}

static void heap_release(void *user, void *memory, size_t size) {
    (void)user, (void)size;
    free(memory);
}

tpn_allocator tpn_heap(void) { return (tpn_allocator){heap_allocate, heap_release, NULL}; }
