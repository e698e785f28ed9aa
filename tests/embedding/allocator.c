/* A context gets all its host memory from the host's allocator, gives all back, and outlives any refusal. */
#include "tests/harness.h"
#include "tests/platforms/golden.h"

enum { MAX_BLOCKS = 256 };

/* Refuses the requests numbered from `first_refused` up to `end_refused`. */
typedef struct {
    int requests, first_refused, end_refused, live;
    size_t bytes;
    struct {
        void *memory;
        size_t size;
    } blocks[MAX_BLOCKS];
} ledger;

static void *allocate(void *user, size_t size) {
    ledger *l = user;
    int number = l->requests++;
    if (number >= l->first_refused && number < l->end_refused) return NULL;
    void *memory = malloc(size);
    expect(memory != NULL && l->live < MAX_BLOCKS);
    l->blocks[l->live].memory = memory;
    l->blocks[l->live++].size = size;
    l->bytes += size;
    return memset(memory, 0xa5, size);
}

static void release(void *user, void *memory, size_t size) {
    ledger *l = user;
    int at = 0;
    while (at < l->live && l->blocks[at].memory != memory)
        at++;
    expect(at < l->live && l->blocks[at].size == size);
    l->blocks[at] = l->blocks[--l->live];
    l->bytes -= size;
    free(memory);
}

static tpn_context *open_on(ledger *l) {
    return tpn_open(&(tpn_config){
        .device = tpn_device_of(ctx), .reproducible = true, .allocator = {allocate, release, l}});
}

TEST(all_host_memory_is_the_allocators_and_goes_back) {
    ledger l = {0};
    tpn_context *hosted = open_on(&l);
    expect(golden_run(hosted).hash == GOLDEN_HASH);
    expect(on_cuda() ? l.live > 0 : l.bytes >= tpn_peak_memory(hosted));
    tpn_close(hosted);
    expect(l.live == 0);
}

TEST(a_step_that_repeats_asks_for_nothing_more) {
    ledger l = {0};
    tpn_context *hosted = open_on(&l);
    int requests = 0;
    for (int step = 0; step < 20; step++) {
        tpn_scope scope = tpn_begin(hosted);
        tpn_backward(tpn_sum(tpn_exp(tpn_variable(tpn_rand(hosted, TPN_F32, TPN_SHAPE(50000)))), TPN_ALL));
        tpn_end(scope);
        if (step == 1) requests = l.requests;
    }
    expect(tpn_sync(hosted) == TPN_OK && l.requests == requests);
    tpn_close(hosted);
}

/* The first run refuses one request, which a smaller one may make up for. The second refuses all from it
 * on. */
TEST_EACH(the_nth_allocation_may_fail, 2) {
    int failures = 0;
    for (int n = 0, requests = 1; n < requests; n++) {
        note("request %d", n);
        ledger l = {.first_refused = n, .end_refused = _i ? INT32_MAX : n + 1};
        tpn_context *hosted = open_on(&l);
        uint64_t hash = golden_run(hosted).hash;
        tpn_status status = tpn_sync(hosted);
        expect(status == TPN_OK ? hash == GOLDEN_HASH : status == TPN_ERROR_MEMORY);
        expect(status == TPN_OK || strstr(tpn_error_message(hosted), "out of memory"));
        failures += status != TPN_OK;
        requests = l.requests > n ? n + 2 : 0;

        l.end_refused = 0;
        tpn_clear_error(hosted);
        if (status != TPN_OK && tpn_error(hosted) == TPN_OK) expect(golden_run(hosted).hash == GOLDEN_HASH);
        tpn_close(hosted);
        expect(l.live == 0);
    }
    ck_assert_int_ge(failures, 2);
}

/* Whichever request is refused, the pool's among them, the sum is right or the error says why. */
CPU_TEST(the_thread_pool_is_the_allocators_too) {
    int requests_alone = 0;
    for (int n = -2; n <= requests_alone; n++) {
        ledger l = {.first_refused = n, .end_refused = n + 1};
        tpn_context *hosted =
            tpn_open(&(tpn_config){.threads = n == -2 ? 1 : 3, .allocator = {allocate, release, &l}});
        double sum = tpn_item(tpn_sum(tpn_ones(hosted, TPN_F32, TPN_SHAPE(1 << 18)), TPN_ALL));
        expect(tpn_error(hosted) == TPN_OK ? sum == 1 << 18 : tpn_error(hosted) == TPN_ERROR_MEMORY);
        if (n == -2) requests_alone = l.requests;
#ifdef TPN_WITH_THREADS
        if (n == -1) ck_assert_int_eq(l.requests, requests_alone + 1);
#endif
        tpn_close(hosted);
        expect(l.live == 0);
    }
}

CPU_TEST(half_an_allocator_or_one_beside_fixed_memory_is_refused) {
    ledger l = {0};
    tpn_context *half = open_another((tpn_config){.allocator = {allocate, NULL, &l}});
    expect(tpn_error(half) == TPN_ERROR_ARGUMENT && strstr(tpn_error_message(half), "release"));
    tpn_context *both = open_another((tpn_config){
        .memory = scratch(1 << 16, 1), .memory_size = 1 << 16, .allocator = {allocate, release, &l}});
    expect(tpn_error(both) == TPN_ERROR_ARGUMENT && strstr(tpn_error_message(both), "not both"));
    expect(l.requests == 0);
}
