#include "plan/describe.h"

#include "backends/math/indexing.h"
#include "backends/math/linalg.h"
#include "backends/math/names.h"

#include "src/decimal.h"

/* Writes a user's text on one line, in ASCII. A star could end a C comment, and a question mark or a
 * backslash could join two lines. */
static void write_text(FILE *out, const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        fprintf(out, *c < ' ' || *c > '~' || strchr("*?\\", *c) ? "\\x%02x" : "%c", *c);
}

number_text tpn_number_text(double x, tpn_dtype dtype) {
    if (isnan(x)) return (number_text){"NAN"};
    if (isinf(x)) return x < 0 ? (number_text){"-INFINITY"} : (number_text){"INFINITY"};
    decimal d = tpn_decimal(x, dtype, DBL_DECIMAL_DIG, true);
    bool is_plain = d.exponent >= -4 && d.exponent < 9;
    int unit = is_plain ? 0 : d.exponent, bottom = (int)least_i64(d.exponent - d.count + 1, unit - 1);
    number_text n = {"-"};
    size_t length = d.negative;
    for (int place = d.exponent > unit ? d.exponent : unit; place >= bottom; place--) {
        n.text[length++] = digit_at(&d, place);
        if (place == unit) n.text[length++] = '.';
    }
    if (!is_plain) (void)snprintf(n.text + length, sizeof n.text - length, "e%d", d.exponent);
    return n;
}

void tpn_write_buffer_name(FILE *out, const buffer *b) {
    if (b->name) write_text(out, b->name);
    if (b->role) fprintf(out, b->name ? ".%s" : "%s", b->role);
    if (!b->name && !b->role) fprintf(out, "%c%d", letter_for(b), b->id);
}

const char *tpn_command_name(const command *c) {
    static const char *const updates[] = {[UPDATE_CLEAR] = "zero_grad",
                                          [UPDATE_SGD] = "sgd",
                                          [UPDATE_MOMENTUM] = "sgd_with_momentum",
                                          [UPDATE_ADAM] = "adam"};
    static const char *const pools[] = {
        [POOL_MAX] = "max_pool", [POOL_MEAN] = "avg_pool", [POOL_PICK] = "pick_from_windows"};
    static const char *const linalg[] = {[LINALG_LU] = "lu",
                                         [LINALG_CHOLESKY] = "cholesky",
                                         [LINALG_NEAREST_ROTATION] = "nearest_rotation",
                                         [LINALG_SOLVE_LOWER] = "solve_lower",
                                         [LINALG_SOLVE_UPPER] = "solve_upper",
                                         [LINALG_SOLVE_LU] = "solve_lu",
                                         [LINALG_SOLVE_LU_TRANSPOSED] = "solve_lu_transposed",
                                         [LINALG_COFACTORS] = "cofactors"};
    switch (c->kind) {
    case COMMAND_MAP: return formula_name((formula)c->code);
    case COMMAND_REDUCE: return reduction_name((reduction)c->code);
    case COMMAND_MATMUL: return "matmul";
    case COMMAND_CONVOLUTION: return "convolution";
    case COMMAND_ATTENTION: return "attention";
    case COMMAND_ATTENTION_GRADIENT: return "attention_gradient";
    case COMMAND_GATHER: return "gather";
    case COMMAND_SCATTER: return c->code == SCATTER_TOTALS ? "segment_sum" : "scatter_add";
    case COMMAND_POOL: return pools[c->code];
    case COMMAND_POOL_GRADIENT: return c->code == POOL_MAX ? "max_pool_gradient" : "avg_pool_gradient";
    case COMMAND_UPDATE: return updates[c->code];
    case COMMAND_RADIUS: return "radius_search";
    case COMMAND_TOP_K: return "top_k";
    case COMMAND_SORT: return "sort";
    case COMMAND_LINALG: return linalg[c->code];
    case COMMAND_STANDARDIZE: return "standardize";
    case COMMAND_STANDARDIZE_GRADIENT: return "standardize_gradient";
    default: return "fused";
    }
}

static void write_view(FILE *out, const view *v) {
    if (v->buffer)
        tpn_write_buffer_name(out, v->buffer);
    else if (v->kind != IMMEDIATE)
        fputs(v->kind == POSITIONS ? "positions" : "empty", out);
    else if (v->dtype == TPN_I64)
        fprintf(out, "%lld", (long long)*(const int64_t *)v->data);
    else
        fputs(tpn_number_text(read_element_f64(v->dtype, v->data, 0), v->dtype).text, out);
}

/* Leading axes of size 1 say nothing. */
static void write_result(FILE *out, const view *v) {
    write_view(out, v);
    const layout *l = v->layout;
    int first = 0;
    while (first < l->rank - 1 && l->dim[first] == 1)
        first++;
    for (int axis = first; axis < l->rank && l->count > 1; axis++)
        fprintf(out, "%c%lld%s", axis == first ? '[' : ',', (long long)l->dim[axis],
                axis == l->rank - 1 ? "]" : "");
    if (v->dtype != TPN_F32) fprintf(out, " %s", tpn_dtype_name(v->dtype));
}

/* Several are counted. One is named, by its weight if that is used, and else by its gradient. */
static void write_parameters(FILE *out, const instruction *i) {
    const command *c = &i->command;
    const void *data = c->code == UPDATE_CLEAR ? c->update.arrays->gradient : c->update.arrays->weight;
    if (c->update.count > 1) fprintf(out, "%d parameters", c->update.count);
    FOR_EACH_USE(u, i) {
        if (c->update.count == 1 && u->view.data == data) write_view(out, &u->view);
    }
}

void tpn_describe(FILE *out, const instruction *i) {
    const command *c = &i->command;
    if (c->kind == COMMAND_UPDATE) {
        fprintf(out, "%s(", tpn_command_name(c));
        write_parameters(out, i);
        fputc(')', out);
        if (c->inputs) fputs(" if ", out), write_view(out, c->in[0]);
        return;
    }
    write_result(out, c->out);
    if (c->second_out) fputs(", ", out), write_result(out, c->second_out);
    fprintf(out, " %s %s(", c->kind == COMMAND_SCATTER ? "+=" : "=", tpn_command_name(c));
    for (int k = 0; k < c->inputs; k++) {
        if (k > 0) fputs(", ", out);
        if (tpn_inputs_read(c) >> k & 1U)
            write_view(out, c->in[k]);
        else
            fputc('_', out);
    }
    fputc(')', out);
}
