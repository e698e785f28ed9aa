/* COMMAND_ATTENTION and its gradient: cuts the heads into row blocks, and shares those among the threads. The
 * cuts depend on the shapes alone, so threads change no bit. A compact build runs the serial definition. */
#include "backends/cpu/attention_blocks.h"
#include "backends/cpu/gemm.h"

#ifdef TPN_COMPACT

#define real float
#define F(name) name##_f32
#define FUSED fused_f32
#include "backends/math/attention_serial.inc"

#define real double
#define F(name) name##_f64
#define FUSED fma
#include "backends/math/attention_serial.inc"

static void for_each_head(const command *c, void (*run)(const attention_head *h)) {
    attention_problem p;
    attention_head h;
    unpack_attention(&p, c);
    for (int64_t head = 0; head < p.heads; head++) {
        find_head(&h, &p, head);
        run(&h);
    }
}

static void run_attention(device *d, const command *c) {
    (void)d;
    for_each_head(c, c->compute == TPN_F32 ? serial_attention_f32 : serial_attention_f64);
}

static void run_attention_gradient(device *d, const command *c) {
    (void)d;
    for_each_head(c, c->compute == TPN_F32 ? serial_attention_gradient_f32 : serial_attention_gradient_f64);
}

const cpu_kernel tpn_cpu_attention = {COMMAND_ATTENTION, run_attention, NULL};
const cpu_kernel tpn_cpu_attention_gradient = {COMMAND_ATTENTION_GRADIENT, run_attention_gradient, NULL};

#else

/* A worker is one thread's share of the job, with its own part of the workspace. */
typedef struct {
    attention_problem p;
    const command *c;
    const block_steps *steps;
    cpu_device *one_thread;
    int64_t rows, blocks; /* a head is that many blocks of that many queries */
    int64_t workers;
    bool is_online;
    int64_t work; /* of a row block that sees every key */
} attention_job;

/* Lays out a worker's buffers, unless there is no workspace yet. Returns their size. */
static int64_t place_buffers(block_buffers *in, const attention_job *job, char *memory) {
    const attention_head *h = &job->p.first;
    tpn_dtype compute = job->c->compute;
    bool converts =
        needs_conversion(h, ATTENTION_KEY, compute) || needs_conversion(h, ATTENTION_VALUE, compute);
    const struct {
        void **buffer;
        int64_t rows, columns;
    } parts[] = {
        {&in->queries, job->rows, h->width},
        {&in->lanes, job->rows, ATTENTION_LANES},
        {&in->factors, converts ? least_i64(TILE_KEYS, h->keys) : 0, greatest_i64(h->width, h->value_width)},
        {&in->sums, job->rows, h->value_width},                                                /* or g */
        {&in->means, job->rows, job->c->kind == COMMAND_ATTENTION ? h->value_width : h->keys}, /* or slopes */
        {&in->weights, job->rows, job->is_online ? least_i64(TILE_KEYS, h->keys) : h->keys}};
    int64_t bytes = 0;
    for (int i = 0; i < LENGTH(parts); i++) {
        if (memory) *parts[i].buffer = memory + bytes;
        bytes += divide_up(parts[i].rows * parts[i].columns * element_size(compute), CACHE_LINE) * CACHE_LINE;
    }
    return bytes;
}

static int64_t work_of_blocks(const attention_job *job, int64_t blocks) {
    return job->work > INT64_MAX / blocks ? INT64_MAX : job->work * blocks;
}

static void plan_attention(attention_job *job, const device *d, const command *c) {
    const attention_head *h = &job->p.first;
    unpack_attention(&job->p, c);
    job->c = c;
    job->is_online = c->kind == COMMAND_ATTENTION && !d->reproducible;
    job->steps = tpn_attention_steps(d, c->compute);

    /* Tall blocks read the keys less often, and short ones skip more of a causal mask. */
    int64_t rows = !h->spec.causal   ? BLOCK_QUERIES
                   : h->keys <= 128  ? 16
                   : h->keys <= 1024 ? 48
                                     : BLOCK_QUERIES;
    job->rows = least_i64(rows, h->queries);
    job->blocks = divide_up(h->queries, job->rows);

    /* Sixteen multiply-adds cost about as much as moving one element. */
    int64_t widths = h->width + h->value_width, blocks = job->p.heads * job->blocks;
    job->work = h->keys * (job->rows * (widths / 16 + 2) + widths);
    job->workers = least_i64(tpn_threads_for(d, work_of_blocks(job, blocks)), blocks);
}

static int64_t attention_workspace(const device *d, const command *c) {
    attention_job job;
    plan_attention(&job, d, c);
    return job.workers * place_buffers(&(block_buffers){0}, &job, NULL);
}

/* The gemm runs on a copy of the device that has no threads of its own. */
static void begin_attention(attention_job *job, cpu_device *one_thread, const device *d, const command *c) {
    plan_attention(job, d, c);
    *one_thread = one_thread_of(d);
    job->one_thread = one_thread;
}

static void begin_worker(row_block *b, const attention_job *job, int64_t worker) {
    const view *workspace = job->c->workspace;
    place_buffers(&b->in, job, (char *)workspace->data + worker * (workspace->layout->count / job->workers));
    b->one_thread = &job->one_thread->base;
    b->compute = job->c->compute;
    b->is_online = job->is_online;
}

/* The keys that it sees are rounded up to whole vectors. */
static void go_to_block(row_block *b, const attention_job *job, int64_t block) {
    b->first = block * job->rows;
    b->rows = least_i64(job->rows, b->head.queries - b->first);
    int64_t seen = attention_keys_seen(&b->head, b->first + b->rows - 1);
    b->keys = least_i64(divide_up(seen, ATTENTION_LANES) * ATTENTION_LANES, b->head.keys);
}

/* ---- Forward. With a causal mask later blocks take longer, so the workers take turns. Each round begins
 * with another worker, or else one might get every head's last block. ---- */

static void attend_blocks(const void *opaque, int64_t begin, int64_t end) {
    const attention_job *job = opaque;
    int64_t blocks = job->p.heads * job->blocks, workers = job->workers, head = -1;
    row_block b;
    for (int64_t worker = begin; worker < end; worker++) {
        begin_worker(&b, job, worker);
        for (int64_t round = 0; round * workers < blocks; round++) {
            int64_t block = round * workers + (worker + round) % workers;
            if (block >= blocks) break;
            if (block / job->blocks != head) find_head(&b.head, &job->p, head = block / job->blocks);
            go_to_block(&b, job, block % job->blocks);
            job->steps->attend(&b);
        }
    }
}

static void run_attention(device *d, const command *c) {
    attention_job job;
    cpu_device one_thread;
    begin_attention(&job, &one_thread, d, c);
    tpn_parallel_for(d, job.workers, INT64_MAX, attend_blocks, &job);
}

/* ---- Backward. A key's chains must take a head's row blocks in order. ---- */

static void clear_key_gradients(const attention_job *job, const attention_head *h) {
    int64_t size = element_size(job->c->compute);
    memset(h->at[ATTENTION_KEY_GRADIENT].data, 0, (size_t)(h->keys * h->width * size));
    memset(h->at[ATTENTION_VALUE_GRADIENT].data, 0, (size_t)(h->keys * h->value_width * size));
}

static void finish_key_gradients(const attention_job *job, const attention_head *h) {
    job->steps->finish(h->at[ATTENTION_KEY_GRADIENT].data, h->keys * h->width, 1, h->spec.mixed_precision);
    job->steps->finish(h->at[ATTENTION_VALUE_GRADIENT].data, h->keys * h->value_width, 1,
                       h->spec.mixed_precision);
}

/* The workers share the heads that are left over when each has had as many, unless those are too small. */
static int64_t whole_heads(const attention_job *job) {
    bool is_small = job->blocks == 1 || job->p.first.keys <= TILE_KEYS;
    return is_small ? job->p.heads : job->p.heads / job->workers * job->workers;
}

static void differentiate_heads(const void *opaque, int64_t begin, int64_t end) {
    const attention_job *job = opaque;
    row_block b;
    for (int64_t worker = begin; worker < end; worker++) {
        begin_worker(&b, job, worker);
        for (int64_t head = worker; head < whole_heads(job); head += job->workers) {
            find_head(&b.head, &job->p, head);
            clear_key_gradients(job, &b.head);
            for (int64_t block = 0; block < job->blocks; block++) {
                go_to_block(&b, job, block);
                job->steps->differentiate(&b, true);
            }
            finish_key_gradients(job, &b.head);
        }
    }
}

/* A round of one shared head. First each worker takes a row block. Then each takes some tiles of keys, and
 * adds the terms of all those blocks. */
typedef struct {
    const attention_job *job;
    attention_head head;
    int64_t first_block, blocks;
} attention_round;

static void find_round_block(row_block *b, const attention_round *round, int64_t worker) {
    b->head = round->head;
    begin_worker(b, round->job, worker);
    go_to_block(b, round->job, round->first_block + worker);
}

static void differentiate_round(const void *opaque, int64_t begin, int64_t end) {
    const attention_round *round = opaque;
    row_block b;
    for (int64_t worker = begin; worker < end; worker++) {
        find_round_block(&b, round, worker);
        round->job->steps->differentiate(&b, false);
    }
}

static void add_round_terms(const void *opaque, int64_t first_tile, int64_t end_tile) {
    const attention_round *round = opaque;
    row_block b;
    for (int64_t worker = 0; worker < round->blocks; worker++) {
        find_round_block(&b, round, worker);
        for (int64_t left = first_tile * TILE_KEYS; left < least_i64(end_tile * TILE_KEYS, b.keys);
             left += TILE_KEYS)
            round->job->steps->add_key_terms(&b, left);
    }
}

static void share_head(device *d, const attention_job *job, int64_t head) {
    attention_round round = {.job = job};
    find_head(&round.head, &job->p, head);
    clear_key_gradients(job, &round.head);
    for (; round.first_block < job->blocks; round.first_block += round.blocks) {
        row_block last;
        round.blocks = least_i64(job->workers, job->blocks - round.first_block);
        find_round_block(&last, &round, round.blocks - 1);
        int64_t work = work_of_blocks(job, round.blocks);
        tpn_parallel_for(d, round.blocks, work, differentiate_round, &round);
        tpn_parallel_for(d, divide_up(last.keys, TILE_KEYS), work, add_round_terms, &round);
    }
    finish_key_gradients(job, &round.head);
}

static void run_attention_gradient(device *d, const command *c) {
    attention_job job;
    cpu_device one_thread;
    begin_attention(&job, &one_thread, d, c);
    tpn_parallel_for(d, least_i64(job.workers, whole_heads(&job)), INT64_MAX, differentiate_heads, &job);
    for (int64_t head = whole_heads(&job); head < job.p.heads; head++)
        share_head(d, &job, head);
}

const cpu_kernel tpn_cpu_attention = {COMMAND_ATTENTION, run_attention, attention_workspace};
const cpu_kernel tpn_cpu_attention_gradient = {COMMAND_ATTENTION_GRADIENT, run_attention_gradient,
                                               attention_workspace};

#endif
