/* COMMAND_LINALG by the library's own kernels. A task is a matrix to factor, or some columns to solve for. */
#include "backends/cpu/lapack.h"

enum { COLUMNS_OF_A_TASK = 64 };

typedef struct {
    linalg_problem problem;
    bool is_double;
    int64_t across; /* the tasks of one matrix */
} linalg_job;

/* ---- Groups of small matrices. Gain: 3x on many solves of 6 x 6. ---- */

enum { SMALL_ROWS = 8, GROUP = 8 };
#define EACH_LANE _Pragma("omp simd") for (int g = 0; g < GROUP; g++)

#define real float
#define F(name) name##_f32
#define LIBM(name) name##f
#include "backends/cpu/small_systems.inc"

#define real double
#define F(name) name##_f64
#define LIBM(name) name
#include "backends/cpu/small_systems.inc"

/* Returns the first task that is left. */
INLINE int64_t run_whole_groups(const linalg_job *job, int64_t begin, int64_t end) {
    const linalg_problem p = job->problem;
    bool solves = p.kind == LINALG_SOLVE_LU && p.columns == 1 && !p.strong_zero;
    for (; !IS_COMPACT && p.n <= SMALL_ROWS && (solves || p.kind == LINALG_LU) && begin + GROUP <= end;
         begin += GROUP) {
        if (solves)
            job->is_double ? solve_group_f64(&p, (ptrdiff_t)begin) : solve_group_f32(&p, (ptrdiff_t)begin);
        else
            job->is_double ? factor_group_f64(&p, (ptrdiff_t)begin) : factor_group_f32(&p, (ptrdiff_t)begin);
    }
    return begin;
}

/* ---- Any task ---- */

/* Where `columns` is a constant, the kernels have a copy for it. */
INLINE void run_tasks_of(const linalg_job *job, int64_t begin, int64_t end, ptrdiff_t columns) {
    const thread_team alone = {0, 1};
    linalg_problem p = job->problem;
    p.columns = columns;
    for (int64_t task = begin; task < end; task++) {
        ptrdiff_t h = (ptrdiff_t)(task / job->across),
                  first = (ptrdiff_t)(task % job->across) * COLUMNS_OF_A_TASK;
        ptrdiff_t count = columns == 1 ? 1 : (ptrdiff_t)least_i64(columns - first, COLUMNS_OF_A_TASK);
        if (!goes_by_columns(p.kind))
            job->is_double ? factorise_f64(alone, &p, h) : factorise_f32(alone, &p, h);
        else
            job->is_double ? solve_f64(alone, &p, h, first, count) : solve_f32(alone, &p, h, first, count);
    }
}

INLINE void run_any_tasks(const linalg_job *job, int64_t begin, int64_t end) {
    begin = run_whole_groups(job, begin, end);
    if (!IS_COMPACT && job->problem.columns == 1)
        run_tasks_of(job, begin, end, 1);
    else
        run_tasks_of(job, begin, end, job->problem.columns);
}

static void run_plain_tasks(const void *job, int64_t begin, int64_t end) { run_any_tasks(job, begin, end); }

#ifdef HAS_X86_VARIANTS
TARGET_AVX2 static void run_wide_tasks(const void *job, int64_t begin, int64_t end) {
    run_any_tasks(job, begin, end);
}
#else
#define run_wide_tasks run_plain_tasks
#endif

static void linalg_kernel(device *d, const command *c) {
    cpu_device *cpu = (cpu_device *)d;
    linalg_job job = {unpack_linalg(c), c->compute == TPN_F64, 1};
    const linalg_problem *p = &job.problem;
    if (p->n >= LARGE_MATRIX_ROWS && tpn_lapack(cpu, p, job.is_double)) return;
    if (goes_by_columns(p->kind)) job.across = divide_up(p->columns, COLUMNS_OF_A_TASK);
    tpn_parallel_for(d, p->batch * job.across, c->out->layout->count * p->n,
                     cpu->isa == ISA_PLAIN ? run_plain_tasks : run_wide_tasks, &job);
}

const cpu_kernel tpn_cpu_linalg = {COMMAND_LINALG, linalg_kernel, NULL};
