/* What tpn_export_c refuses. It writes nothing then, and the context works afterwards. */
#include "tests/harness.h"

typedef struct {
    tpn_tensor x, out;
    int kind;
} job;

enum { SQUARE, SEARCH };

static void work(void *user) {
    job *j = user;
    if (j->kind == SQUARE) j->out = tpn_mul(j->x, j->x);
    if (j->kind == SEARCH) j->out = tpn_radius(j->x, j->x, 1, 2, NULL).indices;
}

static tpn_plan compiled(job *j, int kind) {
    *j = (job){random_tensor(TPN_F32, TPN_SHAPE(2, 3), -1, 1), .kind = kind};
    return tpn_compile(ctx, work, j, 1, &j->out);
}

static void export_nothing(tpn_plan plan, const tpn_export_options *options) {
    FILE *header = tmpfile(), *source = tmpfile();
    expect(tpn_export_c(plan, options, header, source) != TPN_OK);
    expect(ftell(header) == 0 && ftell(source) == 0 && fclose(header) == 0 && fclose(source) == 0);
}

TEST(a_name_must_be_an_identifier) {
    job j;
    tpn_plan plan = compiled(&j, SQUARE);
    char long_name[66] = {0};
    const char *names[] = {"",          "9lives",      "my-net", "a b",
                           "_reserved", "x\"\n#error", "../up",  memset(long_name, 'a', 65)};
    for (int i = 0; i < COUNT(names); i++)
        expect_refused(export_nothing(plan, &(tpn_export_options){.name = names[i]}), TPN_ERROR_ARGUMENT,
                       "export_c", "C identifier");
    expect_refused(export_nothing(plan, &(tpn_export_options){0}), TPN_ERROR_ARGUMENT, "name is NULL");
    expect_refused(export_nothing(plan, NULL), TPN_ERROR_ARGUMENT, "NULL");
}

TEST(an_input_must_be_one_that_the_step_can_read) {
    job j;
    tpn_plan plan = compiled(&j, SQUARE);
    tpn_tensor in[] = {j.x, j.out};
    tpn_export_options options = {"net", 2, in};
    expect_refused(export_nothing(plan, &options), TPN_ERROR_ARGUMENT, "input 1", "does not read it");
    in[1] = j.x;
    expect_refused(export_nothing(plan, &options), TPN_ERROR_ARGUMENT, "input 1", "overlaps input 0");
    in[1] = tpn_expand(j.x, TPN_SHAPE(4, 2, 3));
    expect_refused(export_nothing(plan, &options), TPN_ERROR_ARGUMENT, "input 1", "broadcast");
    in[1] = tpn_ones(open_another((tpn_config){0}), TPN_F32, TPN_SCALAR);
    expect_refused(export_nothing(plan, &options), TPN_ERROR_HANDLE, "input 1", "another context");
    expect_refused(export_nothing(plan, &(tpn_export_options){"net", 1, NULL}), TPN_ERROR_ARGUMENT,
                   "inputs is NULL");
}

TEST(a_plan_must_be_compiled_and_have_its_values) {
    job first, second = {.kind = SQUARE};
    const tpn_export_options options = {.name = "net"};
    tpn_plan earlier = compiled(&first, SQUARE);
    second.x = first.out;
    expect_refused(export_nothing(tpn_record(ctx, work, &second), &options), TPN_ERROR_ARGUMENT,
                   "tpn_compile");
    tpn_plan later = tpn_compile(ctx, work, &second, 1, &second.out);
    expect_refused(export_nothing(later, &options), TPN_ERROR_RECORDING, "no values yet");
    expect(tpn_replay(earlier) == TPN_OK && tpn_replay(later) == TPN_OK);
}

TEST(an_op_that_has_no_export_is_refused_by_name) {
    job j;
    const tpn_export_options options = {.name = "net"};
    expect_refused(export_nothing(compiled(&j, SEARCH), &options), TPN_ERROR_ARGUMENT, "export_c",
                   "radius_search");
}

TEST_EACH(a_stream_that_takes_nothing_is_an_error, 2) {
    job j;
    tpn_plan plan = compiled(&j, SQUARE);
    char little[64];
    FILE *streams[] = {tmpfile(), fmemopen(little, sizeof little, "w")};
    expect_refused(tpn_export_c(plan, &(tpn_export_options){"net", 1, &j.x}, streams[_i], streams[!_i]),
                   TPN_ERROR_FILE, _i ? "header" : "source", "disk full");
    expect_refused(tpn_print_plan(plan, streams[1]), TPN_ERROR_FILE, "print_plan");
    (void)fclose(streams[0]), (void)fclose(streams[1]);
    tpn_replay(plan);
    expect_same_bits(j.out, tpn_mul(j.x, j.x));
}
