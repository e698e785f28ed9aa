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

if host_machine.system() == 'linux'
  test('threads', executable('threads', 'threads.c', dependencies: [tapeline_dep, dependency('threads')]), suite: 'cpu')
endif
