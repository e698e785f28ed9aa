#include "tests/plan/program.h"

enum { GIVEN, CARRIED_OVER, SCALED, SPECIAL, ROUNDS }; /* where each round's inputs come from, in turn */

typedef struct {
    const program *program;
    tpn_tensor in[MAX_PROGRAM_INPUTS], out[MAX_PROGRAM_OUTPUTS];
    int output_count;
} instance;

static instance instance_in(tpn_context *context, const program *p) {
    instance made = {.program = p};
    for (int i = 0; i < p->input_count; i++)
        made.in[i] = tpn_to(context, p->examples[i]);
    tpn_seed(context, 1);
    return made;
}

static void run_instance(void *user) {
    instance *it = user;
    it->output_count = it->program->run(it->program->user, it->in, it->out);
}

static void feed(const instance *a, const instance *b, int round) {
    for (int i = 0; i < a->program->input_count && round > CARRIED_OVER; i++) {
        tpn_tensor x = a->program->examples[i];
        x = round == SCALED ? tpn_mul_scalar(x, 0.625) : special_tensor(tpn_dtype_of(x), tpn_shape_of(x));
        tpn_copy(a->in[i], x);
        tpn_copy(b->in[i], tpn_to(b->in[i].ctx, x));
    }
}

static double fraction_ordinary(const instance *it) {
    double ordinary = 0, all = 0;
    for (int i = 0; i < it->output_count; i++) {
        const double *values = values_of(it->out[i]);
        for (int64_t k = 0; k < tpn_numel(it->out[i]); k++)
            ordinary += isfinite(values[k]) && values[k] != 0;
        all += (double)tpn_numel(it->out[i]);
    }
    return ordinary / all;
}

double expect_replays_as_called(const program *p) {
    tpn_context *other = open_another((tpn_config){.device = tpn_device_of(ctx)});
    instance replayed = instance_in(ctx, p), called = instance_in(other, p);
    tpn_plan plan = tpn_record(ctx, run_instance, &replayed);
    expect_ok();
    expect(replayed.output_count > 0 && replayed.output_count <= MAX_PROGRAM_OUTPUTS);

    double ordinary = 0;
    for (int round = 0; round < ROUNDS; round++) {
        feed(&replayed, &called, round);
        tpn_replay(plan);
        tpn_scope scope = tpn_begin(other);
        run_instance(&called);
        for (int i = 0; i < called.output_count; i++)
            expect_same_bits(replayed.out[i], called.out[i]);
        for (int i = 0; i < p->input_count; i++)
            expect_same_bits(replayed.in[i], called.in[i]);
        tpn_end(scope);
        if (round == GIVEN) ordinary = fraction_ordinary(&replayed);
    }
    return ordinary;
}
