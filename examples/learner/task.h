/* The tiny learner's task, which export_learner.c and firmware.c share: to give back the first four of
 * sixteen readings. Both train on the same samples, and end with a hash of all that they predicted. */
#ifndef LEARNER_TASK_H
#define LEARNER_TASK_H

#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { READINGS = 16, TARGETS = 4, STEPS = 2000, LAST_STEPS = 100 };

typedef struct {
    uint32_t random, hash;
    float readings[READINGS], prediction[TARGETS], loss, last_losses;
} task;

#define NEW_TASK ((task){.random = 1, .hash = 2166136261U})

/* Uniform in [0, 1). The targets are the first of them. */
static inline void draw_readings(task *t) {
    for (int i = 0; i < READINGS; i++) {
        t->random = t->random * 1664525U + 1013904223U;
        t->readings[i] = (float)(t->random >> 8) * 0x1p-24F;
    }
}

/* Takes in that step's prediction and loss. */
static inline void note_step(task *t, int step) {
    uint32_t bits[TARGETS];
    memcpy(bits, t->prediction, sizeof bits);
    for (int i = 0; i < TARGETS; i++)
        t->hash = (t->hash ^ bits[i]) * 16777619U;
    if (step >= STEPS - LAST_STEPS) t->last_losses += t->loss;
}

/* The best constant guess has a loss of 83,333 millionths. */
static inline void print_outcome(const task *t) {
    printf("loss %ld millionths, hash %08lx\n", (long)(t->last_losses * (1e6F / LAST_STEPS)),
           (unsigned long)t->hash);
}

#endif
