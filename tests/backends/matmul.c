/* The matmul command, called as a kernel so that every instruction set and any strides can be tried. */
#include "backends/cpu/gemm.h"
#include "tests/backends/products.h"

typedef struct {
    tpn_dtype dtype; /* the compute type */
    int64_t batch, m, k, n;
    host_view a, b, bias, out;
    product_rules rules;
    numbers kind;
    bool mixed; /* the views have any dtypes, and the rules any rounding */
    bool biased;
    bool accumulates; /* the bias is put in out, and out is given as the bias */
} problem;

typedef enum { BY_ROWS, BY_COLUMNS, PADDED_ROWS, PADDED_COLUMNS, SCATTERED, STORAGES } storage;

static int64_t offset_in(const host_view *x, int64_t h, int64_t i, int64_t j) {
    const int64_t *stride = x->layout.stride;
    return x->layout.rank == 1 ? j * stride[0] : h * stride[0] + i * stride[1] + j * stride[2];
}

static double get(const host_view *x, int64_t h, int64_t i, int64_t j) {
    return get_at(x, offset_in(x, h, i, j));
}

static void put(const host_view *x, int64_t h, int64_t i, int64_t j, double value) {
    put_at(x, offset_in(x, h, i, j), value);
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

static void fill_factor(const problem *p, host_view *x, tpn_dtype dtype, storage how, int64_t rows,
                        int64_t columns) {
    fill(x, dtype, stored(how, p->batch, rows, columns), p->kind, how >= PADDED_ROWS ? random_below(2) : 0);
}

/* Completes a problem that has its sizes. */
static void fill_problem(problem *p, storage a, storage b) {
    p->dtype = p->mixed || random_below(2) ? TPN_F32 : TPN_F64;
    if (p->mixed) p->rules = random_rounding(p->dtype);
    p->biased = random_below(2);
    int kind = random_below(4);
    p->accumulates = p->biased && kind < 2;
    fill_factor(p, &p->a, random_dtype(p->dtype, p->mixed), a, p->m, p->k);
    fill_factor(p, &p->b, random_dtype(p->dtype, p->mixed), b, p->k, p->n);
    layout out = {.rank = 3, .dim = {p->batch, p->m, p->n}};
    tpn_make_contiguous(&out);
    fill(&p->out, random_dtype(p->dtype, p->mixed && !p->accumulates), out, p->kind, 0);
    layout row = {.rank = 1, .dim = {p->n}, .stride = {random_below(4) - 1}};
    fill(&p->bias, random_dtype(p->dtype, p->mixed && !p->accumulates),
         kind < 2               ? out
         : random_below(3) == 0 ? stored(SCATTERED, p->batch, p->m, p->n)
                                : row,
         p->kind, 0);
    note("%d of %dx%dx%d, dtypes %d %d %d %d, storage %d and %d, bias %d, rounding %d %d", (int)p->batch,
         (int)p->m, (int)p->k, (int)p->n, p->a.view.dtype, p->b.view.dtype, p->bias.view.dtype,
         p->out.view.dtype, a, b, p->biased + p->accumulates, p->rules.bf16_factors, p->rules.bf16_result);
}

/* Often tiny, mostly about a tile, and now and then several packings or blocks. */
static int64_t random_size(int large) {
    int kind = random_below(8);
    return 1 + random_below(kind < 3 ? 5 : kind < 7 ? 80 : large);
}

static void random_problem(problem *p, bool mixed) {
    *p = (problem){.batch = 1 + random_below(3), .mixed = mixed};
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

static void multiply(device *d, const problem *p) {
    memset(p->out.memory, 0x7b, bytes_spanned(&p->out));
    if (p->accumulates) memcpy(p->out.memory, p->bias.memory, bytes_spanned(&p->out));
    command c = {
        .kind = COMMAND_MATMUL, .compute = p->dtype, .inputs = p->biased ? 3 : 2, .matmul = p->rules};
    run_command(d, c, (const host_view *[]){&p->a, &p->b, p->accumulates ? &p->out : &p->bias}, &p->out);
}

static expected_output plain_product(const problem *p, bool exact, int64_t index) {
    int64_t h = index / p->n / p->m, i = index / p->n % p->m, j = index % p->n;
    plain_sum sum = start_sum(p->dtype, p->rules, exact, p->biased ? get(&p->bias, h, i, j) : 0);
    for (int64_t l = 0; l < p->k; l++)
        add_term(&sum, get(&p->a, h, i, l), get(&p->b, h, l, j));
    return finish_sum(&sum, p->out.view.dtype, p->kind);
}

/* Checks every `every`th output of a device that is not reproducible. */
static void expect_product(const problem *p, int64_t every) {
    for (int64_t i = 0; i < p->out.layout.count; i += every)
        expect_output(get_at(&p->out, i), plain_product(p, false, i), i);
}

/* Of a large product, this checks every eleventh output, from a random one on. */
static void expect_on_every_instruction_set(const problem *p) {
    bool is_large = p->out.layout.count * p->k > 1 << 20;
    int64_t every = is_large ? 11 : 1, first = is_large ? random_below(11) : 0;
    expected_output *want = scratch(p->out.layout.count, sizeof *want);
    for (int64_t i = first; i < p->out.layout.count; i += every)
        want[i] = plain_product(p, ctx->device->reproducible, i);
    do {
        multiply(ctx->device, p);
        for (int64_t i = first; i < p->out.layout.count; i += every)
            expect_output(get_at(&p->out, i), want[i], i);
    } while (is_large ? next_tiled_instruction_set() : next_instruction_set());
}

/* In these tests, an odd _i is a reproducible device, which must get the very bits of the plain sum. */
TEST_EACH(products_match_a_plain_sum, 4) {
    reopen((tpn_config){.reproducible = _i % 2});
    for (int trial = 0; trial < 100; trial += TRIAL_STEP) {
        problem p;
        random_problem(&p, _i >= 2);
        expect_on_every_instruction_set(&p);
    }
}

/* Several tiles of 128 x 128 with ragged edges, long sums for few outputs, and a vector beside a matrix. Each
 * comes with rows that are aligned and with rows that are not, and in all four transpositions. */
static const int64_t large_sizes[][4] = {
    {1, 264, 72, 392},  {2, 259, 37, 141}, {1, 136, 296, 144}, {1, 24, 4104, 16}, {3, 5, 6001, 19},
    {1, 1, 1032, 1104}, {1, 3, 4233, 70},  {1, 1100, 264, 1},  {1, 2, 331, 6400}, {1, 512, 290, 20}};

TEST_EACH(large_products_match_a_plain_sum, 2 * COUNT(large_sizes)) {
    reopen((tpn_config){.reproducible = _i % 2});
    const int64_t *size = large_sizes[_i / 2];
    int trials = on_cuda() ? 32 : 8;
    for (int trial = 0; trial < trials; trial += TRIAL_STEP) {
        problem p = {
            .batch = size[0], .m = size[1], .k = size[2], .n = size[3], .mixed = trial >= trials / 4};
        p.kind = _i % 2 || trial % 3 == 0 ? FRACTIONS : WHOLE_NUMBERS;
        int padded = trial / 4 % 2 ? PADDED_ROWS : BY_ROWS;
        fill_problem(&p, (storage)(padded + trial % 2), (storage)(padded + trial / 2 % 2));
        p.rules.strong_zero = trial % 5 == 0;
        if (p.rules.strong_zero) spoil(&p.a), spoil(&p.b);
        expect_on_every_instruction_set(&p);
    }
}

TEST(a_row_or_two_times_aligned_columns_match_a_plain_sum) {
    for (int trial = 0; trial < 120; trial += TRIAL_STEP) {
        problem p = {.batch = 1 + random_below(3), .m = 1 + trial % 2, .mixed = true};
        p.k = 256 + 4 * (int64_t)random_below(200);
        p.n = 1 + random_below(40);
        fill_problem(&p, BY_ROWS, BY_COLUMNS);
        p.rules.strong_zero = trial % 3 == 0;
        if (p.rules.strong_zero) spoil(&p.a), spoil(&p.b);
        expect_on_every_instruction_set(&p);
    }
}

CPU_TEST(empty_operands_need_no_memory) {
    problem p = {.batch = 2, .m = 3, .k = 0, .n = 300};
    fill_problem(&p, BY_ROWS, BY_COLUMNS);
    p.a.view.data = p.b.view.data = NULL;
    cpu_device cpu = open_cpu(1, false);
    multiply(&cpu.base, &p);
    for (int64_t i = 0; i < p.out.layout.count; i++)
        expect(get(&p.out, 0, 0, i) == (p.biased ? get(&p.bias, i / p.n / p.m, i / p.n % p.m, i % p.n) : 0));
}

TEST_EACH(zero_times_infinity_is_nan_unless_zeros_are_strong, 2) {
    reopen((tpn_config){.reproducible = _i % 2});
    for (int trial = 0; trial < 200; trial += TRIAL_STEP) {
        problem p;
        random_problem(&p, trial % 3 == 0);
        spoil(&p.a);
        spoil(&p.b);
        p.rules.strong_zero = trial % 4 != 0;
        expect_on_every_instruction_set(&p);
    }
}

TEST(one_nan_is_repaired_wherever_it_lies) {
    for (int trial = 0; trial < 400; trial++) {
        problem p = {.batch = 1, .m = 1 + random_below(15), .k = 20, .mixed = trial >= 200};
        p.n = 1 + random_below(70);
        fill_problem(&p, BY_ROWS, trial % 2 ? BY_ROWS : BY_COLUMNS);
        p.rules.strong_zero = true;
        int i = random_below((int)p.m), j = random_below((int)p.n);
        put(&p.a, 0, i, 7, 0);
        put(&p.b, 0, 7, j, INF);
        expect_on_every_instruction_set(&p);
        expect(isfinite(get(&p.out, 0, i, j)));
    }
}

CPU_TEST_EACH(threads_change_no_bit, 2) {
    const int64_t sizes[][4] = {{1, 500, 300, 70}, {1, 900, 700, 3}, {1, 2, 900, 900}, {7, 50, 90, 300}};
    for (int trial = 0; trial < 4 * COUNT(sizes); trial++) {
        const int64_t *size = sizes[trial / 4];
        problem p = {.batch = size[0], .m = size[1], .k = size[2], .n = size[3], .mixed = _i};
        fill_problem(&p, (storage)(trial % 2), (storage)(trial / 2 % 2));
        size_t bytes = bytes_spanned(&p.out);
        void *alone = scratch(1, bytes);
        for (int threads = 1; threads <= 5; threads += 2) {
            cpu_device cpu = open_cpu(threads, false);
            cpu.blas.tried = true; /* and not found */
            multiply(&cpu.base, &p);
            if (threads == 1) memcpy(alone, p.out.view.data, bytes);
            expect(memcmp(alone, p.out.view.data, bytes) == 0);
            tpn_cpu_backend()->close(&cpu.base);
        }
        expect_product(&p, 7);
    }
}

CPU_TEST(only_a_product_that_converts_needs_a_workspace) {
    problem p = {.batch = 1, .m = 300, .k = 300, .n = 300};
    fill_problem(&p, BY_ROWS, BY_COLUMNS);
    command c = {.kind = COMMAND_MATMUL,
                 .compute = p.dtype,
                 .inputs = 2,
                 .in = {&p.a.view, &p.b.view},
                 .out = &p.out.view};
    cpu_device cpu = open_cpu(1, false);
    expect(tpn_cpu_matmul_workspace(&cpu.base, &c) == 0);
    c.compute = p.a.view.dtype = p.out.view.dtype = TPN_F32;
    p.b.view.dtype = TPN_BF16;
    p.a.layout.dim[1] = p.a.layout.dim[2] = p.b.layout.dim[1] = p.b.layout.dim[2] = 30000;
    p.out.layout.dim[1] = p.out.layout.dim[2] = 30000;
    expect(tpn_cpu_matmul_workspace(&cpu.base, &c) < 1 << 20);
    tpn_cpu_backend()->close(&cpu.base);
}

/* ---- OpenBLAS ---- */

static matrices strides_of(const host_view *x) {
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
    multiply(&usual.base, &p);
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
        if (taken) expect_product(&p, 1);
        if (a != SCATTERED && b != SCATTERED) expect(taken == (usable && p.k > 0));
    }
    tpn_cpu_backend()->close(&cpu.base);
}

CPU_TEST(the_largest_products_go_to_blas_and_keep_strong_zeros) {
    cpu_device cpu;
    if (open_for_blas(&cpu, 2)) {
        tpn_close_blas(&cpu);
        problem p = {.batch = 1, .m = 1000, .k = 1000, .n = 1000, .rules.strong_zero = true};
        fill_problem(&p, BY_COLUMNS, PADDED_ROWS);
        p.accumulates = false;
        put(&p.a, 0, 0, 7, 0);
        put(&p.b, 0, 7, 0, INF);
        multiply(&cpu.base, &p);
        expect(cpu.blas.library != NULL);
        expect(isfinite(get(&p.out, 0, 0, 0)) && isinf(get(&p.out, 0, 1, 0)));
        expect_product(&p, 4099);
    }
    tpn_cpu_backend()->close(&cpu.base);
}
#endif
