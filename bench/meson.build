# The floors and the trial of OpenBLAS have threads of their own, so that they do not measure the library's.
floor_threads_dep = threads_dep.found() ? dependency('openmp', required: false) : threads_dep
executable('worker', 'costs.c', 'exported.c', 'floors.c', 'measure.c', 'networks.c', 'radius.c', 'robotics.c',
  'worker.c', 'workloads.c',
  c_args: cc.get_supported_arguments('-ffp-contract=fast'), dependencies: [support_dep, floor_threads_dep])
executable('startup', 'startup.c', dependencies: tapeline_dep)
executable('reproducible', 'reproducible.c', dependencies: support_dep)
if with_blas and floor_threads_dep.found()
  executable('blas', 'blas.c', dependencies: [support_dep, floor_threads_dep, dl_dep])
endif
if with_language_model
  executable('pretrained', 'pretrained.c', dependencies: language_dep)
endif
