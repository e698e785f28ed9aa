/* save_files FOLDER: writes a release's checkpoints, and the parameters that each leads to. */
#include "tests/release/saved_run.h"

int main(int argc, char **argv) {
    bool saved = argc == 2;
    for (saved_optimizer which = SAVED_SGD; saved && which < SAVED_OPTIMIZERS; which++) {
        saved_run run;
        begin_saved_run(&run, tpn_open(&(tpn_config){.seed = 7, .reproducible = true}), which);
        train_saved_run(&run, SAVED_STEP);
        tpn_save_checkpoint(&run.checkpoint, saved_file(argv[1], which, "").text);
        train_saved_run(&run, FINAL_STEP);
        saved = tpn_save_params(run.checkpoint.params, saved_file(argv[1], which, "-final").text) == TPN_OK;
        if (!saved) (void)fprintf(stderr, "%s\n", tpn_error_message(run.ctx));
        tpn_close(run.ctx);
    }
    return !saved;
}
