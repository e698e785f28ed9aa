#include "examples/support/mnist.h"

#include <inttypes.h>
#include <unistd.h>

#include "examples/support/fail.h"

enum { SIDE = 28, SCORED_AT_ONCE = 250 };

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

dataset make_batch(tpn_context *ctx, int64_t count) {
    tpn_tensor images = tpn_zeros(ctx, TPN_U8, TPN_SHAPE(count, SIDE, SIDE));
    return (dataset){count, images, tpn_zeros(ctx, TPN_I64, TPN_SHAPE(count))};
}

void fill_batch(dataset batch, dataset data, tpn_tensor rows) {
    int64_t count = tpn_numel(rows);
    if (count < batch.count) tpn_copy(batch.labels, tpn_scalar(rows.ctx, TPN_I64, TPN_IGNORE_LABEL));
    tpn_copy(tpn_slice(batch.images, 0, 0, count, 1), tpn_take(data.images, 0, rows));
    tpn_copy(tpn_slice(batch.labels, 0, 0, count, 1), tpn_take(data.labels, 0, rows));
}

tpn_tensor to_pixels(tpn_tensor images) {
    return tpn_div_scalar(tpn_cast(tpn_unsqueeze(images, 1), TPN_F32), 255);
}

double accuracy(dataset data, tpn_tensor (*predict)(const void *net, tpn_tensor pixels), const void *net) {
    double right = 0;
    for (int64_t first = 0; first < data.count; first += SCORED_AT_ONCE) {
        tpn_scope scope = tpn_begin_inference(data.images.ctx);
        tpn_tensor images = tpn_slice(data.images, 0, first, first + SCORED_AT_ONCE, 1);
        tpn_tensor labels = tpn_slice(data.labels, 0, first, first + SCORED_AT_ONCE, 1);
        tpn_tensor guesses = tpn_max_indexed(predict(net, to_pixels(images)), 1).indices;
        right += tpn_item(tpn_sum(tpn_eq(guesses, labels), TPN_ALL));
        tpn_end(scope);
    }
    fail_on_error(data.images.ctx);
    return right / (double)data.count;
}
