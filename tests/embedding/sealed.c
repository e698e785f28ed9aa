/* In fixed memory, no op allocates or makes a system call, and each runs out of memory with an error. The
 * work runs in a child process that the kernel kills at any system call but exit, and that exits at any
 * malloc. */
#define _GNU_SOURCE

#include "tests/op_table.h"
#include "tests/platforms/golden.h"

enum { MEMORY = 16 << 20 };

/* The op, its gradients, and their gradients. */
static tpn_status exercise(const op_case *op, const tpn_tensor *given, tpn_config config, size_t *peak) {
    tpn_context *fixed = tpn_open(&config);
    tpn_tensor x[MAX_OPERANDS];
    for (int i = 0; i < op->inputs; i++)
        x[i] = tpn_variable(tpn_to(fixed, given[i]));
    tpn_tensor y = apply_op(op, x), loss = tpn_sum(tpn_mul(y, y), TPN_ALL);
    tpn_backward(loss);
    for (int i = 0; i < op->inputs; i++)
        tpn_derivative(tpn_derivative(loss, x[i]), x[i]);
    tpn_status status = tpn_error(fixed);
    *peak = tpn_peak_memory(fixed);
    tpn_close(fixed);
    return status;
}

/* Each buffer ends where its allocation does, so that a sanitizer sees an overrun. */
CPU_TEST(every_op_fits_its_peak_and_fails_cleanly_below_it) {
    char *end = (char *)scratch(MEMORY, 1) + MEMORY;
    for (int i = 0; i < op_count; i++) {
        tpn_tensor x[MAX_OPERANDS];
        draw_inputs(&op_table[i], TPN_F32, FREE, x);
        size_t peak, unused;
        note("%s", op_table[i].name);
        expect(exercise(&op_table[i], x, (tpn_config){0}, &peak) == TPN_OK && peak <= MEMORY);
        for (size_t size = peak; size > 200; size -= 48 + size / 100) {
            tpn_config config = {.memory = end - size, .memory_size = size};
            tpn_status status = exercise(&op_table[i], x, config, &unused);
            expect_that(status == TPN_OK || (size < peak && status == TPN_ERROR_MEMORY),
                        "status %d in %zu bytes", (int)status, size);
        }
    }
}

/* A sanitizer has its own malloc, and makes system calls of its own. */
#if defined(__GLIBC__) && !defined(TPN_SANITIZED)
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

typedef enum { CLEAN, WORK_FAILED, ALLOCATED, NO_SEAL, CALLED_THE_SYSTEM, CRASHED } verdict;

static volatile bool is_sealed;

/* These stand in for glibc's in the whole program, and so inside snprintf and qsort too. */
void *glibc_malloc(size_t size) __asm__("__libc_malloc");
void *glibc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *glibc_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void *watched_malloc(size_t size) __asm__("malloc");
void *watched_calloc(size_t count, size_t size) __asm__("calloc");
void *watched_realloc(void *memory, size_t size) __asm__("realloc");

void *watched_malloc(size_t size) {
    if (is_sealed) _exit(ALLOCATED);
    return glibc_malloc(size);
}

void *watched_calloc(size_t count, size_t size) {
    if (is_sealed) _exit(ALLOCATED);
    return glibc_calloc(count, size);
}

void *watched_realloc(void *memory, size_t size) {
    if (is_sealed) _exit(ALLOCATED);
    return glibc_realloc(memory, size);
}

static void seal(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {COUNT(rules), rules};
    if (prctl(PR_SET_DUMPABLE, 0) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        _exit(NO_SEAL);
    is_sealed = true;
}

typedef bool sealed_work(tpn_config config, const op_case *op, const tpn_tensor *x);

static verdict run_sealed(sealed_work *work, const op_case *op, const tpn_tensor *x) {
    static char memory[MEMORY];
    pid_t child = fork();
    if (child == 0) {
        seal();
        _exit(work((tpn_config){.memory = memory, .memory_size = MEMORY}, op, x) ? CLEAN : WORK_FAILED);
    }
    int status = 0;
    expect(child > 0 && waitpid(child, &status, 0) == child);
    return WIFEXITED(status)            ? (verdict)WEXITSTATUS(status)
           : WTERMSIG(status) == SIGSYS ? CALLED_THE_SYSTEM
                                        : CRASHED;
}

static bool allocates(tpn_config config, const op_case *op, const tpn_tensor *x) {
    (void)config, (void)op, (void)x;
    return tpn_error(tpn_open(NULL)) == TPN_OK;
}

static bool calls_the_system(tpn_config config, const op_case *op, const tpn_tensor *x) {
    (void)config, (void)op, (void)x;
    return getppid() > 0;
}

CPU_TEST(the_seal_catches_what_it_should) {
    ck_assert_int_eq(run_sealed(allocates, NULL, NULL), ALLOCATED);
    ck_assert_int_eq(run_sealed(calls_the_system, NULL, NULL), CALLED_THE_SYSTEM);
}

static bool runs_op(tpn_config config, const op_case *op, const tpn_tensor *x) {
    size_t peak;
    return exercise(op, x, config, &peak) == TPN_OK;
}

CPU_TEST_EACH(no_op_allocates_or_calls_the_system, FLOAT_DTYPES) {
    for (int i = 0; i < op_count; i++) {
        tpn_tensor x[MAX_OPERANDS];
        draw_inputs(&op_table[i], (tpn_dtype)_i, 37, x);
        note("%s", op_table[i].name);
        verdict v = run_sealed(runs_op, &op_table[i], x);
        expect_that(v == CLEAN, "verdict %d", (int)v);
    }
}

static void descend(void *params) {
    tpn_zero_grad(params);
    tpn_tensor weight = tpn_params_at(params, 0);
    tpn_backward(tpn_sum(tpn_matmul(weight, weight), TPN_ALL));
    tpn_clip_grad_norm(params, 1, 2);
}

/* Training, large products, searches, replays, text and errors. */
static bool does_the_rest(tpn_config config, const op_case *op, const tpn_tensor *x) {
    (void)op, (void)x;
    tpn_context *fixed = tpn_open(&config);
    golden_run(fixed);
    tpn_params *params = tpn_params_new(fixed);
    tpn_tensor weight = tpn_linear_layer(params, "wide", 400, 400, NULL).weight;
    tpn_replay(tpn_record(fixed, descend, params));
    tpn_step_if_finite(tpn_sgd(params, 0.1, NULL));
    tpn_tensor points = tpn_take(tpn_rand(fixed, TPN_F32, TPN_SHAPE(5000, 3)), 0, tpn_randperm(fixed, 5000));
    tpn_radius(points, points, 0.05, 8, NULL);
    tpn_sample(weight, 1, NULL);
    char text[2000];
    tpn_format(weight, text, sizeof text);
    tpn_format(tpn_scalar(fixed, TPN_F64, 1.2345678912345e-300), text, sizeof text);
    bool worked = tpn_sync(fixed) == TPN_OK;
    tpn_renorm(weight, 2, 0, -1e300);
    worked = worked && strstr(tpn_error_message(fixed), "renorm");
    tpn_close(fixed);
    return worked;
}

static void convolve(void *context) {
    tpn_tensor images = tpn_ones(context, TPN_F32, TPN_SHAPE(24, 4, 32, 32));
    tpn_tensor filters = tpn_variable(tpn_ones(context, TPN_F32, TPN_SHAPE(8, 4, 3, 3)));
    tpn_backward(tpn_sum(tpn_conv2d(images, filters, TPN_NONE, NULL), TPN_ALL));
}

/* The calls whose workspace grows with the threads. Returns 0 if they fail. */
static size_t peak_of_workspaces(tpn_config config) {
    tpn_context *fixed = tpn_open(&config);
    convolve(fixed);
    tpn_replay(tpn_record(fixed, convolve, fixed));
    tpn_tensor points = tpn_rand(fixed, TPN_F32, TPN_SHAPE(500, 3));
    tpn_radius(points, points, 0.1, 8, NULL);
    size_t peak = tpn_error(fixed) == TPN_OK ? tpn_peak_memory(fixed) : 0;
    tpn_close(fixed);
    return peak;
}

static bool uses_a_job_system(tpn_config config, const op_case *op, const tpn_tensor *x) {
    int calls = 0;
    config.threads = 4;
    config.jobs = (tpn_job_system){run_in_turn, &calls};
    return does_the_rest(config, op, x) && peak_of_workspaces(config) > 0 && calls > 0;
}

CPU_TEST(nor_does_a_context_with_a_job_system) {
    ck_assert_int_eq(run_sealed(uses_a_job_system, NULL, NULL), CLEAN);
}

CPU_TEST(the_peak_is_enough_for_as_many_threads_or_one) {
    int calls = 0;
    tpn_config config = {.threads = 4, .jobs = {run_in_turn, &calls}};
    config.memory_size = peak_of_workspaces(config);
    config.memory = scratch((int64_t)config.memory_size, 1);
    expect(peak_of_workspaces(config) > 0);
    expect(peak_of_workspaces((tpn_config){.memory = config.memory, .memory_size = config.memory_size}) > 0);
}

static tpn_tensor sine_forward(tpn_custom_call *call) { return tpn_sin(call->x[0]); }
static void sine_backward(const tpn_custom_call *call, tpn_tensor *grads) {
    grads[0] = tpn_mul(call->g, tpn_cos(call->x[0]));
}

static tpn_tensor custom_sine(const tpn_tensor *x, void *user) {
    return tpn_custom(&(tpn_custom_op){"sine", sine_forward, .backward = sine_backward}, user, 1, x);
}

/* A table of weights, a custom op, gradcheck, the tape and a trap. */
static bool inspects(tpn_config config, const op_case *op, const tpn_tensor *x) {
    (void)op, (void)x;
    config.trap_nan = true;
    tpn_context *fixed = tpn_open(&config);
    tpn_params *params = tpn_params_new(fixed);
    tpn_tensor w = tpn_param(params, "w", tpn_zeros(fixed, TPN_F64, TPN_SHAPE(2)));
    tpn_load_weights(params, &(tpn_weights){1, &(tpn_weight){"w", TPN_F32, {1, {2}}, (float[]){0.5F, -6}}});
    bool worked = tpn_gradcheck(custom_sine, NULL, 1, &w, NULL).passed &&
                  tpn_tape_of(custom_sine(&w, NULL), NULL).count == 2;
    tpn_log(w);
    worked = worked && strstr(tpn_error_message(fixed), "log: NaN at [1] from w = -6");
    tpn_close(fixed);
    return worked;
}

CPU_TEST(nor_does_anything_else_but_files) {
    ck_assert_int_eq(run_sealed(does_the_rest, NULL, NULL), CLEAN);
    ck_assert_int_eq(run_sealed(inspects, NULL, NULL), CLEAN);
}
#endif
