#include "examples/support/tuned.h"

#include <errno.h>
#include <float.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "examples/support/fail.h"
#include "examples/support/resume.h"

#define CHECKPOINT_FILE "checkpoint.safetensors"

/* NULL unless the folder has a checkpoint from this program. */
static const char *flags_text(tpn_context *ctx, const tuned_layout *l, const char *folder) {
    if (!has_file(folder, CHECKPOINT_FILE)) return NULL;
    const char *text = tpn_load_metadata(ctx, path_in(folder, CHECKPOINT_FILE).text, l->program);
    fail_on_error(ctx);
    return text;
}

settings read_saved_flags(const tuned_layout *l, const char *folder) {
    settings flags = {NULL, CHECKPOINT_FILE};
    if (!folder) return flags;
    tpn_context *ctx = tpn_open(NULL);
    const char *text = flags_text(ctx, l, folder);
    if (text) flags.json = json_loads(text, 0, NULL);
    tpn_close(ctx);
    return flags;
}

uint64_t start_or_resume_tuning(tpn_context *ctx, const tuned_layout *l, tpn_checkpoint *run, uint64_t seed,
                                const char *folder) {
    if (!folder || !has_file(folder, CHECKPOINT_FILE)) return start_or_resume(ctx, run, seed, NULL);
    seed = start_or_resume(ctx, run, seed, path_in(folder, CHECKPOINT_FILE).text);
    tpn_load_params(run->params,
                    path_in(folder, l->weights_file).text); /* another program may have tuned them */
    fail_on_error(ctx);
    return seed;
}

void prepare_to_save(tpn_context *ctx, const tuned_layout *l, const char *folder) {
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        fail("cannot make the folder %s: %s", folder, strerror(errno));
    if (access(path_in(folder, ".").text, W_OK) != 0) fail("cannot save to %s: %s", folder, strerror(errno));
    bool is_taken = has_file(folder, CHECKPOINT_FILE) || has_file(folder, l->weights_file) ||
                    has_file(folder, l->config_file);
    if (is_taken && !flags_text(ctx, l, folder))
        fail("%s has a model from another program, so --save will not replace it", folder);
}

void save_model(tpn_context *ctx, const tuned_layout *l, const char *folder, const tpn_params *params,
                const json_t *config) {
    tpn_save_params(params, path_in(folder, l->weights_file).text);
    fail_on_error(ctx);
    file_path draft = path_in(folder, "config.tmp"), path = path_in(folder, l->config_file);
    if (json_dump_file(config, draft.text, JSON_INDENT(2) | JSON_REAL_PRECISION(DBL_DIG)) != 0 ||
        rename(draft.text, path.text) != 0)
        fail("cannot write %s: %s", path.text, strerror(errno));
}

void save_run(tpn_context *ctx, const tuned_layout *l, const char *folder, tpn_checkpoint run,
              const json_t *config, const json_t *flags) {
    sigset_t stops, before;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stops, &before); /* the library's own threads take no signals */
    char *text = json_dumps(flags, 0);
    run.metadata_count = 1;
    run.metadata = &(tpn_metadata){l->program, text};
    tpn_save_checkpoint(&run, path_in(folder, CHECKPOINT_FILE).text);
    free(text);
    save_model(ctx, l, folder, run.params, config);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
