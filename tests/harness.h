/* What every test file includes. A test is a few lines, and registers itself:
 *
 *     TEST(add_broadcasts) {
 *         expect_values(tpn_add(F32(1, 2), F32(10)), 11, 12);
 *         tpn_add(F32(1, 2), F32(1, 2, 3));
 *         expect_error(TPN_ERROR_SHAPE, "add", "[2]", "[3]");
 *     }
 *
 * Each test gets a fresh `ctx` on the device under test, and fails if it leaves an error there. A suite's
 * program takes the device, cpu or cuda, as its argument. CK_RUN_CASE=views runs only the tests in
 * views.c. */
#ifndef TAPELINE_TESTS_HARNESS_H
#define TAPELINE_TESTS_HARNESS_H

#include "tapeline.h"

#include <check.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define INF ((double)INFINITY)
#define NaN ((double)NAN)

/* ---- Tests ---- */

/* TEST_EACH runs its body `count` times, as separate tests, with _i counting from 0. CPU_TEST and CUDA_TEST
 * exist on that device only. */
#define TEST(name) TEST_ON_(name, 1, true, true)
#define TEST_EACH(name, count) TEST_ON_(name, count, true, true)
#define CPU_TEST(name) TEST_ON_(name, 1, true, false)
#define CPU_TEST_EACH(name, count) TEST_ON_(name, count, true, false)
#define CUDA_TEST(name) TEST_ON_(name, 1, false, true)
#define CUDA_TEST_EACH(name, count) TEST_ON_(name, count, false, true)

extern tpn_context *ctx;

bool on_cuda(void);

/* Replaces ctx with one of this configuration, on the device under test. */
void reopen(tpn_config config);

/* Another context, just as configured, that closes when the test ends. */
tpn_context *open_another(tpn_config config);

/* Zeroed memory that lasts until the test ends. */
void *scratch(int64_t count, size_t size);

/* A job system's parallel_for that runs the tasks one by one. `calls` is an int that counts its calls, or
 * NULL. */
void run_in_turn(void *calls, int count, tpn_task *task, void *data);

/* Says which case of a loop is running, for the message of a failure. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* ---- Making tensors in ctx ---- */

#define TENSOR(dtype, shape, ...) from_list_(HERE_(#shape), dtype, shape, LIST_(__VA_ARGS__))
#define VECTOR(dtype, ...) TENSOR(dtype, TPN_SHAPE(LENGTH_(__VA_ARGS__)), __VA_ARGS__)
#define F32(...) VECTOR(TPN_F32, __VA_ARGS__)
#define F64(...) VECTOR(TPN_F64, __VA_ARGS__)
#define I64(...) VECTOR(TPN_I64, __VA_ARGS__)
#define BOOLS(...) VECTOR(TPN_BOOL, __VA_ARGS__)

enum { FLOAT_DTYPES = 4, DTYPES = 8 }; /* the floats come first in tpn_dtype */

/* These convert on the host, with no help from the library. values_of gives scratch memory. */
tpn_tensor from_doubles(tpn_dtype dtype, tpn_shape shape, const double *values);
double *values_of(tpn_tensor t);
double rounded_to(tpn_dtype dtype, double value); /* to nearest, ties to even; for the float dtypes */
double epsilon_of(tpn_dtype dtype);               /* the distance from 1 to the next float */
int64_t numel_of(tpn_shape shape);

/* 0, 1, 2, ... in row-major order. */
tpn_tensor counting(tpn_dtype dtype, tpn_shape shape);

/* Random draws, which repeat from run to run: every test starts the same stream. */
void restart_random(uint64_t seed);
uint64_t random_bits(void);
int random_below(int bound);
double random_between(double low, double high);
tpn_shape random_shape(int max_rank, int max_size); /* rank from 0, sizes from 1 */
tpn_tensor random_tensor(tpn_dtype dtype, tpn_shape shape, double low, double high);

/* Zeros, infinities, NaN, small whole numbers, and the extremes of each float dtype, with both signs. */
enum { SPECIAL_VALUES = 32 };
double special_value(int index);
tpn_tensor special_tensor(tpn_dtype dtype, tpn_shape shape); /* floats; about half are special values */

/* A copy of t, off the tape, whose memory is laid out otherwise: column-major, as every other element of a
 * larger tensor, or backwards along every axis. */
typedef enum { CONTIGUOUS, TRANSPOSED, SLICED, REVERSED, ARRANGEMENTS } arrangement;
tpn_tensor arranged(tpn_tensor t, arrangement how);
const char *arrangement_name(arrangement how);

/* ---- Expectations ----
 * Those that take a tensor also fail on a pending error. NaN matches NaN, infinities must be exact, and only
 * expect_same_bits tells -0 from +0. Close means |got - want| <= relative |want| + absolute. */

#define expect(condition) ((condition) ? (void)0 : fail_at_(HERE_(#condition), "does not hold"))
#define expect_that(condition, ...) ((condition) ? (void)0 : fail_at_(HERE_(#condition), __VA_ARGS__))

#define expect_values(t, ...) expect_list_(HERE_(#t), t, 0, LIST_(__VA_ARGS__))
#define expect_near(t, relative, ...) expect_list_(HERE_(#t), t, relative, LIST_(__VA_ARGS__))
#define expect_array(t, doubles, relative, absolute) expect_array_(HERE_(#t), t, doubles, relative, absolute)
#define expect_string(text, want) expect_string_(HERE_(#text), text, want)
#define expect_shape(t, shape) expect_shape_(HERE_(#t), t, shape)

/* Two tensors of one shape, in any contexts. For the same bits they need one dtype; NaN payloads may
 * differ. */
#define expect_close(t, want, relative, absolute) expect_close_(HERE_(#t), t, want, relative, absolute)
#define expect_equal(t, want) expect_close(t, want, 0, 0)
#define expect_same_bits(t, want) expect_same_bits_(HERE_(#t), t, want)

/* ctx has no error, even after waiting for the device. */
#define expect_ok() expect_ok_(HERE_("ctx"), ctx)

/* After waiting for the device, the context has this error, whose message holds each of the words. Clears it.
 * expect_refused makes the call first. */
#define expect_error(status, ...) expect_error_in(ctx, status, __VA_ARGS__)
#define expect_error_in(context, status, ...) \
    expect_error_(HERE_(#context), context, status, (const char *[]){__VA_ARGS__, NULL})
#define expect_refused(call, status, ...) \
    ((void)(call), expect_error_(HERE_(#call), ctx, status, (const char *[]){__VA_ARGS__, NULL}))

bool is_close(double got, double want, double relative, double absolute);

/* ---- What the macros stand on ---- */

typedef struct {
    const char *file, *text;
    int line;
} test_site;

#define HERE_(text) ((test_site){__FILE__, text, __LINE__})
#define LENGTH_(...) ((int64_t)(sizeof((double[]){__VA_ARGS__}) / sizeof(double)))
#define LIST_(...) LENGTH_(__VA_ARGS__), ((const double[]){__VA_ARGS__})
#define TEST_ON_(name, count, cpu, cuda)                                    \
    static void test_##name(int _i);                                        \
    __attribute__((constructor)) static void register_##name(void) {        \
        static const TTest test = {#name, test_##name, __FILE__, __LINE__}; \
        register_test_(&test, count, cpu, cuda);                            \
    }                                                                       \
    static void test_##name(int _i __attribute__((unused)))

void register_test_(const TTest *test, int count, bool cpu, bool cuda);
_Noreturn void fail_at_(test_site site, const char *format, ...) __attribute__((format(printf, 2, 3)));
tpn_tensor from_list_(test_site site, tpn_dtype dtype, tpn_shape shape, int64_t count, const double *values);
void expect_list_(test_site site, tpn_tensor t, double relative, int64_t count, const double *want);
void expect_array_(test_site site, tpn_tensor t, const double *want, double relative, double absolute);
void expect_string_(test_site site, const char *text, const char *want);
void expect_shape_(test_site site, tpn_tensor t, tpn_shape want);
void expect_close_(test_site site, tpn_tensor t, tpn_tensor want, double relative, double absolute);
void expect_same_bits_(test_site site, tpn_tensor t, tpn_tensor want);
void expect_ok_(test_site site, tpn_context *context);
void expect_error_(test_site site, tpn_context *context, tpn_status status, const char *const *words);

#endif
