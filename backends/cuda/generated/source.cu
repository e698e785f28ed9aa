/* Writes the CUDA C++ of one kernel, as calls to library.cuh. It has a place for each thread, then the loads,
 * and then each part with its stores. Access number n has its values in the pack vn. */
#include "backends/cuda/generated/space.cuh"
#include "backends/cuda/generated/tiling.cuh"
#include "backends/cuda/pooling.cuh"
#include "backends/math/names.h"

#include <stdio.h>

struct writer {
    FILE *out;
    device *d;
    const kernel_space &s;
    const fused_part *parts;
    const void *bare;
    kernel_call &call;
    int runs, width; /* of a thread's place */
};

/* ---- Names ---- */

static const char *name_of(const command *c) {
    switch (c->kind) {
    case COMMAND_MAP: return formula_name((formula)c->code);
    case COMMAND_REDUCE: return reduction_name((reduction)c->code);
    case COMMAND_MATMUL: return "matmul";
    case COMMAND_CONVOLUTION: return "convolution";
    case COMMAND_POOL: return "pool";
    case COMMAND_POOL_GRADIENT: return "pool_gradient";
    case COMMAND_STANDARDIZE: return "standardize";
    default: return "standardize_gradient";
    }
}

void tpn_write_kernel_name(FILE *out, const kernel_space *s) {
    for (int k = 0; k < s->part_count; k++)
        fprintf(out, "%s_", name_of(s->parts[k].c));
}

static const char *real_of(const command *c) {
    return c->compute == TPN_F32 ? "float" : c->compute == TPN_F64 ? "double" : "int64_t";
}

static const char *suffix_of(const command *c) {
    return c->compute == TPN_F32 ? "f32" : c->compute == TPN_F64 ? "f64" : "i64";
}

/* ---- Memory ---- */

/* Returns its index in the kernel's argument. */
static int add_pointer(const writer &w, const void *pointer) {
    w.call.pointers[w.call.pointer_count] = pointer;
    return w.call.pointer_count++;
}

static void write_loops(FILE *out, const pattern &p) {
    for (int loop = 0; loop < p.rank; loop++)
        fprintf(out, "%s%d, %d", loop ? ", " : "loops<", (int)p.size[loop], (int)p.stride[loop]);
    fputc('>', out);
}

static void write_array(const writer &w, const view &v, const pattern &p) {
    int64_t steps = p.size[0];
    for (int loop = 1; loop < p.rank; loop++)
        steps |= p.stride[loop];
    fprintf(w.out, "array<tpn_dtype(%d), %d, ", v.dtype,
            p.stride[0] == 1 && has_whole_vectors(&v, steps) ? VEC : 1);
    write_loops(w.out, p);
    fprintf(w.out, ">{p.at[%d]}", add_pointer(w, v.data));
}

template <typename T>
static void write_constant(FILE *out, const char *type, const char *name, const T &value) {
    uint64_t words[sizeof value / sizeof(uint64_t)];
    static_assert(sizeof words == sizeof value, "a constant is made of whole words");
    memcpy(words, &value, sizeof words);
    fprintf(out, "auto %s = from_words<%s>({", name, type);
    for (uint64_t word : words)
        fprintf(out, "%lluULL, ", (unsigned long long)word);
    fputs("});\n", out);
}

/* The numbers that choose a formula's case, or that simplify it, are constants. Any other travels in place of
 * a pointer, so that the steps of an unrolled loop can share a kernel. */
static void write_number(const writer &w, const view &v) {
    double size = fabs(read_element_f64(v.dtype, v.data, 0));
    uintptr_t bits = 0;
    memcpy(&bits, v.data, (size_t)element_size(v.dtype));
    fprintf(w.out, "number<tpn_dtype(%d)>(", v.dtype);
    if (size == 0 || size == 1 || size == 2 || size == INF)
        fprintf(w.out, "%lluULL);\n", (unsigned long long)bits);
    else
        fprintf(w.out, "uintptr_t(p.at[%d]));\n", add_pointer(w, reinterpret_cast<void *>(bits)));
}

static const char *place_of(const access_info &a) {
    return a.level == EACH_ROW ? "at.in_rows()" : a.level == EACH_KEPT ? "at.in_kept()" : "at";
}

static void write_loads(const writer &w, access_level level) {
    for (int n = 0; n < w.s.access_count; n++) {
        const access_info &a = w.s.accesses[n];
        if (a.writes || a.level != level || a.source != n) continue;
        fprintf(w.out, "const auto v%d = ", n);
        if (a.of.kind == IMMEDIATE) {
            write_number(w, a.of);
        } else if (a.of.kind == POSITIONS) {
            fputs("positions<", w.out);
            write_loops(w.out, a.where);
            fprintf(w.out, ">(%s);\n", place_of(a));
        } else {
            write_array(w, a.of, a.where);
            fprintf(w.out, ".load(%s);\n", place_of(a));
        }
    }
}

/* A bare product that lies in its output is stored again only where that changes it. */
static void write_stores(const writer &w, int k, bool of_elements) {
    const auto &part = w.s.parts[k];
    for (int n = part.first_access; n < part.end_access; n++) {
        const access_info &a = w.s.accesses[n];
        if (!a.writes || (a.level == EACH_ELEMENT) != of_elements || w.parts[k].locals >> a.view_index & 1)
            continue;
        bool is_there = part.role == BARE_PRODUCT && w.bare == a.of.data && part.c->inputs == 2;
        fputs(is_there ? "if (!halted && repaired) " : "if (!halted) ", w.out);
        write_array(w, a.of, a.where);
        fprintf(w.out, ".store(%s, v%d);\n", place_of(a), n);
    }
}

/* ---- Places ---- */

/* Small work is bound by latency, so it is spread over as many threads as it can be. */
static void write_flat_place(writer &w) {
    int64_t each = w.s.elements / (gpu_of(w.d)->processors * BLOCK);
    w.width = each >= VEC && w.s.elements % VEC == 0 ? VEC : 1;
    w.runs = each < 64 ? 1 : w.width == VEC ? 2 : VEC;
    w.call.blocks = divide_up(w.s.elements, BLOCK * w.runs * w.width);
    fprintf(w.out, "const flat_place<%d, %d, %d> at;\n", (int)w.s.elements, w.runs, w.width);
}

/* A pass has as many loads under way as its registers and its code allow. */
static void write_row_place(writer &w) {
    const kernel_space &s = w.s;
    int64_t length = row_length(s), busy = gpu_of(w.d)->processors * BLOCK;
    int threads = s.row_threads;
    int64_t each = divide_up(length, threads);
    bool is_one_pass = s.spreads || threads == 1;
    bool has_neighbours = s.in_columns && s.kept.stride[0] == 1 && s.kept.size[0] % VEC == 0;
    bool is_wide = has_neighbours && s.rows * threads >= VEC * busy && !(is_one_pass && each > 8);
    int element_parts = 0;
    for (int k = 0; k < s.part_count; k++)
        element_parts += s.parts[k].level == EACH_ELEMENT;
    w.width = is_wide ? VEC : 1;
    w.runs = (int)(is_one_pass ? each : least_i64(each, (element_parts > 1 ? 16 : 32) / w.width));
    int merged = s.merges ? 1 << group_bits(s.rows / s.kept.count) : 1;
    w.call.blocks = divide_up(s.merges ? s.kept.count * merged : s.rows, BLOCK / threads * w.width);
    fprintf(w.out, "row_place<%d, ", (int)s.kept.count);
    write_loops(w.out, s.kept);
    fprintf(w.out, ", %d, ", (int)s.terms.count);
    write_loops(w.out, s.terms);
    fprintf(w.out, ", %d, %d, %d, %d, %d> at;\n", threads, s.in_columns, w.runs, w.width, merged);
}

template <typename Job> static void write_tile_place(writer &w, const Job &job, int64_t neighbours) {
    sum_order order = order_of(w.d, job);
    tiling t = choose_tiling(w.d, job);
    w.width = t.rows * t.columns >= BLOCK * VEC && neighbours % VEC == 0 ? VEC : 1;
    w.runs = (int)divide_up(t.rows * t.columns, BLOCK * w.width);
    w.call.blocks = t.blocks;
    w.call.shared_bytes = t.is_alone ? bytes_for_at_most(w.d, 1, t.shared_bytes) : t.shared_bytes;
    w.call.is_alone = t.is_alone;
    fprintf(w.out, "using cores = %s_cores<%s, %d, %d, %d, %d, %d>;\n",
            order.on_tensor_cores ? "tensor" : "ordinary", real_of(w.s.parts[0].c), t.rows, t.columns,
            t.depth, order.splits, t.own_rows);
    fprintf(w.out, "const tile_place<product_block<cores, decltype(job), %d, %d>, %d> at(job);\n",
            job.left.form, job.right.form, w.width);
    fprintf(w.out, "static_assert(sizeof at.shared() == %zu);\n", t.shared_bytes);
}

/* The job is a constant, but for its pointers. */
template <typename Job> static void write_product(writer &w, const command *c) {
    Job job;
    make_job(job, w.d, c);
    int first = add_pointer(w, job.left.data);
    add_pointer(w, job.right.data);
    add_pointer(w, job.addend.data);
    job.guard = nullptr;
    job.out.data = job.left.data = job.right.data = job.addend.data = nullptr;
    char type[32];
    snprintf(type, sizeof type, "%s_job<%s>", name_of(c), real_of(c));
    write_constant(w.out, type, "job", job);
    fprintf(w.out, "job.left.data = p.at[%d], job.right.data = p.at[%d], job.addend.data = p.at[%d];\n",
            first, first + 1, first + 2);
    const int64_t *dim = c->out->layout->dim;
    if (w.s.parts[0].role == TILED_PRODUCT)
        write_tile_place(w, job, c->kind == COMMAND_MATMUL ? dim[2] : dim[4] * dim[5]);
}

static void write_place(writer &w) {
    const command *c = w.s.parts[0].c;
    bool is_double = c->compute == TPN_F64;
    if (c->kind == COMMAND_MATMUL)
        (is_double ? write_product<matmul_job<double>> : write_product<matmul_job<float>>)(w, c);
    if (c->kind == COMMAND_CONVOLUTION)
        (is_double ? write_product<convolution_job<double>> : write_product<convolution_job<float>>)(w, c);
    if (w.s.parts[0].role != TILED_PRODUCT) (w.s.has_rows ? write_row_place : write_flat_place)(w);
}

/* ---- Parts ---- */

/* A part's access to the view with that index, or NULL. */
static const access_info *access_to(const writer &w, int k, int view_index) {
    for (int n = w.s.parts[k].first_access; n < w.s.parts[k].end_access; n++)
        if (w.s.accesses[n].view_index == view_index) return &w.s.accesses[n];
    return nullptr;
}

static int count_of(const writer &w, access_level level) {
    return level == EACH_ELEMENT ? w.runs * w.width : w.width;
}

static void declare_results(const writer &w, int k) {
    for (int n = w.s.parts[k].first_access; n < w.s.parts[k].end_access; n++) {
        const access_info &a = w.s.accesses[n];
        if (a.writes) fprintf(w.out, "pack<tpn_dtype(%d), %d> v%d;\n", a.of.dtype, count_of(w, a.level), n);
    }
}

/* Ends a call with the packs of the part that it reads, or those that it writes, or both. */
static void write_packs(const writer &w, int k, bool reads, bool writes, const char *end) {
    for (int n = w.s.parts[k].first_access; n < w.s.parts[k].end_access; n++) {
        const access_info &a = w.s.accesses[n];
        if (a.level != ANYWHERE && (a.writes ? writes : reads)) fprintf(w.out, ", v%d", a.source);
    }
    fputs(end, w.out);
}

/* Of a formula or a term, for element i. */
static void write_arguments(const writer &w, int k) {
    const command *c = w.s.parts[k].c;
    for (int i = 0; i < MAX_INPUTS; i++) {
        const access_info *a = i < c->inputs ? access_to(w, k, i) : nullptr;
        fputs(i ? ", " : "(", w.out);
        if (a) fprintf(w.out, "v%d.get<%s>(i)", a->source, real_of(c));
        if (!a) fputc('0', w.out);
    }
    fputc(')', w.out);
}

static void write_map(const writer &w, int k) {
    const command *c = w.s.parts[k].c;
    const access_info *out = access_to(w, k, c->inputs);
    fprintf(w.out, "unrolled<%d>([&](int i) { v%d.set(i, formula_%s_%s", count_of(w, out->level), out->source,
            name_of(c), suffix_of(c));
    write_arguments(w, k);
    fputs("); });\n", w.out);
}

static void write_terms(const writer &w, int k) {
    const command *c = w.s.parts[k].c;
    fprintf(w.out, "unrolled<%d>([&](int i) { r%d.add(at, i, term_%s_%s", count_of(w, w.s.parts[k].level), k,
            name_of(c), suffix_of(c));
    write_arguments(w, k);
    if (c->second_out) fprintf(w.out, ", v%d.get<%s>(i)", access_to(w, k, c->inputs - 1)->source, real_of(c));
    fputs("); });\n", w.out);
}

static void write_totals(const writer &w, int k) {
    const command *c = w.s.parts[k].c;
    fprintf(w.out, "r%d.finish(at);\n", k);
    for (int i = 0; i < (c->second_out ? 2 : 1); i++)
        fprintf(w.out, "unrolled<%d>([&](int i) { v%d.set(i, r%d.%s(i)); });\n", w.width,
                access_to(w, k, c->inputs + i)->source, k, i ? "second" : "value");
}

static void write_pooling(const writer &w, int k) {
    const command *c = w.s.parts[k].c;
    fputs("{\n", w.out);
    write_constant(w.out, "window_spec", "windows", c->windows);
    if (c->kind == COMMAND_POOL_GRADIENT)
        write_constant(w.out, "reader_periods", "periods", periods_of(c->windows));
    fprintf(w.out, "%s<pool_kind(%d), %s, tpn_dtype(%d)", name_of(c), c->code, real_of(c), c->in[0]->dtype);
    int in = add_pointer(w, c->in[0]->data);
    const view *winners = c->in[c->inputs - 1];
    if (c->kind == COMMAND_POOL)
        fprintf(w.out, ">(at, windows, p.at[%d]", in);
    else
        fprintf(w.out, ", tpn_dtype(%d)>(at, windows, periods, p.at[%d], p.at[%d]", winners->dtype, in,
                add_pointer(w, winners->data));
    write_packs(w, k, false, true, ");\n}\n");
}

/* All of a part, but for the terms of a reduction. */
static void write_results(const writer &w, int k) {
    const command *c = w.s.parts[k].c;
    switch (c->kind) {
    case COMMAND_REDUCE: return write_totals(w, k);
    case COMMAND_MAP: return write_map(w, k);
    case COMMAND_POOL:
    case COMMAND_POOL_GRADIENT: return write_pooling(w, k);
    case COMMAND_STANDARDIZE:
        fprintf(w.out, "standardize(at, from_bits_f64(%lluULL)", (unsigned long long)bits_f64(c->epsilon));
        return write_packs(w, k, true, true, ");\n");
    case COMMAND_STANDARDIZE_GRADIENT:
        fputs("standardize_gradient(at", w.out);
        return write_packs(w, k, true, true, ");\n");
    default:
        if (w.s.parts[k].role == TILED_PRODUCT) {
            fprintf(w.out, "at.multiply_into(v%d);\n", access_to(w, k, c->inputs)->source);
        } else {
            fputs("[[maybe_unused]] const bool repaired = finish_product(at, job, bare", w.out);
            write_packs(w, k, false, true, "");
            write_packs(w, k, true, false, ");\n");
        }
    }
}

/* A kernel with passes has the work on elements inside their loop, and that on rows after it. */
static void write_parts(const writer &w, bool on_elements, bool on_rows) {
    for (int k = 0; k < w.s.part_count; k++) {
        const auto &part = w.s.parts[k];
        bool reduces = part.c->kind == COMMAND_REDUCE,
             is_turn = part.level == EACH_ELEMENT ? on_elements : on_rows;
        if (reduces && is_turn) write_terms(w, k);
        if (!(reduces ? on_rows : is_turn)) continue;
        declare_results(w, k);
        write_results(w, k);
        write_stores(w, k, true);
    }
}

/* ---- The kernel ---- */

static void write_start(const writer &w) {
    bool is_guarded = false;
    for (int k = 0; k < w.s.part_count; k++) {
        const command *c = w.s.parts[k].c;
        is_guarded |= c->guarded;
        if (c->kind == COMMAND_REDUCE)
            fprintf(w.out, "%s<decltype(at), %s, combiner(%d)> r%d;\n",
                    w.s.parts[k].role == MERGING_PART ? "merger" : "reducer", real_of(c),
                    combiner_of((reduction)c->code), k);
    }
    fputs("wait_for_previous_kernel();\nconst bool halted = ", w.out);
    if (is_guarded)
        fprintf(w.out, "*static_cast<int *>(p.at[%d]);\n", add_pointer(w, gpu_of(w.d)->faults.raised));
    if (!is_guarded) fputs("false;\n", w.out);
}

void tpn_write_kernel(FILE *out, device *d, const kernel_space *s, const fused_part *parts, void *bare,
                      kernel_call *call) {
    writer w = {out, d, *s, parts, bare, *call, 0, 0};
    bool has_passes = s->has_rows && !s->spreads;
    *call = {};

    write_place(w);
    write_start(w);
    write_loads(w, EACH_KEPT);
    write_loads(w, EACH_ROW);
    if (has_passes) fputs("#pragma unroll 1\nfor (; at.pass < at.PASSES; at.pass++) {\n", out);
    if (s->parts[0].role == BARE_PRODUCT) {
        fputs("const auto bare = ", out);
        write_array(w, {bare, nullptr, s->bare.dtype, IN_MEMORY, nullptr},
                    {1, s->elements, {s->elements}, {1}});
        fputs(".load(at);\n", out);
    }
    write_loads(w, EACH_ELEMENT);
    write_parts(w, true, !has_passes);
    if (has_passes) {
        fputs("}\n", out);
        write_parts(w, false, true);
    }
    /* These come last, when the other threads of a row have surely loaded what they overwrite. */
    for (int k = 0; k < s->part_count; k++)
        write_stores(w, k, false);
}
