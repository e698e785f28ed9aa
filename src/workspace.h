/* Workspaces: temporaries whose size is the backend's to choose. An op asks for one, uses it, and rewinds the
 * scoped region before it asks for the next. */
#ifndef TAPELINE_WORKSPACE_H
#define TAPELINE_WORKSPACE_H

#include "src/shape.h"

/* Gives a command the workspace that its kernel needs. False on failure. */
bool tpn_add_workspace(tpn_context *ctx, command *c);

/* For an op that goes through its samples a few at a time, and needs [rows, columns] elements for each.
 * Returns [n, rows, columns], where n is as many samples as suit the device, and at least 1 if there are
 * any. */
tensor *tpn_workspace_for_samples(tpn_context *ctx, tpn_dtype dtype, int64_t samples, int64_t rows,
                                  int64_t columns);

#endif
