__global__ void reduce_modulo(const float* in, float* out, unsigned n) {
  extern __shared__ float sdata[];
  unsigned tid = threadIdx.x, i = blockIdx.x * blockDim.x + tid;
  sdata[tid] = i < n ? in[i] : 0;
  __syncthreads();
  for (unsigned s = 1; s < blockDim.x; s *= 2) {
    if (tid % (2 * s) == 0) sdata[tid] += sdata[tid + s];
    __syncthreads();
  }
  if (tid == 0) out[blockIdx.x] = sdata[0];
}

__global__ void reduce_strided(const float* in, float* out, unsigned n) {
  extern __shared__ float sdata[];
  unsigned tid = threadIdx.x, i = blockIdx.x * blockDim.x + tid;
  sdata[tid] = i < n ? in[i] : 0;
  __syncthreads();
  for (unsigned s = 1; s < blockDim.x; s *= 2) {
    int index = 2 * s * tid;
    if (index < blockDim.x) sdata[index] += sdata[index + s];
    __syncthreads();
  }
  if (tid == 0) out[blockIdx.x] = sdata[0];
}

__global__ void dot_product(const double* a, const double* b, double* out, int n) {
  __shared__ double cache[256];
  double total = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) total += a[i] * b[i];
  cache[threadIdx.x] = total;
  __syncthreads();
  for (int half = blockDim.x / 2; half > 0; half >>= 1) {
    if (threadIdx.x < half) cache[threadIdx.x] += cache[threadIdx.x + half];
    __syncthreads();
  }
  if (threadIdx.x == 0) atomicAdd(out, cache[0]);
}

__device__ float warp_sum(float value) {
  for (int delta = 16; delta > 0; delta /= 2) value += __shfl_down_sync(0xffffffff, value, delta);
  return value;
}

__device__ float block_sum(float value) {
  __shared__ float partial[32];
  const int lane = threadIdx.x % warpSize, warp = threadIdx.x / warpSize;
  value = warp_sum(value);
  __syncthreads();
  if (lane == 0) partial[warp] = value;
  __syncthreads();
  return warp == 0 ? warp_sum(lane < blockDim.x / warpSize ? partial[lane] : 0) : 0;
}

// Its division and square root branch on the data, around no shared access.
__global__ void layer_norm(const float* in, float* out, int width) {
  __shared__ float mean, scale;
  float sum = 0, squares = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += in[i], squares += in[i] * in[i];
  sum = block_sum(sum), squares = block_sum(squares);
  if (threadIdx.x == 0) {
    mean = sum / width;
    scale = 1 / sqrtf(squares / width - mean * mean + 1e-5f);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < width; i += blockDim.x) out[i] = (in[i] - mean) * scale;
}

__global__ void column_totals(const int* in, int* out, int rows, int cols) {
  __shared__ int totals[64];
  if (threadIdx.x < 64) totals[threadIdx.x] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < rows * cols; i += blockDim.x) atomicAdd(&totals[i % cols], in[i]);
  __syncthreads();
  if (threadIdx.x < cols) out[threadIdx.x] = totals[threadIdx.x];
}

__global__ void column_extremes(const int* in, int* out, int cols) {
  __shared__ int least[256], most[256], flags[256];
  least[threadIdx.x] = most[threadIdx.x] = flags[threadIdx.x] = 0;
  __syncthreads();
  atomicMin(&least[threadIdx.x % cols * 8], in[threadIdx.x]);
  atomicMax(&most[threadIdx.x % cols], in[threadIdx.x]);
  atomicOr(&flags[threadIdx.x / cols * 32 % 256], in[threadIdx.x]);
  atomicAnd(&flags[threadIdx.x / 3], in[threadIdx.x]);
  atomicXor(&flags[threadIdx.x * 2 % 256], in[threadIdx.x]);
  const int old = atomicExch(&flags[threadIdx.x % 5 * 16], in[threadIdx.x]);
  __syncthreads();
  out[threadIdx.x] = least[threadIdx.x] + most[threadIdx.x] + flags[threadIdx.x] + old;
}

__global__ void count_members(int* out, int groups) {
  __shared__ int members[512];
  members[threadIdx.x] = members[threadIdx.x + 256] = 0;
  __syncthreads();
  atomicAdd(&members[threadIdx.x % groups * 16], 1);
  __syncthreads();
  out[threadIdx.x] = members[threadIdx.x];
}
