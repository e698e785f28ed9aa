/* What the tests of the matmul and convolution commands share: operands of any strides on the host, running a
 * command on them on the device under test, and the plain sum that each output must match. */
#ifndef TAPELINE_TESTS_PRODUCTS_H
#define TAPELINE_TESTS_PRODUCTS_H

#include "backends/cpu/cpu.h"
#include "src/workspace.h"
#include "tests/harness.h"

/* A sanitizer makes these tests ten times as slow, so it gets a share of the trials. */
#ifdef TPN_SANITIZED
enum { TRIAL_STEP = 5 };
#else
enum { TRIAL_STEP = 1 };
#endif

/* ---- Operands ---- */

typedef struct {
    layout layout;
    view view;
    char *memory; /* all that the layout spans */
    int64_t span;
} host_view;

static inline double get_at(const host_view *x, int64_t at) {
    return read_element_f64(x->view.dtype, x->view.data, at);
}

static inline void put_at(const host_view *x, int64_t at, double value) {
    write_element_f64(x->view.dtype, x->view.data, at, value);
}

static inline size_t bytes_spanned(const host_view *x) {
    return (size_t)(x->span * element_size(x->view.dtype));
}

/* Small whole numbers have the same sum in any order, so they show one wrong term among thousands. */
typedef enum { FRACTIONS, WHOLE_NUMBERS } numbers;

/* Random numbers in exactly the memory that the layout spans, so that a sanitizer sees any stray access. A
 * `lead` of unused elements before them leaves the operand unaligned. */
static inline void fill(host_view *x, tpn_dtype dtype, layout l, numbers kind, int64_t lead) {
    tpn_finish_layout(&l);
    int64_t before = lead, span = lead + 1, size = element_size(dtype);
    for (int axis = 0; axis < l.rank && l.count > 0; axis++) {
        int64_t reach = (l.dim[axis] - 1) * l.stride[axis];
        before += reach < 0 ? -reach : 0;
        span += reach < 0 ? -reach : reach;
    }
    char *memory = scratch(span, (size_t)size);
    *x = (host_view){l, {.data = memory, .layout = &x->layout, .dtype = dtype}, memory, span};
    for (int64_t i = 0; i < span; i++)
        put_at(x, i, kind == FRACTIONS ? random_between(-1, 1) : random_below(7) - 3);
    x->view.data = memory + before * size;
}

/* Scatters zeros of both signs, and a few infinities and NaNs. */
static inline void spoil(const host_view *x) {
    const double values[] = {0.0, -0.0, INF, -INF, NaN};
    int64_t zeros = x->layout.count / 2, others = x->layout.count > 0 ? random_below(4) : 0;
    for (int64_t i = 0; i < zeros + others; i++) {
        int64_t at = 0;
        for (int axis = 0; axis < x->layout.rank; axis++)
            at += random_below((int)x->layout.dim[axis]) * x->layout.stride[axis];
        put_at(x, at, values[i < zeros ? random_below(2) : 2 + random_below(3)]);
    }
}

/* The compute type, or if `mixed`, any dtype that computes in it. */
static inline tpn_dtype random_dtype(tpn_dtype compute, bool mixed) {
    const tpn_dtype dtypes[] = {TPN_F32, TPN_F16, TPN_BF16};
    return mixed && compute == TPN_F32 ? dtypes[random_below(3)] : compute;
}

static inline product_rules random_rounding(tpn_dtype compute) {
    return (product_rules){.bf16_factors = compute == TPN_F32 && random_below(3) == 0,
                           .bf16_result = compute == TPN_F32 && random_below(3) == 0};
}

/* ---- Running a command ---- */

static inline void run_on_cpu(device *d, command c) {
    const backend *cpu = tpn_cpu_backend();
    tpn_cpu_link(d, &tpn_cpu_convolution);
    layout bytes = {.rank = 1, .dim = {cpu->workspace_bytes(d, &c)}};
    tpn_make_contiguous(&bytes);
    view workspace = {malloc((size_t)bytes.count + 1), &bytes, TPN_U8, IN_MEMORY, NULL};
    expect(workspace.data != NULL);
    memset(workspace.data, 0xff, (size_t)bytes.count); /* NaNs */
    c.workspace = bytes.count ? &workspace : NULL;
    cpu->kernels[c.kind](d, &c);
    free(workspace.data);
}

static inline tpn_tensor copy_to_device(const host_view *x, view *there) {
    tpn_tensor copy = tpn_from(ctx, x->view.dtype, TPN_SHAPE(x->span), x->memory);
    expect_ok();
    *there = x->view;
    there->data = (char *)look_up(copy)->view.data + ((char *)x->view.data - x->memory);
    return copy;
}

/* Gives the command its views, and runs it. An input may be `out` itself. On a GPU, d is ctx's device. */
static inline void run_command(device *d, command c, const host_view *const *in, const host_view *out) {
    c.out = &out->view;
    for (int i = 0; i < c.inputs; i++)
        c.in[i] = &in[i]->view;
    if (!on_cuda()) {
        run_on_cpu(d, c);
        return;
    }
    tpn_scope scope = tpn_begin(ctx);
    view views[4];
    tpn_tensor result = copy_to_device(out, &views[3]);
    c.out = &views[3];
    for (int i = 0; i < c.inputs; i++) {
        if (in[i] != out) copy_to_device(in[i], &views[i]);
        c.in[i] = in[i] == out ? c.out : &views[i];
    }
    tpn_issue_with_workspace(ctx, NULL, &c, NO_INPUTS);
    tpn_read(result, out->memory, bytes_spanned(out));
    expect_ok();
    tpn_end(scope);
}

/* Moves ctx to its next narrower instruction set. After the last, it goes back to the best and returns false.
 */
static inline bool next_instruction_set(void) {
    if (on_cuda()) return false;
    cpu_device *cpu = (cpu_device *)ctx->device, fresh = {.base.threads = 1};
    bool is_last = cpu->isa == ISA_PLAIN;
    expect(tpn_cpu_backend()->open(&fresh.base, &(tpn_config){0}));
    cpu->isa = is_last ? fresh.isa : (instruction_set)(cpu->isa - 1);
    tpn_cpu_backend()->close(&fresh.base);
    return !is_last;
}

/* The same for a large problem. Plain C has no tiles to get wrong where it must be reproducible, and is slow.
 */
static inline bool next_tiled_instruction_set(void) {
    if (!next_instruction_set()) return false;
    return ((cpu_device *)ctx->device)->isa != ISA_PLAIN || !ctx->device->reproducible ||
           next_instruction_set();
}

/* ---- The plain sum ---- */

typedef struct {
    tpn_dtype compute;
    product_rules rules;
    bool exact;           /* the device must get these very bits; otherwise the sum is taken in double */
    double plain, strong; /* with and without the terms that have a factor of 0 */
    double magnitude;     /* the sum of the absolute values */
    int64_t terms;
} plain_sum;

static inline plain_sum start_sum(tpn_dtype compute, product_rules rules, bool exact, double bias) {
    return (plain_sum){compute, rules, exact, bias, bias, fabs(bias), 1};
}

static inline double fused_as(const plain_sum *s, double x, double y, double sum) {
    return s->exact && s->compute == TPN_F32 ? (double)fmaf((float)x, (float)y, (float)sum) : fma(x, y, sum);
}

static inline void add_term(plain_sum *s, double x, double y) {
    if (s->rules.bf16_factors) x = rounded_to(TPN_BF16, x), y = rounded_to(TPN_BF16, y);
    s->plain = fused_as(s, x, y, s->plain);
    s->terms++;
    if (x == 0 || y == 0) return;
    s->strong = fused_as(s, x, y, s->strong);
    s->magnitude += fabs(x * y);
}

typedef struct {
    double value, tolerance;
    bool exact;
} expected_output;

/* A sum in another order is within the bound on rounding, and may then round to the next number of its dtype.
 */
static inline expected_output finish_sum(const plain_sum *s, tpn_dtype dtype, numbers kind) {
    double sum = s->rules.strong_zero && isnan(s->plain) ? s->strong : s->plain;
    if (s->exact || kind == WHOLE_NUMBERS || !isfinite(sum))
        return (expected_output){rounded_to(dtype, s->rules.bf16_result ? rounded_to(TPN_BF16, sum) : sum), 0,
                                 s->exact};
    double error = (double)s->terms * epsilon_of(s->compute) * s->magnitude;
    double last_place =
        (dtype == s->compute ? 0 : epsilon_of(dtype)) + (s->rules.bf16_result ? epsilon_of(TPN_BF16) : 0);
    return (expected_output){sum, error + last_place * (fabs(sum) + error) + (dtype == TPN_F16 ? 0x1p-24 : 0),
                             false};
}

static inline void expect_output(double got, expected_output want, int64_t index) {
    bool matches = want.exact ? bits_f64(got) == bits_f64(want.value)
                              : got == want.value || fabs(got - want.value) <= want.tolerance;
    expect_that(matches || (isnan(got) && isnan(want.value)), "output %d is %.17g, not %.17g", (int)index,
                got, want.value);
}

#endif
