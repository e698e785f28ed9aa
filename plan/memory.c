/* Lets temporaries share memory. One walk through the code gives each buffer the smallest hole that fits when
 * it is born, and turns it into a hole again after its last use. */
#include "plan/plan.h"

void tpn_find_lifetimes(instruction_list code) {
    for (int at = code.count; at-- > 0;)
        FOR_EACH_USE(u, code.at[at]) u->view.buffer->first = at;
    for (int at = 0; at < code.count; at++)
        FOR_EACH_USE(u, code.at[at]) u->view.buffer->last = at;
}

typedef struct {
    int64_t offset, size;
} hole;

/* With more holes the smallest is forgotten, which keeps the time linear. */
enum { MOST_HOLES = 64 };

typedef struct {
    hole holes[MOST_HOLES + 1]; /* no two touch */
    int count;
    int64_t end;
} heap_map;

/* The memory grows where no hole fits, and a hole at its end then counts toward the size. A sum that no
 * memory holds stays too large, without overflowing. */
static int64_t take_memory(heap_map *m, int64_t size) {
    hole *best = NULL, *at_end = NULL;
    for (hole *h = m->holes; h < m->holes + m->count; h++) {
        if (h->size >= size && (!best || h->size < best->size)) best = h;
        if (h->offset + h->size == m->end) at_end = h;
    }
    if (!best) best = at_end;
    int64_t offset = best ? best->offset : m->end;
    m->end = greatest_i64(m->end, offset + least_i64(size, INT64_MAX / 2 - offset));
    if (best && best->size > size)
        *best = (hole){offset + size, best->size - size};
    else if (best)
        *best = m->holes[--m->count];
    return offset;
}

static void free_memory(heap_map *m, hole freed) {
    if (m->end == INT64_MAX / 2) return;
    int smallest = 0;
    for (int i = m->count; i-- > 0;) {
        hole *h = &m->holes[i];
        if (h->offset + h->size != freed.offset && freed.offset + freed.size != h->offset) continue;
        freed = (hole){least_i64(h->offset, freed.offset), h->size + freed.size};
        *h = m->holes[--m->count];
    }
    m->holes[m->count++] = freed;
    if (m->count <= MOST_HOLES) return;
    for (int i = 1; i < m->count; i++)
        if (m->holes[i].size < m->holes[smallest].size) smallest = i;
    m->holes[smallest] = m->holes[--m->count];
}

static bool is_chosen(const buffer *b, storage_class storage, int dtype) {
    return b->storage == storage && (dtype == ANY_DTYPE || (int)b->dtype == dtype);
}

/* An instruction may use a buffer twice, so `first` and `last` are spoilt as they are acted on. */
int64_t tpn_pack_buffers(plan *p, instruction_list code, storage_class storage, int dtype) {
    heap_map m = {0};
    bool reuses = !(p->settings.skipped >> PASS_REUSE & 1U);
    tpn_find_lifetimes(code);
    for (int at = 0; at < code.count; at++) {
        FOR_EACH_USE(u, code.at[at]) {
            buffer *b = u->view.buffer;
            if (!is_chosen(b, storage, dtype) || b->first != at) continue;
            b->offset = take_memory(&m, b->size);
            b->first = -1;
        }
        FOR_EACH_USE(u, code.at[at]) {
            buffer *b = u->view.buffer;
            if (!is_chosen(b, storage, dtype) || b->last != at || !reuses) continue;
            free_memory(&m, (hole){b->offset, b->size});
            b->last = -1;
        }
    }
    return m.end;
}

/* Workspaces lie apart from the temporaries. Their sizes depend on the threads, and must not move the rest.
 */
void tpn_share_memory(plan *p) {
    p->temporary_bytes = tpn_pack_buffers(p, p->code, STORAGE_TEMPORARY, ANY_DTYPE);
    p->workspace_bytes = tpn_pack_buffers(p, p->code, STORAGE_WORKSPACE, ANY_DTYPE);
}
