/* Every call fits a fiber's stack of 64 KiB, with some of it left for the host. */
#define _GNU_SOURCE

#include "backends/cpu/cpu.h"
#include "src/context.h"
#include "tests/op_table.h"
#include "tests/platforms/golden.h"
#include "tests/platforms/large_ops.h"

/* A sanitizer's frames are larger. */
#if defined(__GLIBC__) && !defined(TPN_SANITIZED)
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { STACK = 64 << 10, LEFT_FOR_HOST = 4 << 10, GUARD = 1 << 20 };

/* The guard is larger than any frame, so that none can step over it. */
static void run_on_fiber(void (*work)(void)) {
    char *guard = mmap(NULL, GUARD + STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
         *stack = guard + GUARD;
    expect(guard != MAP_FAILED && mprotect(stack, STACK, PROT_READ | PROT_WRITE) == 0);
    memset(stack, 'x', STACK);
    ucontext_t fiber, back;
    expect(getcontext(&fiber) == 0);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK};
    fiber.uc_link = &back;
    makecontext(&fiber, work, 0);
    expect(swapcontext(&back, &fiber) == 0);
    ck_assert_uint_ge(strspn(stack, "x"), LEFT_FOR_HOST);
    munmap(guard, GUARD + STACK);
}

static void run_every_op(void) {
    for (int i = 0; i < op_count * FLOAT_DTYPES; i++) {
        const op_case *op = &op_table[i / FLOAT_DTYPES];
        tpn_scope scope = tpn_begin(ctx);
        tpn_tensor x[MAX_OPERANDS];
        draw_inputs(op, (tpn_dtype)(i % FLOAT_DTYPES), 37, x);
        for (int v = 0; v < op->inputs; v++)
            x[v] = tpn_variable(x[v]);
        tpn_tensor y = apply_op(op, x), loss = tpn_sum(tpn_mul(y, y), TPN_ALL);
        tpn_backward(loss);
        for (int v = 0; v < op->inputs; v++)
            tpn_derivative(tpn_derivative(loss, x[v]), x[v]);
        tpn_end(scope);
    }
}

CPU_TEST_EACH(every_op_fits_on_every_instruction_set, ISA_AVX512 + 1) {
    cpu_device *cpu = (cpu_device *)ctx->device;
    if (_i < (int)cpu->isa) cpu->isa = (instruction_set)_i;
    run_on_fiber(run_every_op);
}

static void descend(void *params) {
    tpn_zero_grad(params);
    tpn_tensor weight = tpn_params_at(params, 0);
    tpn_backward(tpn_sum(tpn_matmul(weight, weight), TPN_ALL));
    tpn_clip_grad_norm(params, 1, 2);
}

/* With threads, whose start takes stack too, and with OpenBLAS. */
static void train(void) {
    reopen((tpn_config){.reproducible = true});
    expect(golden_run(ctx).hash == GOLDEN_HASH);
    reopen((tpn_config){.threads = 2});
    expect(computes_rightly(ctx, OPENBLAS_SIDE));
    tpn_tensor doubles = tpn_ones(ctx, TPN_F64, TPN_SHAPE(OPENBLAS_SIDE, OPENBLAS_SIDE));
    tpn_matmul(doubles, doubles);
    tpn_params *params = tpn_params_new(ctx);
    tpn_tensor weight = tpn_linear_layer(params, "wide", 400, 400, NULL).weight;
    tpn_replay(tpn_record(ctx, descend, params));
    tpn_step_if_finite(tpn_sgd(params, 0.1, NULL));
    tpn_step(tpn_adam(params, 0.1, NULL));
    tpn_tensor points = tpn_take(tpn_rand(ctx, TPN_F32, TPN_SHAPE(5000, 3)), 0, tpn_randperm(ctx, 5000));
    tpn_radius(points, points, 0.05, 8, NULL);
    tpn_sample(weight, 1, NULL);
}

CPU_TEST(training_fits) { run_on_fiber(train); }

static tpn_tensor sine_forward(tpn_custom_call *call) { return tpn_sin(call->x[0]); }
static void sine_backward(const tpn_custom_call *call, tpn_tensor *grads) {
    grads[0] = tpn_mul(call->g, tpn_cos(call->x[0]));
}

static tpn_tensor custom_sine(const tpn_tensor *x, void *user) {
    return tpn_custom(&(tpn_custom_op){"sine", sine_forward, .backward = sine_backward}, user, 1, x);
}

static void inspect(void) {
    reopen((tpn_config){.trap_nan = true});
    FILE *out = fopen("/dev/null", "w");
    expect(out && setvbuf(out, NULL, _IONBF, 0) == 0); /* as stderr is, for which stdio takes more stack */
    tpn_tensor x = tpn_variable(F64(0.5, -6e-300)), loss = tpn_sum(custom_sine(&x, NULL), TPN_ALL);
    expect(tpn_gradcheck(custom_sine, NULL, 1, &x, NULL).passed);
    tpn_print(tpn_transpose(tpn_rand(ctx, TPN_F16, TPN_SHAPE(50, 60)), 0, 1), out);
    tpn_print_tape(loss, out, NULL);
    tpn_write_dot(loss, out);
    tpn_trace_backward(loss, out);
    expect_ok();
    expect_refused(tpn_log(x), TPN_ERROR_TRAP, "log");
    fclose(out);
}

CPU_TEST(printing_and_checking_fit) { run_on_fiber(inspect); }

#ifdef SAMPLE_FILE /* which a build with file formats has */
static void use_files(void) {
    char path[] = "/tmp/tapeline-stack-XXXXXX";
    expect(close(mkstemp(path)) == 0);
    tpn_save_npy(tpn_transpose(tpn_rand(ctx, TPN_F16, TPN_SHAPE(50, 60)), 0, 1), path);
    tpn_load_npy(ctx, path);
    tpn_load_safetensors(ctx, SAMPLE_FILE);

    tpn_params *single = tpn_params_new(ctx), *half = tpn_params_new(ctx);
    tpn_param(single, "w", tpn_ones(ctx, TPN_F32, TPN_SHAPE(50, 60)));
    tpn_param(half, "w", tpn_ones(ctx, TPN_F16, TPN_SHAPE(50, 60)));
    tpn_save_params(single, path);
    tpn_load_params(half, path);
    tpn_optimizer *adam = tpn_adam(single, 0.1, NULL);
    tpn_checkpoint checkpoint = {.params = single, .optimizers = &adam, .optimizer_count = 1};
    tpn_save_checkpoint(&checkpoint, path);
    tpn_load_checkpoint(&checkpoint, path);
    remove(path);

    const char table[] = "size,town\n1.5e-300,Oslo\n2,Bern\n", idx[] = {0, 0, 0x0b, 1, 0, 0, 0, 1, 1, 2};
    tpn_decode_csv(ctx, table, strlen(table), NULL);
    tpn_decode_idx(ctx, idx, sizeof idx);
}

CPU_TEST(files_fit) { run_on_fiber(use_files); }
#endif
#endif
