/* A recorded step as one CUDA graph. Its commands are issued as usual, to a stream that captures them, but
 * each is told to wait only for those whose memory it shares. The rest run side by side. */
#include "backends/cuda/cuda.cuh"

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

struct footprint {
    int count;
    byte_range range[MAX_INPUTS + 3]; /* and out, a tally or a workspace, and the fault flag */

    void add(const void *first, size_t bytes, bool written) {
        range[count++] = {(uintptr_t)first, (uintptr_t)first + bytes, written};
    }

    void add(const view *v, bool written) {
        if (v->kind != IN_MEMORY || v->layout->count == 0) return;
        int64_t low = 0, high = 0, size = element_size(v->dtype);
        for (int a = 0; a < v->layout->rank; a++)
            (v->layout->stride[a] < 0 ? low : high) += (v->layout->dim[a] - 1) * v->layout->stride[a];
        add(static_cast<char *>(v->data) + low * size, (size_t)((high - low + 1) * size), written);
    }
};

static const footprint EVERYTHING = {1, {{0, UINTPTR_MAX, true}}};

static footprint footprint_of(cuda_device *gpu, const recorded_command *r) {
    if (r->run == tpn_cuda_update || r->run == tpn_cuda_radius) return EVERYTHING;
    const command *c = &r->command;
    footprint f = {};
    f.add(c->out, true);
    for (int i = 0; i < c->inputs; i++)
        f.add(c->in[i], false);
    if (r->run == tpn_cuda_reduce && c->reduce.tally) f.add(c->reduce.tally, true);
    if (r->run == tpn_cuda_matmul && tpn_cublas_takes(&gpu->base, c)) f.add(gpu->blas.workspace, 1, true);
    bool may_fault = r->run == tpn_cuda_gather || r->run == tpn_cuda_scatter;
    if (may_fault || c->guarded) f.add(gpu->faults.raised, 1, may_fault);
    return f;
}

static bool conflict(const footprint &f, const footprint &g) {
    for (const byte_range *a = f.range; a < f.range + f.count; a++)
        for (const byte_range *b = g.range; b < g.range + g.count; b++)
            if ((a->written || b->written) && a->begin < b->end && b->begin < a->end) return true;
    return false;
}

/* ---- Capturing ----
 * Commands are compared within a stretch, which keeps the time linear. A stretch begins with an empty node
 * that waits for all of the one before. */

enum { STRETCH = 512 };

struct stretch {
    int count;
    struct {
        footprint touches;
        std::bitset<STRETCH> follows; /* directly or not */
        cudaGraphNode_t last_node;
    } entry[STRETCH];
};

/* Has the stream's next node wait for the entries that conflict, but for those that it then follows anyway.
 */
static void open_entry(device *d, stretch *s, const footprint &touches) {
    auto &entry = s->entry[s->count];
    entry = {touches, {}, nullptr};
    cudaGraphNode_t awaited[STRETCH];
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
static void close_entry(device *d, stretch *s) {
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

static void capture(device *d, stretch *s, const recorded_command *r) {
    for (s->count = 0; r && !d->fault.status; r = r->next) {
        if (s->count == STRETCH - 1) {
            open_entry(d, s, EVERYTHING);
            close_entry(d, s);
            s->entry[0] = {EVERYTHING, {}, s->entry[STRETCH - 1].last_node};
            s->count = 1;
        }
        open_entry(d, s, footprint_of(gpu_of(d), r));
        r->run(d, &r->command);
        close_entry(d, s);
    }
    open_entry(d, s, EVERYTHING); /* a capture must end with no loose ends */
}

void *tpn_cuda_compile(device *d, const recorded_command *first) {
    cudaStream_t stream = enter(d)->stream;
    for (const recorded_command *r = first; r;
         r = r->next) /* loading cuBLAS allocates, which a capture cannot */
        if (r->run == tpn_cuda_matmul) tpn_cublas_takes(d, &r->command);

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t compiled = nullptr;
    stretch *s = static_cast<stretch *>(malloc(sizeof *s));
    if (check(d,
              s ? cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed) : cudaErrorMemoryAllocation)) {
        capture(d, s, first);
        check(d, cudaStreamEndCapture(stream, &graph));
    }
    if (!d->fault.status && !check(d, cudaGraphInstantiateWithFlags(&compiled, graph, 0))) compiled = nullptr;
    if (graph) cudaGraphDestroy(graph);
    free(s);
    return compiled;
}

void tpn_cuda_run_compiled(device *d, void *compiled) {
    check(d, cudaGraphLaunch(static_cast<cudaGraphExec_t>(compiled), enter(d)->stream));
}

/* CUDA lets replays that are under way finish first. */
void tpn_cuda_discard_compiled(device *d, void *compiled) {
    enter(d);
    check(d, cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(compiled)));
}
