/* The library's ops by name, as a program in the playground calls them. */
#ifndef PLAYGROUND_OPS_H
#define PLAYGROUND_OPS_H

#include <tapeline.h>

enum { MAX_PARAMETERS = 6 };

/* What a parameter takes. Only the first two kinds are computed; the others are written out. */
typedef enum {
    TAKES_TENSOR = 't',
    TAKES_PARTS = 'p',   /* a list of tensors */
    TAKES_INDICES = 'k', /* whole numbers, as a TPN_I64 tensor */
    TAKES_DOUBLE = 'd',
    TAKES_INT = 'i',
    TAKES_LONG = 'l',
    TAKES_BOOL = 'b',
    TAKES_AXES = 'a',
    TAKES_SHAPE = 's'
} parameter_kind;

/* The parameter's kind says which fields are set. */
typedef struct {
    tpn_tensor tensor;
    const tpn_tensor *parts;
    double number;
    int whole; /* or the number of parts */
    tpn_axes axes;
    tpn_shape shape;
} argument;

/* A function's type is spelled with the letters of its parameters' kinds, and an x if it returns
 * tpn_indexed. */
// clang-format off
typedef enum {
    TYPE_t, TYPE_tt, TYPE_tk, TYPE_ttt, TYPE_td, TYPE_tdd, TYPE_ttd, TYPE_tkd, TYPE_tttd, TYPE_ttb, TYPE_ti,
    TYPE_tii, TYPE_tl, TYPE_til, TYPE_tilll, TYPE_tilld, TYPE_ttilll, TYPE_tik, TYPE_tikt, TYPE_tdid, TYPE_ta,
    TYPE_tda, TYPE_tai, TYPE_tad, TYPE_ts, TYPE_pi, TYPE_tix, TYPE_tibx, TYPE_tilx, TYPE_cast
} function_type;
// clang-format on

typedef struct {
    const char *name;       /* without "tpn_" */
    const char *parameters; /* their names and defaults, as in "x, p=2, axes=all" */
    const char *kinds;      /* a parameter_kind for each */
    function_type type;
    union {
        tpn_tensor (*t)(tpn_tensor);
        tpn_tensor (*tt)(tpn_tensor, tpn_tensor);
        tpn_tensor (*tk)(tpn_tensor, tpn_tensor);
        tpn_tensor (*ttt)(tpn_tensor, tpn_tensor, tpn_tensor);
        tpn_tensor (*td)(tpn_tensor, double);
        tpn_tensor (*tdd)(tpn_tensor, double, double);
        tpn_tensor (*ttd)(tpn_tensor, tpn_tensor, double);
        tpn_tensor (*tkd)(tpn_tensor, tpn_tensor, double);
        tpn_tensor (*tttd)(tpn_tensor, tpn_tensor, tpn_tensor, double);
        tpn_tensor (*ttb)(tpn_tensor, tpn_tensor, bool);
        tpn_tensor (*ti)(tpn_tensor, int);
        tpn_tensor (*tii)(tpn_tensor, int, int);
        tpn_tensor (*tl)(tpn_tensor, int64_t);
        tpn_tensor (*til)(tpn_tensor, int, int64_t);
        tpn_tensor (*tilll)(tpn_tensor, int, int64_t, int64_t, int64_t);
        tpn_tensor (*tilld)(tpn_tensor, int, int64_t, int64_t, double);
        tpn_tensor (*ttilll)(tpn_tensor, tpn_tensor, int, int64_t, int64_t, int64_t);
        tpn_tensor (*tik)(tpn_tensor, int, tpn_tensor);
        tpn_tensor (*tikt)(tpn_tensor, int, tpn_tensor, tpn_tensor);
        tpn_tensor (*tdid)(tpn_tensor, double, int, double);
        tpn_tensor (*ta)(tpn_tensor, tpn_axes);
        tpn_tensor (*tda)(tpn_tensor, double, tpn_axes);
        tpn_tensor (*tai)(tpn_tensor, tpn_axes, int);
        tpn_tensor (*tad)(tpn_tensor, tpn_axes, double);
        tpn_tensor (*ts)(tpn_tensor, tpn_shape);
        tpn_tensor (*pi)(int, const tpn_tensor *, int);
        tpn_indexed (*tix)(tpn_tensor, int);
        tpn_indexed (*tibx)(tpn_tensor, int, bool);
        tpn_indexed (*tilx)(tpn_tensor, int, int64_t);
        tpn_tensor (*cast)(tpn_tensor, tpn_dtype);
    } function;
} named_op;

/* It ends with a NULL name. */
extern const named_op named_ops[];

/* NULL if there is none. */
const named_op *find_op(const char *name, size_t length);

int parameter_count(const named_op *op);
bool returns_indexed(const named_op *op);

/* What to add to a mistake in a call of it, for those who know the name from elsewhere. Often "". */
const char *hint_for(const named_op *op);

/* Of a tpn_indexed, this gives the values. A cast is to float64. */
tpn_tensor call_op(const named_op *op, const argument *a);

#endif
