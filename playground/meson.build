# The page's engine. It builds natively too, for the tests. scripts/playground makes the page around it.
playground_engine = static_library('playground', c_args: '-D_POSIX_C_SOURCE=200809L',
  include_directories: include_directories('..'), dependencies: [static_tapeline_dep, m_dep],
  sources: files(
    '../examples/game/chaser.c',
    'engine/answer.c',
    'engine/c_source.c',
    'engine/classifier.c',
    'engine/evaluate.c',
    'engine/game.c',
    'engine/json.c',
    'engine/nodes.c',
    'engine/ops.c',
    'engine/parse.c',
    'engine/program.c',
    'engine/programs.c',
    'engine/report_compiled.c',
    'engine/report_gradcheck.c',
    'engine/report_plot.c',
    'engine/report_tape.c',
    'engine/tokens.c',
  ))

# A bare module, with none of Emscripten's JavaScript. So it is linked without the cross file's flags for node.
if host_machine.system() == 'emscripten'
  exported = ['_malloc', '_free']
  foreach name : [
    'language', 'tape', 'plot', 'gradcheck', 'c_source', 'compiled', 'classifier_start', 'classifier_points',
    'classifier_learn', 'classifier_map', 'game_start', 'game_learn', 'game_move',
  ]
    exported += '_playground_' + name
  endforeach
  custom_target('engine.wasm', input: [playground_engine, static_tapeline], output: 'engine.wasm',
    command: [cc.cmd_array(), '@INPUT@', '-o', '@OUTPUT@', '-O1', '--no-entry', '-Wl,--strip-all',
      '-sEXPORTED_FUNCTIONS=' + ','.join(exported), '-sINITIAL_MEMORY=48MB', '-sTOTAL_STACK=1MB',
      '-sALLOW_MEMORY_GROWTH'])
endif
