#include "backends/cuda/cuda.cuh"

int64_t tpn_cuda_attention_workspace(const device *, const command *) { return 0; }
void tpn_cuda_attention(device *d, const command *) { check(d, cudaErrorNotSupported); }
void tpn_cuda_attention_gradient(device *d, const command *) { check(d, cudaErrorNotSupported); }
