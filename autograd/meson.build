sources += files(
  'backward.c', 'custom.c', 'derivatives.c', 'forward.c', 'gradients.c', 'jacobian.c', 'rerun.c', 'tape.c', 'writes.c',
  'ops/cdist.c', 'ops/compare.c', 'ops/convolution.c', 'ops/copies.c', 'ops/cumsum.c', 'ops/elementwise.c',
  'ops/index.c', 'ops/losses.c', 'ops/matmul.c', 'ops/matrices.c', 'ops/moments.c', 'ops/norm.c', 'ops/pooling.c',
  'ops/prod.c', 'ops/reduce.c', 'ops/rescale.c', 'ops/resize.c', 'ops/slopes.c', 'ops/softmax.c', 'ops/sort.c',
  'ops/standardize.c', 'ops/stumpff.c', 'ops/views.c', 'ops/windows.c',
)
