__global__ void bitonic(int* values) {
  __shared__ int keys[512];
  const unsigned tid = threadIdx.x;
  keys[tid] = values[tid], keys[tid + 256] = values[tid + 256];
  for (unsigned size = 2; size <= 512; size <<= 1) {
    for (unsigned stride = size / 2; stride > 0; stride >>= 1) {
      __syncthreads();
      const unsigned at = 2 * tid - (tid & (stride - 1));
      const int a = keys[at], b = keys[at + stride];
      const bool rising = (at & size) == 0;
      keys[at] = rising ? min(a, b) : max(a, b);
      keys[at + stride] = rising ? max(a, b) : min(a, b);
    }
  }
  __syncthreads();
  values[tid] = keys[tid], values[tid + 256] = keys[tid + 256];
}

__global__ void odd_even(float* values, int n) {
  extern __shared__ float line[];
  for (int i = threadIdx.x; i < n; i += blockDim.x) line[i] = values[i];
  for (int phase = 0; phase < n; ++phase) {
    __syncthreads();
    const int i = 2 * threadIdx.x + (phase & 1);
    if (i + 1 < n) {
      const float a = line[i], b = line[i + 1];
      line[i] = fminf(a, b), line[i + 1] = fmaxf(a, b);
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += blockDim.x) values[i] = line[i];
}

__global__ void rank_sort(const short* in, short* out, int n) {
  __shared__ short keys[256];
  if (threadIdx.x < n) keys[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  if (threadIdx.x >= n) return;
  int rank = 0;
  for (int j = 0; j < n; ++j) rank += keys[j] < keys[threadIdx.x] || (keys[j] == keys[threadIdx.x] && j < threadIdx.x);
  out[rank] = keys[threadIdx.x];
}
