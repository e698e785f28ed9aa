/* The curves are sampled on a grid. Where two neighbours disagree with their own derivatives, halving the gap
 * either ends the disagreement, or closes in on a point where the curve breaks. */
#include "reports.h"

#include <math.h>
#include <string.h>

enum { ORDERS = 3, INTERVALS = 128, MAX_DEPTH = 20, MAX_HALVINGS = 64, MAX_SAMPLES = 6000 };

typedef struct {
    double x, y[ORDERS]; /* the loss, its slope and its curvature */
} sample;

typedef struct {
    evaluation *e;
    sweep range;
    double gap; /* a step that is too small to see */
    double last_break;
    int samples; /* so far */
} plotter;

/* ---- Samples ---- */

/* The loss, with the element at x. *leaf is the input that holds it. */
static tpn_tensor loss_at(const plotter *p, double x, tpn_tensor *leaf) {
    evaluation *e = p->e;
    const node *input = e->program->inputs[p->range.input];
    double values[MAX_ELEMENTS];
    for (int i = 0; i < input->count; i++)
        values[i] = i == p->range.element ? x : input->numbers[i].value;
    tpn_tensor inputs[MAX_TENSORS];
    memcpy(inputs, e->inputs, sizeof inputs);
    *leaf = inputs[p->range.input] = tpn_variable(TPN_FROM(e->ctx, input->shape, values));
    return loss_of(e, compute(e, inputs));
}

static sample sample_at(plotter *p, double x) {
    sample s = {.x = x};
    tpn_scope scope = tpn_begin(p->e->ctx);
    tpn_tensor leaf, y = loss_at(p, x, &leaf);
    for (int order = 0; order < ORDERS; order++) {
        if (order > 0)
            y = tpn_select(tpn_reshape(tpn_derivative(y, leaf), TPN_SHAPE(-1)), 0, p->range.element);
        s.y[order] = tpn_item(y);
    }
    tpn_end(scope);
    p->samples++;
    return s;
}

/* The edge rule that decides at x, but not also all around it; or NULL. */
static const char *rule_at(const plotter *p, double x) {
    tpn_scope scope = tpn_begin(p->e->ctx);
    tpn_tensor leaf;
    tpn_tape here = tpn_tape_of(loss_at(p, x, &leaf), NULL);
    tpn_tape left = tpn_tape_of(loss_at(p, x - p->gap, &leaf), NULL);
    tpn_tape right = tpn_tape_of(loss_at(p, x + p->gap, &leaf), NULL);
    const tpn_tape_entry *at = NULL;
    for (int i = 0; !at && i < here.count && i < left.count && i < right.count; i++)
        if (here.entries[i].kink && (!left.entries[i].kink || !right.entries[i].kink)) at = &here.entries[i];
    static char kept[256];
    if (at && strstr(at->kink, at->op))
        snprintf(kept, sizeof kept, "%s", at->kink);
    else if (at)
        snprintf(kept, sizeof kept, "in %s, %s", at->op, at->kink);
    tpn_end(scope);
    return at ? kept : NULL;
}

/* ---- Breaks ---- */

/* By how much the change of the derivative of order k misses the trapezoid rule. It is NaN where the curve
 * is. */
static double surprise(const sample *a, const sample *b, int k) {
    if (!isfinite(a->y[k]) != !isfinite(b->y[k])) return INFINITY;
    return fabs(b->y[k] - a->y[k] - (b->x - a->x) * (a->y[k + 1] + b->y[k + 1]) / 2);
}

static double finite_size(double y) { return isfinite(y) ? fabs(y) : 0; }

static double tolerance(const sample *a, const sample *b, int k) {
    return 1e-3 * (finite_size(a->y[k]) + finite_size(b->y[k])) + 1e-9;
}

static bool disagree(const sample *a, const sample *b) {
    return surprise(a, b, 0) > tolerance(a, b, 0) || surprise(a, b, 1) > tolerance(a, b, 1);
}

/* Whether order k jumps between two near samples. If so, they become the doubles on either side of it. */
static bool close_in(plotter *p, sample ends[2], int k) {
    sample a = ends[0], b = ends[1];
    double least = tolerance(&a, &b, k);
    for (int halvings = 0; surprise(&a, &b, k) > least; halvings++) {
        double x = (a.x + b.x) / 2;
        if (halvings == MAX_HALVINGS || x == a.x || x == b.x) {
            ends[0] = a;
            ends[1] = b;
            return true;
        }
        sample middle = sample_at(p, x);
        *(surprise(&middle, &b, k) > fmax(surprise(&a, &middle, k), 0) ? &a : &b) = middle;
    }
    return false;
}

static bool joins(const sample *at, const sample *side) {
    double reach = 2 * fabs((side->x - at->x) * side->y[1]) + 1e-9 * (1 + fabs(side->y[0]));
    return fabs(side->y[0] - at->y[0]) <= reach;
}

static void json_sample(json *j, const char *key, const sample *s) {
    json_open(j, key, '[');
    json_number(j, NULL, s->x);
    for (int order = 0; order < ORDERS; order++)
        json_number(j, NULL, s->y[order]);
    json_close(j, ']');
}

/* A break is a kink if the library names a rule there, or if only the slope jumps. The others are poles,
 * jumps of the value, and ends of the domain. */
static void json_break(json *j, plotter *p, const sample *at) {
    sample left = sample_at(p, at->x - p->gap), right = sample_at(p, at->x + p->gap);
    const char *rule = rule_at(p, at->x);
    json_open(j, NULL, '{');
    json_sample(j, "left", &left);
    json_sample(j, "at", at);
    json_sample(j, "right", &right);
    json_bool(j, "kink", rule || (joins(at, &left) && joins(at, &right)));
    json_text(j, "rule", rule);
    json_close(j, '}');
}

/* Writes the break between two near samples, if there is one. */
static void look_between(json *j, plotter *p, sample a, sample b) {
    sample ends[2] = {a, b};
    if (b.x - p->last_break < 4 * p->gap || !(close_in(p, ends, 0) || close_in(p, ends, 1))) return;
    const sample *at = &ends[ends[1].x == b.x || rule_at(p, ends[1].x)];
    json_break(j, p, at);
    p->last_break = at->x;
}

/* Goes from left to right, and halves each interval whose ends disagree. */
static void search_interval(json *j, plotter *p, sample left, sample right) {
    sample rights[MAX_DEPTH + 1] = {right};
    for (int depth = 0; depth >= 0 && p->samples < MAX_SAMPLES;) {
        bool suspect = disagree(&left, &rights[depth]);
        if (suspect && rights[depth].x - left.x > p->gap && depth < MAX_DEPTH) {
            rights[depth + 1] = sample_at(p, (left.x + rights[depth].x) / 2);
            depth++;
            continue;
        }
        if (suspect) look_between(j, p, left, rights[depth]);
        left = rights[depth--];
    }
}

void report_plot(json *j, evaluation *e, sweep range) {
    program *source = e->program;
    if (range.input < 0 || range.input >= source->input_count || range.element < 0 ||
        range.element >= source->inputs[range.input]->count || !(range.low < range.high)) {
        refuse(source, source->output->text, "there is no such element or range to plot");
        return;
    }
    plotter p = {e, range, .gap = 1e-7 * (range.high - range.low), .last_break = -INFINITY};
    sample here = sample_at(&p, source->inputs[range.input]->numbers[range.element].value),
           grid[INTERVALS + 1];
    json_sample(j, "here", &here);
    json_open(j, "samples", '[');
    for (int i = 0; i <= INTERVALS; i++) {
        grid[i] = sample_at(&p, range.low + (range.high - range.low) / INTERVALS * i);
        json_sample(j, NULL, &grid[i]);
    }
    json_close(j, ']');
    json_open(j, "breaks", '[');
    for (int i = 0; i < INTERVALS; i++)
        search_interval(j, &p, grid[i], grid[i + 1]);
    json_close(j, ']');
    json_bool(j, "complete", p.samples < MAX_SAMPLES);
}
