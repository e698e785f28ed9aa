# A program for each folder, run once for each device. Without a GPU the cuda runs are skipped, or fail if
# TPN_REQUIRE_GPU=1.
suites = {
  'src': ['context', 'memory', 'print', 'random', 'scopes', 'tensors'],
  'autograd': [
    'activations', 'casts', 'convolution', 'copies', 'custom', 'distances', 'edge_table', 'edge_values',
    'elementwise', 'forward', 'gradients', 'higher_order', 'indexing', 'jacobians', 'losses', 'ordering', 'precision',
    'products', 'reductions', 'refilled', 'resize', 'statistics', 'tape', 'transposed', 'unrecorded', 'views',
  ],
  'plan': ['compile', 'effects', 'models', 'passes', 'programs', 'replay', 'same_bits', 'settings', 'shared_memory',
    'unfinished'],
  'inspect': ['gradcheck', 'inspect', 'singular', 'traps', 'watching'],
  'geometry': ['linalg', 'manual', 'radius', 'rotations'],
  'nn': [
    'attention', 'batch_norm', 'fused_attention', 'group_norm', 'lasting_state', 'layers', 'optimizers', 'params',
    'param_memory', 'rotary', 'training',
  ],
  'embedding': ['allocator', 'compact', 'reproducible', 'sealed', 'skipping', 'strides', 'weights'],
  'backends': ['accuracy', 'agreement', 'attention', 'convolution', 'gpu', 'gpu_attention', 'large_maps', 'matmul', 'pooling', 'same_bits'],
}
if with_io
  suites += {'io': ['checkpoint', 'csv', 'idx', 'npy', 'open_params', 'safetensors', 'saving', 'source'], 'release': ['saved_files']}
endif
if compact # the others need every dtype
  suites = {'embedding': ['allocator', 'compact', 'reproducible', 'strides', 'weights']}
endif
subdir('embedding')

test_deps = [tapeline_internal_dep, check_dep, dependency('threads')]
if get_option('b_sanitize') != 'none'
  test_deps += declare_dependency(compile_args: '-DTPN_SANITIZED')
endif
harness = static_library('harness', 'harness/edge_cases.c', 'harness/expect.c', 'harness/op_table.c',
  'harness/runner.c', 'harness/tensors.c', dependencies: test_deps)

# Some tests ask for more memory than there is, and AddressSanitizer must answer as malloc would.
test_env = environment()
test_env.append('ASAN_OPTIONS', 'allocator_may_return_null=1', separator: ':')

# Processes that share a card slow each other many times over, so the cuda runs go last, and one by one. Most of their
# time goes to compiling kernels.
on_cuda = {'args': 'cuda', 'suite': 'cuda', 'env': test_env, 'is_parallel': false, 'priority': -1, 'timeout': 3600}

test_programs = {}
foreach folder, topics : suites
  test_sources = []
  foreach topic : topics
    test_sources += folder / topic + '.c'
  endforeach
  if folder == 'plan'
    test_sources += files('../examples/models/cnn.c', '../examples/models/gpt.c')
  endif
  if folder == 'plan' and with_cuda
    test_sources += ['plan/generated.c', custom_target(input: 'plan/pretend_gpu.cu', output: 'pretend_gpu.cu.o',
      depfile: 'pretend_gpu.cu.d', command: nvcc_command)]
  endif
  program = executable('test_' + folder, test_sources, link_with: harness,
    dependencies: [test_deps, folder == 'embedding' ? embedding_dep : []])
  test_programs += {folder: program}
  test(folder, program, args: 'cpu', suite: 'cpu', env: test_env, timeout: 600,
    priority: folder == 'backends' ? 1 : 0, workdir: meson.project_source_root()) # the longest start first
  test(folder, program, workdir: meson.project_source_root(), kwargs: on_cuda)
endforeach

# These compile what they export, and load it. They take a while, and so have a suite of their own.
if not compact and has_dlopen and not meson.is_cross_build()
  export_tests = executable('test_export', 'export/built.c', 'export/refusals.c', 'export/same_bits.c',
    'export/shortcut.c', 'export/steps.c', 'plan/programs.c', golden_run, link_with: harness, dependencies: [test_deps, dl_dep],
    c_args: '-D_POSIX_C_SOURCE=200809L')
  test('export', export_tests, args: 'cpu', suite: 'export', env: test_env, timeout: 1200, priority: 2)
  test('export', export_tests, kwargs: on_cuda)
endif

# Every float32 through each function of one argument. Slow.
if 'backends' in test_programs
  run_target('every-float', command: [test_programs['backends'], 'cpu'],
    env: {'TPN_EVERY_FLOAT': '1', 'CK_RUN_CASE': 'accuracy', 'CK_FORK': 'no'})
endif

if with_examples
  subdir('playground')
  test('PointCloud', find_program('python3'), args: [files('examples/point_cloud.py'), point_cloud],
    suite: 'examples', env: test_env, timeout: 600)
  test('Robotics', find_program('python3'), args: [files('examples/robotics.py'), calibrate, cartpole],
    suite: 'examples', env: test_env, timeout: 600)
endif
if with_examples and with_language_model
  executable('parity_language', 'parity/language.c', dependencies: language_dep) # for scripts/parity
  test('LanguageModel', find_program('python3'), args: [files('examples/language_model.py'), language_model],
    suite: 'examples', env: test_env, timeout: 600)
endif
if with_examples and with_io
  executable('parity_train', 'parity/train.c', dependencies: support_dep) # for scripts/parity
  test('Tabular', find_program('examples/tabular.sh'), args: tabular, suite: 'examples', env: test_env, timeout: 600)
  test('SavedTabular', find_program('release/saved_tabular.sh'), args: tabular, suite: 'examples', env: test_env)
  executable('save_files', 'release/save_files.c', dependencies: support_dep) # for the next release
  foreach example : ['CharGpt', 'FashionMnist'] + (mpi_dep.found() ? ['DataParallel'] : [])
    test(example, find_program('python3'), suite: 'examples', env: test_env, timeout: 600,
      args: [files('examples/training.py'), meson.project_build_root() / 'examples', example])
  endforeach
endif
if with_examples and with_image_classifier
  executable('parity_resnet', 'parity/resnet.c', dependencies: vision_dep) # for scripts/parity
  test('ImageClassifier', find_program('python3'), args: [files('examples/image_classifier.py'), image_classifier],
    suite: 'examples', env: test_env, timeout: 600)
endif
