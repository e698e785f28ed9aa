#ifndef SUPPORT_CLOCK_H
#define SUPPORT_CLOCK_H

/* Seconds on a clock that never jumps. Only differences mean anything. */
double seconds_now(void);

#endif
