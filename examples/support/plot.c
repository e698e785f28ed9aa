#include "examples/support/plot.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "examples/support/fail.h"

/* The picture, and the edges of the area inside the axes, in pixels. */
enum { WIDTH = 720, HEIGHT = 440, LEFT = 72, RIGHT = 696, TOP = 48, BOTTOM = 384 };
enum { MOST_TICKS = 8, COLOURS = 6 };

/* Okabe and Ito's colours, which colour-blind readers can tell apart. */
static const char *const PALETTE[COLOURS] = {"#0072b2", "#d55e00", "#009e73",
                                             "#cc79a7", "#e69f00", "#56b4e9"};

typedef struct {
    size_t count;
    double *x, *y;
} points;

/* The values from low to high span the pixels from start to end. */
typedef struct {
    double low, high, start, end;
} axis;

/* ---- The points ---- */

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) fail("out of memory for a plot");
    return memory;
}

static double *fetch(tpn_tensor t, size_t count) {
    double *values = allocate(count, sizeof *values);
    tpn_scope scope = tpn_begin_inference(t.ctx);
    tpn_read(tpn_cast(t, TPN_F64), values, count * sizeof *values);
    tpn_end(scope);
    fail_on_error(t.ctx);
    return values;
}

/* NaN, and so not drawn, where the window would reach past an end. */
static double *smoothed(const double *values, size_t count, size_t reach) {
    double *means = allocate(count, sizeof *means);
    for (size_t i = 0; i < count; i++) {
        means[i] = NAN;
        if (i < reach || i + reach >= count) continue;
        double sum = 0;
        for (size_t j = i - reach; j <= i + reach; j++)
            sum += values[j];
        means[i] = sum / (double)(2 * reach + 1);
    }
    return means;
}

static points points_of(const series *s) {
    if (tpn_numel(s->x) != tpn_numel(s->y)) fail("a plot needs as many x as y");
    size_t count = (size_t)tpn_numel(s->y);
    double *raw = fetch(s->y, count);
    points p = {count, fetch(s->x, count), smoothed(raw, count, (size_t)s->smoothing)};
    free(raw);
    return p;
}

/* ---- The axes ---- */

static void include(axis *a, const double *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i])) continue;
        a->low = fmin(a->low, values[i]);
        a->high = fmax(a->high, values[i]);
    }
}

/* The smallest of 1, 2 or 5 times a power of ten that needs no more than MOST_TICKS. */
static double tick_step(const axis *a) {
    double least = (a->high - a->low) / MOST_TICKS;
    double unit = pow(10, floor(log10(least)));
    if (unit >= least) return unit;
    if (2 * unit >= least) return 2 * unit;
    return 5 * unit >= least ? 5 * unit : 10 * unit;
}

/* Widens an axis to whole ticks, also where it holds one value or none. */
static void round_out(axis *a) {
    if (a->low > a->high) a->low = a->high = 0;
    if (a->high - a->low <= 1e-9 * fabs(a->low)) a->high += fmax(1, fabs(a->low));
    double step = tick_step(a);
    a->low = step * floor(a->low / step);
    a->high = step * ceil(a->high / step);
}

static double units_per_pixel(const axis *a) { return (a->high - a->low) / fabs(a->end - a->start); }

static void set_scale(axis *a, double units) {
    double middle = (a->low + a->high) / 2;
    double half = units * fabs(a->end - a->start) / 2;
    a->low = middle - half;
    a->high = middle + half;
}

static double pixel(const axis *a, double value) {
    return a->start + (value - a->low) / (a->high - a->low) * (a->end - a->start);
}

/* ---- The drawing ---- */

static void draw_text(FILE *svg, double x, double y, const char *attributes, const char *text) {
    if (!text) return;
    fprintf(svg, "<text x='%.1f' y='%.1f' %s>", x, y, attributes);
    for (const char *c = text; *c; c++) {
        if (strchr("<>&", *c))
            fprintf(svg, "&#%d;", *c);
        else
            fputc((unsigned char)*c < ' ' ? ' ' : *c, svg); /* XML has no control characters */
    }
    fputs("</text>\n", svg);
}

static void draw_ticks(FILE *svg, const axis *a, bool upright) {
    double step = tick_step(a);
    int64_t last = llround(floor(a->high / step + 1e-6));
    for (int64_t tick = llround(ceil(a->low / step - 1e-6)); tick <= last; tick++) {
        char label[32];
        snprintf(label, sizeof label, "%.10g", (double)tick * step);
        double at = pixel(a, (double)tick * step);
        if (upright) {
            fprintf(svg, "<path d='M%d %.1fH%d' stroke='#e4e4e4'/>\n", LEFT, at, RIGHT);
            draw_text(svg, LEFT - 8, at + 4, "text-anchor='end'", label);
        } else {
            fprintf(svg, "<path d='M%.1f %dV%d' stroke='#e4e4e4'/>\n", at, TOP, BOTTOM);
            draw_text(svg, at, BOTTOM + 18, "text-anchor='middle'", label);
        }
    }
}

static void draw_frame(FILE *svg, const plot *chart, const axis *x, const axis *y) {
    fputs("<rect width='100%' height='100%' fill='white'/>\n", svg);
    draw_ticks(svg, x, false);
    draw_ticks(svg, y, true);
    fprintf(svg, "<path d='M%d %dV%dH%d' fill='none' stroke='#888'/>\n", LEFT, TOP, BOTTOM, RIGHT);
    draw_text(svg, LEFT, TOP - 18, "font-size='16' font-weight='bold'", chart->title);
    draw_text(svg, (LEFT + RIGHT) / 2.0, HEIGHT - 14, "text-anchor='middle'", chart->x_label);
    draw_text(svg, -(TOP + BOTTOM) / 2.0, 22, "text-anchor='middle' transform='rotate(-90)'", chart->y_label);
}

/* Leaves the path's data open. Every style is a stroke: a dot is one of length 0, with round ends. */
static void begin_stroke(FILE *svg, series_style style, int colour) {
    static const char *const pens[] = {
        [LINE] = "stroke-width='2'",
        [FAINT_LINE] = "stroke-width='1' stroke-opacity='0.35'",
        [DOTS] = "stroke-width='5' stroke-opacity='0.7'",
    };
    fprintf(svg, "<path fill='none' stroke='%s' %s d='", PALETTE[colour % COLOURS], pens[style]);
}

static void draw_points(FILE *svg, const points *p, series_style style, const axis *x, const axis *y) {
    bool joined = false;
    for (size_t i = 0; i < p->count; i++) {
        bool finite = isfinite(p->x[i]) && isfinite(p->y[i]);
        if (finite)
            fprintf(svg, joined ? "L%.1f %.1f" : "M%.1f %.1fh0", pixel(x, p->x[i]), pixel(y, p->y[i]));
        joined = finite && style != DOTS;
    }
}

static void draw_legend(FILE *svg, int count, const series *all) {
    int height = TOP;
    for (int i = 0; i < count; i++) {
        if (!all[i].name) continue;
        height += 18;
        begin_stroke(svg, all[i].style, i);
        fprintf(svg, all[i].style == DOTS ? "M%d %dm10 0h0'/>\n" : "M%d %dh20'/>\n", RIGHT - 30, height);
        draw_text(svg, RIGHT - 38, height + 4, "text-anchor='end'", all[i].name);
    }
}

void save_plot(const plot *chart, int count, const series *all, const char *path) {
    points *data = allocate((size_t)count, sizeof *data);
    axis x = {HUGE_VAL, -HUGE_VAL, LEFT, RIGHT};
    axis y = {HUGE_VAL, -HUGE_VAL, BOTTOM, TOP};
    for (int i = 0; i < count; i++) {
        data[i] = points_of(&all[i]);
        include(&x, data[i].x, data[i].count);
        include(&y, data[i].y, data[i].count);
    }
    round_out(&x);
    round_out(&y);
    if (chart->equal_scales) {
        double units = fmax(units_per_pixel(&x), units_per_pixel(&y));
        set_scale(&x, units);
        set_scale(&y, units);
    }

    FILE *svg = fopen(path, "w");
    if (!svg) fail("cannot write %s: %s", path, strerror(errno));
    fprintf(svg,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' fill='#333'\n"
            "     font-family='sans-serif' font-size='13' stroke-linecap='round' stroke-linejoin='round'>\n",
            WIDTH, HEIGHT, WIDTH, HEIGHT);
    draw_frame(svg, chart, &x, &y);
    for (int i = 0; i < count; i++) {
        begin_stroke(svg, all[i].style, i);
        draw_points(svg, &data[i], all[i].style, &x, &y);
        fputs("'/>\n", svg);
        free(data[i].x);
        free(data[i].y);
    }
    free(data);
    draw_legend(svg, count, all);
    fputs("</svg>\n", svg);
    if (ferror(svg) || fclose(svg) != 0) fail("cannot write %s: %s", path, strerror(errno));
}
