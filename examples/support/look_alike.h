#ifndef SUPPORT_LOOK_ALIKE_H
#define SUPPORT_LOOK_ALIKE_H

/* Prints a note if two different classes of a column are more likely one: if they differ only in letter case,
 * in punctuation, or in whether Unicode's accents are part of a letter or follow it. */
void point_out_if_alike(const char *column, const char *a, const char *b);

#endif
