# What CMake's find_package(tapeline) reads.

static_needs = []
if with_io
  foreach dep : io_deps
    static_needs += '-L' + dep.get_variable(pkgconfig: 'libdir', default_value: get_option('prefix') / get_option('libdir'))
  endforeach
  static_needs += ['-lz', '-ljansson']
endif
static_needs += cuda_link_args
foreach flag, needed : {'-fopenmp': threads_dep.found(), '-ldl': with_blas and dl_dep.found(), '-lm': m_dep.found()}
  if needed
    static_needs += flag
  endif
endforeach

shared_names = {'darwin': 'libtapeline.dylib', 'windows': cc.get_argument_syntax() == 'msvc' ? 'tapeline.lib' : 'libtapeline.dll.a'}
package = {
  'VERSION': meson.project_version(),
  'LIBDIR': get_option('prefix') / get_option('libdir'),
  'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
  'SHARED_NAME': shared_names.get(host_machine.system(), 'libtapeline.so'),
  'STATIC_NEEDS': ';'.join(static_needs),
}
foreach name : ['tapeline-config.cmake', 'tapeline-config-version.cmake']
  configure_file(input: name + '.in', output: name, configuration: package, format: 'cmake@',
    install_dir: get_option('libdir') / 'cmake/tapeline')
endforeach
