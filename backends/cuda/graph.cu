/* A captured step as one CUDA graph. Its commands are issued as usual, to a stream that captures them, but
 * each is told to wait only for those whose memory it shares. The rest run side by side. Gain: 1.3x on the
 * replayed gpt step. */
#include "backends/cuda/cuda.cuh"
#include "backends/fused.h"

#include <bitset>
#include <stdlib.h>

/* CUDA 13 added an argument for the edges' kinds. */
#if CUDART_VERSION >= 13000
#define AND_EDGES(nodes) nodes, nullptr
#else
#define AND_EDGES(nodes) nodes
#endif

/* ---- What a command touches ---- */

struct byte_range {
    uintptr_t begin, end;
    bool written;
};

/* One with more ranges than this counts as touching everything. */
enum { MOST_RANGES = 64 };

struct footprint {
    int count;
    byte_range range[MOST_RANGES];

    void add_everything() { count = 1, range[0] = {0, UINTPTR_MAX, true}; }

    void add(const void *first, size_t bytes, bool written) {
        if (count == MOST_RANGES) return add_everything();
        range[count++] = {(uintptr_t)first, (uintptr_t)first + bytes, written};
    }

    void add(const view *v, bool written) {
        byte_span span = tpn_span_of(v);
        add(static_cast<char *>(v->data) + span.low, (size_t)(span.high - span.low), written);
    }
};

static const footprint EVERYTHING = {1, {{0, UINTPTR_MAX, true}}};

static void add_access(void *f, const view *v, access_mode mode) {
    static_cast<footprint *>(f)->add(v, mode != ACCESS_READ);
}

/* Beside its views, a command may use the fault flag, and the state of cuBLAS or cuSOLVER. */
static void add_device_state(footprint *f, cuda_device *gpu, const command *c) {
    if (tpn_cublas_takes(&gpu->base, c, nullptr)) f->add(gpu->blas, 1, true);
    if (c->kind == COMMAND_LINALG && c->workspace) f->add(gpu->solver, 1, true);
    if (may_fault(c) || c->guarded || c->kind == COMMAND_UPDATE) f->add(gpu->faults.raised, 1, may_fault(c));
    for (int k = 0; c->kind == COMMAND_FUSED && k < c->fused.count; k++)
        add_device_state(f, gpu, c->fused.parts[k].command);
}

static footprint footprint_of(cuda_device *gpu, const command *c) {
    footprint f = {};
    tpn_for_each_access(c, add_access, &f);
    add_device_state(&f, gpu, c);
    return f;
}

/* An update can count its step long before the gradients are there. */
static footprint footprint_of_counting(cuda_device *gpu, const command *c) {
    footprint f = {};
    for (int i = 0; i < c->update.count; i++)
        f.add(c->update.arrays[i].counter, sizeof(step_counter), true);
    if (c->inputs) f.add(c->in[0], false);
    add_device_state(&f, gpu, c);
    return f;
}

static bool conflict(const footprint &f, const footprint &g) {
    for (const byte_range *a = f.range; a < f.range + f.count; a++)
        for (const byte_range *b = g.range; b < g.range + g.count; b++)
            if ((a->written || b->written) && a->begin < b->end && b->begin < a->end) return true;
    return false;
}

/* ---- Capturing ----
 * Commands are compared within a segment, which keeps the time linear. A segment begins with an empty node
 * that waits for all of the one before. */

enum { SEGMENT = 512 };

struct segment {
    int count;
    struct {
        footprint touches;
        std::bitset<SEGMENT> follows; /* directly or not */
        cudaGraphNode_t last_node;
    } entry[SEGMENT];
};

/* Has the stream's next node wait for the entries that conflict, but for those that it then follows
 * anyway. */
static void open_entry(device *d, segment *s, const footprint &touches) {
    auto &entry = s->entry[s->count];
    entry = {touches, {}, nullptr};
    cudaGraphNode_t awaited[SEGMENT];
    size_t count = 0;
    for (size_t i = (size_t)s->count; i-- > 0;) {
        if (entry.follows[i] || !conflict(touches, s->entry[i].touches)) continue;
        entry.follows |= s->entry[i].follows;
        entry.follows[i] = true;
        awaited[count++] = s->entry[i].last_node;
    }
    check(d, cudaStreamUpdateCaptureDependencies(gpu_of(d)->stream, AND_EDGES(awaited), count,
                                                 cudaStreamSetCaptureDependencies));
}

/* An entry ends in one node, which is an empty one where the stream has more than that to wait for. */
static void close_entry(device *d, segment *s) {
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    const cudaGraphNode_t *ends;
    size_t count;
    if (!check(d, cudaStreamGetCaptureInfo(gpu_of(d)->stream, &status, nullptr, &graph, AND_EDGES(&ends),
                                           &count)))
        return;
    cudaGraphNode_t *last = &s->entry[s->count++].last_node;
    if (count == 1)
        *last = ends[0];
    else
        check(d, cudaGraphAddEmptyNode(last, graph, ends, count));
}

static void capture_entry(device *d, segment *s, const footprint &touches, kernel *run, const command *c) {
    if (s->count == SEGMENT - 1) {
        open_entry(d, s, EVERYTHING);
        close_entry(d, s);
        s->entry[0] = {EVERYTHING, {}, s->entry[SEGMENT - 1].last_node};
        s->count = 1;
    }
    open_entry(d, s, touches);
    run(d, c);
    close_entry(d, s);
}

static void capture(device *d, segment *s, command_list commands) {
    s->count = 0;
    for (int i = 0; i < commands.count && !d->fault.status; i++) {
        const command *c = commands.at[i];
        bool counts = c->kind == COMMAND_UPDATE && c->code != UPDATE_CLEAR;
        if (counts) capture_entry(d, s, footprint_of_counting(gpu_of(d), c), tpn_cuda_count_step, c);
        capture_entry(d, s, footprint_of(gpu_of(d), c),
                      counts ? tpn_cuda_apply_update : tpn_cuda_backend()->kernels[c->kind], c);
    }
    open_entry(d, s, EVERYTHING); /* a capture must end with no loose ends */
}

/* Captures on a stream made for that: the legacy stream cannot, and the caller may be using any other. */
static cudaGraph_t captured(device *d, segment *s, command_list commands) {
    cudaStream_t usual = gpu_of(d)->stream, capturing;
    cudaGraph_t graph = nullptr;
    if (!check(d, cudaStreamCreateWithFlags(&capturing, cudaStreamNonBlocking))) return nullptr;
    gpu_of(d)->stream = capturing;
    if (check(d, cudaStreamBeginCapture(capturing, cudaStreamCaptureModeRelaxed))) {
        capture(d, s, commands);
        check(d, cudaStreamEndCapture(capturing, &graph));
    }
    gpu_of(d)->stream = usual;
    check(d, cudaStreamDestroy(capturing));
    return graph;
}

static cudaGraphExec_t executable_of(device *d, command_list commands) {
    /* Loading cuBLAS allocates, which a capture cannot. */
    for (int i = 0; i < commands.count; i++)
        tpn_cublas_takes(d, commands.at[i], nullptr);

    cudaGraphExec_t executable = nullptr;
    segment *s = static_cast<segment *>(malloc(sizeof *s));
    cudaGraph_t graph = check_allocation(d, s) ? captured(d, s, commands) : nullptr;
    if (!d->fault.status && !check(d, cudaGraphInstantiateWithFlags(&executable, graph, 0)))
        executable = nullptr;
    if (graph) cudaGraphDestroy(graph);
    free(s);
    return executable;
}

struct step_graph {
    cudaGraphExec_t executable;
    cuda_program *program;
};

void *tpn_cuda_build_graph(device *d, command_list commands) {
    step_graph *g = static_cast<step_graph *>(calloc(1, sizeof *g));
    if (!check_allocation(d, g)) return nullptr;
    g->program = tpn_cuda_build_program(d, commands);
    if (!d->fault.status) g->executable = executable_of(d, commands);
    if (g->executable) return g;
    tpn_cuda_free_graph(d, g);
    return nullptr;
}

void tpn_cuda_run_graph(device *d, void *graph) {
    check(d, cudaGraphLaunch(static_cast<step_graph *>(graph)->executable, gpu_of(d)->stream));
}

void tpn_cuda_free_graph(device *d, void *graph) {
    step_graph *g = static_cast<step_graph *>(graph);
    if (g->executable) check(d, cudaGraphExecDestroy(g->executable));
    tpn_cuda_free_program(d, g->program);
    free(g);
}
