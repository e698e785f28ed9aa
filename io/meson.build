# glibc and musl have iconv in them; on macOS and MinGW it is a library of its own.
iconv_dep = dependency('iconv')
library_deps += iconv_dep

sources += files(
  'archive.c', 'call.c', 'checkpoint.c', 'csv/encoding.c', 'csv/grid.c', 'csv/header.c', 'csv/number.c',
  'csv/table.c', 'elements.c', 'file_kind.c', 'idx.c', 'npy.c',
  'safetensors.c', 'sink.c', 'source.c', 'system.c',
)
