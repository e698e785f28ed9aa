# The benchmark shares this too.
support_flags = ['-D_POSIX_C_SOURCE=200809L']
support_includes = include_directories('..')
support = static_library('support', c_args: support_flags, include_directories: support_includes,
  dependencies: [tapeline_dep, m_dep],
  sources: files(
    'support/clock.c',
    'support/fail.c',
    'support/flags.c',
    'support/plot.c',
    'support/progress.c',
  ))
support_dep = declare_dependency(link_with: support, compile_args: support_flags,
  include_directories: support_includes, dependencies: [tapeline_dep, m_dep])

if with_io
  executable('fashion_mnist', 'fashion_mnist.c', 'support/mnist.c', dependencies: support_dep)
endif
