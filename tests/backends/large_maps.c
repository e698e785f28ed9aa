/* The CPU prefetches for large maps, and writes the largest past the caches. Neither may change an
 * element. */
#include "backends/cpu/non_temporal.h"
#include "tests/harness.h"

/* Rows that go several to a tile, that go in row blocks, and that are whole cache lines. */
static const int64_t widths[] = {37, 3001, 4096};

CPU_TEST_EACH(every_element_is_written, 2 * COUNT(widths)) {
    reopen((tpn_config){.threads = _i % 2 ? 3 : 1});
    int64_t width = widths[_i / 2], height = NON_TEMPORAL_FROM_BYTES / (int64_t)sizeof(float) / width + 2,
            count = height * width;
    tpn_tensor x = tpn_reshape(tpn_arange(ctx, TPN_F32, count), TPN_SHAPE(height, width));
    const float *sums = tpn_data(tpn_add(x, tpn_arange(ctx, TPN_F32, width)));

    /* A copy that begins and ends inside cache lines, whose other elements must stay. */
    tpn_tensor framed = tpn_full(ctx, TPN_F32, TPN_SHAPE(count + 2), -1);
    tpn_copy(tpn_slice(framed, 0, 1, -1, 1), tpn_reshape(x, TPN_SHAPE(count)));
    const float *copy = tpn_data(framed);
    expect_ok();

    expect(copy[0] == -1 && copy[count + 1] == -1);
    for (int64_t i = 0; i < count; i++)
        expect_that(sums[i] == (float)(i + i % width) && copy[i + 1] == (float)i, "at %lld", (long long)i);
}
