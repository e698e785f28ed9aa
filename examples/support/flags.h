/* Command-line flags, written as --name VALUE or --name=VALUE. One whose name has no dashes, such as FILE, is
 * a bare word that must be given, unless the name is in brackets; its pointer starts as NULL. */
#ifndef SUPPORT_FLAGS_H
#define SUPPORT_FLAGS_H

#include <tapeline.h>

/* Set one of the pointers. What it points to is the default, and takes the value. */
typedef struct {
    const char *name, *help;
    int *count; /* at least 1; a default of 0 stands for "not given" */
    uint64_t *seed;
    double *number; /* finite, and at least 0 */
    const char **path, **text;
    const char *choices; /* for a text: all that it may be, as in "mlp|cnn" */
    tpn_device *device;
    bool *on;          /* a switch, which takes no value */
    bool takes_zero;   /* for a count, where 0 means none */
    bool for_training; /* it is refused without the word in brackets, which names the data */
} flag;

/* The list ends with {0}. Exits after --help, or with a message for a bad flag or value. From here on, a
 * program whose stdout cannot be written ends as a failure. */
void parse_flags(int argc, char **argv, const char *purpose, const flag *flags);

#endif
