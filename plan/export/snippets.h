/* The text of every definition that exported C may need. scripts/snippets.py makes this table from kernels.h
 * and from backends/math, so the formulas are still written only once. */
#ifndef TAPELINE_PLAN_EXPORT_SNIPPETS_H
#define TAPELINE_PLAN_EXPORT_SNIPPETS_H

typedef struct {
    const char *text;
    const short *needs; /* the places of the snippets that it names, all earlier, and then -1 */
} snippet;

typedef struct {
    const char *name; /* a function's ends in "(" */
    int place;
} snippet_name;

typedef struct {
    const char *preamble[3]; /* src/ieee.h, preamble.h and vectors.h, with which every source begins */
    const snippet *at;
    const snippet_name *names; /* in strcmp's order */
    int count, name_count;
} snippet_table;

extern const snippet_table tpn_snippets;

#endif
