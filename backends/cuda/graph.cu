/* A captured step as one CUDA graph. Its commands are issued as usual, to a stream that captures them, but
 * each is told to wait only for those whose memory it shares. The rest run side by side. Gain: 1.3x on the
 * replayed gpt step. */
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
    byte_range range[MAX_INPUTS + 4]; /* and two outputs, a workspace and the fault flag */

    void add(const void *first, size_t bytes, bool written) {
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

/* An update has more arrays than a footprint holds, so it waits for everything. */
static footprint footprint_of(cuda_device *gpu, const command *c) {
    if (c->kind == COMMAND_UPDATE) return EVERYTHING;
    footprint f = {};
    tpn_for_each_access(c, add_access, &f);
    if (c->kind == COMMAND_MATMUL && tpn_cublas_takes(&gpu->base, c))
        f.add(gpu->blas, 1, true); /* for its workspace */
    if (may_fault(c) || c->guarded) f.add(gpu->faults.raised, 1, may_fault(c));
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

static void capture(device *d, segment *s, command_list commands) {
    s->count = 0;
    for (int i = 0; i < commands.count && !d->fault.status; i++) {
        const command *c = commands.at[i];
        if (s->count == SEGMENT - 1) {
            open_entry(d, s, EVERYTHING);
            close_entry(d, s);
            s->entry[0] = {EVERYTHING, {}, s->entry[SEGMENT - 1].last_node};
            s->count = 1;
        }
        open_entry(d, s, footprint_of(gpu_of(d), c));
        tpn_cuda_backend()->kernels[c->kind](d, c);
        close_entry(d, s);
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

void *tpn_cuda_build_graph(device *d, command_list commands) {
    /* Loading cuBLAS allocates, which a capture cannot. */
    for (int i = 0; i < commands.count; i++)
        if (commands.at[i]->kind == COMMAND_MATMUL) tpn_cublas_takes(d, commands.at[i]);

    cudaGraphExec_t executable = nullptr;
    segment *s = static_cast<segment *>(malloc(sizeof *s));
    cudaGraph_t graph =
        check(d, s ? cudaSuccess : cudaErrorMemoryAllocation) ? captured(d, s, commands) : nullptr;
    if (!d->fault.status && !check(d, cudaGraphInstantiateWithFlags(&executable, graph, 0)))
        executable = nullptr;
    if (graph) cudaGraphDestroy(graph);
    free(s);
    return executable;
}

void tpn_cuda_run_graph(device *d, void *executable) {
    check(d, cudaGraphLaunch(static_cast<cudaGraphExec_t>(executable), gpu_of(d)->stream));
}

/* CUDA lets replays that are under way finish first. */
void tpn_cuda_free_graph(device *d, void *executable) {
    check(d, cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(executable)));
}
