/* Lays out the trees and lists of a radius search in its command's workspace, for any backend. */
#ifndef TAPELINE_RADIUS_SEARCH_H
#define TAPELINE_RADIUS_SEARCH_H

#include "backends/backend.h"
#include "backends/math/radius.h"

#ifdef __cplusplus
extern "C" {
#endif

/* At most `searchers` queries are under way at once. `with_spare` gives each tree a second array of entries,
 * for a merge sort. If the command has no workspace yet, only the result's workspace_bytes is of use. */
radius_search tpn_radius_search(const command *c, int64_t searchers, bool with_spare);

#ifdef __cplusplus
}
#endif

#endif
