/* Files of tensors: IDX, NumPy's npy and safetensors, and on the last, parameters and checkpoints. A library
 * built with -Dio=disabled lacks these functions. docs/files.md has the formats and their limits.
 *
 * tpn_load_* and tpn_save_* take a path; tpn_decode_* and tpn_encode_* do the same in memory. All that they
 * return, text and bytes too, lives in the current scope.
 *
 * A file that is cut short anywhere, or is longer than its header says, is refused. An integer type that the
 * library lacks widens: int8, int16 and uint16 to TPN_I32, uint32 to TPN_I64. Saving is atomic: whatever
 * stops it, the path holds the whole old file or the whole new one. On Windows, paths are UTF-8. */
#ifndef TAPELINE_IO_H
#define TAPELINE_IO_H

#include "nn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The bytes of a file; {NULL, 0} on failure. */
typedef struct {
    const void *data;
    size_t size;
} tpn_bytes;

/* ---- One tensor ---- */

/* IDX, the format of MNIST, plain or gzipped. */
TPN_API tpn_tensor tpn_load_idx(tpn_context *ctx, const char *path);
TPN_API tpn_tensor tpn_decode_idx(tpn_context *ctx, const void *data, size_t size);

/* npy, in either byte order and either axis order. NumPy has no bfloat16, so saving that is an error. */
TPN_API tpn_tensor tpn_load_npy(tpn_context *ctx, const char *path);
TPN_API tpn_tensor tpn_decode_npy(tpn_context *ctx, const void *data, size_t size);
TPN_API tpn_status tpn_save_npy(tpn_tensor t, const char *path);
TPN_API tpn_bytes tpn_encode_npy(tpn_tensor t);

/* ---- Named tensors, as safetensors. Names, keys and values are UTF-8. ---- */

typedef struct {
    const char *name;
    tpn_tensor tensor;
} tpn_named_tensor;

typedef struct {
    const char *key, *value;
} tpn_metadata;

/* All that a file holds. A loaded one is sorted by name and by key, and is empty on failure. In its text,
 * U+FFFD stands for the file's U+0000. */
typedef struct {
    int tensor_count;
    const tpn_named_tensor *tensors;
    int metadata_count;
    const tpn_metadata *metadata;
} tpn_archive;

TPN_API tpn_archive tpn_load_safetensors(tpn_context *ctx, const char *path);
TPN_API tpn_archive tpn_decode_safetensors(tpn_context *ctx, const void *data, size_t size);
TPN_API tpn_status tpn_save_safetensors(tpn_context *ctx, const tpn_archive *archive, const char *path);
TPN_API tpn_bytes tpn_encode_safetensors(tpn_context *ctx, const tpn_archive *archive);

/* One tensor of a file, without taking memory for the others. */
TPN_API tpn_tensor tpn_load_tensor(tpn_context *ctx, const char *path, const char *name);
TPN_API tpn_tensor tpn_decode_tensor(tpn_context *ctx, const void *data, size_t size, const char *name);

/* One value of a file's metadata. NULL on failure, and without an error if there is no such key. */
TPN_API const char *tpn_load_metadata(tpn_context *ctx, const char *path, const char *key);
TPN_API const char *tpn_decode_metadata(tpn_context *ctx, const void *data, size_t size, const char *key);

/* ---- Parameters and buffers, as the safetensors of PyTorch's state_dict ---- */

/* Writes each parameter and buffer under its name, in its own dtype. */
TPN_API tpn_status tpn_save_params(const tpn_params *params, const char *path);
TPN_API tpn_bytes tpn_encode_params(const tpn_params *params);

/* Overwrites the parameters from such a file, or from a checkpoint. The names and shapes must be the same on
 * both sides, and the error lists those that are not. Float dtypes convert, but a finite value that would
 * become infinite is refused. A failure changes nothing. */
TPN_API tpn_status tpn_load_params(tpn_params *params, const char *path);
TPN_API tpn_status tpn_decode_params(tpn_params *params, const void *data, size_t size);

/* The same from a file that may hold more: for a group from tpn_params_select, or a model without its
 * head. */
TPN_API tpn_status tpn_load_params_subset(tpn_params *params, const char *path);
TPN_API tpn_status tpn_decode_params_subset(tpn_params *params, const void *data, size_t size);

/* ---- Parameters that a file brings: a pretrained model. docs/pretrained.md shows how to port one. ---- */

/* Zero means default. */
typedef struct {
    const char *prefix; /* only the names that start with it, and without it */
    bool frozen;        /* as by tpn_freeze; then the set takes no more memory than its weights */

    /* Floats keep the file's dtype, unless this asks for another. TPN_F32 is zero, so to ask for it, set
     * `convert` too. A finite value that would become infinite is refused. Buffers are never made 16-bit. */
    tpn_dtype dtype;
    bool convert;

    /* A pattern, as for tpn_params_matching, of names without the prefix. These are not read, and layer
     * functions make them anew, once, as for a new head: "fc.*". */
    const char *skip;

    /* Such a pattern for the floats that do not learn, as a file does not say which they are: "obs_*". */
    const char *buffers;
} tpn_open_params_options;

/* A new set that holds a safetensors file's tensors, sorted by name, or those of all the shards that an index
 * names, if the path ends in ".json". Shards must be in the index's folder. Integer tensors, those called
 * running_mean or running_var, and those that `buffers` matches, are buffers.
 *
 * On this set the functions of layers.h add nothing, but return the file's tensors, in whatever dtype they
 * have. It is an error if one is missing or has another shape. tpn_param still adds.
 *
 * Weights that the file's metadata ties, as safetensors' save_model does, are one parameter, which is found
 * by any of its names, and is saved as tied. The options may be NULL. A failure leaves nothing behind. */
TPN_API tpn_params *tpn_open_params(tpn_context *ctx, const char *path,
                                    const tpn_open_params_options *options);

/* ---- Checkpoints: all that a run needs to go on with the same bits, on any device ----
 *
 *     tpn_checkpoint run = {.params = params, .optimizer_count = 1, .optimizers = &adam};
 *     if (resume) tpn_load_checkpoint(&run, path);
 *     while (run.position < epochs) {
 *         train_one_epoch();
 *         run.position++;
 *         tpn_save_checkpoint(&run, path);
 *     } */

/* Only `params` is required. Names and keys that start with "tapeline." are the library's. */
typedef struct {
    tpn_params *params;
    int optimizer_count;
    tpn_optimizer *const *optimizers;
    int64_t position;  /* the steps or epochs that are done, as you count them */
    tpn_params *extra; /* state that is no part of the model, such as a moving average of its weights */
    int metadata_count;
    const tpn_metadata *metadata; /* only saved; read it with tpn_load_metadata */
} tpn_checkpoint;

/* Saves all of that, with each optimizer's state and rate, and the context's random stream. */
TPN_API tpn_status tpn_save_checkpoint(const tpn_checkpoint *checkpoint, const char *path);
TPN_API tpn_bytes tpn_encode_checkpoint(const tpn_checkpoint *checkpoint);

/* Restores it into parameters and optimizers that were made as the saved ones were, and sets `position`. An
 * optimizer keeps the options that it was made with. A failure changes nothing. */
TPN_API tpn_status tpn_load_checkpoint(tpn_checkpoint *checkpoint, const char *path);
TPN_API tpn_status tpn_decode_checkpoint(tpn_checkpoint *checkpoint, const void *data, size_t size);

#ifdef __cplusplus
}
#endif

#endif
