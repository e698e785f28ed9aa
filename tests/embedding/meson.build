# What this folder's program is built from, beside its topics.

embedding_dep = declare_dependency(sources: golden_run)
if not compact
  suites += {'embedding': suites['embedding'] + ['cores', 'stack']}
endif
if with_io and not compact and not meson.is_cross_build()
  suites += {'embedding': suites['embedding'] + ['embedded']}
  sample_file = custom_target(output: 'sample.safetensors',
    command: [executable('write_sample', 'write_sample.c', dependencies: static_tapeline_dep), '@OUTPUT@'])
  sample_table = custom_target(input: sample_file, output: 'sample_weights.c', capture: true,
    command: [embed, '@INPUT@', 'sample_weights'])
  embedding_dep = declare_dependency(sources: [golden_run, sample_table],
    compile_args: '-DSAMPLE_FILE="@0@"'.format(sample_file.full_path()))
endif
