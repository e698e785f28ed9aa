/* Workspaces: temporaries whose size is the backend's to choose. An op asks for one, uses it, and rewinds the
 * scoped region before it asks for the next. */
#ifndef TAPELINE_WORKSPACE_H
#define TAPELINE_WORKSPACE_H

#include "src/compute.h"

/* Issues a command with the workspace that its kernel needs, and frees that again. A CPU device is first
 * linked to `on_cpu`, unless that is NULL. */
void tpn_issue_with_workspace(tpn_context *ctx, const cpu_kernel *on_cpu, command *c, inputs in);

/* The same for a command whose output has a first axis of chunks, and gives each chunk a place like that of
 * `sum`, which is contiguous. The chunks go to a workspace, in the compute type, and are added up into `sum`.
 */
void tpn_issue_in_chunks(tpn_context *ctx, const cpu_kernel *on_cpu, command c, inputs in, tensor *sum);

#endif
