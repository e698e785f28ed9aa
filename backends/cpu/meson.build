# The option keeps the name that 0.1.0 gave it. The threads are the system's own: see threads.h.
threads_wanted = get_option('openmp').disable_auto_if(not has_system)
if host_machine.system() == 'windows' and threads_wanted.allowed()
  threads_dep = declare_dependency()
else
  threads_dep = dependency('threads', required: threads_wanted)
endif
threads_defines = threads_dep.found() ? ['-DTPN_WITH_THREADS'] : []
