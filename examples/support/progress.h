/* Progress through one of several rounds of training: a bar on a terminal, and plain lines elsewhere. */
#ifndef SUPPORT_PROGRESS_H
#define SUPPORT_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *round_name, *item_name;
    int round, rounds;
    int64_t done, items;
    double began, shown;
    bool on_terminal;
} progress;

/* Starts the clock for a round, counted from 0, of so many items. */
progress progress_begin(const char *round_name, int round, int rounds, int64_t items, const char *item_name);

/* Counts items as done. Returns whether it is time for progress_show, so that a loss is fetched from the
 * device only when somebody will see it. */
bool progress_advance(progress *bar, int64_t items);

/* Shows the loss, the speed, and the time left for all rounds. */
void progress_show(progress *bar, double loss);

/* Leaves one line for the round. */
void progress_end(const progress *bar, double loss);

#endif
