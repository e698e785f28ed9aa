#include "examples/support/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "examples/support/clock.h"

enum { BAR_WIDTH = 20 };
static const double TERMINAL_INTERVAL = 0.1, LOG_INTERVAL = 5; /* seconds between reports */

progress progress_begin(const char *round_name, int round, int rounds, int64_t items, const char *item_name) {
    const char *terminal = getenv("TERM");
    double now = seconds_now();
    return (progress){
        .round_name = round_name,
        .item_name = item_name,
        .round = round,
        .rounds = rounds,
        .items = items,
        .began = now,
        .shown = now,
        .on_terminal = isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0),
    };
}

bool progress_advance(progress *bar, int64_t items) {
    bar->done += items;
    return seconds_now() - bar->shown >= (bar->on_terminal ? TERMINAL_INTERVAL : LOG_INTERVAL);
}

static void print_round(const progress *bar) {
    printf("%s%s %d/%d  ", bar->on_terminal ? "\r\033[K" : "", bar->round_name, bar->round + 1, bar->rounds);
}

static void print_bar(double share) {
    putchar('[');
    for (int i = 0; i < BAR_WIDTH; i++)
        putchar(i + 0.5 < share * BAR_WIDTH ? '#' : '.');
    fputs("]  ", stdout);
}

static void print_figures(const progress *bar, double loss, double seconds) {
    printf("loss %.4f  %.0f %s/s  ", loss, (double)bar->done / seconds, bar->item_name);
}

static void print_duration(double seconds) {
    if (seconds < 60)
        printf("%.1f s", seconds);
    else if (seconds < 3600)
        printf("%.1f min", seconds / 60);
    else
        printf("%.1f h", seconds / 3600);
}

void progress_show(progress *bar, double loss) {
    bar->shown = seconds_now();
    double seconds = bar->shown - bar->began;
    double share = (double)bar->done / (double)bar->items;

    if (bar->on_terminal)
        fputs("\033[?7l", stdout); /* a narrow window cuts the line, instead of wrapping it */
    print_round(bar);
    if (bar->on_terminal)
        print_bar(share);
    else
        printf("%.0f%%  ", 100 * share);
    print_figures(bar, loss, seconds);
    print_duration(seconds / share * (bar->rounds - bar->round - share));
    fputs(bar->on_terminal ? " left\033[?7h" : " left\n", stdout);
    fflush(stdout);
}

void progress_end(const progress *bar, double loss) {
    double seconds = seconds_now() - bar->began;
    print_round(bar);
    print_figures(bar, loss, seconds);
    print_duration(seconds);
    putchar('\n');
    fflush(stdout);
}
