/* All that files need beyond standard C, for POSIX and for Windows. A failure sets errno. On Windows a path
 * is UTF-8, or if it is not valid as that, in the ANSI code page, as main's arguments are. */
#ifndef TAPELINE_IO_SYSTEM_H
#define TAPELINE_IO_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Of the path up to and with its last separator; 0 if it has none. */
size_t tpn_folder_length(const char *path);

FILE *tpn_open_to_read(const char *path);

/* 0 where only reading would tell, as for a pipe. */
uint64_t tpn_file_size(FILE *file);

/* A new file beside its target, which it replaces only once it is whole and on the disk. A target that is a
 * device or a pipe cannot be replaced, and is written to directly. The target is the file at the end of any
 * symbolic links. It keeps its permissions, and its owner and group as far as the process may give them. */
typedef struct {
    FILE *file;
    char *target, *temporary;
} replacement;

/* End a replacement whether or not it began. The end returns whether the target has been replaced. */
bool tpn_begin_replacement(replacement *r, const char *path);
bool tpn_end_replacement(replacement *r, bool keep);

#endif
