/* Trades a little time for memory. A step holds the most when its forward pass ends, as it keeps what
 * backward will read. Some of that is one cheap kernel away from values that are kept anyway, as a
 * layer norm is from its input. Such a value is let go, and computed again just before its first use after
 * the peak. */
#include "plan/plan.h"

/* What happens to a buffer on either side of the peak, as places in the code. */
typedef struct {
    int writers;
    int last_write; /* up to the peak, or -1 */
    int last_use;   /* the same */
    int next_write; /* after the peak, or the code's end */
    int next_use;   /* the same */
    buffer *again;  /* the buffer that it is computed again in, or NULL */
} history;

/* The place at which the live temporaries are largest, or -1 if they never matter. */
static int find_peak(plan *p, int64_t *most) {
    int64_t *change = tpn_scratch_array(p, p->code.count + 1, sizeof *change), live = 0;
    if (!change) return -1;
    for (buffer *b = p->buffers; b; b = b->next)
        b->last = -1;
    tpn_find_lifetimes(p->code);
    for (const buffer *b = p->buffers; b; b = b->next) {
        if (b->storage != STORAGE_TEMPORARY || b->last < 0) continue;
        change[b->first] += least_i64(b->bytes, INT32_MAX);
        change[b->last + 1] -= least_i64(b->bytes, INT32_MAX);
    }
    int peak = -1;
    for (int at = 0; at < p->code.count; at++) {
        live += change[at];
        if (live > *most) *most = live, peak = at;
    }
    return peak;
}

static history *find_histories(plan *p, int peak) {
    history *all = tpn_scratch_array(p, p->buffer_count, sizeof *all);
    for (int id = 0; all && id < p->buffer_count; id++)
        all[id] = (history){0, -1, -1, p->code.count, p->code.count, NULL};
    for (int at = 0; all && at < p->code.count; at++) {
        FOR_EACH_USE(u, p->code.at[at]) {
            history *h = &all[u->view.buffer->id];
            h->writers += writes(u);
            if (at <= peak) h->last_use = at;
            if (at <= peak && writes(u)) h->last_write = at;
            if (at > peak && at < h->next_use) h->next_use = at;
            if (at > peak && at < h->next_write && writes(u)) h->next_write = at;
        }
    }
    return all;
}

/* Whether an input still has, at that later place, the values that it had at this one. */
static bool is_still_there(const buffer *b, const history *h, int place, int later) {
    bool is_alive = b->storage != STORAGE_TEMPORARY || (b->last >= later && !h->again);
    return is_alive && h->last_write < place && h->next_write >= later;
}

#define CHEAP_ROW(name, ...) [FORMULA_##name] = true,

/* Computing GELU again would take a twentieth of the gpt step's time. */
static bool is_cheap(const command *c) {
    static const bool cheap[FORMULA_COUNT] = {BASIC_FORMULAS(CHEAP_ROW)[FORMULA_standardize] = true};
    return c->kind == COMMAND_STANDARDIZE || (c->kind == COMMAND_MAP && cheap[c->code]);
}

/* A value is worth a kernel if it is at least this share of the peak. */
enum { LEAST_SHARE = 128 };

static bool is_worth_repeating(const plan *p, int place, int peak, int64_t peak_bytes, const history *all) {
    const instruction *i = p->code.at[place];
    if (!is_cheap(&i->command)) return false;
    const buffer *out = i->command.out->buffer;
    const history *h = &all[out->id];
    if (out->storage != STORAGE_TEMPORARY || out->bytes < peak_bytes / LEAST_SHARE || h->writers != 1 ||
        h->last_use == peak || h->next_use == p->code.count)
        return false;
    FOR_EACH_USE(u, i) {
        const buffer *b = u->view.buffer;
        if (reads(u) && !is_still_there(b, &all[b->id], place, h->next_use)) return false;
    }
    return true;
}

/* The same instruction, into new buffers. */
static instruction *repeated(plan *p, const instruction *i) {
    instruction *again = tpn_new_instruction(p, &i->command);
    for (int k = 0; again && k < again->use_count; k++) {
        const buffer *old = again->uses[k].view.buffer;
        buffer *fresh =
            writes(&again->uses[k]) ? tpn_new_buffer(p, STORAGE_TEMPORARY, old->dtype, old->bytes) : NULL;
        if (fresh) move_to_buffer(&again->uses[k].view, fresh);
    }
    return p->ctx->status ? NULL : again;
}

void tpn_recompute_cheap_values(plan *p) {
    int64_t peak_bytes = p->settings.recompute_from;
    int peak = find_peak(p, &peak_bytes), added = 0;
    history *all = peak < 0 ? NULL : find_histories(p, peak);
    instruction **repeats = all ? tpn_scratch_array(p, p->buffer_count, sizeof(instruction *)) : NULL;
    for (int at = 0; repeats && at < peak; at++) {
        if (!is_worth_repeating(p, at, peak, peak_bytes, all)) continue;
        int id = p->code.at[at]->command.out->buffer->id;
        repeats[id] = repeated(p, p->code.at[at]);
        if (!repeats[id]) return;
        all[id].again = repeats[id]->command.out->buffer;
        added++;
    }
    instruction_list code = {added ? tpn_plan_array(p, p->code.count + added, sizeof(instruction *)) : NULL,
                             0};
    if (!code.at) return;

    for (int at = 0; at < p->code.count; at++) {
        FOR_EACH_USE(u, p->code.at[at]) {
            int id = u->view.buffer->id;
            if (at <= peak || !all[id].again) continue;
            if (repeats[id]) code.at[code.count++] = repeats[id];
            repeats[id] = NULL;
            move_to_buffer(&u->view, all[id].again);
        }
        code.at[code.count++] = p->code.at[at];
    }
    p->code = code;
}
