# Given an nvcc, this either says in `cuda_obstacle` why it will not do, or sets `cuda_objects` and `cuda_link_args`.
# nvcc runs in custom targets: meson's own CUDA language misses changed headers, and links libstdc++.

# ---- The toolkit ----

answer = run_command(nvcc, '--version', check: false)
if answer.returncode() != 0 or not answer.stdout().contains('release ')
  cuda_obstacle = '@0@ --version failed: @1@'.format(nvcc.full_path(), (answer.stderr() + answer.stdout()).strip())
  subdir_done()
endif
toolkit = answer.stdout().split('release ')[1].split(',')[0]
if toolkit.version_compare('<12.0')
  cuda_obstacle = '@0@ is from CUDA @1@'.format(nvcc.full_path(), toolkit)
  subdir_done()
endif

# ---- The architectures ----

# 'auto' is machine code for the cards that are present. Without one that this nvcc knows, it is machine code for
# the 8.x and 9.0 cards, and PTX for the rest, which the driver compiles on first use.
architectures = get_option('gpu_arch').replace(',', ' ').replace(';', ' ').split()
if architectures in [[], ['auto']]
  capabilities = []
  nvidia_smi = find_program('nvidia-smi', required: false)
  if nvidia_smi.found()
    answer = run_command(nvidia_smi, '--query-gpu=compute_cap', '--format=csv,noheader', check: false)
    capabilities = answer.returncode() == 0 ? answer.stdout().split() : []
  endif
  known = run_command(nvcc, '--list-gpu-code', check: false).stdout().split()
  oldest = 'sm_70' in known ? '7.0' : '7.5'
  architectures = []
  too_old = []
  foreach capability : capabilities
    name = 'sm_' + capability.replace('.', '')
    if capability.version_compare('>=1') and capability.version_compare('<' + oldest)
      too_old += name
    elif name in known and name not in architectures
      architectures += name
    endif
  endforeach
  if too_old.length() > 0 and too_old.length() == capabilities.length()
    cuda_obstacle = 'the card is @0@, and with CUDA @1@ the oldest is sm_@2@; set gpu_arch to build for another'.format(
      too_old[0], toolkit, oldest.replace('.', ''))
    subdir_done()
  endif
endif

# Each entry means what it does to -arch, which takes only one: sm_90 is machine code and PTX, compute_90 is PTX.
architecture_flags = []
foreach name : architectures
  virtual = name.replace('sm_', 'compute_')
  if architectures.length() == 1 or not virtual.startswith('compute_')
    architecture_flags += '-arch=' + name
  else
    architecture_flags += '-gencode=arch=@0@,code=[@1@]'.format(virtual, name == virtual ? name : name + ',' + virtual)
  endif
endforeach

# The kernels differ from 8.0 on, which has tensor cores for bfloat16, and again from 9.0 on.
if architectures.length() == 0
  ptx = 'compute_' + oldest.replace('.', '')
  architectures = [ptx, 'sm_80', 'sm_90']
  architecture_flags = ['-gencode=arch=@0@,code=@0@'.format(ptx), '-gencode=arch=compute_80,code=sm_80',
    '-gencode=arch=compute_90,code=[sm_90,compute_90]']
endif

# ---- A trial ----

# -fmad=false keeps the CPU's bits; exact division, exact square roots and subnormals are nvcc's defaults.
nvcc_flags = architecture_flags + [
  '-std=c++17', '-O2', '-fmad=false',
  '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include',
  '-Xcompiler=-fPIC,-fvisibility=hidden,-fno-threadsafe-statics,-fno-exceptions',
  '-Xcompiler=-Wall,-Wextra,-Wshadow,-Wconversion',
]
nvcc_flags += threads_defines
if get_option('debug')
  nvcc_flags += ['-g', '-lineinfo']
endif

probe = meson.current_build_dir() / 'probe.cu.o'
answer = run_command(nvcc, nvcc_flags, '-c', files('probe.cu'), '-o', probe, check: false)
if answer.returncode() != 0
  cuda_obstacle = '@0@ cannot compile a small kernel for @1@:\n@2@'.format(nvcc.full_path(), ', '.join(architectures),
    (answer.stderr() + answer.stdout()).strip())
  subdir_done()
endif

# A dry run of a link shows where this nvcc keeps its libraries, whatever links or wrappers lead to it.
runtime = []
foreach word : run_command(nvcc, '--dryrun', 'program.o', check: false).stderr().replace('"', ' ').split()
  if word.startswith('-L') and not word.endswith('stubs') and word not in runtime
    runtime += word
  endif
endforeach
runtime += ['-lcudart_static', '-ldl', '-lrt', '-lpthread']
if not cc.links('int main(void) { return 0; }', args: [probe, runtime], name: 'a CUDA kernel')
  cuda_obstacle = 'the C compiler cannot link a kernel with @0@; meson-log.txt has its words'.format(' '.join(runtime))
  subdir_done()
endif

# ---- The backend ----

summary('GPU architectures', ', '.join(architectures))
cuda_link_args = runtime
if get_option('werror')
  nvcc_flags += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif
cuda_sources = [
  'attention',
  'attention_tensor_cores',
  'card',
  'convolution',
  'cublas',
  'device',
  'generated/nvrtc',
  'generated/program',
  'generated/source',
  'generated/space',
  'graph',
  'index',
  'linalg',
  'map',
  'matmul',
  'pooling',
  'radius',
  'reduce',
  'sort',
  'standardize',
  'top_k',
  'update',
]

# NVRTC gets the headers that generated kernels use as one string.
library_text = custom_target(input: 'generated/library.cuh', output: 'library.txt', depfile: 'library.d',
  command: [python, files('../../scripts/flatten.py'), '@INPUT@', '@OUTPUT@', '@DEPFILE@'])
nvcc_command = [nvcc, nvcc_flags, '-I@OUTDIR@', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']
foreach name : cuda_sources
  object = name.underscorify() + '.cu'
  cuda_objects += custom_target(input: name + '.cu', output: object + '.o', depfile: object + '.d',
    depends: name == 'generated/nvrtc' ? library_text : [],
    command: nvcc_command)
endforeach
