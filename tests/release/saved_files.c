/* What a release saved opens, whole, in every later one. save_files.c wrote these files, with that
 * release. */
#include "tests/harness.h"
#include "tests/release/saved_run.h"

static const char release[] = "tests/release/0.1.0";

/* Expects each tensor of the file `want` in the parameters, with the same bits. */
static void expect_holds(const tpn_params *params, const char *want) {
    tpn_archive file = tpn_load_safetensors(ctx, want);
    expect(file.tensor_count == 8);
    for (int i = 0; i < file.tensor_count; i++) {
        note("%s of %s", file.tensors[i].name, want);
        expect_same_bits(tpn_params_get(params, file.tensors[i].name), file.tensors[i].tensor);
    }
}

TEST_EACH(a_run_that_0_1_0_saved_goes_on_as_it_did_there, SAVED_OPTIMIZERS) {
    saved_optimizer which = (saved_optimizer)_i;
    saved_run run;
    reopen((tpn_config){.reproducible = true});
    begin_saved_run(&run, ctx, which);
    tpn_load_checkpoint(&run.checkpoint, saved_file(release, which, "").text);
    expect_ok();
    expect(run.checkpoint.position == SAVED_STEP);
    /* 0.1.0 kept no master copy of the bfloat16 parameter. Loading the parameters over themselves drops
     * it. */
    for (int step = SAVED_STEP + 1; step <= FINAL_STEP; step++) {
        train_saved_run(&run, step);
        tpn_bytes rounded = tpn_encode_params(run.checkpoint.params);
        tpn_decode_params(run.checkpoint.params, rounded.data, rounded.size);
    }
    expect_holds(run.checkpoint.params, saved_file(release, which, "-final").text);
}

TEST(parameters_that_0_1_0_saved_load) {
    saved_run run;
    saved_path path = saved_file(release, SAVED_ADAM, "-final");
    begin_saved_run(&run, ctx, SAVED_ADAM);
    tpn_load_params(run.checkpoint.params, path.text);
    expect_holds(run.checkpoint.params, path.text);
}
