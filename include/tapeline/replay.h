/* Capture a step once, and replay it. The step is compiled on the way: what no result needs is dropped,
 * neighbouring kernels are fused, and temporaries share memory. On CUDA its kernels are generated, which can
 * take seconds, and a replay is one graph. A replay gives the bits that calling the step would.
 * docs/compiling.md shows a step, its plan and its exported C. */
#ifndef TAPELINE_REPLAY_H
#define TAPELINE_REPLAY_H

#include "tensor.h"

#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    tpn_context *ctx;
    uint32_t slot, generation;
} tpn_plan;

/* Captures a step: calls step(user) once, and keeps all that it asks of the device, while computing none of
 * it. The plan and the step's tensors belong to the current scope. A tensor that the step leaves behind, such
 * as its loss, holds the values of the latest replay. Using its values before the first is a
 * TPN_ERROR_RECORDING, though you may take views of it, and its tpn_data.
 *
 * What the step decides on the host is frozen: shapes, a slice's start, which parameters are frozen. What
 * lives on the device is not. So change inputs by tpn_write or tpn_copy and the rate by tpn_set_rate between
 * replays, and carry state by tpn_copy; optimizers and the random stream advance by themselves.
 *
 * The step cannot move values to or from the host, wait, add parameters, or capture or replay another step:
 * each is a TPN_ERROR_RECORDING. That, or a lack of memory, fails the capture even if the step clears the
 * error. */
TPN_API TPN_MUST_USE tpn_plan tpn_record(tpn_context *ctx, void (*step)(void *user), void *user);

/* tpn_record for a step of which only some results are wanted, which saves time and much memory. The step
 * stores those in outputs[], which is cleared before it is called. They are detached from the tape, and the
 * step's other tensors are stale once this returns. What the step does to older tensors, such as weights and
 * their gradients, stays. An output that the step did not set, or that is stale, is a TPN_ERROR_HANDLE. After
 * any failure the outputs are failed handles. */
TPN_API TPN_MUST_USE tpn_plan tpn_compile(tpn_context *ctx, void (*step)(void *user), void *user, int count,
                                          tpn_tensor *outputs);

/* Runs the step again. Like any op, it does not wait for the device. */
TPN_API tpn_status tpn_replay(tpn_plan plan);

/* Writes the kernels that a replay runs, what each fuses, and the memory that they use. */
TPN_API tpn_status tpn_print_plan(tpn_plan plan, FILE *out);

typedef struct {
    const char *name; /* a C identifier of up to 64 characters, which begins with a letter */
    int input_count;
    const tpn_tensor *inputs; /* what the caller passes to each step */
} tpn_export_options;

/* Writes a plan from tpn_compile as C11 that needs no Tapeline and allocates nothing. It gives the bits of a
 * `reproducible` context, and in float64 needs the same C library for that. The source includes "NAME.h",
 * which declares
 *
 *     NAME_state                    all that a step changes, such as weights and moments, and its scratch
 *     void NAME_init(NAME_state *)  sets it to what the context holds now
 *     int NAME_step(NAME_state *, const T *input.., T *output..)
 *
 * The arrays are row-major, and an output must overlap no input and no other output. T is uint16_t for a
 * 16-bit float, and uint8_t for a bool. A step returns 0, or 1 for a bad index, at which it stops. Any other
 * tensor that the step only reads becomes a constant.
 *
 * These are refused, and nothing is then written: an input that the step does not read, a radius search, and
 * tensors of two dtypes in one array, unless all of them are inputs. */
TPN_API tpn_status tpn_export_c(tpn_plan plan, const tpn_export_options *options, FILE *header, FILE *source);

#ifdef __cplusplus
}
#endif

#endif
