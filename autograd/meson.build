sources += files(
  'backward.c', 'derivatives.c', 'gradcheck.c', 'tape.c',
  'custom.c', 'describe.c', 'dot.c', 'inspect.c', 'trap.c', 'watch.c',
  'ops/cdist.c', 'ops/moments.c', 'ops/prod.c', 'ops/windows.c', 'ops/convolution.c', 'ops/pooling.c',
  'ops/compare.c', 'ops/copies.c', 'ops/elementwise.c', 'ops/index.c', 'ops/losses.c', 'ops/matmul.c',
  'ops/norm.c', 'ops/radius.c', 'ops/reduce.c', 'ops/rescale.c', 'ops/slopes.c', 'ops/softmax.c', 'ops/views.c',
)
