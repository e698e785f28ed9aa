# A program for each folder, run once for each device. Without a GPU the cuda runs are skipped, or fail if
# TPN_REQUIRE_GPU=1.
suites = {}

test_deps = [tapeline_internal_dep, check_dep, m_dep]
harness = static_library(
  'harness',
  files('harness/expect.c', 'harness/runner.c', 'harness/tensors.c'),
  dependencies: test_deps,
)

foreach name, sources : suites
  program = executable('test_' + name, sources, link_with: harness, dependencies: test_deps)
  foreach device : ['cpu', 'cuda']
    test(name, program, args: device, suite: device, timeout: 600)
  endforeach
endforeach
