#include "examples/vision/resample.h"

#include <math.h>

#include "examples/support/array.h"

/* How one axis is scaled and cropped. */
typedef struct {
    int inputs, outputs;
    double scale;   /* inputs for each output */
    double skipped; /* the outputs that the crop drops before the first */
    bool bicubic;
} axis_scaling;

/* The shorter side becomes side / share, and the picture keeps its proportions. */
static axis_scaling scaling_of(int inputs, int shorter, framing f) {
    double whole = floor(floor(f.side / f.share) * inputs / shorter);
    return (axis_scaling){inputs, f.side, inputs / whole, rint((whole - f.side) / 2), f.bicubic};
}

/* Catmull and Rom's cubic, or a triangle. */
static double filter(double distance, bool bicubic) {
    double d = fabs(distance);
    if (!bicubic) return fmax(1 - d, 0);
    return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : d < 2 ? ((2.5 - 0.5 * d) * d - 4) * d + 2 : 0;
}

/* Fills in the weights of one output, which add up to 1, and returns how many there are. Where the picture
 * shrinks, the filter widens, so that every input counts. */
static int find_weights(const axis_scaling *a, int output, int *first, double *weights) {
    double stretch = fmax(a->scale, 1), reach = (a->bicubic ? 2 : 1) * stretch, total = 0;
    double centre = (a->skipped + output + 0.5) * a->scale;
    *first = (int)fmax(centre - reach + 0.5, 0);
    int count = (int)fmin(centre + reach + 0.5, a->inputs) - *first;
    for (int i = 0; i < count; i++) {
        weights[i] = filter((*first + i + 0.5 - centre) / stretch, a->bicubic);
        total += weights[i];
    }
    for (int i = 0; i < count; i++)
        weights[i] /= total;
    return count;
}

static void blend(const uint8_t *first, ptrdiff_t step, const double *weights, int count, uint8_t *out) {
    double sums[COLOURS] = {0};
    for (int i = 0; i < count; i++)
        for (int colour = 0; colour < COLOURS; colour++)
            sums[colour] += weights[i] * first[i * step + colour];
    for (int colour = 0; colour < COLOURS; colour++)
        out[colour] = (uint8_t)fmin(fmax(sums[colour] + 0.5, 0), UINT8_MAX);
}

/* Scales each row, and writes it as a column, so that a second call scales the other axis and turns the
 * picture back. */
static pixel_grid scale_rows(pixel_grid from, axis_scaling a, uint8_t *out) {
    double *weights = zeroed_array((size_t)a.inputs, sizeof *weights);
    pixel_grid to = {out, from.height, a.outputs, COLOURS, (ptrdiff_t)from.height * COLOURS};
    for (int output = 0; output < a.outputs; output++) {
        int first = 0, count = find_weights(&a, output, &first, weights);
        for (int row = 0; row < from.height; row++)
            blend(from.first + row * from.down + first * from.across, from.across, weights, count,
                  out + output * to.down + row * to.across);
    }
    free(weights);
    return to;
}

void cut_frame(pixel_grid picture, framing f, uint8_t *out) {
    int shorter = picture.width < picture.height ? picture.width : picture.height;
    uint8_t *between = zeroed_array((size_t)picture.height * (size_t)f.side, COLOURS);
    pixel_grid narrowed = scale_rows(picture, scaling_of(picture.width, shorter, f), between);
    scale_rows(narrowed, scaling_of(picture.height, shorter, f), out);
    free(between);
}
