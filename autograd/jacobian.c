/* Jacobians. They are computed off the tape, some rows or columns at a time, and recorded as one op. Only a
 * gradient through that op computes them again on the tape. Here x is [batch, columns] and y is [batch,
 * rows], whatever their shapes, and the Jacobian is [batch, rows, columns]. */
#include "autograd/derivatives.h"
#include "autograd/ops/ops.h"
#include "autograd/rerun.h"
#include "src/master.h"

typedef enum {
    BY_COLUMNS, /* forward sweeps */
    BY_ROWS,    /* forward sweeps over a recorded backward pass, which is linear in its seed */
    ROW_BY_ROW  /* a backward pass for each row, which any op can take */
} jacobian_method;

typedef struct {
    const char *call;
    tensor *y, *x;
    int64_t batch, rows, columns;
    jacobian_method method;
    int64_t width; /* the rows or columns of one pass */
} jacobian_job;

/* ---- Choosing the method. Costs are counted in elements. ---- */

enum {
    COST_OF_AN_OP = 256,
    COST_OF_A_SMALL_PASS = 8 * COST_OF_AN_OP,
    LEAST_PASS_ELEMENTS = 1 << 17 /* a pass's tangents may have as many as this, or as the Jacobian has */
};

static int64_t width_for(const jacobian_job *job, double each, int64_t directions) {
    double fitting =
        fmax((double)job->batch * (double)job->rows * (double)job->columns, LEAST_PASS_ELEMENTS) / each;
    int64_t most = (int64_t)fmin(fmax(fitting, 1), (double)least_i64(directions, INT32_MAX));
    return divide_up(directions, divide_up(directions, most));
}

/* A user's backward function need not be linear in g, as a sweep takes it to be. And the tangents of a wider
 * x may not fit in 16 bits. */
static bool suits_sweeps(const tape_path *p) {
    for (int step = 0; step < p->count; step++)
        if (p->steps[step]->node->op->is_custom || (is_16_bit(p->steps[step]) && !is_16_bit(p->x)))
            return false;
    return tpn_can_sweep(p);
}

static void choose_method(jacobian_job *job, const tape_path *p) {
    double results = (double)count_of(p->x), gradients = (double)count_of(p->y), without_rule = 0;
    for (int step = 0; step < p->count; step++) {
        const tensor *t = p->steps[step];
        if (t->owner == t) results += (double)count_of(t);
        without_rule += !tpn_has_tangent_rule(t->node->op);
        for (int i = 0; i < t->node->count; i++) {
            const tensor *input = t->node->in[i];
            bool is_free = t->owner != t && count_of(t) == count_of(input);
            if (tpn_place_on_path(p, input) >= 0 && !is_free) gradients += (double)count_of(input);
        }
    }
    const int64_t width[] = {width_for(job, results, job->columns), width_for(job, gradients, job->rows), 1};
    double rows = (double)job->rows, columns = (double)job->columns, walk = (double)COST_OF_AN_OP * p->count;
    double cost[] = {
        [BY_COLUMNS] =
            columns * (results + without_rule * COST_OF_A_SMALL_PASS + walk / (double)width[BY_COLUMNS]),
        [BY_ROWS] =
            without_rule > 0 ? INF : (rows + 2) * gradients + 2 * walk * (1 + rows / (double)width[BY_ROWS]),
        [ROW_BY_ROW] = rows * (results + walk)};
    job->method = cost[BY_COLUMNS] <= cost[BY_ROWS] ? BY_COLUMNS : BY_ROWS;
    if (cost[ROW_BY_ROW] < cost[job->method] || !suits_sweeps(p)) job->method = ROW_BY_ROW;
    job->width = width[job->method];
}

/* ---- Computing ---- */

/* [count, t's shape], in which direction i moves element first + i of each of t's samples. */
static tpn_tensor unit_directions(const jacobian_job *job, const tensor *t, int64_t first, int64_t count) {
    tpn_context *ctx = t->handle.ctx;
    int64_t each = count_of(t) / job->batch;
    const layout *down = tpn_new_layout(ctx, TPN_SHAPE(count, 1, 1)),
                 *across = tpn_new_layout(ctx, TPN_SHAPE(each));
    if (!down || !across) return failed(ctx);
    tensor *moved = first ? tpn_map(ctx, TPN_I64, FORMULA_add, TPN_I64, INPUTS(OFFSETS(down), INTEGER(first)))
                          : OFFSETS(down);
    tensor *units = tpn_map(ctx, dtype_of(t), FORMULA_eq, TPN_I64, INPUTS(moved, OFFSETS(across)));
    tpn_shape shape = shape_of(layout_of(t));
    return tpn_reshape(tpn_expand(handle_of(ctx, units), TPN_SHAPE(count, job->batch, each)),
                       job->method == ROW_BY_ROW ? shape : tpn_insert_axis(shape, 0, count));
}

/* The path that the job's sweeps take, which for BY_ROWS leads from the seed to the gradient. */
static tape_path path_to_sweep(const jacobian_job *job, const tape_path *from_x_to_y) {
    tpn_context *ctx = job->x->handle.ctx;
    if (job->method != BY_ROWS) return *from_x_to_y;
    tpn_tensor seed = tpn_variable(tpn_ones(ctx, dtype_of(job->y), shape_of(layout_of(job->y))));
    tensor *gradient = operand(ctx, tpn_recorded_gradient(job->call, job->y->handle, seed, job->x->handle));
    return gradient ? tpn_find_path(job->call, gradient, look_up(seed)) : *from_x_to_y;
}

/* Some rows or columns of the Jacobian, in y's dtype or x's. */
static tpn_tensor block_of_jacobian(const jacobian_job *job, const tape_path *p, int64_t first,
                                    int64_t count) {
    bool of_columns = job->method == BY_COLUMNS;
    tpn_tensor units = unit_directions(job, of_columns ? job->x : job->y, first, count), part;
    if (job->method == ROW_BY_ROW)
        tpn_gradients_of(job->call, job->y->handle, units, 1, &job->x->handle, &part, true);
    else
        part = tpn_sweep_forward(p, units);
    part = tpn_reshape(part, TPN_SHAPE(count, job->batch, of_columns ? job->rows : job->columns));
    return tpn_permute(part, of_columns ? TPN_AXES(1, 2, 0) : TPN_AXES(1, 0, 2));
}

static int axis_of_blocks(const jacobian_job *job) { return job->method == BY_COLUMNS ? 2 : 1; }
static int64_t directions_of(const jacobian_job *job) {
    return job->method == BY_COLUMNS ? job->columns : job->rows;
}

/* Each pass's temporaries go as soon as its block is copied. */
static void fill_jacobian(const jacobian_job *job, const tape_path *from_x_to_y, tensor *out) {
    tpn_context *ctx = out->handle.ctx;
    tpn_tensor whole = tpn_reshape(out->handle, TPN_SHAPE(job->batch, job->rows, job->columns));
    tape_path p = path_to_sweep(job, from_x_to_y);
    region_mark mark = region_position(&ctx->scoped);
    for (int64_t first = 0; first < directions_of(job) && !ctx->status; first += job->width) {
        int64_t count = least_i64(job->width, directions_of(job) - first);
        tensor *from = operand(ctx, block_of_jacobian(job, &p, first, count));
        tensor *to = operand(ctx, tpn_slice(whole, axis_of_blocks(job), first, first + count, 1));
        if (to) tpn_map_into(ctx, to, FORMULA_copy, dtype_of(from), INPUTS(from));
        tpn_rewind(ctx, &ctx->scoped, mark);
    }
}

/* Traps watch backward passes, so for them the rows are taken one by one first. A fixed buffer may be too
 * small for wide passes; narrow ones have the same bits, and the last resort needs least. */
static void compute_jacobian(jacobian_job *job, const tape_path *p, tensor *out) {
    tpn_context *ctx = out->handle.ctx;
    region_mark mark = region_position(&ctx->scoped);
    if (ctx->traps) fill_jacobian(job, p, out);
    if (ctx->status) return;
    choose_method(job, p);
    if (ctx->traps && job->method == ROW_BY_ROW) return;
    const trap_hooks *traps = suspend_traps(ctx);
    fill_jacobian(job, p, out);
    while (ctx->status == TPN_ERROR_MEMORY && job->method != ROW_BY_ROW) {
        if (job->width == 1) job->method = ROW_BY_ROW;
        job->width = 1;
        ctx->status = TPN_OK;
        tpn_rewind(ctx, &ctx->scoped, mark);
        fill_jacobian(job, p, out);
    }
    ctx->traps = traps;
}

/* ---- The op ---- */

static tpn_tensor recorded_jacobian(const jacobian_job *job, const tensor *out) {
    tpn_context *ctx = out->handle.ctx;
    tape_path from_x_to_y = tpn_find_path(job->call, job->y, job->x), p = path_to_sweep(job, &from_x_to_y);
    int64_t passes = job->method == ROW_BY_ROW ? job->rows : 1;
    tpn_tensor *blocks = allocate(ctx, &ctx->scoped.host, (uint64_t)passes * sizeof *blocks);
    for (int64_t i = 0; i < passes && !ctx->status; i++)
        blocks[i] = block_of_jacobian(job, &p, i, directions_of(job) / passes);
    if (ctx->status) return failed(ctx);
    tpn_tensor whole = tpn_cast(tpn_concat((int)passes, blocks, axis_of_blocks(job)), dtype_of(out));
    return tpn_reshape(whole, shape_of(layout_of(out)));
}

static tpn_tensor jacobian_again(const request *r) { return recorded_jacobian(r->args, r->out); }

static tpn_tensor jacobian_gradient(const request *r) {
    return tpn_gradient_by_rerun(r, jacobian_again, ((const jacobian_job *)r->args)->x);
}

static void list_once(tensor *t, tensor **list, int *count) {
    if (t->asked_for || !is_tracked(t)) return;
    t->asked_for = true;
    list[(*count)++] = t;
}

/* y and x, and then the other tracked tensors that the path's ops take. */
static inputs tensors_of_path(const tape_path *p) {
    tpn_context *ctx = p->x->handle.ctx;
    uint64_t most = 2;
    for (int step = 0; step < p->count; step++)
        most += (uint64_t)p->steps[step]->node->count;
    tensor **list = allocate(ctx, &ctx->scoped.host, most * sizeof(tensor *));
    if (!list) return NO_INPUTS;
    int count = 0;
    list_once(p->y, list, &count);
    list_once(p->x, list, &count);
    for (int step = 0; step < p->count; step++)
        for (int i = 0; i < p->steps[step]->node->count; i++)
            list_once(p->steps[step]->node->in[i], list, &count);
    for (int i = 0; i < count; i++)
        list[i]->asked_for = false;
    return (inputs){count, list};
}

static tpn_tensor record_jacobian(const jacobian_job *job, const tape_path *p, tensor *out) {
    tpn_context *ctx = out->handle.ctx;
    if (p->count == 0 || count_of(out) == 0) return handle_of(ctx, out); /* a constant */
    inputs in = ctx->recording ? tensors_of_path(p) : (inputs){1, &p->y};
    op *o = allocate(ctx, &ctx->scoped.host, sizeof *o);
    if (!o || ctx->status) return failed(ctx);
    *o = (op){job->call, jacobian_gradient, SAVES_NOTHING, .gradient_text = "g times second derivatives",
              .internal_inputs = in.count > 2 ? in.count - 2 : 0};
    return record_with(ctx, o, out, in, job, sizeof *job);
}

/* Only a recorded pass finds all the tensors that such a path's gradients depend on. */
static bool has_unknown_inputs(const tape_path *p) {
    for (int step = 0; step < p->count; step++)
        if (p->steps[step]->node->op->reads_others) return true;
    return false;
}

/* `shared` is how many first axes y and x have in common: 1 for a batch, or else 0. */
static tpn_tensor jacobian_over(const char *call, tensor *y, tensor *x, int shared) {
    tpn_context *ctx = y->handle.ctx;
    tpn_shape shape = shape_of(layout_of(y));
    for (int axis = shared; axis < rank_of(x); axis++)
        shape = tpn_insert_axis(shape, shape.rank, dim_of(x, axis));
    unsigned rest = ~all_axes(shared);
    jacobian_job job = {call,
                        y,
                        x,
                        shared ? dim_of(x, 0) : 1,
                        tpn_count_along(layout_of(y), rest),
                        tpn_count_along(layout_of(x), rest),
                        ROW_BY_ROW,
                        .width = 1};
    const layout *l = tpn_new_layout(ctx, shape);
    if (job.rows > INT32_MAX) tpn_fail(ctx, TPN_ERROR_SHAPE, "y has 2^31 elements or more; use tpn_jvp");
    tape_path p = tpn_find_path(call, y, x);
    tensor *out = new_tensor(ctx, dtype_of(x), l);
    if (!out) return failed(ctx);

    if (ctx->recording && count_of(out) > 0 && has_unknown_inputs(&p))
        return finish(recorded_jacobian(&job, out), call);
    tpn_scope scope = tpn_begin_inference(ctx);
    if (count_of(out) > 0 && !ctx->status) compute_jacobian(&job, &p, out);
    tpn_end(scope);
    return finish(record_jacobian(&job, &p, out), call);
}

tpn_tensor tpn_jacobian_as(const char *call, tpn_tensor y, tpn_tensor x) {
    tensor *t[2];
    tpn_context *ctx = enter_all(call, 2, (tpn_tensor[]){y, x}, t);
    return ctx->status ? failed(ctx) : jacobian_over(call, t[0], t[1], 0);
}

tpn_tensor tpn_jacobian(tpn_tensor y, tpn_tensor x) { return tpn_jacobian_as("jacobian", y, x); }

tpn_tensor tpn_batch_jacobian(tpn_tensor y, tpn_tensor x) {
    tensor *t[2];
    tpn_context *ctx = enter_all("batch_jacobian", 2, (tpn_tensor[]){y, x}, t);
    if (!ctx->status && (rank_of(t[0]) == 0 || rank_of(t[1]) == 0 || dim_of(t[0], 0) != dim_of(t[1], 0)))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "y is %s and x is %s, but they need a first axis of one size",
                 SHAPE_TEXT(layout_of(t[0])), SHAPE_TEXT(layout_of(t[1])));
    return ctx->status ? failed(ctx) : jacobian_over("batch_jacobian", t[0], t[1], 1);
}
