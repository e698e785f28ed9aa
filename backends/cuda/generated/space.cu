#include "backends/cuda/generated/space.cuh"

#include "backends/cuda/products.cuh"

/* Generated kernels count in 32 bits, and their blocks may reach past the last element. */
constexpr int64_t MOST_ELEMENTS = (1LL << 31) - (1 << 20);

/* ---- Patterns ---- */

static pattern pattern_of(const layout *l, const layout *space, unsigned axes = EVERY_AXIS) {
    const view v = {nullptr, l, TPN_F32, IN_MEMORY, nullptr}, *only = &v;
    loop_nest nest;
    tpn_make_loop_nest(&nest, space, axes, 1, &only);
    pattern p = {nest.rank, nest.count, {}, {}};
    memcpy(p.size, nest.dim, (size_t)p.rank * sizeof *p.size);
    memcpy(p.stride, nest.stride[0], (size_t)p.rank * sizeof *p.stride);
    return p;
}

static pattern in_order(int64_t count) { return {1, count, {count}, {count > 1}}; }

static bool operator==(const pattern &a, const pattern &b) {
    return a.rank == b.rank && memcmp(a.size, b.size, sizeof a.size) == 0 &&
           memcmp(a.stride, b.stride, sizeof a.stride) == 0;
}

/* ---- Rows ---- */

static bool is_standardizing(const command *c) {
    return c->kind == COMMAND_STANDARDIZE || c->kind == COMMAND_STANDARDIZE_GRADIENT;
}

static const view *moments_of(const command *c) {
    return c->kind == COMMAND_STANDARDIZE ? c->second_out : c->in[3];
}

/* What a part's inputs broadcast to, contiguous. */
static layout space_of(const command *c) {
    layout space = c->kind == COMMAND_REDUCE ? *c->reduce.space : *c->out->layout;
    if (is_standardizing(c)) {
        int64_t rows = moments_of(c)->layout->count / 2;
        space = {2, true, 0, {rows, space.count / rows}, {}};
    }
    tpn_make_contiguous(&space);
    return space;
}

/* Whether the part reduces the chunks of the rows, and a block has a warp for each. */
static bool merges_chunks(const kernel_space &s, const command *c) {
    if (c->kind != COMMAND_REDUCE || !s.has_rows || s.in_columns) return false;
    const layout *space = c->reduce.space;
    int64_t chunks = divide_up(s.terms.count, CHUNK);
    return chunks > 1 && chunks <= BLOCK / WARP && c->reduce.axes == 1 && space->dim[0] == chunks &&
           space->count == s.rows;
}

/* False if the part's rows are not those of the parts before it. */
static bool agree_on_rows(kernel_space *s, const command *c) {
    if (merges_chunks(*s, c)) return s->merges = true;
    const layout space = space_of(c);
    unsigned axes = is_standardizing(c) ? 1U << 1 : c->reduce.axes;
    layout outputs = space;
    for (int axis = 0; axis < space.rank; axis++)
        if (axes >> axis & 1) outputs.dim[axis] = 1;
    tpn_make_contiguous(&outputs);
    pattern row_of = pattern_of(&outputs, &space);
    s->spreads |= is_standardizing(c);
    if (s->has_rows) return row_of == s->row_of && !(s->in_columns && is_standardizing(c));

    s->has_rows = true;
    s->row_of = row_of;
    s->elements = space.count;
    s->kept = pattern_of(&space, &space, ~axes);
    s->terms = pattern_of(&space, &space, axes);
    s->rows = s->kept.count * divide_up(s->terms.count, CHUNK);
    if (!is_standardizing(c) && s->kept.count > 1)
        s->in_columns = llabs(pattern_of(c->in[0]->layout, &space, ~axes).stride[0]) <
                        llabs(pattern_of(c->in[0]->layout, &space, axes).stride[0]);
    return s->terms.count > 1;
}

/* ---- Accesses ---- */

static void add_access(kernel_space *s, const view *v, int index, pattern where, access_level level,
                       bool writes) {
    int own = s->access_count++;
    s->accesses[own] = {*v, where, level, writes, index, own};
}

/* The views of a standardising part may have any shapes. Its moments are two arrays. */
static void add_standardizing_view(kernel_space *s, const command *c, const view *v, int index, bool writes) {
    const layout space = space_of(c), row = {1, true, space.dim[1], {space.dim[1]}, {1}};
    if (v != moments_of(c)) {
        bool is_row = v->layout->count != space.count;
        return add_access(s, v, index, pattern_of(is_row ? &row : &space, &space), EACH_ELEMENT, writes);
    }
    view inverses = tpn_subview(v, v->layout, s->rows);
    add_access(s, v, index, in_order(s->rows), EACH_ROW, writes);
    add_access(s, &inverses, index, in_order(s->rows), EACH_ROW, writes);
}

static void add_accesses(kernel_space *s, command *c, part_role role, access_level level) {
    const layout space = space_of(c);
    for (int i = 0; i < c->inputs + 2; i++) {
        const view *v = *view_at(c, i);
        bool writes = i >= c->inputs;
        if (!v || (!writes && !(tpn_inputs_read(c) >> i & 1))) continue;
        bool is_gathered =
            c->kind == COMMAND_MATMUL ? i < 2 : c->kind != COMMAND_MAP && c->kind != COMMAND_REDUCE;
        if (is_standardizing(c))
            add_standardizing_view(s, c, v, i, writes);
        else if (writes && role == MERGING_PART)
            add_access(s, v, i, in_order(s->kept.count), EACH_KEPT, true);
        else if (writes && role == REDUCING_PART)
            add_access(s, v, i, in_order(s->rows), EACH_ROW, true);
        else if (!writes && is_gathered)
            add_access(s, v, i, {}, ANYWHERE, false);
        else
            add_access(s, v, i, pattern_of(v->layout, writes ? v->layout : &space), level, writes);
    }
}

/* The part of its view that an access reaches. */
static view reach_of(const access_info &a, layout *l) {
    if (a.level == ANYWHERE) return a.of;
    *l = {a.where.rank, false, a.where.count, {}, {}};
    memcpy(l->dim, a.where.size, sizeof l->dim);
    memcpy(l->stride, a.where.stride, sizeof l->stride);
    return tpn_subview(&a.of, l, 0);
}

static bool may_overlap(const access_info &a, const access_info &b) {
    if (!a.of.buffer || a.of.buffer != b.of.buffer) return false;
    layout layouts[2];
    view first = reach_of(a, &layouts[0]), second = reach_of(b, &layouts[1]);
    return tpn_may_overlap(&first, &second);
}

/* Points each read at the registers that have its values already. False if a thread could need what another
 * writes, or overwrite what another has yet to read. */
static bool find_sources(kernel_space *s) {
    for (access_info *b = s->accesses; b < s->accesses + s->access_count; b++) {
        for (const access_info *a = b; a-- > s->accesses;) {
            if (!may_overlap(*a, *b)) continue;
            bool is_alike = a->of.data == b->of.data && a->of.dtype == b->of.dtype && b->level != ANYWHERE;
            bool is_same = is_alike && a->level == b->level && a->where == b->where;
            bool is_spread = is_alike && a->writes && !b->writes && a->level != EACH_ELEMENT &&
                             b->level == EACH_ELEMENT && a->where == in_order(s->kept.count) &&
                             b->where == s->row_of;
            if (!is_same && !is_spread && (a->writes || b->writes)) return false;
            if (b->writes || !(is_same || is_spread)) continue;
            b->source = a->source;
            s->spreads |= is_spread;
            break;
        }
    }
    return true;
}

/* ---- Parts ---- */

static bool is_small_enough(command *c) {
    for (int i = 0; i < c->inputs + 2; i++) {
        const view *v = *view_at(c, i);
        if (!v) continue;
        byte_span span = tpn_span_of(v);
        if (v->layout->count == 0 || v->layout->count > MOST_ELEMENTS ||
            (span.high - span.low) / element_size(v->dtype) > MOST_ELEMENTS)
            return false;
    }
    return space_of(c).count <= MOST_ELEMENTS;
}

/* The taps are written out for each element. */
static bool has_small_windows(const command *c) {
    const window_axis &down = c->windows.down, &across = c->windows.across;
    return taps_of(&c->windows) <= 16 && (down.stride | down.padding | down.dilation | across.stride |
                                          across.padding | across.dilation) < FAR;
}

static access_level level_of(const kernel_space &s, const command *c) {
    int64_t count = space_of(c).count;
    if (count == s.elements) return EACH_ELEMENT;
    if (s.has_rows && count == s.rows) return EACH_ROW;
    return s.merges && count == s.kept.count ? EACH_KEPT : ANYWHERE;
}

/* Only the first part may be a product. One that cuBLAS finishes leaves nothing to fuse with. */
static bool find_role(kernel_space *s, device *d, int k) {
    auto &part = s->parts[k];
    const command *c = part.c;
    part.role = MAPPING_PART;
    switch (c->kind) {
    case COMMAND_MAP: return part.level != ANYWHERE;
    case COMMAND_MATMUL:
        if (k > 0 || part.level != EACH_ELEMENT) return false;
        part.role = tpn_cublas_takes(d, c, &s->bare) ? BARE_PRODUCT : TILED_PRODUCT;
        return part.role == BARE_PRODUCT ? !s->bare.is_finished : !s->has_rows;
    case COMMAND_CONVOLUTION:
        part.role = TILED_PRODUCT;
        return k == 0 && !s->has_rows && tpn_cuda_convolution_is_tiled(c);
    case COMMAND_POOL:
    case COMMAND_POOL_GRADIENT:
        return part.level == EACH_ELEMENT && c->code != POOL_PICK && has_small_windows(c) &&
               s->parts[0].role != TILED_PRODUCT;
    default: part.role = part.level == EACH_ROW ? MERGING_PART : REDUCING_PART; return true;
    }
}

/* Many short columns need only a thread each. */
static int threads_for_row(const kernel_space &s, int processors) {
    bool are_many = s.in_columns && row_length(s) <= LANES && 4 * s.rows >= processors * BLOCK;
    return are_many ? 1 : 1 << group_bits(row_length(s));
}

/* Where rows are few and long, their threads are few, and maps are quicker by themselves. A kernel has a copy
 * of each formula for each element that a thread holds at once, and many copies take long to compile. */
enum { FEW_ELEMENTS = 12, MOST_COPIES = 160, THREADS_A_PROCESSOR = 1024 };

static bool is_worthwhile(const kernel_space &s, int processors) {
    int64_t each =
        s.has_rows ? divide_up(row_length(s), s.row_threads) : divide_up(s.elements, processors * BLOCK);
    int64_t most_held = s.spreads || s.row_threads == 1 || s.parts[0].role == TILED_PRODUCT ? 32
                        : s.has_rows                                                        ? 16
                                                                                            : 8;
    int64_t on_elements = 0, maps = 0;
    for (int k = 0; k < s.part_count; k++) {
        on_elements += s.parts[k].level == EACH_ELEMENT;
        maps += s.parts[k].level == EACH_ELEMENT && s.parts[k].role != REDUCING_PART;
    }
    if (least_i64(each, most_held) * on_elements > MOST_COPIES) return false;
    return !s.has_rows || maps == 0 || each <= FEW_ELEMENTS ||
           s.rows * s.row_threads >= processors * THREADS_A_PROCESSOR;
}

bool tpn_find_space(kernel_space *s, device *d, command_list parts) {
    s->part_count = parts.count;
    s->access_count = 0;
    s->bare = {};
    s->has_rows = s->merges = s->spreads = s->in_columns = false;
    for (int k = 0; k < parts.count; k++) {
        command *c = parts.at[k];
        bool reduces = c->kind == COMMAND_REDUCE || is_standardizing(c);
        bool is_known = reduces || c->kind == COMMAND_MAP || c->kind == COMMAND_MATMUL ||
                        c->kind == COMMAND_CONVOLUTION || c->kind == COMMAND_POOL ||
                        c->kind == COMMAND_POOL_GRADIENT;
        if (!is_known || !is_small_enough(c) || (reduces && !agree_on_rows(s, c))) return false;
    }
    if (!s->has_rows) s->elements = parts.at[0]->out->layout->count;
    s->row_threads = s->has_rows ? threads_for_row(*s, gpu_of(d)->processors) : 0;

    for (int k = 0; k < parts.count; k++) {
        auto &part = s->parts[k];
        part.c = parts.at[k];
        part.first_access = s->access_count;
        part.level = level_of(*s, part.c);
        if (!find_role(s, d, k)) return false;
        add_accesses(s, parts.at[k], part.role, part.level);
        part.end_access = s->access_count;
    }
    return find_sources(s) && is_worthwhile(*s, gpu_of(d)->processors);
}
