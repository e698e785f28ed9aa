/* What only the CUDA backend has: the ways that it takes on large work or in a graph, where the CPU says what
 * is right, and its manners towards a host program that uses the GPU too. */
#define _POSIX_C_SOURCE 200809L
#include "src/workspace.h"
#include "tests/harness.h"

#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

static tpn_tensor whole_numbers(tpn_context *context, tpn_dtype dtype, tpn_shape shape) {
    return tpn_cast(tpn_randint(context, shape, -3, 4), dtype);
}

static void expect_all_equal(tpn_tensor got, tpn_tensor want) {
    expect(tpn_item(tpn_sum(tpn_cast(tpn_ne(got, tpn_to(ctx, want)), TPN_F32), TPN_ALL)) == 0);
    expect_ok();
}

enum { MAPS = 6 };

static void large_maps(tpn_context *context, tpn_shape shape, tpn_tensor *y) {
    tpn_tensor x = tpn_rand(context, TPN_F32, shape);
    tpn_tensor row = tpn_rand(context, TPN_F32, TPN_SHAPE(shape.dim[2]));
    tpn_tensor column = tpn_rand(context, TPN_F32, TPN_SHAPE(shape.dim[1], 1));
    y[0] = tpn_lerp(x, row, column);
    y[1] = tpn_lerp(x, column, column);
    y[2] = tpn_where(tpn_gt(row, column), x, row);
    y[3] = tpn_contiguous(tpn_transpose(x, 1, 2));
    y[4] = tpn_cast(tpn_slice(x, 2, 1, shape.dim[2], 1), TPN_F16);
    y[5] = tpn_mul(x, x);
}

CUDA_TEST_EACH(large_maps_reach_every_element_once, 4) {
    tpn_shape shapes[] = {TPN_SHAPE(3, 1451, 2099), TPN_SHAPE(1, 4099, 4100), TPN_SHAPE(2, 3, 1100004),
                          TPN_SHAPE(1, 200003, 36)};
    tpn_tensor got[MAPS], want[MAPS];
    large_maps(ctx, shapes[_i], got);
    large_maps(open_another((tpn_config){0}), shapes[_i], want);
    for (int i = 0; i < MAPS; i++) {
        note("map %d", i);
        expect_all_equal(got[i], want[i]);
    }
}

typedef enum { BY_COLUMN, BY_ROW, BY_BATCH, IN_PLACE, ADDENDS } addend_kind;

/* Sums of whole numbers are exact in any order. The first row meets an infinity, which is repaired where its
 * factor is 0. */
static tpn_tensor product_with_addend(tpn_context *context, tpn_dtype dtype, const int64_t *size,
                                      addend_kind kind) {
    int64_t batch = size[0], m = size[1], k = size[2], n = size[3];
    tpn_tensor a = whole_numbers(context, dtype, TPN_SHAPE(batch, m, k));
    tpn_tensor b = tpn_transpose(whole_numbers(context, dtype, TPN_SHAPE(batch, n, k)), 1, 2);
    tpn_tensor corner = tpn_select(tpn_select(a, 2, k - 1), 1, 0);
    tpn_copy(corner, tpn_add_scalar(corner, INF));
    tpn_shape shapes[] = {TPN_SHAPE(n), TPN_SHAPE(m, 1), TPN_SHAPE(batch, 1, 1)};
    tpn_tensor out = whole_numbers(context, dtype, TPN_SHAPE(batch, m, n));
    tpn_tensor addend = kind == IN_PLACE ? out : whole_numbers(context, dtype, shapes[kind]);
    expect_ok_(HERE_("context"), context);
    command c = {.kind = COMMAND_MATMUL,
                 .compute = dtype,
                 .inputs = 3,
                 .out = &look_up(out)->view,
                 .in = {&look_up(a)->view, &look_up(b)->view, &look_up(addend)->view},
                 .matmul = {.strong_zero = true}};
    tpn_issue_with_workspace(context, NULL, &c, NO_INPUTS);
    return out;
}

/* The second has windows that lie too far apart for 32 bits. */
CUDA_TEST_EACH(convolutions_near_and_far_agree_with_the_cpu, 2) {
    tpn_tensor y[2];
    tpn_context *contexts[] = {ctx, open_another((tpn_config){0})};
    int64_t far = _i ? 1 << 28 : 1;
    for (int i = 0; i < 2; i++) {
        tpn_tensor x = whole_numbers(contexts[i], TPN_F32, TPN_SHAPE(21, 5, 23, 19));
        tpn_tensor weight = whole_numbers(contexts[i], TPN_F32, TPN_SHAPE(128, 5, 3, 3));
        y[i] = tpn_conv2d(x, weight, TPN_NONE, &(tpn_window_options){.stride = far, .padding = far});
    }
    expect_all_equal(y[0], y[1]);
}

CUDA_TEST_EACH(products_take_any_addend, 2 * ADDENDS) {
    static const int64_t sizes[][4] = {{2, 5, 7, 3},       {2, 19, 701, 23},   {3, 190, 33, 170},
                                       {3, 190, 260, 170}, {9, 250, 132, 200}, {2, 9, 2500, 11},
                                       {3, 2, 300, 45},    {1, 1, 1001, 70}};
    tpn_context *cpu = open_another((tpn_config){0});
    tpn_dtype dtype = _i % 2 ? TPN_F64 : TPN_F32;
    for (int s = 0; s < COUNT(sizes); s++) {
        note("size %d", s);
        expect_all_equal(product_with_addend(ctx, dtype, sizes[s], (addend_kind)(_i / 2)),
                         product_with_addend(cpu, dtype, sizes[s], (addend_kind)(_i / 2)));
    }
}

enum { ROWS = 12, WIDTH = 2500, MOVES = 600 };

static tpn_tensor reversed(tpn_tensor x) { return tpn_slice(x, 0, -1, TPN_END, -1); }

/* Overwrites rows, forwards and backwards, with what others hold: every kind of hazard, many times over. */
static void tangle(void *state) {
    tpn_tensor board = *(tpn_tensor *)state;
    for (int64_t i = 0; i < MOVES; i++) {
        tpn_tensor a = tpn_select(board, 0, i * i % ROWS), b = tpn_select(board, 0, (i * 5 + 1) % ROWS);
        tpn_tensor to = tpn_select(board, 0, (i * 7 + i / 9) % ROWS);
        tpn_tensor mixed = tpn_add(a, i % 10 ? reversed(b) : tpn_matmul(a, b));
        tpn_copy(i % 3 ? to : reversed(to), tpn_sin(tpn_mul_scalar(mixed, 3)));
    }
}

CUDA_TEST(a_long_replay_keeps_every_order_that_matters) {
    tpn_tensor replayed = tpn_rand(ctx, TPN_F32, TPN_SHAPE(ROWS, WIDTH)), eager = tpn_clone(replayed);
    tpn_plan plan = tpn_record(ctx, tangle, &replayed); /* the first use of cuBLAS */
    for (int i = 0; i < 3; i++) {
        tpn_replay(plan);
        tangle(&eager);
    }
    expect_same_bits(replayed, eager);
}

/* ---- Choosing a card ---- */

static void expect_no_open(tpn_config config, tpn_status status, const char *words) {
    tpn_context *failed = open_another(config);
    const char *message = tpn_error_message(failed);
    expect_that(tpn_error(failed) == status && strstr(message, words), "status %d \"%s\"",
                (int)tpn_error(failed), message);
}

CPU_TEST(each_device_refuses_the_fields_of_the_other) {
    int stream = 0;
    tpn_job_system jobs = {run_in_turn, NULL};
    expect_no_open((tpn_config){.device_index = 1}, TPN_ERROR_ARGUMENT, "device_index");
    expect_no_open((tpn_config){.cuda_stream = &stream}, TPN_ERROR_ARGUMENT, "cuda_stream");
    expect_no_open((tpn_config){.device = TPN_CUDA, .device_index = -1}, TPN_ERROR_ARGUMENT, "device_index");
    expect_no_open((tpn_config){.device = TPN_CUDA, .jobs = jobs, .threads = 2}, TPN_ERROR_ARGUMENT,
                   "job system");
    expect_no_open((tpn_config){.jobs = jobs}, TPN_ERROR_ARGUMENT, "threads of at least 1");
    reopen((tpn_config){.jobs = jobs, .threads = 2, .memory = scratch(1 << 16, 1), .memory_size = 1 << 16});
    expect_values(tpn_neg(F32(1, 2)), -1, -2);
}

CPU_TEST(devices_are_counted) {
    expect(tpn_device_count(TPN_CPU) == 1 && tpn_device_count((tpn_device)7) == 0);
    expect_no_open((tpn_config){.device = TPN_CUDA, .device_index = tpn_device_count(TPN_CUDA)},
                   TPN_ERROR_DEVICE, "CUDA");
}

CUDA_TEST(each_card_opens_and_wraps_only_its_own_memory) {
    int cards = tpn_device_count(TPN_CUDA);
    expect(cards >= 1);
    expect_no_open((tpn_config){.device = TPN_CUDA, .device_index = cards}, TPN_ERROR_DEVICE, "device_index");
    void *on_first = tpn_data(F32(1, 2));
    expect_ok();
    for (int card = 0; card < cards && card < 8; card++) {
        note("card %d", card);
        tpn_context *other = open_another((tpn_config){.device = TPN_CUDA, .device_index = card});
        expect_values(tpn_neg(tpn_to(other, F32(3, 4))), -3, -4);
        tpn_tensor wrapped = tpn_wrap(other, TPN_F32, TPN_SHAPE(2), on_first);
        if (card == 0)
            expect_values(wrapped, 1, 2);
        else
            expect_error_in(other, TPN_ERROR_ARGUMENT, "wrap", "another card");
    }
}

/* ---- A host program ----
 * It calls the driver, so the tests need no CUDA headers. Every handle is a pointer, and 0 is success. */

#define LEGACY_STREAM ((void *)1)
#define PER_THREAD_STREAM ((void *)2)
enum { NON_BLOCKING = 1, ATTACH_GLOBAL = 1 };

static struct {
    int (*retain_primary)(void **context, int card);
    int (*create_context)(void **context, unsigned flags, int card);
    int (*destroy_context)(void *context);
    int (*get_current)(void **context);
    int (*set_current)(void *context);
    int (*create_stream)(void **stream, unsigned flags);
    int (*destroy_stream)(void *stream);
    int (*synchronize)(void *stream);
    int (*call_host)(void *stream, void (*function)(void *), void *user);
    int (*allocate)(float **memory, size_t bytes);
    int (*allocate_managed)(float **memory, size_t bytes, unsigned flags);
    int (*allocate_pinned)(float **memory, size_t bytes);
    int (*release)(float *memory);
    int (*release_pinned)(float *memory);
    int (*fill)(float *memory, uint32_t bits, size_t count, void *stream);
    int (*download)(float *to, const float *from, size_t bytes, void *stream);
} host;

#define expect_success(call) expect((call) == 0)

static void find(void *function, const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY), *address = driver ? dlsym(driver, name) : NULL;
    expect_that(address, "the driver lacks %s", name);
    memcpy(function, &address, sizeof address);
}

/* Makes card 0 current, as cudaSetDevice would, and returns its context. */
static void *start_host(void) {
    find(&host.retain_primary, "cuDevicePrimaryCtxRetain");
    find(&host.create_context, "cuCtxCreate_v2");
    find(&host.destroy_context, "cuCtxDestroy_v2");
    find(&host.get_current, "cuCtxGetCurrent");
    find(&host.set_current, "cuCtxSetCurrent");
    find(&host.create_stream, "cuStreamCreate");
    find(&host.destroy_stream, "cuStreamDestroy_v2");
    find(&host.synchronize, "cuStreamSynchronize");
    find(&host.call_host, "cuLaunchHostFunc");
    find(&host.allocate, "cuMemAlloc_v2");
    find(&host.allocate_managed, "cuMemAllocManaged");
    find(&host.allocate_pinned, "cuMemAllocHost_v2");
    find(&host.release, "cuMemFree_v2");
    find(&host.release_pinned, "cuMemFreeHost");
    find(&host.fill, "cuMemsetD32Async");
    find(&host.download, "cuMemcpyDtoHAsync_v2");
    void *primary = NULL;
    expect_success(host.retain_primary(&primary, 0));
    expect_success(host.set_current(primary));
    return primary;
}

static void linger(void *unused) {
    (void)unused;
    nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
}

/* Queues a write of WIDTH floats that comes so late that work which does not wait for it overtakes it. */
static void fill_late(float *memory, float value, void *stream) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    expect_success(host.call_host(stream, linger, NULL));
    expect_success(host.fill(memory, bits, WIDTH, stream));
}

/* x = x (x . x), which turns WIDTH elements of v into WIDTH v^3. The product is one for cuBLAS. */
static void cube(void *state) {
    tpn_tensor x = *(tpn_tensor *)state;
    tpn_copy(x, tpn_mul(x, tpn_matmul(x, x)));
}

/* The host writes, the context computes and the host reads, with no wait between them. Without a stream, the
 * host's is the default one. */
CUDA_TEST_EACH(work_keeps_its_place_in_the_hosts_stream, 4) {
    start_host();
    void *made = NULL;
    float *memory = NULL, *result = NULL;
    expect_success(host.create_stream(&made, NON_BLOCKING));
    expect_success(host.allocate(&memory, WIDTH * sizeof(float)));
    expect_success(host.allocate_pinned(&result, WIDTH * sizeof(float)));
    void *streams[] = {made, LEGACY_STREAM, PER_THREAD_STREAM, NULL}, *stream = streams[_i];
    reopen((tpn_config){.cuda_stream = stream});
    tpn_tensor x = tpn_wrap(ctx, TPN_F32, TPN_SHAPE(WIDTH), memory);
    tpn_plan plan = tpn_record(ctx, cube, &x);
    expect_ok();

    for (int v = 1; v <= 4; v++) { /* the first two may wait for CUDA to load kernels */
        note("round %d", v);
        fill_late(memory, (float)v, stream);
        if (v % 2)
            cube(&x);
        else
            tpn_replay(plan);
        expect_success(host.download(result, memory, WIDTH * sizeof(float), stream));
        expect_success(host.synchronize(stream));
        expect_ok();
        for (int i = 0; i < WIDTH; i++)
            expect_that(result[i] == (float)(WIDTH * v * v * v), "element %d is %g", i, (double)result[i]);
    }

    reopen((tpn_config){0}); /* the stream outlives the context */
    fill_late(memory, 7, stream);
    expect_success(host.synchronize(stream));
    expect_values(tpn_wrap(ctx, TPN_F32, TPN_SHAPE(2), memory), 7, 7);
    expect_success(host.destroy_stream(made));
    expect_success(host.release(memory));
    expect_success(host.release_pinned(result));
    expect_success(host.set_current(NULL));
}

typedef struct {
    tpn_tensor x;
    double sum;
    void *current; /* the driver's context on that thread, afterwards */
} handover;

static void *sum_on_this_thread(void *state) {
    handover *h = state;
    h->sum = tpn_item(tpn_sum(h->x, TPN_ALL));
    host.get_current(&h->current);
    return NULL;
}

CUDA_TEST(a_context_on_the_per_thread_stream_may_change_threads) {
    void *primary = start_host();
    reopen((tpn_config){.cuda_stream = PER_THREAD_STREAM});
    handover h = {tpn_zeros(ctx, TPN_F32, TPN_SHAPE(WIDTH)), 0, primary};
    for (int v = 1; v <= 2; v++) {
        note("round %d", v);
        expect_ok();
        fill_late(tpn_data(h.x), (float)v, PER_THREAD_STREAM);
        tpn_copy(h.x, tpn_neg(h.x));
        pthread_t thread;
        expect_success(pthread_create(&thread, NULL, sum_on_this_thread, &h));
        expect_success(pthread_join(thread, NULL));
        expect_ok();
        expect_that(h.sum == -v * WIDTH, "the sum is %g", h.sum);
        expect(h.current == NULL);
    }
    expect_success(host.set_current(NULL));
}

static void expect_current(const void *want, const char *after) {
    void *current = NULL;
    expect_success(host.get_current(&current));
    expect_that(current == want, "after %s, the thread has %p and not %p", after, current, want);
}

/* The current card is the driver's current context. The host has none, the card's usual one, or one of its
 * own, which stands for another card. */
CUDA_TEST_EACH(the_current_card_stays_as_it_was, 3) {
    void *primary = start_host(), *hosts = _i == 1 ? primary : NULL;
    if (_i != 1) expect_success(host.set_current(NULL));
    if (_i == 2) expect_success(host.create_context(&hosts, 0, 0));
    expect_current(hosts, "nothing");

    expect(tpn_device_count(TPN_CUDA) >= 1);
    reopen((tpn_config){0});
    expect_current(hosts, "open");
    expect_no_open((tpn_config){.device = TPN_CUDA, .device_index = 1 << 20}, TPN_ERROR_DEVICE,
                   "device_index");
    expect_current(hosts, "a failed open");
    tpn_tensor x =
        tpn_wrap(ctx, TPN_F32, TPN_SHAPE(WIDTH), tpn_data(tpn_ones(ctx, TPN_F32, TPN_SHAPE(WIDTH))));
    expect_current(hosts, "wrap");
    cube(&x);
    expect_current(hosts, "cuBLAS");
    expect_values(tpn_slice(x, 0, 0, 2, 1), WIDTH, WIDTH);
    expect_current(hosts, "a read");
    tpn_copy(x, F32(2));
    expect_current(hosts, "a write");
    tpn_plan plan = tpn_record(ctx, cube, &x);
    expect_current(hosts, "record");
    tpn_replay(plan);
    expect_current(hosts, "replay");
    expect_values(tpn_slice(x, 0, 0, 2, 1), 8 * WIDTH, 8 * WIDTH);
    tpn_clear_error(ctx);
    expect_ok();
    expect_current(hosts, "sync");
    reopen((tpn_config){0});
    expect_current(hosts, "close");

    expect_success(_i == 2 ? host.destroy_context(hosts) : host.set_current(NULL));
}

CUDA_TEST(a_stream_from_elsewhere_is_refused) {
    start_host();
    void *elsewhere = NULL, *stream = NULL;
    expect_success(host.set_current(NULL));
    expect_success(host.create_context(&elsewhere, 0, 0));
    expect_success(host.create_stream(&stream, NON_BLOCKING));
    expect_no_open((tpn_config){.device = TPN_CUDA, .cuda_stream = stream}, TPN_ERROR_ARGUMENT,
                   "another card");
    expect_current(elsewhere, "a failed open");
    expect_success(host.destroy_stream(stream));
    expect_success(host.destroy_context(elsewhere));
}

CUDA_TEST(host_memory_is_not_wrapped) {
    float on_stack[2] = {1, 2}, *on_heap = scratch(2, sizeof(float));
    tpn_shape shape = TPN_SHAPE(2);
    expect_refused(tpn_wrap(ctx, TPN_F32, shape, on_stack), TPN_ERROR_ARGUMENT, "wrap", "host memory");
    expect_refused(tpn_wrap_const(ctx, TPN_F32, shape, on_heap), TPN_ERROR_ARGUMENT, "wrap_const",
                   "host memory");
    expect_refused(tpn_wrap_strided(ctx, TPN_F32, shape, TPN_STRIDES(4), on_heap), TPN_ERROR_ARGUMENT,
                   "host memory");
    expect_refused(tpn_wrap_strided_const(ctx, TPN_F32, shape, TPN_STRIDES(0), on_stack), TPN_ERROR_ARGUMENT,
                   "host memory");
    expect_shape(tpn_wrap(ctx, TPN_F32, TPN_SHAPE(0), on_stack), TPN_SHAPE(0)); /* nothing reads it */
    expect_values(tpn_neg(F32(1, 2)), -1, -2);
}

CUDA_TEST_EACH(pinned_and_managed_memory_is_wrapped, 2) {
    start_host();
    float *memory = NULL;
    size_t bytes = 3 * sizeof(float);
    expect_success(_i ? host.allocate_managed(&memory, bytes, ATTACH_GLOBAL)
                      : host.allocate_pinned(&memory, bytes));
    memcpy(memory, (float[]){1, 2, 3}, bytes);
    expect_values(tpn_neg(tpn_wrap(ctx, TPN_F32, TPN_SHAPE(2), memory + 1)), -2, -3);
    expect_success(_i ? host.release(memory) : host.release_pinned(memory));
    expect_success(host.set_current(NULL));
}
