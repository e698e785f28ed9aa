executable('worker', 'floors.c', 'measure.c', 'memory.c', 'networks.c', 'radius.c', 'worker.c', 'workloads.c',
  c_args: cc.get_supported_arguments('-ffp-contract=fast'), dependencies: [support_dep, threads_dep])
executable('startup', 'startup.c', dependencies: tapeline_dep)
executable('reproducible', 'reproducible.c', dependencies: support_dep)
