#ifndef SUPPORT_RESUME_H
#define SUPPORT_RESUME_H

#include <tapeline.h>

/* Starts a run, or goes on from the checkpoint at `path` if that is not NULL. Returns the seed to shuffle by:
 * the one given, or the one that the saved run had. Exits with a message if it cannot. */
uint64_t start_or_resume(tpn_context *ctx, tpn_checkpoint *run, uint64_t seed, const char *path);

#endif
