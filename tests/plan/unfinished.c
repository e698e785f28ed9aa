/* A captured step that has not run yet, or that was not captured whole. */
#include "tests/harness.h"

typedef struct {
    tpn_tensor in, out;
} stage;

static void square(void *user) {
    stage *s = user;
    s->out = tpn_name(tpn_mul(s->in, s->in), "out");
}

TEST(a_result_has_no_values_before_the_first_replay) {
    stage s = {.in = TENSOR(TPN_F32, TPN_SHAPE(1, 1), 3)};
    tpn_plan plan = tpn_record(ctx, square, &s);
    tpn_tensor view = tpn_select(s.out, 0, 0);
    expect(tpn_data(s.out) != NULL);
    expect_refused(tpn_item(s.out), TPN_ERROR_RECORDING, "item: out has no values yet", "tpn_replay");
    expect_refused(tpn_read(view, &(float){0}, sizeof(float)), TPN_ERROR_RECORDING, "no values yet");
    expect_refused(tpn_neg(view), TPN_ERROR_RECORDING, "neg: ");
    expect_refused(tpn_sum(view, TPN_ALL), TPN_ERROR_RECORDING, "sum: ");
    expect_refused(tpn_matmul(s.in, s.out), TPN_ERROR_RECORDING, "matmul: ");
    expect_refused(tpn_take(s.out, 0, I64(0)), TPN_ERROR_RECORDING, "take: ");
    tpn_tensor image = tpn_reshape(s.out, TPN_SHAPE(1, 1, 1));
    expect_refused(tpn_conv1d(image, tpn_ones(ctx, TPN_F32, TPN_SHAPE(1, 1, 1)), TPN_NONE, NULL),
                   TPN_ERROR_RECORDING, "conv1d: ");
    expect_refused(tpn_copy(s.in, s.out), TPN_ERROR_RECORDING, "copy: ");
    expect_refused(tpn_print(s.out, stdout), TPN_ERROR_RECORDING, "no values yet");
    tpn_replay(plan);
    expect_values(view, 9);
}

TEST(a_step_may_read_an_earlier_one_but_not_run_before_it) {
    stage first = {.in = F32(3)};
    tpn_plan one = tpn_record(ctx, square, &first);
    stage second = {.in = first.out};
    tpn_plan two = tpn_record(ctx, square, &second);
    expect_refused(tpn_replay(two), TPN_ERROR_RECORDING, "replay: out has no values yet");
    tpn_replay(one);
    tpn_replay(two);
    expect_values(second.out, 81);
}

static void add_both(void *stages) {
    ((stage *)stages)[2].out = tpn_add(((stage *)stages)[0].out, ((stage *)stages)[1].out);
}

TEST(every_earlier_step_must_have_run_and_a_partial_write_is_no_run) {
    stage s[3] = {{.in = F32(1, 2)}, {.in = F32(3, 4)}};
    tpn_plan first = tpn_record(ctx, square, &s[0]), second = tpn_record(ctx, square, &s[1]);
    tpn_plan sum = tpn_record(ctx, add_both, s);
    tpn_replay(second);
    tpn_copy(tpn_slice(s[0].out, 0, 0, 1, 1), F32(7));
    expect_refused(tpn_replay(sum), TPN_ERROR_RECORDING, "no values yet");
    tpn_replay(first);
    tpn_replay(sum);
    expect_values(s[2].out, 10, 20);
}

static void square_stubbornly(void *user) {
    for (int i = 0; i < 200; i++) {
        square(user);
        tpn_clear_error(ctx);
    }
}

CPU_TEST(a_lack_of_memory_fails_the_capture_even_if_it_is_cleared) {
    for (size_t size = 8000; size < 12000; size += 16) {
        reopen((tpn_config){.memory = scratch((int64_t)size, 1), .memory_size = size});
        stage s = {.in = F32(3)};
        tpn_plan plan = tpn_record(ctx, square_stubbornly, &s);
        expect_error(TPN_ERROR_MEMORY, "record: the step ran out of memory");
        expect_refused(tpn_replay(plan), TPN_ERROR_HANDLE, "failed");
        expect_values(tpn_neg(s.in), -3);
    }
}

static void write_stubbornly(void *user) {
    tpn_write(((stage *)user)->in, &(float){1}, sizeof(float));
    tpn_clear_error(ctx);
    square(user);
}

static void probe_and_square(void *user) {
    tpn_select(((stage *)user)->in, 5, 0);
    tpn_clear_error(ctx);
    square(user);
}

TEST(only_an_error_that_the_called_step_would_have_too_can_be_cleared) {
    stage s = {.in = F32(3)};
    expect_refused(tpn_replay(tpn_record(ctx, write_stubbornly, &s)), TPN_ERROR_RECORDING, "is missing");
    tpn_replay(tpn_record(ctx, probe_and_square, &s));
    expect_values(s.out, 9);
}
