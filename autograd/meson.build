sources += files(
  'backward.c', 'custom.c', 'derivatives.c', 'gradients.c', 'tape.c', 'writes.c',
  'ops/cdist.c', 'ops/compare.c', 'ops/convolution.c', 'ops/copies.c', 'ops/elementwise.c', 'ops/index.c',
  'ops/losses.c', 'ops/matmul.c', 'ops/moments.c', 'ops/norm.c', 'ops/pooling.c', 'ops/prod.c', 'ops/reduce.c',
  'ops/rescale.c', 'ops/slopes.c', 'ops/softmax.c', 'ops/standardize.c', 'ops/views.c', 'ops/windows.c',
)
