/* A plan is a captured step as a compiler sees it: a list of instructions, which use buffers. capture.c makes
 * one, each pass improves it, and replay.c runs it.
 *
 * No pass changes a bit of any result. So each can be switched off, and tested against the eager step. */
#ifndef TAPELINE_PLAN_H
#define TAPELINE_PLAN_H

#include "backends/fused.h"
#include "src/compute.h"
#include "tapeline/replay.h"

/* ---- Buffers ---- */

typedef enum {
    STORAGE_TEMPORARY, /* the step made it, and only the step reads it. It shares memory with others */
    STORAGE_LOCAL,     /* a temporary that one fused kernel has to itself, and never holds whole */
    STORAGE_WORKSPACE, /* one kernel's scratch memory */
    STORAGE_CONSTANT,  /* a temporary that is the same in every replay, and has been computed already */
    STORAGE_RESULT,    /* the step made it, and the user has a handle to it */
    STORAGE_EXTERNAL   /* it was there before the step: an input, a weight, a moment */
} storage_class;

/* A run of bytes that no other buffer's values overlap. */
typedef struct buffer {
    struct buffer *next;
    int id; /* from 0 */
    storage_class storage;
    tpn_dtype dtype; /* of the view that it was made for */
    int64_t bytes;
    char *address;           /* that its views' data count from. Until it is placed, a stand-in */
    const char *name, *role; /* for people, such as "hidden.weight" and "gradient"; either may be NULL */
    bool has_own_name;       /* in exported C, it needs no number to tell it from others */

    /* Where it lies among the buffers that it shares memory with. */
    int first, last;      /* the instructions that it lives from and to, as tpn_find_lifetimes last saw */
    int64_t offset, size; /* the size is less than `bytes` if it is local */
} buffer;

static inline bool is_held_by_user(const buffer *b) {
    return b->storage == STORAGE_RESULT || b->storage == STORAGE_EXTERNAL;
}

static inline int64_t offset_in_buffer(const view *v) { return (char *)v->data - v->buffer->address; }

static inline bool is_whole_temporary(const view *v) {
    return v->buffer && v->buffer->storage == STORAGE_TEMPORARY && v->layout->contiguous &&
           v->layout->count * element_size(v->dtype) == v->buffer->bytes;
}

static inline bool is_plus_zero(const view *v) {
    return v->kind == IMMEDIATE && bits_f64(read_element_f64(v->dtype, v->data, 0)) == 0;
}

/* Whether the two have the same elements of one buffer, in the same shape. */
bool tpn_is_same_view(const view *a, const view *b);

/* ---- Instructions ---- */

typedef struct {
    view view; /* which has a buffer */
    access_mode mode;
} use;

/* A command with its effects. Those of its views that are in memory are in its uses. */
typedef struct instruction {
    command command; /* first, so that a command of a plan leads to its instruction */
    int use_count;
    use *uses;
    struct instruction **parts; /* of a fused command: as they were before they were cut */
} instruction;

#define FOR_EACH_USE(u, i) for (use * (u) = (i)->uses; (u) < (i)->uses + (i)->use_count; (u)++)

static inline bool reads(const use *u) { return u->mode == ACCESS_READ || u->mode == ACCESS_MODIFY; }
static inline bool writes(const use *u) { return u->mode != ACCESS_READ; }

/* Whether nothing that the buffer held is left after this use. */
static inline bool overwrites_buffer(const use *u) {
    return u->mode == ACCESS_WRITE &&
           u->view.layout->count * element_size(u->view.dtype) == u->view.buffer->bytes;
}

typedef struct {
    instruction **at;
    int count;
} instruction_list;

/* The parts of the instruction at this place in a list, or else that instruction alone. */
static inline instruction_list parts_of(instruction **at) {
    return (*at)->parts ? (instruction_list){(*at)->parts, (*at)->command.fused.count}
                        : (instruction_list){at, 1};
}

/* ---- Plans ---- */

typedef enum {
    PASS_DEAD,
    PASS_CONSTANTS,
    PASS_ZEROS,
    PASS_RENAME,
    PASS_NARROW,
    PASS_RECOMPUTE,
    PASS_IN_PLACE,
    PASS_FUSE,
    PASS_REUSE,
    PASSES
} pass_name;

/* Tests change these, so that small tensors take the ways of large ones. */
typedef struct {
    unsigned skipped;       /* a bit for each pass_name */
    bool verifies;          /* after each pass */
    int64_t block_bytes;    /* that a block of a fused kernel aims for, in its widest view */
    int64_t recompute_from; /* the bytes of temporaries from which memory is worth some time */
} compile_settings;

/* The owner of memory that a replay overwrites, and what that then holds. */
typedef struct {
    tensor *owner;
    uint8_t holds;
} written_tensor;

typedef struct {
    view view; /* an empty one has no buffer */
    const char *name;
} step_output;

enum { EVERY_TENSOR = -1, RECENT_LAYOUTS = 32 };

/* A plan's handle is that of a tensor whose data is this. So it dies with its scope, before any tensor that
 * it uses. All that it points to lies in that scope too. */
typedef struct {
    finalizer on_free; /* first, so that it leads to the plan */
    tpn_context *ctx;
    compile_settings settings;
    const char *why_unfused; /* or NULL, if the device can fuse */
    bool generates;          /* it does so by generating kernels */

    instruction_list code;
    buffer *buffers; /* newest first */
    int buffer_count;
    const layout *recent_layouts[RECENT_LAYOUTS]; /* which the next views are likely to share */

    int output_count; /* or EVERY_TENSOR */
    step_output *outputs;

    int captured_count;                       /* the commands that the step issued */
    int64_t temporary_bytes, workspace_bytes; /* that all of either kind share */

    /* For replays. */
    void *graph;
    written_tensor *written;
    uint32_t written_count;
    const tensor_list *awaited; /* as in capture_hook */
} plan;

/* Whether it is from tpn_record, which keeps every tensor and has no outputs. */
static inline bool is_recorded(const plan *p) { return p->output_count == EVERY_TENSOR; }

/* ---- Making the parts of a plan. Each function returns NULL once the context has an error. ---- */

/* Zeroed arrays. One lasts as long as the plan, and the other until the pass ends. */
void *tpn_plan_array(plan *p, int64_t count, size_t size);
void *tpn_scratch_array(plan *p, int64_t count, size_t size);

buffer *tpn_new_buffer(plan *p, storage_class storage, tpn_dtype dtype, int64_t bytes);

/* A copy of v, whose layout and number may be on the stack. */
bool tpn_keep_view(plan *p, view *to, const view *v);

/* A copy of c, whose views may be on the stack. */
instruction *tpn_new_instruction(plan *p, const command *c);

/* Points a view at the same bytes of another buffer. */
static inline void move_to_buffer(view *v, buffer *b) {
    v->data = b->address + offset_in_buffer(v);
    v->buffer = b;
}

/* ---- The stages, in order ---- */

/* Calls the step, and makes an instruction of each command. */
void tpn_capture(plan *p, void (*step)(void *user), void *user);

/* Gives a buffer to each view of memory that was there before the step, and names to the buffers. */
void tpn_find_external_buffers(plan *p);

void tpn_drop_dead_code(plan *p);
void tpn_fold_constants(plan *p);
void tpn_drop_covered_zeros(plan *p);
void tpn_rename_overwritten(plan *p);
void tpn_narrow_storage(plan *p);
void tpn_recompute_cheap_values(plan *p);
void tpn_overwrite_dead_inputs(plan *p);
void tpn_fuse(plan *p);
void tpn_share_memory(plan *p);

/* Lists the tensors that a replay overwrites. `since` is ctx->writes before the step. */
void tpn_list_written(plan *p, uint64_t since);

/* Takes memory for the buffers, and points all views at it. */
void tpn_place_buffers(plan *p);

/* Has the backend make its graph of the commands, if it makes any. */
void tpn_build_graph(plan *p);

/* Fails, blaming that pass, if the plan breaks a rule that the passes rely on. */
void tpn_verify(plan *p, const char *pass);

/* ---- What the stages share ---- */

/* Removes the places that a pass has set to NULL. */
void tpn_close_gaps(instruction_list *code);

/* For each buffer, how many uses write to it. The array is scratch. */
int *tpn_count_writes(plan *p);

/* Sets `first` and `last` of the buffers that these instructions use. A pass that needs them calls this
 * first, and may then change them as it likes. */
void tpn_find_lifetimes(instruction_list code);

/* Gives offsets to those of the instructions' buffers that have this storage, and this dtype unless it is
 * ANY_DTYPE. Two overlap only if their lifetimes do not. Returns the bytes that they need together. */
enum { ANY_DTYPE = -1 };
int64_t tpn_pack_buffers(plan *p, instruction_list code, storage_class storage, int dtype);

/* A size, rounded up so that the next buffer starts on a cache line. */
static inline int64_t padded_size(int64_t bytes) { return divide_up(bytes, CACHE_LINE) * CACHE_LINE; }

/* tpn_compile with other settings. A count of EVERY_TENSOR makes it tpn_record. */
compile_settings tpn_default_settings(void);
tpn_plan tpn_compile_with(tpn_context *ctx, void (*step)(void *user), void *user, int count,
                          tpn_tensor *outputs, compile_settings settings);

/* Starts a public call on a plan. NULL if it must do nothing. */
plan *tpn_enter_plan(tpn_plan handle, const char *call);

#endif
