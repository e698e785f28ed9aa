/* The effects that commands declare, against what the CPU's kernels really do. */
#include "backends/math/functions.h"
#include "src/compute.h"
#include "tests/op_table.h"

/* ---- Every command of a step, in a context whose memory can be compared before and after ---- */

enum { MEMORY = 3 << 16, REACHED = ACCESS_WORKSPACE + 1 };

typedef struct {
    capture_hook hook;
    unsigned char *memory, *before, *after;
    unsigned char *uses; /* for each byte, a bit for each access_mode and for REACHED */
    unsigned kinds_seen;
} auditor;

static void mark_bytes(const auditor *a, const view *v, int use) {
    const layout *l = v->layout;
    for (int64_t i = 0; i < l->count && v->kind == IN_MEMORY; i++) {
        int64_t offset = 0, rest = i;
        for (int axis = l->rank - 1; axis >= 0; rest /= l->dim[axis--])
            offset += rest % l->dim[axis] * l->stride[axis];
        int64_t first = (unsigned char *)v->data - a->memory + offset * element_size(v->dtype);
        for (int64_t byte = first; byte < first + element_size(v->dtype); byte++)
            a->uses[byte] |= (unsigned char)(1U << use);
    }
}

static void mark_access(void *user, const view *v, access_mode mode) { mark_bytes(user, v, (int)mode); }

static void mark_array(const auditor *a, const void *data, int64_t bytes) {
    for (int64_t i = 0; data && i < bytes; i++)
        a->uses[(const unsigned char *)data - a->memory + i] |= 1U << REACHED;
}

/* All the device memory that the command points to, whatever it declares. */
static void mark_reachable(const auditor *a, const command *c) {
    for (int i = 0; i < c->inputs; i++)
        mark_bytes(a, c->in[i], REACHED);
    if (c->kind != COMMAND_UPDATE) return;
    mark_array(a, c->update.rate, sizeof(double));

    for (const param_arrays *p = c->update.arrays; p < c->update.arrays + c->update.count; p++) {
        const void *arrays[] = {p->weight, p->gradient, p->mean, p->square};
        for (int i = 0; i < COUNT(arrays); i++)
            mark_array(a, arrays[i], p->count * element_size(p->dtype));
        mark_array(a, p->counter, sizeof(step_counter));
    }
}

static bool has_use(const auditor *a, size_t byte, unsigned uses) { return a->uses[byte] & uses; }

/* It turns a true condition false. */
static unsigned char garbage(unsigned char byte) { return byte == 1 ? 0 : 0x5a; }

/* The commands run as they come, so their memory is real. */
static void reserve_now(tpn_context *context, view *v, uint64_t bytes) {
    v->data = allocate_data(context, &context->scoped, bytes);
}

/* Runs the command twice. The first run must change only what the command says that it writes. The second has
 * garbage in all that it points to and does not say that it reads, and must give the same outputs. */
static void audit(tpn_context *context, const command *c) {
    const unsigned read = 1U << ACCESS_READ | 1U << ACCESS_MODIFY,
                   output = 1U << ACCESS_WRITE | 1U << ACCESS_MODIFY;
    auditor *a = (auditor *)context->capture;

    a->kinds_seen |= 1U << c->kind;
    memset(a->uses, 0, MEMORY);
    tpn_for_each_access(c, mark_access, a);
    mark_reachable(a, c);

    memcpy(a->before, a->memory, MEMORY);
    context->backend->kernels[c->kind](context->device, c);
    memcpy(a->after, a->memory, MEMORY);
    for (size_t byte = 0; byte < MEMORY; byte++) {
        if (a->after[byte] != a->before[byte])
            expect_that(has_use(a, byte, output | 1U << ACCESS_WORKSPACE), "kind %d wrote elsewhere",
                        (int)c->kind);
        a->memory[byte] =
            a->uses[byte] && !has_use(a, byte, read) ? garbage(a->before[byte]) : a->before[byte];
    }
    context->backend->kernels[c->kind](context->device, c);
    for (size_t byte = 0; byte < MEMORY; byte++)
        if (has_use(a, byte, output))
            expect_that(a->memory[byte] == a->after[byte], "kind %d, code %d read more", (int)c->kind,
                        c->code);
    memcpy(a->memory, a->after, MEMORY);
}

static auditor open_audited(bool mixed_precision) {
    auditor a = {{.add = audit},
                 scratch(MEMORY, 1),
                 scratch(MEMORY, 1),
                 scratch(MEMORY, 1),
                 .uses = scratch(MEMORY, 1)};
    reopen((tpn_config){.memory = a.memory, .memory_size = MEMORY, .mixed_precision = mixed_precision});
    return a;
}

static void begin_audit(auditor *a) {
    a->hook = (capture_hook){.add = audit, .reserve = reserve_now};
    ctx->capture = &a->hook;
}

static void audit_op(auditor *a, const op_case *op, tpn_dtype dtype) {
    note("%s", op->name);
    tpn_scope scope = tpn_begin(ctx);
    tpn_tensor x[MAX_OPERANDS];
    draw_inputs(op, dtype, 5, x);
    tpn_tensor seed = random_tensor(dtype, tpn_shape_of(apply_op(op, x)), -2, 2);
    begin_audit(a);
    differentiate(apply_op, op, x, seed);
    ctx->capture = NULL;
    expect_ok();
    tpn_end(scope);
}

CPU_TEST(every_kind_of_command_does_what_it_declares) {
    auditor a = open_audited(false);
    for (const op_case *op = op_table; op < op_table + op_count; op++)
        audit_op(&a, op, TPN_F32);

    note("optimizers, radius search and sampling");
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor points = tpn_param(params, "points", random_tensor(TPN_F32, TPN_SHAPE(40, 2), -1, 1));
    tpn_optimizer *adam = tpn_adam(params, 0.1, NULL), *sgd = tpn_sgd(params, 0.1, NULL);
    begin_audit(&a);
    tpn_backward(tpn_sum(tpn_sin(points), TPN_ALL));
    tpn_step_if_finite(adam);
    tpn_step(sgd);
    tpn_zero_grad(params);
    tpn_radius(points, tpn_slice(points, 0, 0, 7, 1), 0.5, 4, NULL);
    tpn_sample(tpn_transpose(points, 0, 1), 1, &(tpn_sample_options){.top_k = 3});
    ctx->capture = NULL;
    for (int kind = 0; kind < COMMAND_FUSED; kind++)
        expect_that(a.kinds_seen >> kind & 1U || !ctx->backend->kernels[kind], "no kind %d", kind);
}

/* Products then take a workspace, and attention's gradient takes its result. */
CPU_TEST_EACH(so_they_do_in_16_bits_and_in_mixed_precision, 2) {
    auditor a = open_audited(_i);
    for (const op_case *op = op_table; op < op_table + op_count; op++)
        if (has_products(op)) audit_op(&a, op, _i ? TPN_F32 : TPN_BF16);
    const unsigned products = 1U << COMMAND_MATMUL | 1U << COMMAND_CONVOLUTION | 1U << COMMAND_ATTENTION |
                              1U << COMMAND_ATTENTION_GRADIENT;
    expect((a.kinds_seen & products) == products);
}

/* ---- Every formula ---- */

typedef struct {
    const char *name;
    formula code;
    tpn_dtype dtype;
    int inputs;
} formula_row;

#define ROW(name, inputs, dtype) {#name, FORMULA_##name, dtype, INPUT_COUNT inputs},
#define F32_ROW(name, inputs, ...) ROW(name, inputs, TPN_F32)
#define F64_ROW(name, inputs, ...) ROW(name, inputs, TPN_F64)
#define I64_ROW(name, inputs, ...) ROW(name, inputs, TPN_I64)
static const formula_row rows[] = {F32_FORMULAS(F32_ROW) F64_FORMULAS(F64_ROW) INTEGER_FORMULAS(I64_ROW)};

/* A series takes its order as an input, which the library makes a small whole number. */
static tensor *some_values(const formula_row *row, int input) {
    tpn_shape shape = TPN_SHAPE(50000);
    tpn_dtype dtype = row->dtype;
    if (input == 1 && (row->code == FORMULA_stumpff || row->code == FORMULA_arctan_ratio))
        return look_up(tpn_floor(random_tensor(dtype, shape, 0, 6)));
    return look_up(is_float(dtype) ? special_tensor(dtype, shape) : random_tensor(dtype, shape, -3, 3));
}

CPU_TEST(an_input_is_declared_as_read_exactly_if_it_can_change_the_result) {
    for (const formula_row *row = rows; row < rows + COUNT(rows); row++) {
        tpn_scope scope = tpn_begin(ctx);
        tensor *in[MAX_INPUTS];
        for (int i = 0; i < row->inputs; i++)
            in[i] = some_values(row, i);
        command c = {
            .kind = COMMAND_MAP, .code = (int)row->code, .compute = row->dtype, .inputs = row->inputs};
        tpn_tensor before =
            tpn_map(ctx, row->dtype, row->code, row->dtype, (inputs){row->inputs, in})->handle;
        for (int i = 0; i < row->inputs; i++) {
            note("input %d of %s, in %s", i, row->name, tpn_dtype_name(row->dtype));
            in[i] = some_values(row, i);
            tpn_tensor after =
                tpn_map(ctx, row->dtype, row->code, row->dtype, (inputs){row->inputs, in})->handle;
            tpn_tensor differs =
                tpn_gt(tpn_ne(before, after), tpn_minimum(tpn_isnan(before), tpn_isnan(after)));
            expect(tpn_item(tpn_max(differs, TPN_ALL)) == (tpn_inputs_read(&c) >> i & 1U));
            before = after;
        }
        tpn_end(scope);
    }
}
