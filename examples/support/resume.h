#ifndef SUPPORT_RESUME_H
#define SUPPORT_RESUME_H

#include <tapeline.h>

/* Exits with a message, before any time is spent on training, if a checkpoint cannot go to `path` or would
 * replace a file of another kind, such as the data. Does nothing for NULL. */
void check_save_path(tpn_context *ctx, const char *path);

/* Starts a run, or goes on from the checkpoint at `path` if that is not NULL. Returns the seed to shuffle by:
 * the one given, or the one that the saved run had. Exits with a message if it cannot. */
uint64_t start_or_resume(tpn_context *ctx, tpn_checkpoint *run, uint64_t seed, const char *path);

#endif
