/* Buffers for the memory that was there before the step. Views may overlap in any way, even through two
 * wraps of one array, so a buffer is whatever run of bytes the overlapping views cover together. */
#include "plan/plan.h"

typedef struct {
    uintptr_t low, high;
    view *view;
} reach;

typedef struct {
    reach *at; /* by rising `low` */
    int64_t count;
} reach_list;

/* A heapsort, since qsort may allocate. */
static void sift_reach(reach *heap, int64_t count, int64_t hole, reach item) {
    for (int64_t child = 2 * hole + 1; child < count; hole = child, child = 2 * hole + 1) {
        child += child + 1 < count && heap[child + 1].low > heap[child].low;
        if (heap[child].low <= item.low) break;
        heap[hole] = heap[child];
    }
    heap[hole] = item;
}

static void sort_reaches(reach_list list) {
    for (int64_t i = list.count / 2; i-- > 0;)
        sift_reach(list.at, list.count, i, list.at[i]);
    for (int64_t end = list.count; end-- > 1;) {
        reach last = list.at[end];
        list.at[end] = list.at[0];
        sift_reach(list.at, end, 0, last);
    }
}

static void add_if_external(reach_list *list, view *v) {
    if (v->buffer || v->kind != IN_MEMORY || v->layout->count == 0) return;
    byte_span span = tpn_span_of(v);
    uintptr_t data = (uintptr_t)v->data;
    if (list->at) list->at[list->count] = (reach){data + (uintptr_t)span.low, data + (uintptr_t)span.high, v};
    list->count++;
}

/* Only counts them, while the list has no array. */
static void list_reaches(const plan *p, reach_list *list) {
    list->count = 0;
    for (int i = 0; i < p->code.count; i++)
        FOR_EACH_USE(u, p->code.at[i]) add_if_external(list, &u->view);
    for (int i = 0; i < p->output_count; i++)
        add_if_external(list, &p->outputs[i].view);
}

static void merge_into_buffers(plan *p, reach_list list) {
    for (int64_t first = 0, end = 0; first < list.count; first = end) {
        const reach *lowest = &list.at[first];
        uintptr_t high = lowest->high;
        for (; end < list.count && list.at[end].low < high; end++)
            if (list.at[end].high > high) high = list.at[end].high;
        buffer *b = tpn_new_buffer(p, STORAGE_EXTERNAL, lowest->view->dtype, (int64_t)(high - lowest->low));
        if (!b) return;
        b->address = (char *)lowest->view->data + tpn_span_of(lowest->view).low;
        for (int64_t i = first; i < end; i++)
            list.at[i].view->buffer = b;
    }
}

static void number_if_new(buffer *b, int *next_id) {
    if (b && b->id < 0) b->id = (*next_id)++;
}

/* By first use, so that no id depends on where memory happens to lie. */
static void number_externals(const plan *p, int next_id) {
    for (buffer *b = p->buffers; b && b->storage == STORAGE_EXTERNAL; b = b->next)
        b->id = -1;
    for (int i = 0; i < p->code.count; i++)
        FOR_EACH_USE(u, p->code.at[i]) number_if_new(u->view.buffer, &next_id);
    for (int i = 0; i < p->output_count; i++)
        number_if_new(p->outputs[i].view.buffer, &next_id);
}

/* ---- Names ---- */

/* The buffer that holds this address, or NULL. */
static buffer *buffer_at(reach_list list, const void *address) {
    int64_t low = 0, high = list.count;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (list.at[middle].low <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    buffer *b = low > 0 ? list.at[low - 1].view->buffer : NULL;
    return b && (uintptr_t)address - (uintptr_t)b->address < (uintptr_t)b->bytes ? b : NULL;
}

static void label(buffer *b, const char *name, const char *role) {
    if (!b || b->name || b->role) return;
    b->name = name;
    b->role = role;
}

static void label_tensor(reach_list list, const tensor *t, const char *name, const char *role) {
    if (!t || t->view.kind != IN_MEMORY || count_of(t) == 0) return;
    label(t->view.buffer ? t->view.buffer : buffer_at(list, t->view.data), name, role);
}

static void label_tensors(reach_list list, const region *r) {
    for (uint32_t slot = 0; slot < r->count; slot++) {
        const tensor *t = tensor_at(r, slot);
        if (t->name) label_tensor(list, t, t->name, NULL);
        label_tensor(list, t->master, t->name, "master");
        label_tensor(list, t->grad, t->name, "gradient");
    }
}

static void label_optimizer(reach_list list, const command *c) {
    label(buffer_at(list, c->update.rate), NULL, "rate");
    for (const param_arrays *a = c->update.arrays; a < c->update.arrays + c->update.count; a++) {
        const buffer *weight = buffer_at(list, a->weight);
        const char *name = weight ? weight->name : NULL;
        label(buffer_at(list, a->mean), name, "mean");
        label(buffer_at(list, a->square), name, "square");
        label(buffer_at(list, a->counter), name, "steps");
    }
}

void tpn_find_external_buffers(plan *p) {
    reach_list list = {0};
    list_reaches(p, &list);
    list.at = tpn_scratch_array(p, list.count, sizeof *list.at);
    if (!list.at) return;
    list_reaches(p, &list);
    sort_reaches(list);
    int first_id = p->buffer_count;
    merge_into_buffers(p, list);
    if (p->ctx->status) return;
    number_externals(p, first_id);

    label_tensor(list, p->ctx->random_state, NULL, "random_state");
    label_tensors(list, &p->ctx->persistent);
    label_tensors(list, &p->ctx->scoped);
    for (int i = 0; i < p->code.count; i++)
        if (p->code.at[i]->command.kind == COMMAND_UPDATE) label_optimizer(list, &p->code.at[i]->command);
}
