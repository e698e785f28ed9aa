/* Radius search, against trying every pair. */
#include "tests/harness.h"

#include <float.h>

#define LINE(dtype, ...) tpn_reshape(VECTOR(dtype, __VA_ARGS__), TPN_SHAPE(LENGTH_(__VA_ARGS__), 1))

typedef struct {
    double distance, index;
} match;

static int compare_matches(const void *left, const void *right) {
    const match *a = left, *b = right;
    if (a->distance != b->distance) return a->distance < b->distance ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static double distance_between(const double *a, const double *b, int64_t dims) {
    double sum = 0;
    for (int64_t axis = 0; axis < dims; axis++)
        sum += (a[axis] - b[axis]) * (a[axis] - b[axis]);
    return sqrt(sum);
}

/* For coordinates whose squares fit in a double, and clouds that a double holds. */
static void expect_brute_force(tpn_tensor points, tpn_tensor queries, double radius, int cap,
                               const tpn_radius_batches *batches) {
    int64_t n = tpn_dim(points, 0), m = tpn_dim(queries, 0), dims = tpn_dim(points, 1);
    const double *point = values_of(points), *query = values_of(queries);
    const double *point_cloud = batches ? values_of(batches->point_batch) : scratch(n, sizeof(double));
    const double *query_cloud = batches ? values_of(batches->query_batch) : scratch(m, sizeof(double));
    double *indices = scratch(m * cap, sizeof *indices), *counts = scratch(m, sizeof *counts);
    match *matches = scratch(n + 1, sizeof *matches);
    for (int64_t q = 0; q < m; q++) {
        int64_t count = 0;
        for (int64_t p = 0; p < n; p++) {
            double distance = distance_between(point + p * dims, query + q * dims, dims);
            if (distance <= radius && point_cloud[p] == query_cloud[q])
                matches[count++] = (match){distance, (double)p};
        }
        qsort(matches, (size_t)count, sizeof *matches, compare_matches);
        counts[q] = (double)(count < cap ? count : cap);
        for (int64_t k = 0; k < cap; k++)
            indices[q * cap + k] = k < count ? matches[k].index : -1;
    }

    tpn_neighbors got = tpn_radius(points, queries, radius, cap, batches);
    expect_shape(got.indices, TPN_SHAPE(m, cap));
    expect_shape(got.counts, TPN_SHAPE(m));
    expect(tpn_dtype_of(got.indices) == TPN_I64 && tpn_dtype_of(got.counts) == TPN_I64);
    expect_array(got.indices, indices, 0, 0);
    expect_array(got.counts, counts, 0, 0);
}

TEST_EACH(radius_keeps_the_nearest_and_ties_go_to_the_lower_index, FLOAT_DTYPES) {
    tpn_dtype dtype = (tpn_dtype)_i;
    tpn_tensor points = LINE(dtype, .75, -.5, .25, .5, 3);
    expect_values(tpn_radius(points, LINE(dtype, 0), 1, 2, NULL).indices, 2, 1);
    tpn_neighbors near = tpn_radius(tpn_variable(points), LINE(dtype, 0, 9), .5, 4, NULL);
    expect_values(near.indices, 2, 1, 3, -1, -1, -1, -1, -1);
    expect_values(near.counts, 3, 0);
    expect_values(tpn_radius(points, LINE(dtype, .5, .375), 0, 2, NULL).indices, 3, -1, -1, -1);
}

TEST(radius_on_a_grid_of_a_million_points) {
    const int64_t side = 100, count = side * side * side;
    double *grid = scratch(3 * count, sizeof *grid);
    for (int64_t i = 0; i < count; i++) {
        const int64_t place[] = {i / side / side, i / side % side, i % side};
        for (int axis = 0; axis < 3; axis++)
            grid[3 * i + axis] = -1 + 2 * (double)place[axis] / (double)(side - 1);
    }
    expect_brute_force(from_doubles(TPN_F32, TPN_SHAPE(count, 3), grid),
                       TENSOR(TPN_F32, TPN_SHAPE(4, 3), .5, .5, .5, .5, 1, 5, 1, 1, 1, .5, 1, 0), .5, 32,
                       NULL);
}

typedef enum { UNIFORM, LATTICE, CLUSTERS, OUTLIERS, NOT_FINITE, SPREADS } spread;

static double random_coordinate(spread how) {
    static const double not_finite[] = {NaN, INF, -INF};
    double x = random_between(-1, 1);
    switch (how) {
    case LATTICE: return random_below(4) / 4.0;
    case CLUSTERS: return random_below(2) + x / 512;
    case OUTLIERS: return random_below(20) ? x : x * 1e30;
    case NOT_FINITE: return random_below(6) ? x : not_finite[random_below(COUNT(not_finite))];
    default: return x;
    }
}

static tpn_tensor random_rows(tpn_dtype dtype, int64_t count, int64_t dims, spread how) {
    double *values = scratch(count * dims, sizeof *values);
    for (int64_t i = 0; i < count * dims; i++)
        values[i] = random_coordinate(how);
    return arranged(from_doubles(dtype, TPN_SHAPE(count, dims), values),
                    (arrangement)random_below(ARRANGEMENTS));
}

static tpn_tensor random_clouds(int64_t count, int clouds) {
    double *values = scratch(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (random_below(clouds) - 2) * 0x1p40;
    return arranged(from_doubles(TPN_I64, TPN_SHAPE(count), values), (arrangement)random_below(ARRANGEMENTS));
}

TEST_EACH(radius_equals_brute_force, SPREADS) {
    static const int sizes[] = {1, 16, 17, 100, 257, 700, 1500}, dimensions[] = {0, 1, 2, 3, 3, 4, 9};
    static const int caps[] = {1, 2, 7, 32, 300}, cloud_counts[] = {0, 0, 3, 40};
    static const double radii[] = {0, 1e-3, .25, .5, 2, INF};
    for (int trial = 0; trial < 60; trial++) {
        reopen((tpn_config){.threads = 1 + trial % 2});
        tpn_dtype dtype = (tpn_dtype)random_below(FLOAT_DTYPES);
        int n = sizes[random_below(COUNT(sizes))], m = 1 + random_below(100);
        int dims = dimensions[random_below(COUNT(dimensions))], cap = caps[random_below(COUNT(caps))];
        int clouds = cloud_counts[random_below(COUNT(cloud_counts))];
        double radius = radii[random_below(COUNT(radii))];
        note("%s [%d,%d], %d queries, radius %g, cap %d, %d clouds", tpn_dtype_name(dtype), n, dims, m,
             radius, cap, clouds);
        tpn_tensor points = random_rows(dtype, n, dims, (spread)_i);
        tpn_tensor queries = random_rows(dtype, m, dims, (spread)_i);
        tpn_radius_batches batches;
        batches.point_batch = random_clouds(n, clouds + 1);
        batches.query_batch = random_clouds(m, clouds + 2); /* the last of them has no points */
        expect_brute_force(points, queries, radius, cap, clouds ? &batches : NULL);
        if (n > 300) continue;
        batches.query_batch = trial % 3 ? batches.point_batch : random_clouds(n, clouds + 1);
        expect_brute_force(points, points, radius, cap, clouds ? &batches : NULL);
    }
}

TEST(radius_with_enough_rows_for_many_threads) {
    tpn_tensor points = random_rows(TPN_F32, 5000, 3, UNIFORM);
    expect_brute_force(points, tpn_slice(points, 0, 0, 5000, 5), .2, 16, NULL);
    expect_brute_force(LINE(TPN_F32, .5, -.5, 0), random_rows(TPN_F32, 140000, 1, UNIFORM), .4, 2, NULL);
}

/* Trying every pair would take 4e10 distances. */
TEST(radius_among_many_duplicates_gives_the_first) {
    tpn_tensor same = tpn_expand(TENSOR(TPN_F32, TPN_SHAPE(1, 2), 1, 2), TPN_SHAPE(200000, 2));
    expect_equal(tpn_radius(same, same, INF, 3, NULL).indices,
                 tpn_expand(I64(0, 1, 2), TPN_SHAPE(200000, 3)));
}

TEST(radius_neither_overflows_nor_underflows) {
    static const double scales[] = {0x1p-1074, 0x1p-600, 0x1p-452, 0x1p448, 0x1p600, 0x1p1018};
    double whole[600], scaled[COUNT(whole)];
    for (int i = 0; i < COUNT(whole); i++)
        whole[i] = random_below(32);
    tpn_tensor plain = from_doubles(TPN_F64, TPN_SHAPE(COUNT(whole) / 2, 2), whole);
    for (int i = 0; i < COUNT(scales); i++) {
        double s = scales[i];
        note("scale %a", s);
        tpn_tensor points = TENSOR(TPN_F64, TPN_SHAPE(4, 2), 6 * s, 0, 3 * s, 4 * s, 0, s, 0, 0);
        expect_values(tpn_radius(points, tpn_zeros(ctx, TPN_F64, TPN_SHAPE(1, 2)), 5 * s, 4, NULL).indices, 3,
                      2, 1, -1);
        if (s < DBL_MIN) continue; /* subnormal distances round more coarsely */
        for (int j = 0; j < COUNT(whole); j++)
            scaled[j] = whole[j] * s;
        points = from_doubles(TPN_F64, tpn_shape_of(plain), scaled);
        expect_equal(tpn_radius(points, points, 5 * s, 24, NULL).indices,
                     tpn_radius(plain, plain, 5, 24, NULL).indices);
    }
    tpn_tensor ends = LINE(TPN_F64, -DBL_MAX, 0, DBL_MAX);
    expect_values(tpn_radius(ends, ends, DBL_MAX, 3, NULL).indices, 0, 1, -1, 1, 0, 2, 2, 1, -1);
}

TEST(radius_never_matches_at_a_nan_distance) {
    tpn_tensor line = LINE(TPN_F32, NaN, INF, 1, -INF);
    expect_values(tpn_radius(line, line, INF, 3, NULL).indices, -1, -1, -1, 2, 3, -1, 2, 1, 3, 1, 2, -1);
    expect_values(tpn_radius(line, line, FLT_MAX, 3, NULL).counts, 0, 0, 1, 0);
}

TEST(radius_takes_any_int64_as_a_cloud) {
    const int64_t of_points[] = {INT64_MAX, INT64_MIN, INT64_MAX - 1, INT64_MAX, INT64_MAX};
    const int64_t of_queries[] = {INT64_MAX - 1, INT64_MAX, INT64_MIN, INT64_MIN + 1};
    tpn_radius_batches batches = {tpn_from(ctx, TPN_I64, TPN_SHAPE(5), of_points),
                                  tpn_from(ctx, TPN_I64, TPN_SHAPE(4), of_queries)};
    expect_values(
        tpn_radius(LINE(TPN_F32, 1, 0, 0, NaN, 0), LINE(TPN_F32, 0, 0, 0, 0), 1, 2, &batches).indices, 2, -1,
        4, 0, 1, -1, -1, -1);
}

TEST(radius_of_empty_clouds) {
    tpn_tensor none = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(0, 1)), two = LINE(TPN_F32, 0, 1);
    tpn_radius_batches batches = {tpn_zeros(ctx, TPN_I64, TPN_SHAPE(0)), I64(0, 1)};
    expect_brute_force(none, two, INF, 3, NULL);
    expect_brute_force(none, two, INF, 3, &batches);
    expect_brute_force(two, none, INF, 3, NULL);
    expect_brute_force(none, none, INF, 3, NULL);
    expect_values(tpn_radius(two, two, 0, 1, &(tpn_radius_batches){TPN_NONE, TPN_NONE}).indices, 0, 1);
}

typedef struct {
    tpn_tensor points, queries;
    tpn_neighbors near;
} search;

static void search_step(void *state) {
    search *s = state;
    s->near = tpn_radius(s->points, s->queries, .3, 8, NULL);
}

TEST(radius_replays_on_new_values) {
    search s = {.points = tpn_zeros(ctx, TPN_F32, TPN_SHAPE(500, 3))};
    s.queries = random_rows(TPN_F32, 200, 3, UNIFORM);
    tpn_plan plan = tpn_record(ctx, search_step, &s);
    for (spread how = 0; how < SPREADS; how++) {
        tpn_copy(s.points, random_rows(TPN_F32, 500, 3, how));
        tpn_replay(plan);
        expect_equal(s.near.indices, tpn_radius(s.points, s.queries, .3, 8, NULL).indices);
    }
}

CPU_TEST(radius_runs_in_fixed_memory_and_gives_its_scratch_back) {
    const int64_t count = 4000, bytes = 200 * count;
    reopen((tpn_config){.memory = scratch(bytes, 1), .memory_size = (size_t)bytes});
    tpn_tensor points = tpn_div_scalar(counting(TPN_F32, TPN_SHAPE(count, 3)), 1e-30);
    tpn_tensor query = tpn_slice(points, 0, 7, 8, 1);
    for (int i = 0; i < 10; i++)
        expect_values(tpn_radius(points, query, 1, 2, NULL).indices, 7, -1);
    expect_refused(tpn_radius(points, points, 1, 20, NULL), TPN_ERROR_MEMORY, "radius", "memory_size");
    expect_values(tpn_radius(points, query, 1, 2, NULL).counts, 1);
}

TEST(radius_refuses_bad_arguments) {
    tpn_tensor x = counting(TPN_F32, TPN_SHAPE(2, 3)), two = I64(0, 0);
    expect_refused(tpn_radius(x, x, -1, 1, NULL), TPN_ERROR_ARGUMENT, "radius", "-1");
    expect_refused(tpn_radius(x, x, NaN, 1, NULL), TPN_ERROR_ARGUMENT, "radius", "nan");
    expect_refused(tpn_radius(x, x, 1, 0, NULL), TPN_ERROR_ARGUMENT, "radius", "max_neighbors");
    expect_refused(tpn_radius(x, F32(1, 2, 3), 1, 1, NULL), TPN_ERROR_SHAPE, "radius", "[2,3]", "[3]");
    expect_refused(tpn_radius(x, LINE(TPN_F32, 1), 1, 1, NULL), TPN_ERROR_SHAPE, "radius", "[2,3]", "[1,1]");
    expect_refused(tpn_radius(x, tpn_cast(x, TPN_F64), 1, 1, NULL), TPN_ERROR_DTYPE, "float32", "float64");
    expect_refused(tpn_radius(LINE(TPN_I64, 1), LINE(TPN_I64, 1), 1, 1, NULL), TPN_ERROR_DTYPE, "int64");
    expect_refused(tpn_radius(x, TPN_NONE, 1, 1, NULL), TPN_ERROR_HANDLE, "radius");
    expect_refused(tpn_radius(x, x, 1, 1, &(tpn_radius_batches){two, TPN_NONE}), TPN_ERROR_HANDLE, "both");
    expect_refused(tpn_radius(x, x, 1, 1, &(tpn_radius_batches){F32(0, 0), two}), TPN_ERROR_DTYPE,
                   "point_batch", "float32");
    expect_refused(tpn_radius(x, x, 1, 1, &(tpn_radius_batches){two, I64(0)}), TPN_ERROR_SHAPE, "query_batch",
                   "[1]", "[2,3]");

    tpn_neighbors failed = tpn_radius(TPN_NONE, TPN_NONE, 1, 1, NULL);
    expect(!tpn_valid(failed.indices) && !tpn_valid(failed.counts));
}
