/* The table that tapeline-embed wrote holds just what its file does. */
#include "tests/harness.h"

extern const tpn_weights sample_weights;

TEST(the_table_has_the_files_names_shapes_and_bytes) {
    tpn_archive file = tpn_load_safetensors(ctx, SAMPLE_FILE);
    expect(file.tensor_count == DTYPES + 3 && sample_weights.count == file.tensor_count);
    for (int i = 0; i < file.tensor_count; i++) {
        tpn_tensor want = file.tensors[i].tensor,
                   got = tpn_weights_get(ctx, &sample_weights, file.tensors[i].name);
        char want_bytes[512] = {0}, got_bytes[512] = {0};
        tpn_read(want, want_bytes, sizeof want_bytes);
        tpn_read(got, got_bytes, sizeof got_bytes);
        expect_shape(got, tpn_shape_of(want));
        expect(tpn_dtype_of(got) == tpn_dtype_of(want) &&
               memcmp(got_bytes, want_bytes, sizeof got_bytes) == 0);
    }
}
