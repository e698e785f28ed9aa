/* The folder of a fine-tuning run: weights and a config that other programs open, and a checkpoint for
 * --resume. Each function exits with a message if it cannot do its job. */
#ifndef SUPPORT_TUNED_H
#define SUPPORT_TUNED_H

#include "examples/support/hub.h"

typedef struct {
    const char *program; /* under this key, a checkpoint's metadata has the run's flags as JSON */
    const char *weights_file, *config_file;
} tuned_layout;

/* The flags of the run in the folder, to be released. Their json is NULL if the folder is, or has no
 * checkpoint. */
settings read_saved_flags(const tuned_layout *l, const char *folder);

/* start_or_resume, from a folder or NULL. Weights without a checkpoint start at position 0. */
uint64_t start_or_resume_tuning(tpn_context *ctx, const tuned_layout *l, tpn_checkpoint *run, uint64_t seed,
                                const char *folder);

/* Makes the folder, before any time is spent on training. It may hold only this program's work. */
void prepare_to_save(tpn_context *ctx, const tuned_layout *l, const char *folder);

/* Each file is replaced whole or not at all, and Ctrl-C waits until save_run has replaced them all. */
void save_model(tpn_context *ctx, const tuned_layout *l, const char *folder, const tpn_params *params,
                const json_t *config);
void save_run(tpn_context *ctx, const tuned_layout *l, const char *folder, tpn_checkpoint run,
              const json_t *config, const json_t *flags);

#endif
