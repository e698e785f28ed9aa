# The benchmark shares this too.
support_flags = ['-D_POSIX_C_SOURCE=200809L']
support_includes = include_directories('..')
support = static_library('support', c_args: support_flags, include_directories: support_includes,
  dependencies: [tapeline_dep, m_dep],
  sources: files(
    'models/cnn.c',
    'models/gpt.c',
    'support/clock.c',
    'support/fail.c',
    'support/flags.c',
    'support/plot.c',
    'support/progress.c',
  ))
support_dep = declare_dependency(link_with: support, compile_args: support_flags,
  include_directories: support_includes, dependencies: [tapeline_dep, m_dep])

subdir('game')
subdir('tutorial')
point_cloud = executable('point_cloud', 'point_cloud.c', dependencies: support_dep)

if with_io
  executable('char_gpt', 'char_gpt.c', 'support/resume.c', 'support/text.c', dependencies: support_dep)
  executable('fashion_mnist', 'fashion_mnist.c', 'support/mnist.c', 'support/resume.c', dependencies: support_dep)
  tabular = executable('tabular', 'tabular.c', 'support/look_alike.c', 'support/resume.c', 'support/schema.c',
    dependencies: support_dep)

  # A model hub's folders, for the two examples of pretrained models.
  hub = static_library('hub', 'support/hub.c', 'support/resume.c', 'support/text.c', 'support/tuned.c',
    dependencies: [support_dep, io_deps])
  hub_dep = declare_dependency(link_with: hub, dependencies: [support_dep, io_deps])
endif

pcre2_dep = dependency('libpcre2-8', required: false)
with_language_model = with_io and pcre2_dep.found()
if with_language_model
  language = static_library('language', 'language/adapter.c', 'language/bpe.c', 'language/config.c',
    'language/tokenizer.c', 'language/transformer.c', dependencies: [hub_dep, pcre2_dep])
  language_dep = declare_dependency(link_with: language, dependencies: hub_dep)
  language_model = executable('language_model', 'language_model.c', dependencies: language_dep)
endif

mpi_dep = dependency('ompi-c', required: get_option('mpi'), include_type: 'system')
if with_io and mpi_dep.found()
  executable('data_parallel', 'data_parallel.c', 'support/mnist.c', 'support/resume.c',
    dependencies: [support_dep, mpi_dep])
endif

subdir('vision')
if with_image_classifier
  image_classifier = executable('image_classifier', 'image_classifier.c', dependencies: vision_dep)
endif

calibrate = executable('calibrate', 'calibrate.c', dependencies: support_dep)
cartpole = executable('cartpole', 'cartpole.c', dependencies: support_dep)
executable('export_learner', 'export_learner.c', dependencies: support_dep)
robot_arm = executable('robot_arm', 'robot_arm.c', dependencies: support_dep)

# Fails unless they end with the memory that the tenth had. Slow.
run_target('ten-million-ticks',
  command: [robot_arm, '--ticks', '10000000', '--plot', meson.current_build_dir() / 'arm.svg'])
