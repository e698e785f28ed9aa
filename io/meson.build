sources += files(
  'archive.c', 'call.c', 'checkpoint.c', 'csv/encoding.c', 'csv/grid.c', 'csv/header.c', 'csv/number.c',
  'csv/table.c', 'elements.c', 'file_kind.c', 'idx.c', 'npy.c', 'open_params.c',
  'safetensors.c', 'sink.c', 'source.c', 'system.c',
)
