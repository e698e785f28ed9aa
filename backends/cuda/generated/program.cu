/* COMMAND_FUSED on CUDA: generates a kernel for each one of a step, compiles those that differ, and launches
 * them. */
#include "backends/cuda/generated/nvrtc.cuh"
#include "backends/cuda/generated/space.cuh"

extern "C" {
#include "backends/cpu/pool.h"
}

struct generated_kernel {
    CUfunction function;
    char *name, *text;          /* until it is loaded */
    generated_kernel *original; /* the first with this text */
    int module;
    bool is_alone, has_bare_product;
    bare_product bare;
    void *bare_data;
    int64_t blocks;
    size_t shared_bytes;
    const void **pointers;
};

struct cuda_program {
    int count, module_count;
    generated_kernel *kernels;
    CUmodule modules[MOST_MODULES];
};

/* ---- What a plan asks ---- */

static bool may_call_libm(const command *c) {
    return c->compute == TPN_F64 &&
           (c->kind == COMMAND_MAP || (c->kind == COMMAND_REDUCE && c->code != REDUCE_sum));
}

/* Leaves their space in the device. */
bool tpn_cuda_can_generate(device *d, command_list parts) {
    kernel_space *&space = gpu_of(d)->space;
    if (!space) space = static_cast<kernel_space *>(malloc(sizeof *space));
    for (int k = 0; k < parts.count; k++)
        if (may_call_libm(parts.at[k]) && !tpn_nvrtc_has_own_libm(d)) return false;
    return check_allocation(d, space) && tpn_find_space(space, d, parts);
}

/* A bare product needs memory even where its output is local. */
static bool needs_workspace(const fused_part &first, bare_product bare) {
    return !bare.is_in_out || first.locals >> first.command->inputs & 1;
}

int64_t tpn_cuda_fused_workspace(const device *d, const command *c) {
    const fused_part &first = c->fused.parts[0];
    bare_product bare;
    if (!tpn_cublas_takes(const_cast<device *>(d), first.command, &bare) || !needs_workspace(first, bare))
        return 0;
    return first.command->out->layout->count * element_size(bare.dtype);
}

/* ---- Generating ---- */

/* What `write` writes to a stream, as a string from malloc. */
template <typename Write> static char *text_of(device *d, Write write) {
    char *text = nullptr;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!check_allocation(d, out)) return nullptr;
    write(out);
    if (ferror(out) | fclose(out)) check_allocation(d, nullptr);
    return text;
}

static void generate(device *d, const command *c, generated_kernel *k, int number) {
    const fused_part *parts = c->fused.parts;
    command *commands[MOST_PARTS];
    for (int i = 0; i < c->fused.count; i++)
        commands[i] = parts[i].command;
    if (!tpn_cuda_can_generate(d, {commands, c->fused.count})) {
        d->fault = {TPN_ERROR_DEVICE, "a fault in Tapeline: a fused kernel cannot be generated", 0, 0};
        return;
    }
    const kernel_space &space = *gpu_of(d)->space;
    kernel_call call = {};
    k->has_bare_product = space.parts[0].role == BARE_PRODUCT;
    k->bare = space.bare;
    if (k->has_bare_product)
        k->bare_data = (needs_workspace(parts[0], k->bare) ? c->workspace : commands[0]->out)->data;

    char *body = text_of(d, [&](FILE *out) { tpn_write_kernel(out, d, &space, parts, k->bare_data, &call); });
    k->text = text_of(d, [&](FILE *out) {
        fprintf(out, "(const pointers<%d> p) {\n%s}\n", call.pointer_count, body ? body : "");
    });
    free(body);
    k->name = text_of(d, [&](FILE *out) {
        tpn_write_kernel_name(out, &space);
        fprintf(out, "%d", number);
    });
    k->blocks = call.blocks;
    k->is_alone = call.is_alone;
    k->shared_bytes = call.shared_bytes;

    size_t bytes = (size_t)call.pointer_count * sizeof *call.pointers;
    k->pointers = static_cast<const void **>(calloc(1, bytes + sizeof *call.pointers));
    if (check_allocation(d, k->pointers)) memcpy(k->pointers, call.pointers, bytes);
}

static int by_text(const void *a, const void *b) {
    return strcmp((*static_cast<generated_kernel *const *>(a))->text,
                  (*static_cast<generated_kernel *const *>(b))->text);
}

static int compiling_threads([[maybe_unused]] device *d) {
#ifdef TPN_WITH_THREADS
    return gpu_of(d)->compiling_threads ? gpu_of(d)->compiling_threads : tpn_default_threads();
#else
    return 1;
#endif
}

/* The layers of a model are mostly alike. In the order of their texts, the slow kernels of products lie
 * together, so dealing them out gives each module its share. */
static void deal_into_modules(device *d, cuda_program *p) {
    auto sorted = static_cast<generated_kernel **>(malloc((size_t)p->count * sizeof(generated_kernel *)));
    if (!check_allocation(d, sorted)) return;
    for (int i = 0; i < p->count; i++)
        sorted[i] = &p->kernels[i];
    qsort(sorted, (size_t)p->count, sizeof *sorted, by_text);
    int distinct = 0, most = (int)least_i64(compiling_threads(d), MOST_MODULES);
    for (int i = 0; i < p->count; i++) {
        bool is_new = i == 0 || by_text(&sorted[i - 1], &sorted[i]) != 0;
        sorted[i]->original = is_new ? sorted[i] : sorted[i - 1]->original;
        if (is_new) sorted[i]->module = distinct++ % most;
    }
    p->module_count = (int)least_i64(distinct, most);
    free(sorted);
}

/* ---- Compiling ---- */

/* Two blocks at a time hide each other's waits, and let a kernel start beside another. */
static char *source_of(device *d, const cuda_program *p, int module) {
    return text_of(d, [&](FILE *out) {
        fputs("#include \"library.cuh\"\n", out);
        for (const generated_kernel *k = p->kernels; k < p->kernels + p->count; k++)
            if (k->original == k && k->module == module)
                fprintf(out, "extern \"C\" __global__ void __launch_bounds__(BLOCK, %d) %s%s",
                        k->is_alone ? 1 : 2, k->name, k->text);
    });
}

static void compile(device *d, cuda_program *p) {
    char *sources[MOST_MODULES];
    for (int m = 0; m < p->module_count; m++)
        sources[m] = source_of(d, p, m);
    if (!d->fault.status) tpn_nvrtc_build(d, p->module_count, sources, p->modules);
    for (int m = 0; m < p->module_count; m++)
        free(sources[m]);
}

static void find_function(device *d, const cuda_program *p, generated_kernel *k) {
    auto &driver = gpu_of(d)->driver;
    if (check(d, runtime_error(
                     driver.find_function(&k->function, p->modules[k->original->module], k->original->name))))
        check(d, runtime_error(driver.set_attribute(
                     k->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)k->shared_bytes)));
}

/* ---- Programs ---- */

cuda_program *tpn_cuda_build_program(device *d, command_list commands) {
    size_t count = 0;
    for (int i = 0; i < commands.count; i++)
        count += commands.at[i]->kind == COMMAND_FUSED;
    if (count == 0) return nullptr;
    cuda_program *p = static_cast<cuda_program *>(calloc(1, sizeof *p + count * sizeof *p->kernels));
    if (!check_allocation(d, p)) return nullptr;
    p->kernels = reinterpret_cast<generated_kernel *>(p + 1);
    for (int i = 0; i < commands.count && !d->fault.status; i++) {
        command *c = commands.at[i];
        if (c->kind != COMMAND_FUSED) continue;
        c->fused.generated = &p->kernels[p->count];
        generate(d, c, &p->kernels[p->count++], i + 1);
    }
    if (!d->fault.status) deal_into_modules(d, p);
    if (!d->fault.status) compile(d, p);
    for (int i = 0; i < p->count && !d->fault.status; i++)
        find_function(d, p, &p->kernels[i]);
    for (int i = 0; i < p->count; i++) {
        free(p->kernels[i].name);
        free(p->kernels[i].text);
    }
    return p;
}

/* Replays that are under way need their code. */
void tpn_cuda_free_program(device *d, cuda_program *p) {
    if (!p) return;
    if (p->modules[0]) check(d, cudaStreamSynchronize(gpu_of(d)->stream));
    for (CUmodule module : p->modules)
        if (module) check(d, runtime_error(gpu_of(d)->driver.unload_module(module)));
    for (int i = 0; i < p->count; i++)
        free(p->kernels[i].pointers);
    free(p);
}

void tpn_cuda_fused(device *d, const command *c) {
    const cuda_device *gpu = gpu_of(d);
    const generated_kernel *k = c->fused.generated;
    if (k->has_bare_product) tpn_cuda_bare_product(d, c->fused.parts[0].command, k->bare, k->bare_data);
    CUlaunchAttribute early = {};
    early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early.value.programmaticStreamSerializationAllowed = 1;
    CUlaunchConfig config = {
        (unsigned)k->blocks, 1, 1, BLOCK, 1, 1, (unsigned)k->shared_bytes, gpu->stream, &early,
        gpu->starts_early};

    void *arguments[] = {k->pointers};
    check(d, runtime_error(gpu->driver.launch(&config, k->function, arguments, nullptr)));
}
