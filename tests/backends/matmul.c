/* The CPU's matrix product, called as a kernel so that every instruction set and any strides can be tried. */
#include "backends/cpu/gemm.h"
#include "tests/harness.h"

typedef struct {
    layout layout;
    view view;
} operand;

typedef struct {
    tpn_dtype dtype;
    int64_t batch, m, k, n;
    operand a, b, bias, out;
    bool biased, strong_zero;
    bool accumulates; /* the bias is put in out, and out is given as the bias */
} problem;

typedef enum { BY_ROWS, BY_COLUMNS, PADDED_ROWS, PADDED_COLUMNS, SCATTERED, STORAGES } storage;

static int64_t offset_in(const operand *x, int64_t h, int64_t i, int64_t j) {
    const int64_t *stride = x->layout.stride;
    return x->layout.rank == 1 ? j * stride[0] : h * stride[0] + i * stride[1] + j * stride[2];
}

static double get(const operand *x, int64_t h, int64_t i, int64_t j) {
    int64_t at = offset_in(x, h, i, j);
    return x->view.dtype == TPN_F64 ? ((double *)x->view.data)[at] : (double)((float *)x->view.data)[at];
}

static void put(const operand *x, int64_t h, int64_t i, int64_t j, double value) {
    int64_t at = offset_in(x, h, i, j);
    if (x->view.dtype == TPN_F64) {
        ((double *)x->view.data)[at] = value;
    } else {
        ((float *)x->view.data)[at] = (float)value;
    }
}

/* Random numbers in exactly the memory that the layout spans, so that a sanitizer sees any stray access. */
static void fill(operand *x, tpn_dtype dtype, layout l) {
    tpn_finish_layout(&l);
    int64_t before = 0, span = 1, size = element_size(dtype);
    for (int axis = 0; axis < l.rank && l.count > 0; axis++) {
        int64_t reach = (l.dim[axis] - 1) * l.stride[axis];
        before += reach < 0 ? -reach : 0;
        span += reach < 0 ? -reach : reach;
    }
    char *memory = scratch(span, (size_t)size);
    *x = (operand){{.rank = 1, .stride = {1}}, {.data = memory, .layout = &x->layout, .dtype = dtype}};
    for (int64_t i = 0; i < span; i++)
        put(x, 0, 0, i, random_between(-1, 1));
    x->layout = l;
    x->view.data = memory + before * size;
}

static layout stored(storage how, int64_t batch, int64_t rows, int64_t columns) {
    int64_t row = columns, column = 1, gap = how >= PADDED_ROWS ? 1 + random_below(5) : 0;
    if (how == BY_COLUMNS || how == PADDED_COLUMNS) {
        row = 1;
        column = rows + gap;
    } else if (how == SCATTERED) { /* broadcast, reversed, sliced or overlapping */
        row = (random_below(5) - 2) * (random_below(2) ? columns : 1);
        column = (random_below(5) - 2) * (random_below(2) ? rows : 1);
    } else {
        row += gap;
    }
    int64_t step = rows * columns * (random_below(3) - 1);
    return (layout){.rank = 3, .dim = {batch, rows, columns}, .stride = {step, row, column}};
}

/* Completes a problem that has its sizes. */
static void fill_problem(problem *p, storage a, storage b) {
    p->dtype = random_below(2) ? TPN_F64 : TPN_F32;
    p->biased = random_below(2);
    fill(&p->a, p->dtype, stored(a, p->batch, p->m, p->k));
    fill(&p->b, p->dtype, stored(b, p->batch, p->k, p->n));
    layout out = {.rank = 3, .dim = {p->batch, p->m, p->n}};
    tpn_make_contiguous(&out);
    fill(&p->out, p->dtype, out);
    layout row = {.rank = 1, .dim = {p->n}, .stride = {random_below(4) - 1}};
    int kind = random_below(4);
    p->accumulates = p->biased && kind == 0;
    fill(&p->bias, p->dtype, kind == 0 ? out : kind == 1 ? stored(SCATTERED, p->batch, p->m, p->n) : row);
    note("%d of %dx%dx%d, dtype %d, storage %d and %d", (int)p->batch, (int)p->m, (int)p->k, (int)p->n,
         p->dtype, a, b);
}

/* Often tiny, mostly about a tile, and now and then several packings or blocks. */
static int64_t random_size(int large) {
    int kind = random_below(8);
    return 1 + random_below(kind < 3 ? 5 : kind < 7 ? 80 : large);
}

static void random_problem(problem *p) {
    *p = (problem){.batch = 1 + random_below(3)};
    p->m = random_size(450);
    p->k = random_size(900) - 1;
    p->n = random_size(p->m * p->k > 5000 ? 80 : 600);
    storage a = (storage)random_below(STORAGES), b = (storage)random_below(STORAGES);
    fill_problem(p, a, b);
}

static cpu_device open_cpu(int threads, bool reproducible) {
    cpu_device cpu = {.base = {.threads = threads, .reproducible = reproducible}};
    expect(tpn_cpu_backend()->open(&cpu.base, &(tpn_config){0}));
    return cpu;
}

static void multiply(cpu_device *cpu, const problem *p) {
    size_t bytes = (size_t)(p->out.layout.count * element_size(p->dtype));
    memset(p->out.view.data, 0x7f, bytes);
    if (p->accumulates) memcpy(p->out.view.data, p->bias.view.data, bytes);
    tpn_cpu_matmul(&cpu->base,
                   &(command){.compute = p->dtype,
                              .inputs = p->biased ? 3 : 2,
                              .out = &p->out.view,
                              .in = {&p->a.view, &p->b.view, p->accumulates ? &p->out.view : &p->bias.view},
                              .matmul.strong_zero = p->strong_zero});
}

typedef struct {
    double value, magnitude; /* the sum of the terms, and of their absolute values */
} reference;

static reference chain(const problem *p, tpn_dtype precision, bool skips_zeros, const int64_t at[3]) {
    double sum = p->biased ? get(&p->bias, at[0], at[1], at[2]) : 0, magnitude = fabs(sum);
    for (int64_t l = 0; l < p->k; l++) {
        double x = get(&p->a, at[0], at[1], l), y = get(&p->b, at[0], l, at[2]);
        if (skips_zeros && (x == 0 || y == 0)) continue;
        sum = precision == TPN_F64 ? fma(x, y, sum) : (double)fmaf((float)x, (float)y, (float)sum);
        magnitude += fabs(x * y);
    }
    return (reference){sum, magnitude};
}

/* Checks every `every`th output against the bits of a serial sum, or else against float64 within the bound on
 * rounding. */
static void expect_product(const problem *p, bool exact, int64_t every) {
    tpn_dtype precision = exact ? p->dtype : TPN_F64;
    for (int64_t i = 0; i < p->out.layout.count; i += every) {
        int64_t at[3] = {i / p->n / p->m, i / p->n % p->m, i % p->n};
        reference want = chain(p, precision, false, at);
        if (p->strong_zero && isnan(want.value)) want = chain(p, precision, true, at);
        double got = get(&p->out, at[0], at[1], at[2]);
        bool matches =
            exact || !isfinite(want.value)
                ? bits_f64(got) == bits_f64(want.value) || (isnan(got) && isnan(want.value))
                : fabs(got - want.value) <= (double)(p->k + 1) * epsilon_of(p->dtype) * want.magnitude;
        expect_that(matches, "output %d is %.17g, not %.17g", (int)i, got, want.value);
    }
}

static void expect_on_every_instruction_set(const problem *p, bool reproducible) {
    cpu_device cpu = open_cpu(1, reproducible);
    for (int isa = (int)cpu.isa; isa >= ISA_PLAIN; isa--) {
        cpu.isa = (instruction_set)isa;
        multiply(&cpu, p);
        expect_product(p, reproducible, 1);
    }
    tpn_cpu_backend()->close(&cpu.base);
}

/* Scatters zeros of both signs, and a few infinities and NaNs. */
static void spoil(const operand *x) {
    const int64_t *dim = x->layout.dim;
    const double values[] = {0.0, -0.0, INF, -INF, NaN};
    int64_t zeros = x->layout.count / 2, others = x->layout.count > 0 ? random_below(4) : 0;
    for (int64_t i = 0; i < zeros + others; i++) {
        int h = random_below((int)dim[0]), row = random_below((int)dim[1]),
            column = random_below((int)dim[2]);
        put(x, h, row, column, values[i < zeros ? random_below(2) : 2 + random_below(3)]);
    }
}

CPU_TEST(products_match_float64) {
    for (int trial = 0; trial < 250; trial++) {
        problem p;
        random_problem(&p);
        expect_on_every_instruction_set(&p, false);
    }
}

CPU_TEST(reproducible_products_are_one_chain) {
    for (int trial = 0; trial < 250; trial++) {
        problem p;
        random_problem(&p);
        expect_on_every_instruction_set(&p, true);
    }
}

CPU_TEST(empty_operands_need_no_memory) {
    problem p = {.batch = 2, .m = 3, .k = 0, .n = 300};
    fill_problem(&p, BY_ROWS, BY_COLUMNS);
    p.a.view.data = p.b.view.data = NULL;
    cpu_device cpu = open_cpu(1, false);
    multiply(&cpu, &p);
    for (int64_t i = 0; i < p.out.layout.count; i++)
        expect(get(&p.out, 0, 0, i) == (p.biased ? get(&p.bias, i / p.n / p.m, i / p.n % p.m, i % p.n) : 0));
}

CPU_TEST(zero_times_infinity_is_nan_unless_zeros_are_strong) {
    for (int trial = 0; trial < 250; trial++) {
        problem p;
        random_problem(&p);
        spoil(&p.a);
        spoil(&p.b);
        p.strong_zero = trial % 4 != 0;
        expect_on_every_instruction_set(&p, trial % 3 == 0);
    }
}

CPU_TEST(one_nan_is_repaired_wherever_it_lies) {
    for (int trial = 0; trial < 200; trial++) {
        problem p = {.batch = 1, .m = 1 + random_below(15), .k = 20, .strong_zero = true};
        p.n = 1 + random_below(70);
        fill_problem(&p, BY_ROWS, trial % 2 ? BY_ROWS : BY_COLUMNS);
        int i = random_below((int)p.m), j = random_below((int)p.n);
        put(&p.a, 0, i, 7, 0);
        put(&p.b, 0, 7, j, INF);
        expect_on_every_instruction_set(&p, false);
        expect(isfinite(get(&p.out, 0, i, j)));
    }
}

CPU_TEST(threads_change_no_bit) {
    const int64_t sizes[][4] = {{1, 500, 300, 70}, {1, 900, 700, 3}, {1, 2, 900, 900}, {7, 50, 90, 300}};
    for (int trial = 0; trial < 4 * COUNT(sizes); trial++) {
        const int64_t *size = sizes[trial / 4];
        problem p = {.batch = size[0], .m = size[1], .k = size[2], .n = size[3]};
        fill_problem(&p, (storage)(trial % 2), (storage)(trial / 2 % 2));
        size_t bytes = (size_t)(p.out.layout.count * element_size(p.dtype));
        void *alone = scratch(1, bytes);
        for (int threads = 1; threads <= 5; threads += 2) {
            cpu_device cpu = open_cpu(threads, false);
            cpu.blas.tried = true; /* and not found */
            multiply(&cpu, &p);
            if (threads == 1) memcpy(alone, p.out.view.data, bytes);
            expect(memcmp(alone, p.out.view.data, bytes) == 0);
            tpn_cpu_backend()->close(&cpu.base);
        }
        expect_product(&p, false, 7);
    }
}

/* ---- OpenBLAS ---- */

static matrices strides_of(const operand *x) {
    return (matrices){x->view.data, offset_in(x, 1, 0, 0), offset_in(x, 0, 1, 0), offset_in(x, 0, 0, 1)};
}

/* Offers the problem to OpenBLAS, however small it is. */
static bool offer_to_blas(cpu_device *cpu, const problem *p) {
    return tpn_blas_gemm(cpu, &(gemm){.batch = p->batch,
                                      .m = p->m,
                                      .k = p->k,
                                      .n = p->n,
                                      .a = strides_of(&p->a),
                                      .b = strides_of(&p->b),
                                      .bias = strides_of(&p->bias),
                                      .out = p->out.view.data,
                                      .is_double = p->dtype == TPN_F64,
                                      .reproducible = cpu->base.reproducible});
}

CPU_TEST(blas_is_not_loaded_unless_it_may_and_should_be_used) {
    problem p = {.batch = 1, .m = 300, .k = 300, .n = 300};
    fill_problem(&p, BY_ROWS, BY_COLUMNS);
    cpu_device reproducible = open_cpu(0, true), usual = open_cpu(0, false), fixed = {.base.threads = 1};
    expect(tpn_cpu_backend()->open(&fixed.base, &(tpn_config){.memory = scratch(1, 1)}));
    expect(!offer_to_blas(&fixed, &p) && !fixed.blas.library);
    expect(!offer_to_blas(&reproducible, &p) && !reproducible.blas.tried);
    multiply(&usual, &p);
    expect(!usual.blas.tried);
    tpn_cpu_backend()->close(&usual.base);
}

#if defined(TPN_WITH_BLAS) && defined(__linux__)
#include <dlfcn.h>

/* Opens a device that takes any of OpenBLAS's kernels. Returns false if it is not installed. */
static bool open_for_blas(cpu_device *cpu, int threads) {
    problem p = {.batch = 1, .m = 2, .k = 2, .n = 2};
    fill_problem(&p, BY_ROWS, BY_ROWS);
    *cpu = open_cpu(threads, false);
    cpu->isa = ISA_PLAIN;
    bool taken = offer_to_blas(cpu, &p);
    expect(cpu->blas.tried && taken == (cpu->blas.library != NULL));
    return taken;
}

CPU_TEST(blas_is_left_to_a_host_that_gives_it_threads) {
    cpu_device cpu;
    if (open_for_blas(&cpu, 1)) {
        union {
            void *address;
            void (*call)(int);
        } set_threads = {dlsym(cpu.blas.library, "openblas_set_num_threads")};
        problem p = {.batch = 1, .m = 9, .k = 9, .n = 9};
        fill_problem(&p, BY_ROWS, BY_ROWS);
        set_threads.call(2);
        expect(!offer_to_blas(&cpu, &p));
        set_threads.call(1);
        expect(offer_to_blas(&cpu, &p));
    }
    tpn_cpu_backend()->close(&cpu.base);
}

CPU_TEST_EACH(blas_gets_any_strides_right_or_declines, 2) {
    cpu_device cpu;
    bool usable = open_for_blas(&cpu, 1 + 2 * _i);
    for (int trial = 0; trial < 300; trial++) {
        problem p = {.batch = 1 + trial % 2};
        p.m = random_size(200);
        p.k = random_size(200) - 1;
        p.n = random_size(200);
        storage a = (storage)random_below(STORAGES), b = (storage)random_below(STORAGES);
        fill_problem(&p, a, b);
        p.biased = true;
        bool taken = offer_to_blas(&cpu, &p);
        if (taken) expect_product(&p, false, 1);
        if (a != SCATTERED && b != SCATTERED) expect(taken == (usable && p.k > 0));
    }
    tpn_cpu_backend()->close(&cpu.base);
}

CPU_TEST(the_largest_products_go_to_blas_and_keep_strong_zeros) {
    cpu_device cpu;
    if (open_for_blas(&cpu, 2)) {
        tpn_close_blas(&cpu);
        problem p = {.batch = 1, .m = 1000, .k = 1000, .n = 1000, .strong_zero = true};
        fill_problem(&p, BY_COLUMNS, PADDED_ROWS);
        p.accumulates = false;
        put(&p.a, 0, 0, 7, 0);
        put(&p.b, 0, 7, 0, INF);
        multiply(&cpu, &p);
        expect(cpu.blas.library != NULL);
        expect(isfinite(get(&p.out, 0, 0, 0)) && isinf(get(&p.out, 0, 1, 0)));
        expect_product(&p, false, 4099);
    }
    tpn_cpu_backend()->close(&cpu.base);
}
#endif
