sources += files(
  'effects.c', 'layout.c', 'radius_search.c',
  'cpu/blas.c', 'cpu/cores.c', 'cpu/cpu.c', 'cpu/index.c', 'cpu/loops_avx2.c', 'cpu/loops_avx512.c',
  'cpu/loops_plain.c', 'cpu/map.c', 'cpu/matmul.c', 'cpu/pool.c', 'cpu/radius.c', 'cpu/reduce.c', 'cpu/update.c',
  'cpu/windows.c',
)
