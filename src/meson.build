sources += files(
  'arena.c', 'compute.c', 'context.c', 'create.c', 'decimal.c', 'error.c', 'heap.c', 'master.c', 'print.c',
  'random.c', 'scope.c', 'shape.c', 'tensor.c', 'transfer.c', 'workspace.c',
)
