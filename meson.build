project('tapeline', 'c', version: '0.2.0', license: 'MIT', meson_version: '>=0.61',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=3', 'default_library=both'])

cc = meson.get_compiler('c')

# ---- Flags ----

# The same bits everywhere: no multiply-add is fused unless the source says so. The other three let inline
# math vectorise, and change no result.
numeric_flags = ['-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math', '-fopenmp-simd']
warning_flags = [
  '-Wcast-qual', '-Wconversion', '-Wformat=2', '-Wmissing-prototypes', '-Wshadow', '-Wstrict-prototypes',
  '-Wundef', '-Wvla', '-Wwrite-strings',
]
if cc.get_id() in ['clang', 'emscripten']
  warning_flags += '-Wno-pass-failed' # a simd loop that calls libm stays scalar, as it should
elif host_machine.system() == 'windows'
  warning_flags += '-Wno-float-conversion' # which MinGW's isnan and isfinite set off
endif
add_project_arguments(cc.get_supported_arguments(numeric_flags + warning_flags), language: 'c')

# ---- What the machine offers ----

m_dep = cc.find_library('m', required: false)
compact = get_option('compact')
has_system = host_machine.system() not in ['none', 'emscripten']
subdir('backends/cpu')
io_deps = [
  dependency('zlib', required: get_option('io')),
  dependency('jansson', version: '>=2.11', required: get_option('io')),
]
iconv_dep = dependency('iconv', required: false) # a part of glibc and musl; without it, a table must be UTF-8
python = find_program('python3', native: true)
cuda_wanted = get_option('cuda').require(not compact, error_message: 'a compact build has only the CPU')
cuda_wanted = cuda_wanted.disable_auto_if(meson.is_cross_build())
cuda_objects = []
cuda_link_args = []
if cuda_wanted.allowed()
  nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
  cuda_obstacle = nvcc.found() ? '' : 'there is no nvcc on the PATH or in /usr/local/cuda/bin'
  if nvcc.found()
    subdir('backends/cuda')
  endif
  if cuda_obstacle != ''
    cuda_report = cuda_obstacle + '\nThe CUDA backend needs CUDA 12.0 or later, a host compiler that its nvcc takes, '
    cuda_report += 'and sm_70 or later.'
    if cuda_wanted.enabled()
      error('CUDA cannot be built: ' + cuda_report)
    endif
    message('CUDA is off: ' + cuda_report)
  endif
endif
with_cuda = cuda_objects.length() > 0

# OpenBLAS and cuBLAS are opened on first need, never linked: a program that does without pays nothing.
has_dlopen = has_system and not compact and cc.has_header_symbol('dlfcn.h', 'dlopen')
dl_dep = cc.find_library('dl', required: false)
with_blas = get_option('blas').require(has_dlopen, error_message: 'it needs dlopen').allowed()
with_blas = with_blas and cc.get_define('__linux__') != '' # elsewhere the option is taken, and does nothing
with_io = io_deps[0].found() and io_deps[1].found()
with_iconv = with_io and iconv_dep.found()

feature_defines = threads_defines
library_deps = [m_dep, threads_dep]
if with_io
  library_deps += io_deps
endif
if with_iconv
  library_deps += iconv_dep
  feature_defines += '-DTPN_WITH_ICONV'
endif
if compact
  feature_defines += '-DTPN_COMPACT'
endif
if with_blas
  feature_defines += '-DTPN_WITH_BLAS'
endif
if with_cuda
  feature_defines += '-DTPN_WITH_CUDA'
endif
if host_machine.system() == 'windows' and get_option('default_library') != 'static'
  feature_defines += '-DTPN_BUILDING_DLL'
endif
if host_machine.system() == 'windows' and cc.has_argument('-Wa,-muse-unaligned-vector-move')
  feature_defines += ['-DTPN_UNALIGNED_MOVES', '-Wa,-muse-unaligned-vector-move'] # see backends/cpu/cpu.h
endif
if with_blas or with_cuda
  library_deps += dl_dep
endif

# ---- The library ----

public_includes = include_directories('include')
internal_includes = include_directories('.', 'include')
sources = []

subdir('backends')
subdir('src')
subdir('autograd')
subdir('plan')
subdir('inspect')
subdir('geometry')
subdir('nn')
subdir('open')
core_sources = sources
if with_io
  subdir('io')
endif

# The sources compile once, into the archive; the shared library is that archive, linked.
static_tapeline = static_library('tapeline', sources, cuda_objects, c_args: feature_defines,
  include_directories: internal_includes, dependencies: library_deps, gnu_symbol_visibility: 'hidden',
  install: true)
static_tapeline_dep = declare_dependency(link_with: static_tapeline, link_args: cuda_link_args,
  include_directories: public_includes, dependencies: library_deps)

soversion = 1 # rises whenever a public struct grows
with_shared = get_option('default_library') != 'static'
if not with_shared
  tapeline_dep = static_tapeline_dep
else
  # Hidden visibility does not reach the CUDA runtime's archive; the version script does.
  export_list = '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'
  shared_tapeline = shared_library('tapeline', link_whole: static_tapeline, dependencies: library_deps,
    link_args: cuda_link_args + cc.get_supported_link_arguments(export_list), link_depends: 'exports.map',
    version: meson.project_version(), soversion: soversion, install: true)
  tapeline_dep = declare_dependency(link_with: shared_tapeline, include_directories: public_includes)
endif
meson.override_dependency('tapeline', tapeline_dep)

# For the tests, which may include internal headers and call hidden functions.
tapeline_internal_dep = declare_dependency(dependencies: static_tapeline_dep, compile_args: feature_defines,
  include_directories: internal_includes)

install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)

# A linker takes the shared library for -ltapeline wherever there is one, so --static must name the archive first.
# pkg-config puts a package's private flags after its own public ones, but before those of a package that it requires.
pkgconfig = import('pkgconfig')
description = 'Tensors and automatic differentiation in C'
link_flags = ['-L${libdir}', '-ltapeline']
if with_shared
  pkgconfig.generate(name: 'tapeline-shared', description: 'A part of the package tapeline', libraries: link_flags)
  pkgconfig.generate(name: 'tapeline', description: description, requires: 'tapeline-shared',
    libraries_private: ['-L${libdir}', '${libdir}/libtapeline.a', cc.get_supported_link_arguments('-Wl,--as-needed'),
      library_deps, cuda_link_args])
else
  pkgconfig.generate(name: 'tapeline', description: description, libraries: link_flags,
    libraries_private: [library_deps, cuda_link_args])
endif
subdir('cmake')

# `ninja amalgamate` joins the CPU library, less its files, into drop-in/tapeline.c and drop-in/tapeline.h.
run_target('amalgamate',
  command: [python, files('scripts/amalgamate.py'), meson.current_build_dir() / 'drop-in', core_sources])

if with_io
  embed = executable('tapeline-embed', 'tools/embed.c', dependencies: static_tapeline_dep, install: true)
  meson.override_find_program('tapeline-embed', embed)
endif

# ---- Programs: a project that has this one as a subproject gets them only by asking ----

with_examples = get_option('examples').disable_auto_if(meson.is_subproject() or meson.is_cross_build()).allowed()
if with_examples
  subdir('examples')
  subdir('bench')
endif
if with_examples or (host_machine.system() == 'emscripten' and not meson.is_subproject())
  subdir('playground')
endif

tests_wanted = get_option('tests').disable_auto_if(meson.is_subproject())
if tests_wanted.allowed()
  subdir('tests/platforms')
endif
check_dep = dependency('check', required: tests_wanted)
if check_dep.found()
  subdir('tests')
endif

summary({
  'CUDA': with_cuda,
  'OpenBLAS, where installed': with_blas,
  'threads': threads_dep.found(),
  'files': with_io,
  'tables in other encodings than UTF-8': with_iconv,
  'examples': with_examples,
  'tests': check_dep.found(),
}, bool_yn: true)
