#include "examples/support/mnist.h"

#include <inttypes.h>
#include <unistd.h>

#include "examples/support/fail.h"

enum { SIDE = 28 };

static tpn_tensor load_file(tpn_context *ctx, const char *folder, const char *part, const char *kind) {
    char path[FILENAME_MAX];
    const char *endings[] = {".gz", ""};
    for (int i = 0; i < 2; i++) {
        snprintf(path, sizeof path, "%s/%s-%s-ubyte%s", folder, part, kind, endings[i]);
        if (access(path, F_OK) != 0) continue;
        tpn_tensor content = tpn_load_idx(ctx, path);
        fail_on_error(ctx);
        return content;
    }
    fail("found no %s, with or without .gz\n"
         "Install Debian's package dataset-fashion-mnist, or give the data's folder with --data.",
         path);
}

dataset load_mnist(tpn_context *ctx, const char *folder, const char *part) {
    tpn_tensor images = load_file(ctx, folder, part, "images-idx3");
    tpn_tensor labels = load_file(ctx, folder, part, "labels-idx1");

    tpn_shape shape = tpn_shape_of(images);
    int64_t count = shape.dim[0];
    if (tpn_dtype_of(images) != TPN_U8 || shape.rank != 3 || shape.dim[1] != SIDE || shape.dim[2] != SIDE)
        fail("%s: the %s images are not 28 by 28 bytes", folder, part);
    if (count == 0) fail("%s: there are no %s images", folder, part);
    if (tpn_dtype_of(labels) != TPN_U8 || tpn_shape_of(labels).rank != 1 || tpn_numel(labels) != count)
        fail("%s: the %s labels are not one byte for each of the %" PRId64 " images", folder, part, count);
    return (dataset){count, images, tpn_cast(labels, TPN_I64)};
}
