/* Curves, paths and scatter plots as SVG, straight from tensors. */
#ifndef SUPPORT_PLOT_H
#define SUPPORT_PLOT_H

#include <tapeline.h>

typedef enum { LINE, FAINT_LINE, DOTS } series_style;

/* Points, joined in their order by a line. One that is not finite leaves a gap. */
typedef struct {
    const char *name; /* for the legend; may be NULL */
    tpn_tensor x, y;  /* equally many elements, of any dtype and on any device */
    series_style style;
    int smoothing; /* y is averaged over so many neighbours on each side */
} series;

typedef struct {
    const char *title, *x_label, *y_label; /* each may be NULL */
    bool equal_scales;                     /* for paths and maps: a circle stays round */
} plot;

/* Fits the axes to the points and writes the file. Exits with a message if it cannot. */
void save_plot(const plot *chart, int count, const series *all, const char *path);

#endif
