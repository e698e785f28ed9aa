/* What an optimizer's update is given. updates.inc has the formulas. */
#ifndef TAPELINE_MATH_UPDATES_H
#define TAPELINE_MATH_UPDATES_H

#include "backends/math/scalar.h"

/* UPDATE_CLEAR zeroes the gradients, and has no settings, rate or step counter. */
typedef enum { UPDATE_CLEAR, UPDATE_SGD, UPDATE_MOMENTUM, UPDATE_ADAM } update_rule;

typedef struct {
    double beta1, beta2, epsilon, weight_decay; /* beta1 is SGD's momentum too */
    bool decoupled, nesterov;
} update_settings;

/* A parameter's steps so far, t, and beta^t by repeated products. It starts at {0, 1, 1}. */
typedef struct {
    double steps, beta1_power, beta2_power;
} step_counter;

INLINE void count_step(step_counter *counter, update_settings settings) {
    counter->steps += 1;
    counter->beta1_power *= settings.beta1;
    counter->beta2_power *= settings.beta2;
}

/* The largest that Adam takes: its square is a quarter of the type's range. */
INLINE float largest_gradient_f32(void) { return 0x1p63F; }
INLINE double largest_gradient_f64(void) { return 0x1p511; }

#endif
