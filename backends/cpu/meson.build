threads_dep = dependency('openmp', required: get_option('openmp').disable_auto_if(not has_system))
threads_defines = []
