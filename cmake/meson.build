# What CMake's find_package(tapeline) reads.

static_needs = []
if with_io
  foreach dep : io_deps
    static_needs += '-L' + dep.get_variable(pkgconfig: 'libdir', default_value: get_option('prefix') / get_option('libdir'))
  endforeach
  static_needs += ['-lz', '-ljansson'] + (with_iconv and host_machine.system() in ['darwin', 'windows'] ? ['-liconv'] : [])
endif
static_needs += cuda_link_args
foreach flag, needed : {'-pthread': threads_dep.found(), '-ldl': with_blas and dl_dep.found(), '-lm': m_dep.found()}
  if needed
    static_needs += flag
  endif
endforeach

# The shared library's file, and the other names that a platform has for it. All are empty without one.
shared = {'file': '', 'soname': '', 'import_library': ''}
if with_shared
  shared += {'file': import('fs').name(shared_tapeline.full_path())}
  if host_machine.system() == 'windows'
    shared += {'import_library': cc.get_argument_syntax() == 'msvc' ? 'tapeline.lib' : 'libtapeline.dll.a'}
  elif host_machine.system() != 'darwin'
    shared += {'soname': 'libtapeline.so.@0@'.format(soversion)}
  endif
endif
package = {
  'VERSION': meson.project_version(),
  'LIBDIR': get_option('prefix') / get_option('libdir'),
  'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
  'SHARED_DIR': get_option('prefix') / get_option(host_machine.system() == 'windows' ? 'bindir' : 'libdir'),
  'SHARED_FILE': shared['file'],
  'SONAME': shared['soname'],
  'IMPORT_LIBRARY': shared['import_library'],
  'STATIC_NEEDS': ';'.join(static_needs),
}
foreach name : ['tapeline-config.cmake', 'tapeline-config-version.cmake']
  configure_file(input: name + '.in', output: name, configuration: package, format: 'cmake@',
    install_dir: get_option('libdir') / 'cmake/tapeline')
endforeach
