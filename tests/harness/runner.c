/* The main of every suite: gathers the registered tests, a Check case for each file, and runs them on one
 * device. */
#include "tests/harness.h"

#include <stdarg.h>

enum { EXIT_SKIPPED = 77, MAX_TESTS = 1024, MAX_CONTEXTS = 16, TIMEOUT_SECONDS = 600 };

typedef struct {
    const TTest *test;
    int count;
    bool cpu, cuda;
} registration;

typedef union block {
    union block *next;
    max_align_t alignment;
} block;

tpn_context *ctx;

static tpn_device device_under_test;
static registration tests[MAX_TESTS];
static int test_count;
static tpn_context *others[MAX_CONTEXTS];
static int other_count;
static block *blocks;
static char current_note[256];

void register_test_(const TTest *test, int count, bool cpu, bool cuda) {
    if (test_count == MAX_TESTS) abort();
    tests[test_count++] = (registration){test, count, cpu, cuda};
}

bool on_cuda(void) { return device_under_test == TPN_CUDA; }

void reopen(tpn_config config) {
    if (ctx) tpn_close(ctx);
    config.device = device_under_test;
    ctx = tpn_open(&config);
}

tpn_context *open_another(tpn_config config) {
    expect(other_count < MAX_CONTEXTS);
    return others[other_count++] = tpn_open(&config);
}

void *scratch(int64_t count, size_t size) {
    block *fresh = calloc(1, sizeof(block) + (size_t)count * size);
    expect(fresh != NULL);
    fresh->next = blocks;
    blocks = fresh;
    return fresh + 1;
}

void run_in_turn(void *calls, int count, tpn_task *task, void *data) {
    if (calls) ++*(int *)calls;
    for (int i = 0; i < count; i++)
        task(data, i);
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(current_note, sizeof current_note, format, arguments);
    va_end(arguments);
}

void fail_at_(test_site site, const char *format, ...) {
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    _ck_assert_failed(site.file, site.line, "", "%s%s%.160s: %s", current_note, *current_note ? ": " : "",
                      site.text, cause);
    abort();
}

static void release_all(void) {
    if (ctx) tpn_close(ctx);
    ctx = NULL;
    while (other_count > 0)
        tpn_close(others[--other_count]);
    while (blocks) {
        block *next = blocks->next;
        free(blocks);
        blocks = next;
    }
}

static void set_up(void) {
    release_all(); /* without a fork, a test that failed was not torn down */
    *current_note = '\0';
    restart_random(0);
    reopen((tpn_config){0});
    expect_ok();
}

static void tear_down(void) {
    expect_ok();
    release_all();
}

/* The case of a file is named after it: "views" for tests/src/views.c. Check keeps the pointer. */
static TCase *add_case(Suite *suite, const char *path) {
    static char names[MAX_TESTS][32];
    static int count;
    const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
    char *name = names[count++];
    (void)snprintf(name, sizeof names[0], "%.*s", (int)strcspn(file, "."), file);

    TCase *added = tcase_create(name);
    tcase_add_checked_fixture(added, set_up, tear_down);
    tcase_set_timeout(added, TIMEOUT_SECONDS);
    suite_add_tcase(suite, added);
    return added;
}

/* With TPN_SHARD=2/8, a run has the third of every eight tests. So several runs can share a suite. */
static bool is_in_shard(long number) {
    const char *shard = getenv("TPN_SHARD"), *slash = shard ? strchr(shard, '/') : NULL;
    long count = slash ? strtol(slash + 1, NULL, 10) : 0;
    return count < 1 || number % count == strtol(shard, NULL, 10);
}

static int run_tests(const char *title) {
    long number = 0;
    Suite *suite = suite_create(title);
    TCase *current = NULL;
    const char *file = "";
    for (const registration *r = tests; r < tests + test_count; r++) {
        if (!(on_cuda() ? r->cuda : r->cpu)) continue;
        if (strcmp(file, r->test->file) != 0) {
            file = r->test->file;
            current = add_case(suite, file);
        }
        for (int i = 0; i < r->count; i++)
            if (is_in_shard(number++)) tcase_add_loop_test(current, r->test, i, i + 1);
    }

    SRunner *runner = srunner_create(suite);
    if (on_cuda()) srunner_set_fork_status(runner, CK_NOFORK); /* each child would have to start CUDA anew */
    srunner_run_all(runner, CK_ENV);
    int ran = srunner_ntests_run(runner), failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    release_all();
    if (ran == 0) return EXIT_SKIPPED;
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run_on_cuda(void) {
    tpn_context *probe = tpn_open(&(tpn_config){.device = TPN_CUDA});
    device_under_test = TPN_CUDA;
    int result;
    if (tpn_error(probe) == TPN_ERROR_DEVICE) {
        const char *required = getenv("TPN_REQUIRE_GPU");
        result = required && strcmp(required, "1") == 0 ? EXIT_FAILURE : EXIT_SKIPPED;
        printf("%s: %s\n", result == EXIT_SKIPPED ? "Skipped" : "Failed", tpn_error_message(probe));
    } else {
        result = run_tests("cuda");
    }
    tpn_close(probe);
    return result;
}

int main(int argc, char **argv) {
    if (argc == 1 || (argc == 2 && strcmp(argv[1], "cpu") == 0)) return run_tests("cpu");
    if (argc == 2 && strcmp(argv[1], "cuda") == 0) return run_on_cuda();
    (void)fprintf(stderr, "usage: %s [cpu|cuda]\n", argv[0]);
    return EXIT_FAILURE;
}
