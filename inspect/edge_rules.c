#include "inspect/edge_rules.h"

#include "inspect/describe.h"

static tpn_tensor is_minus_infinity(tpn_tensor x) { return tpn_eq_scalar(x, -INF); }
static tpn_tensor is_zero_or_one(tpn_tensor x) {
    return tpn_maximum(tpn_logical_not(x), tpn_eq_scalar(x, 1));
}

static tpn_tensor is_zero_vector(tpn_tensor x) { return tpn_logical_not(tpn_max(tpn_abs(x), TPN_AXES(-1))); }

enum { ANY_INPUT = -1 };

static const struct {
    const char *ops; /* each between spaces */
    int input;
    tpn_tensor (*find)(tpn_tensor x);
    const char *rule;
} edge_rules[EDGE_RULES] = {
    {" max min maximum minimum max_indexed min_indexed max_pool1d max_pool2d relu clamp ", ANY_INPUT,
     tpn_isnan, "a NaN wins, and takes the gradient"},
    {" norm normalize renorm cdist atan2 standardize layer_norm rms_norm ", ANY_INPUT, tpn_isinf,
     "infinity stands for a limit"},
    {" softmax log_softmax logsumexp cross_entropy entropy ", 0, is_minus_infinity,
     "a logit of -inf is absent"},
    {" lerp lerp_scalar ", 2, is_zero_or_one, "an end whose weight is 0 is absent, whatever it holds"},
    {" so3_exp quat_exp ", 0, is_zero_vector,
     "the formula's 0 / 0 at an angle of 0 is removable, so the derivatives there are the true ones"},
};

int tpn_edge_rules_at(const tpn_tape *tape, const tpn_tape_entry *e, const char *rules[EDGE_RULES]) {
    short_text name = {""};
    tpn_append(&name, " %s ", e->op);
    int count = 0;
    for (int r = 0; r < EDGE_RULES; r++) {
        if (!strstr(edge_rules[r].ops, name.text)) continue;
        bool met = false;
        for (int i = 0; i < e->input_count && !met; i++) {
            const tpn_tape_entry *input = &tape->entries[e->inputs[i]];
            bool counts =
                edge_rules[r].input == ANY_INPUT ? input->kind != TPN_TAPE_NUMBER : edge_rules[r].input == i;
            met = counts && any(edge_rules[r].find(input->value));
        }
        if (met) rules[count++] = edge_rules[r].rule;
    }
    return count;
}
