sources += files(
  'capture.c', 'compile.c', 'constants.c', 'cutting.c', 'dead.c', 'describe.c', 'external.c', 'fuse.c',
  'fuse_blocks.c', 'fuse_generated.c', 'fused_kernel.c',
  'in_place.c', 'memory.c', 'narrow.c', 'place.c', 'plan.c', 'print.c', 'recompute.c', 'rename.c',
  'replay.c', 'verify.c', 'zeros.c',
  'export/algebra.c', 'export/calls.c', 'export/export.c', 'export/files.c', 'export/inputs.c', 'export/loops.c',
  'export/lower.c', 'export/shortcut.c', 'export/transpose.c', 'export/writer.c',
)

# Exported C holds the text of the formulas that it uses. Where there is no python3, meson lends its own.
sources += custom_target('snippets', output: 'snippets.c', depfile: 'snippets.d',
  command: [python, files('../scripts/snippets.py'), '@OUTPUT@', '@DEPFILE@'])
