/* What the page calls. A function that returns text gives a JSON object, which lasts until the next call. For
 * a program with a mistake, that is {error: {message, span}}. reports.h says what the others hold. */
#ifndef PLAYGROUND_H
#define PLAYGROUND_H

/* ---- Programs ---- */

/* The ops with their parameters, and the limits. */
const char *playground_language(void);

const char *playground_tape(const char *source);
const char *playground_plot(const char *source, int input, int element, double low, double high);
const char *playground_gradcheck(const char *source);
const char *playground_c_source(const char *source);
const char *playground_compiled(const char *source);

/* ---- The classifier, of points in the square from -1 to 1 ---- */

enum { CLASSIFIER_POINTS = 200, CLASSIFIER_GRID = 48 };

/* Draws new weights. */
const char *playground_classifier_start(int seed);

/* The page writes x, y and a label of 0 or 1 here, for each point. */
float *playground_classifier_points(void);

/* Takes steps on the first `count` points, and gives the loss and how many of them are right. */
const char *playground_classifier_learn(int count, int steps);

/* The probability of label 1 at each point of a grid over the square, row by row from y = -1. */
const float *playground_classifier_map(void);

/* ---- The game of examples/game ---- */

const char *playground_game_start(int seed);
const char *playground_game_learn(double gravity);

/* Moves the agent on, and gives its body and the path that it foresees. */
const char *playground_game_move(double gravity, double target_x, double target_y, double seconds);

#endif
