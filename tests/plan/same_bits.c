/* The test that every pass must pass: a replayed program gives the bits of the same calls in another context,
 * and leaves the same inputs and the same random stream. Each program is captured in several ways, and memory
 * is filled with NaN whenever its plan takes it for dead. */
#include "tests/plan/settings.h"

#include "tests/plan/programs.h"

typedef enum { RECORDED, COMPILED, AS_IF_LARGE, WITHOUT_ONE_PASS, WAYS } way;

static tpn_plan captured(instance *it, way how, bool fuses) {
    compile_settings settings = how >= AS_IF_LARGE ? as_if_large() : verified();
    if (how == WITHOUT_ONE_PASS) settings.skipped = 1U << random_below(PASSES);
    if (!fuses) settings.skipped |= 1U << PASS_FUSE;
    if (how == RECORDED) return tpn_compile_with(ctx, run_instance, it, EVERY_TENSOR, NULL, settings);
    return tpn_compile_with(ctx, run_instance, it, MAX_PROGRAM_OUTPUTS, it->out, settings);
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

/* Returns the fraction of the first replay's output elements that are finite and not 0. Generating kernels
 * takes long, so CUDA fuses in one of the ways at most. */
static double expect_replays_as_called(const program *p, way fused_on_cuda) {
    tpn_context *other = open_another((tpn_config){.device = tpn_device_of(ctx)});
    instance all[WAYS + 1], *called = &all[WAYS];
    tpn_plan plans[WAYS];
    *called = instance_in(other, p);
    for (int how = 0; how < WAYS; how++) {
        all[how] = instance_in(ctx, p);
        plans[how] = captured(&all[how], (way)how, !on_cuda() || (way)how == fused_on_cuda);
        expect_ok();
        expect(all[how].output_count > 0 && all[how].output_count <= MAX_PROGRAM_OUTPUTS);
    }

    double ordinary = 0;
    for (int round = 0; round < ROUNDS; round++) {
        feed(all, WAYS + 1, round);
        tpn_scope scope = tpn_begin(other);
        tpn_seed(other, (uint64_t)round);
        run_instance(called);
        tpn_tensor next_draw = tpn_rand(other, TPN_F64, TPN_SCALAR);
        for (int how = 0; how < WAYS; how++) {
            tpn_seed(ctx, (uint64_t)round);
            if (round == CARRIED_OVER)
                tpn_replay(plans[how]);
            else
                replay_poisoned(plans[how]);
            for (int i = 0; i < called->output_count; i++)
                expect_same_bits(all[how].out[i], called->out[i]);
            for (int i = 0; i < p->input_count; i++)
                expect_same_bits(all[how].in[i], called->in[i]);
            expect_same_bits(tpn_rand(ctx, TPN_F64, TPN_SCALAR), next_draw);
        }
        tpn_end(scope);
        if (round == GIVEN) ordinary = fraction_ordinary(&all[COMPILED]);
    }
    return ordinary;
}

/* In float32, the free axes are longer than one chunk of a sum. */
TEST_EACH(an_op_replays_with_the_bits_of_its_call, op_count) {
    const op_case *op = &op_table[_i];
    for (int dtype = 0; dtype < FLOAT_DTYPES; dtype++) {
        note("%s, %s", op->name, tpn_dtype_name((tpn_dtype)dtype));
        tpn_scope scope = tpn_begin(ctx);
        program p = op_program(op, (tpn_dtype)dtype, dtype == TPN_F32 ? 1100 : 9);
        bool has_turn = dtype == TPN_F32 || dtype == 1 + _i % 3;
        expect(expect_replays_as_called(&p, has_turn ? COMPILED : WAYS) > 0);
        tpn_end(scope);
    }
}

/* The usual programs must not end in NaN alone, which would prove nothing. Among thousands, a few do. */
enum { USUAL_PROGRAMS = 96 };

TEST_EACH(a_random_program_replays_with_the_bits_of_its_calls, random_program_count(USUAL_PROGRAMS)) {
    program p = random_program(_i);
    expect(expect_replays_as_called(&p, (way)(_i % WAYS)) > 0 || _i >= USUAL_PROGRAMS);
}
