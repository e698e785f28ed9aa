# Tests that need no test library, and so run in a cross build too.

golden_link_args = []
if host_machine.cpu() == 'cortex-m4'
  foreach name, share : {
    'board': {'FLASH': '4M', 'RAM': '16M', 'STACK': '64K'},
    'budget': {'FLASH': '100K', 'RAM': '160K', 'STACK': '24K'},
  }
    configure_file(input: 'board.ld.in', output: name + '.ld', configuration: share)
  endforeach
  golden_link_args = '-T' + meson.current_build_dir() / 'board.ld'
  if get_option('compact')
    microcontroller = executable('microcontroller', 'microcontroller.c', dependencies: tapeline_dep,
      link_args: '-T' + meson.current_build_dir() / 'budget.ld')
    test('microcontroller', microcontroller, suite: 'cpu', timeout: 600)
  endif
endif

golden_run = files('golden.c')
golden = executable('golden', golden_run, 'golden_main.c', dependencies: tapeline_dep, link_args: golden_link_args)
test('golden', golden, suite: 'cpu', timeout: 600)

if has_system and (threads_dep.found() or not compact)
  test('sharing', executable('sharing', 'sharing.c', dependencies: [tapeline_dep, m_dep]), suite: 'cpu', timeout: 600)
endif

if has_system
  paths = executable('paths', '../io/paths.c', '../../io/system.c', include_directories: internal_includes)
  test('paths', paths, suite: 'cpu')
endif

if host_machine.system() == 'linux'
  test('threads', executable('threads', 'threads.c', dependencies: [tapeline_dep, dependency('threads')]), suite: 'cpu')
endif

# An emulator has threads and memory of its own, so these run natively only. A compact build is too slow.
if host_machine.system() == 'linux' and threads_dep.found() and not meson.is_cross_build() and not compact
  plugin = shared_module('plugin', 'plugin.c', dependencies: tapeline_dep)
  test('unload', executable('unload', 'unload.c', dependencies: dl_dep), args: plugin, suite: 'cpu', timeout: 600)
  process = executable('process', 'process.c', dependencies: [tapeline_dep, threads_dep])
  gomp_dep = cc.find_library('gomp', required: false)
  if gomp_dep.found()
    test('bound', executable('bound', 'bound.c', dependencies: [tapeline_dep, gomp_dep]), suite: 'cpu',
      env: {'OMP_PROC_BIND': 'true'})
  endif
  # A sanitizer maps terabytes, and ThreadSanitizer cannot follow a fork with threads.
  checks = ['lifetime', 'signals']
  checks += get_option('b_sanitize').contains('thread') ? [] : ['fork']
  checks += get_option('b_sanitize') == 'none' ? ['memory_limit'] : []
  foreach check : checks
    test(check, process, args: check, suite: 'cpu', timeout: 600)
  endforeach
endif
