#include "examples/support/resume.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "examples/support/fail.h"

void check_save_path(tpn_context *ctx, const char *path) {
    fail_on_error(ctx);
    if (!path) return;
    struct stat old;
    if (stat(path, &old) != 0) {
        char copy[FILENAME_MAX];
        snprintf(copy, sizeof copy, "%s", path);
        bool is_link = lstat(path, &old) == 0; /* to a new file, which may be in another folder */
        if (!is_link && access(dirname(copy), W_OK) != 0)
            fail("cannot save to %s: %s", path, strerror(errno));
    } else if (S_ISDIR(old.st_mode)) {
        fail("cannot save to %s: it is a folder", path);
    } else if (S_ISREG(old.st_mode) && old.st_size > 0 &&
               !tpn_load_metadata(ctx, path, "tapeline.checkpoint")) {
        fail("%s is not a checkpoint, so --save will not replace it", path);
    }
}

uint64_t start_or_resume(tpn_context *ctx, tpn_checkpoint *run, uint64_t seed, const char *path) {
    run->extra = tpn_params_new(ctx);
    tpn_tensor kept = tpn_buffer(run->extra, "seed", tpn_from(ctx, TPN_I64, TPN_SCALAR, &seed));
    if (path) tpn_load_checkpoint(run, path);
    tpn_read(kept, &seed, sizeof seed);
    fail_on_error(ctx);
    return seed;
}
