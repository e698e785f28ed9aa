# nvcc runs in custom targets: meson's own CUDA language misses changed headers, and links libstdc++.

# 'auto' is machine code for the card that is present. Without one that this nvcc knows, it is PTX, which the
# driver compiles for any card on first use.
gpu_arch = get_option('gpu_arch')
if gpu_arch == 'auto'
  gpu_arch = 'compute_75'
  nvidia_smi = find_program('nvidia-smi', required: false)
  if nvidia_smi.found()
    capability = run_command(nvidia_smi, '--id=0', '--query-gpu=compute_cap', '--format=csv,noheader', check: false)
    present = 'sm_' + capability.stdout().strip().replace('.', '')
    if present in run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
      gpu_arch = present
    endif
  endif
endif
summary('GPU architecture', gpu_arch)

# -fmad=false keeps the CPU's bits; exact division, exact square roots and subnormals are nvcc's defaults.
nvcc_flags = [
  '-std=c++17', '-O2', '-arch=' + gpu_arch, '-fmad=false',
  '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include',
  '-Xcompiler=-fPIC,-fvisibility=hidden,-fno-threadsafe-statics,-fno-exceptions',
  '-Xcompiler=-Wall,-Wextra,-Wshadow,-Wconversion',
]
if get_option('debug')
  nvcc_flags += ['-g', '-lineinfo']
endif
if get_option('werror')
  nvcc_flags += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif

cuda_objects = []
foreach name : ['map', 'reduce', 'matmul', 'cublas', 'index', 'windows', 'update', 'radius', 'graph', 'device']
  cuda_objects += custom_target(input: name + '.cu', output: name + '.cu.o', depfile: name + '.cu.d',
    command: [nvcc, nvcc_flags, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
endforeach

# A dry run of a link shows where this nvcc keeps its libraries, whatever links or wrappers lead to it.
cuda_link_args = []
foreach word : run_command(nvcc, '--dryrun', 'program.o', check: true).stderr().replace('"', ' ').split()
  if word.startswith('-L') and not word.endswith('stubs') and word not in cuda_link_args
    cuda_link_args += word
  endif
endforeach
cuda_link_args += ['-lcudart_static', '-ldl', '-lrt', '-lpthread']
