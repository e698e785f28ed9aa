/* Convolution. Take the sum of image[n, c, o stride + t dilation - padding] filters[f, c, t] result[n, f, o]
 * over all the indices. Its derivative by the result is the convolution, and those by the image and by the
 * filters are the convolution's gradients. So there are three products, each of which makes one of these
 * tensors from the other two, and has the other two products as its gradients. All are the same command, on
 * different views. The product that makes the image is also the transposed convolution. */
#include "autograd/ops/matmul.h"
#include "autograd/ops/windows.h"
#include "src/workspace.h"

typedef enum { IMAGE, FILTERS, RESULT, ROLES } role;

/* ---- The three tensors as the command sees them ---- */

/* The axes of each are [groups, outer, inner, down, across]. Outer and inner are the samples and channels of
 * the image, the filters and channels of the filters, and the samples and filters of the result. */
enum { GROUP, OUTER, INNER, DOWN, ACROSS, AXES };

typedef struct {
    const tensor *tensor;
    int64_t offset, dim[AXES], stride[AXES];
} strided;

typedef struct {
    strided of[ROLES];
    window_axis axis[2]; /* down and across */
    product_rules rules;
} problem;

/* t is [outer, inner, down, across]. In one dimension it has no `down`, and it may have no `outer`. The
 * groups are split off the axis `grouped`. */
static strided in_groups(const tensor *t, int dimensions, int64_t groups, int grouped) {
    strided s = {t, 0, {groups, 1, 1, 1, 1}, {0}};
    for (int axis = ACROSS, own = rank_of(t) - 1; own >= 0; axis--) {
        if (axis == DOWN && dimensions == 1) continue;
        s.dim[axis] = dim_of(t, own);
        s.stride[axis] = layout_of(t)->stride[own--];
    }
    s.dim[grouped] /= groups;
    s.stride[GROUP] = s.dim[grouped] * s.stride[grouped];
    return s;
}

static strided swap_outer_and_inner(strided s) {
    strided swapped = s;
    swapped.dim[OUTER] = s.dim[INNER], swapped.stride[OUTER] = s.stride[INNER];
    swapped.dim[INNER] = s.dim[OUTER], swapped.stride[INNER] = s.stride[OUTER];
    return swapped;
}

/* The sum stays the same if samples and channels change places, and so do outputs and taps. The result is
 * then the filters, and the filters are the result. */
static problem mirrored(const problem *p) {
    problem m = {.rules = p->rules};
    m.of[IMAGE] = swap_outer_and_inner(p->of[IMAGE]);
    m.of[FILTERS] = swap_outer_and_inner(p->of[RESULT]);
    m.of[RESULT] = swap_outer_and_inner(p->of[FILTERS]);
    for (int i = 0; i < 2; i++) {
        const window_axis *a = &p->axis[i];
        m.axis[i] = (window_axis){a->size, a->outputs, a->taps, a->dilation, a->padding, a->stride};
    }
    return m;
}

/* With `chunks` of 0 the view has no axis for them. */
static view view_of(const strided *s, int64_t chunks, layout *l) {
    int lead = chunks > 0;
    *l = (layout){.rank = lead + AXES, .dim = {chunks}, .stride = {count_of(s->tensor)}};
    memcpy(l->dim + lead, s->dim, sizeof s->dim);
    memcpy(l->stride + lead, s->stride, sizeof s->stride);
    tpn_finish_layout(l);
    return tpn_subview(&s->tensor->view, l, s->offset);
}

static int64_t terms_of(const problem *p) {
    return p->of[IMAGE].dim[INNER] * p->axis[0].taps * p->axis[1].taps;
}

/* Makes the result from the image, the filters and any bias, in chunks of so many terms; 0 means one chunk.
 */
static void issue_convolution(tpn_context *ctx, const problem *p, inputs in, int64_t chunk_terms) {
    int64_t terms = greatest_i64(terms_of(p), 1);
    if (chunk_terms == 0) chunk_terms = terms;
    layout l[ROLES];
    view image = view_of(&p->of[IMAGE], 0, &l[IMAGE]), filters = view_of(&p->of[FILTERS], 0, &l[FILTERS]),
         out = view_of(&p->of[RESULT], divide_up(terms, chunk_terms), &l[RESULT]);
    command c = {.kind = COMMAND_CONVOLUTION,
                 .compute = compute_type(out.dtype),
                 .inputs = in.count,
                 .in = {&image, &filters},
                 .out = &out,
                 .convolution = {p->axis[0], p->axis[1], chunk_terms, p->rules}};
    layout by_group = {.rank = 2, .dim = {l[FILTERS].dim[GROUP], l[FILTERS].dim[OUTER]}};
    view biases;
    if (in.count == 3) {
        by_group.stride[1] = layout_of(in.at[2])->stride[0];
        by_group.stride[0] = by_group.dim[1] * by_group.stride[1];
        tpn_finish_layout(&by_group);
        biases = tpn_subview(&in.at[2]->view, &by_group, 0);
        c.in[2] = &biases;
    }
    if (chunk_terms < terms)
        tpn_issue_in_chunks(ctx, &tpn_cpu_convolution, c, in, without_const(p->of[RESULT].tensor));
    else if (l[RESULT].count > 0)
        tpn_issue_with_workspace(ctx, &tpn_cpu_convolution, &c, in);
}

/* ---- Making the filters: the result of the mirrored problem ---- */

/* A CPU wants longer chunks than a GPU. Gain: 1.5x on a depthwise convolution, both ways. */
enum { LEAST_CHUNK = 256, LEAST_PORTABLE_CHUNK = 2048, CHUNK_MULTIPLE = 32 };

/* So many chunks, counted through all the groups, fill a GPU. Gain: 1.1x there, on a depthwise convolution.
 */
enum { MOST_CHUNKS = 8192 };

/* There are few outputs with very many terms, so chunks of the terms are what can be done side by side. A
 * chunk has whole samples unless they are large beside it. */
static void make_filters(tpn_context *ctx, const problem *p, inputs in) {
    problem m = mirrored(p);
    m.rules.bf16_result = false;
    int64_t sums = ctx->device->partial_sums,
            chunks = greatest_i64(sums / count_of(p->of[FILTERS].tensor), 1);
    int64_t least = sums == PORTABLE_PARTIAL_SUMS
                        ? LEAST_PORTABLE_CHUNK
                        : greatest_i64(LEAST_CHUNK, terms_of(&m) * m.of[IMAGE].dim[GROUP] / MOST_CHUNKS);
    int64_t terms = greatest_i64(divide_up(terms_of(&m), chunks), least);
    int64_t sample = m.axis[0].taps * m.axis[1].taps,
            samples = CHUNK_MULTIPLE / common_divisor(sample, CHUNK_MULTIPLE);
    int64_t multiple = sample / 2 <= terms / samples ? sample * samples : CHUNK_MULTIPLE;
    issue_convolution(ctx, &m, in, divide_up(terms, multiple) * multiple);
}

/* ---- Making the image: a convolution of the result, with the taps going backward ----
 * A phase is the inputs that lie a whole number of strides apart. Only every so many taps read it. */

static int64_t phases_read(const window_axis *a) { return least_i64(a->taps, tap_period(a)); }

static void keep_every(strided *s, int axis, int64_t first, int64_t step) {
    s->offset += first * s->stride[axis];
    s->dim[axis] = first < s->dim[axis] ? divide_up(s->dim[axis] - first, step) : 0;
    if (s->dim[axis] > 1) s->stride[axis] *= step;
}

/* Narrows the backward problem, along axis i, to the phase that `tap` is the first to read. */
static void keep_phase(problem *backward, int i, const window_axis *a, int64_t tap) {
    strided *taps = &backward->of[FILTERS], *phase = &backward->of[RESULT];
    int64_t read = tap * a->dilation - a->padding, first = (read % a->stride + a->stride) % a->stride;
    keep_every(taps, DOWN + i, tap, tap_period(a));
    keep_every(phase, DOWN + i, first, a->stride);
    backward->axis[i] = (window_axis){.size = a->outputs,
                                      .taps = taps->dim[DOWN + i],
                                      .outputs = phase->dim[DOWN + i],
                                      .stride = 1,
                                      .padding = (read - first) / a->stride,
                                      .dilation = -output_period(a)};
}

/* How many terms an input has, on average. */
static double terms_per_input(const problem *p) {
    return (double)(p->axis[0].taps * p->axis[1].taps) / (double)(p->axis[0].stride * p->axis[1].stride);
}

/* What no tap reads is 0, or its channel's bias, rounded as a product's result is. */
static void fill_image(tpn_context *ctx, const problem *p, inputs in) {
    tensor *image = without_const(p->of[IMAGE].tensor), *value = NUMBER(0);
    if (in.count == 3) {
        tensor *bias = tpn_convert(ctx, in.at[2], p->rules.bf16_result ? TPN_BF16 : dtype_of(image));
        const layout *column =
            tpn_new_layout(ctx, (tpn_shape){rank_of(in.at[0]) - 1, {count_of(in.at[2]), 1, 1}});
        value = bias ? tpn_new_view(bias, column, 0) : NULL;
    }
    tpn_map_into(ctx, image, FORMULA_copy, in.count == 3 ? dtype_of(image) : TPN_F32, INPUTS(value));
}

/* Where a window is nearly as large as the image, most of those terms are padding, and the mirrored problem
 * has far fewer. But it has no place for a bias. */
static void make_image(tpn_context *ctx, const problem *p, inputs in) {
    problem m = mirrored(p);
    if (in.count == 2 && 2 * terms_per_input(&m) < terms_per_input(p)) p = &m;
    const window_axis *down = &p->axis[0], *across = &p->axis[1];
    if (phases_read(down) < down->stride || phases_read(across) < across->stride) fill_image(ctx, p, in);
    for (int64_t y = 0; y < phases_read(down); y++) {
        for (int64_t x = 0; x < phases_read(across); x++) {
            problem backward = {{p->of[RESULT], swap_outer_and_inner(p->of[FILTERS]), p->of[IMAGE]},
                                .rules = p->rules};
            keep_phase(&backward, 0, down, y);
            keep_phase(&backward, 1, across, x);
            issue_convolution(ctx, &backward, in, 0);
        }
    }
}

/* ---- The three products as ops. The inputs are the other two tensors, in order, and perhaps a bias. ---- */

typedef struct {
    role makes;
    int dimensions;
    int64_t groups;
    window_axis down, across;
    bool strong_zero, mixed_precision;
} convolution;

static role role_of_input(const convolution *how, int input) {
    return (role)(input + (input >= (int)how->makes));
}

static tpn_tensor convolution_product(tpn_context *ctx, const op *o, tensor *out, inputs in,
                                      convolution how) {
    if (ctx->status) return failed(ctx);
    problem p = {.axis = {how.down, how.across},
                 .rules = rules_for(how.strong_zero, how.mixed_precision, dtype_of(out))};
    for (int i = 0; i < ROLES; i++) {
        role r = i < 2 ? role_of_input(&how, i) : how.makes;
        p.of[r] = in_groups(i < 2 ? in.at[i] : out, how.dimensions, how.groups, r == FILTERS ? OUTER : INNER);
    }
    if (count_of(out) > 0 && how.makes == IMAGE) make_image(ctx, &p, in);
    if (count_of(out) > 0 && how.makes == FILTERS) make_filters(ctx, &p, in);
    if (count_of(out) > 0 && how.makes == RESULT) issue_convolution(ctx, &p, in, 0);
    return record_with(ctx, o, out, in, &how, sizeof how);
}

static tpn_tensor convolution_gradient(const request *r);

#define FORWARD_TEXT "g * $2, added up over the windows; g * the windows of $1, added up; g, added up"
static const op conv1d = {"conv1d", convolution_gradient, SAVES_INPUTS, .has_bias = true,
                          .gradient_text = FORWARD_TEXT};
static const op conv2d = {"conv2d", convolution_gradient, SAVES_INPUTS, .has_bias = true,
                          .gradient_text = FORWARD_TEXT};
static const op conv_transposed = {"conv_transposed", convolution_gradient, SAVES_INPUTS, .has_bias = true,
                                   .gradient_text = "$2 * the windows of g, added up; conv(g, $1)"};
static const op conv_weight = {"conv_weight", convolution_gradient, SAVES_INPUTS,
                               .gradient_text = "$2 * g, added up over the windows; conv($1, g)"};
#undef FORWARD_TEXT

static const op *op_of(const convolution *how) {
    if (how->makes == RESULT) return how->dimensions == 1 ? &conv1d : &conv2d;
    return how->makes == IMAGE ? &conv_transposed : &conv_weight;
}

static tpn_tensor gradient_of_biases(const request *r, int dimensions) {
    const layout *column = tpn_new_layout(r->ctx, (tpn_shape){1 + dimensions, {count_of(r->in[2]), 1, 1}});
    if (!column) return failed(r->ctx);
    return tpn_reshape(tpn_sum_to(r->g, column, dtype_of(r->in[2])), TPN_SHAPE(column->count));
}

/* g takes the place of what the op made, and the input is made in its turn. */
static tpn_tensor convolution_gradient(const request *r) {
    convolution how = *(const convolution *)r->args;
    if (r->input == 2) return gradient_of_biases(r, how.dimensions);
    tensor *input = r->in[r->input], *other = r->in[1 - r->input];
    bool g_first = how.makes < role_of_input(&how, 1 - r->input);
    how.makes = role_of_input(&how, r->input);
    how.strong_zero = true;
    return convolution_product(r->ctx, op_of(&how), new_tensor(r->ctx, dtype_of(input), layout_of(input)),
                               g_first ? INPUTS(r->g, other) : INPUTS(other, r->g), how);
}

/* ---- What is asked for ---- */

/* The result's channels, or -1 if the operands do not fit together. */
static int64_t channels_out(const tensor *x, const tensor *weight, const tensor *bias, int64_t channels,
                            int64_t groups, bool transposed) {
    tpn_context *ctx = x->handle.ctx;
    if (!tpn_check_factor_dtypes(x, weight, bias)) return -1;
    if (groups < 1 || groups > INT32_MAX) {
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "groups must be positive and under 2^31, not %lld",
                 (long long)groups);
        return -1;
    }
    /* The weight's first axis has all the channels of one side, and its second those of a group on the other.
     */
    int64_t whole = dim_of(weight, 0), joined = least_i64(dim_of(weight, 1), INT64_MAX / groups) * groups;
    int64_t in = transposed ? whole : joined, out = transposed ? joined : whole;
    if (channels != in || whole % groups)
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the weight %s does not fit the %lld channels of x %s in %lld group%s",
                 SHAPE_TEXT(layout_of(weight)), (long long)channels, SHAPE_TEXT(layout_of(x)),
                 (long long)groups, groups == 1 ? "" : "s");
    else if (bias && (rank_of(bias) != 1 || dim_of(bias, 0) != out))
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the bias is %s, but the weight %s needs [%lld]",
                 SHAPE_TEXT(layout_of(bias)), SHAPE_TEXT(layout_of(weight)), (long long)out);
    return ctx->status ? -1 : out;
}

static tpn_tensor convolve(const op *o, window_request q, tpn_tensor x, tpn_tensor weight, tpn_tensor bias) {
    tensor *t[3] = {NULL, NULL, NULL};
    int count = is_none(bias) ? 2 : 3;
    tpn_context *ctx = enter_all(o->name, count, (tpn_tensor[]){x, weight, bias}, t);
    if (!ctx->status && rank_of(t[1]) != q.dimensions + 2)
        tpn_fail(ctx, TPN_ERROR_SHAPE, "the weight is %s, not [%s,%s]", SHAPE_TEXT(layout_of(t[1])),
                 q.transposed ? "channels,out" : "out,channels",
                 q.dimensions == 2 ? "height,width" : "length");
    if (ctx->status) return failed(ctx);
    q.height = dim_of(t[1], 2);
    q.width = dim_of(t[1], q.dimensions + 1);
    int64_t groups = q.options && q.options->groups ? q.options->groups : 1;
    windowing w;
    if (!tpn_place_windows(t[0], &q, &w)) return failed(ctx);
    w.result.dim[w.result.rank - q.dimensions - 1] =
        channels_out(t[0], t[1], t[2], w.channels, groups, q.transposed);
    if (ctx->status) return failed(ctx);

    tpn_dtype dtype = product_dtype(t[0], t[1]);
    tensor *out = new_tensor(ctx, dtype, tpn_new_layout(ctx, w.result));
    convolution how = {
        q.transposed ? IMAGE : RESULT,          q.dimensions, groups, w.spec.down, w.spec.across,
        .mixed_precision = is_mixed(ctx, dtype)};
    if (!q.transposed) return convolution_product(ctx, o, out, (inputs){count, t}, how);
    composite parent = begin_composite(ctx, *o, (inputs){count, t});
    inputs by_role = {count, (tensor *[]){t[1], t[0], t[2]}};
    return tpn_end_composite(&parent, convolution_product(ctx, &conv_transposed, out, by_role, how));
}

tpn_tensor tpn_conv1d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias, const tpn_window_options *options) {
    return convolve(&conv1d, (window_request){1, .options = options}, x, weight, bias);
}

tpn_tensor tpn_conv2d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias, const tpn_window_options *options) {
    return convolve(&conv2d, (window_request){2, .options = options}, x, weight, bias);
}

static const char transposed_text[] = "conv(g, $2); $1 * the windows of g, added up; g, added up";

tpn_tensor tpn_conv_transpose1d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias,
                                const tpn_window_options *options) {
    static const op o = {"conv_transpose1d", .gradient_text = transposed_text};
    return convolve(&o, (window_request){1, .options = options, .transposed = true}, x, weight, bias);
}

tpn_tensor tpn_conv_transpose2d(tpn_tensor x, tpn_tensor weight, tpn_tensor bias,
                                const tpn_window_options *options) {
    static const op o = {"conv_transpose2d", .gradient_text = transposed_text};
    return convolve(&o, (window_request){2, .options = options, .transposed = true}, x, weight, bias);
}
