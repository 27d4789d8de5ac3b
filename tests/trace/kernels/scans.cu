__global__ void scan_doubling(float* out, const float* in, int n) {
  extern __shared__ float temp[];
  int tid = threadIdx.x, to = 0, from = 1;
  temp[tid] = tid > 0 ? in[tid - 1] : 0;
  __syncthreads();
  for (int offset = 1; offset < n; offset *= 2) {
    to = 1 - to, from = 1 - to;
    if (tid >= offset) temp[to * n + tid] = temp[from * n + tid] + temp[from * n + tid - offset];
    else temp[to * n + tid] = temp[from * n + tid];
    __syncthreads();
  }
  out[tid] = temp[to * n + tid];
}

__global__ void scan_tree(int* out, const int* in, int n) {
  __shared__ int tree[512];
  const int tid = threadIdx.x;
  tree[2 * tid] = in[2 * tid];
  tree[2 * tid + 1] = in[2 * tid + 1];
  int offset = 1;
  for (int d = n >> 1; d > 0; d >>= 1, offset *= 2) {
    __syncthreads();
    if (tid < d) tree[offset * (2 * tid + 2) - 1] += tree[offset * (2 * tid + 1) - 1];
  }
  if (tid == 0) tree[n - 1] = 0;
  for (int d = 1; d < n; d *= 2) {
    offset >>= 1;
    __syncthreads();
    if (tid < d) {
      const int left = offset * (2 * tid + 1) - 1, right = offset * (2 * tid + 2) - 1;
      const int kept = tree[left];
      tree[left] = tree[right];
      tree[right] += kept;
    }
  }
  __syncthreads();
  out[2 * tid] = tree[2 * tid];
  out[2 * tid + 1] = tree[2 * tid + 1];
}

// Each thread takes 8 neighbours, which the compiler loads as vectors.
__global__ void scan_raking(float* data) {
  __shared__ float items[128 * 8], totals[128];
  for (int i = 0; i < 8; ++i) items[i * 128 + threadIdx.x] = data[i * 128 + threadIdx.x];
  __syncthreads();
  float total = 0;
  for (int i = 0; i < 8; ++i) total += items[threadIdx.x * 8 + i];
  totals[threadIdx.x] = total;
  __syncthreads();
  total = 0;
  for (int other = 0; other < threadIdx.x; ++other) total += totals[other];
  for (int i = 0; i < 8; ++i) items[threadIdx.x * 8 + i] = total += items[threadIdx.x * 8 + i];
  __syncthreads();
  for (int i = 0; i < 8; ++i) data[i * 128 + threadIdx.x] = items[i * 128 + threadIdx.x];
}

// Its addresses come from a ballot, and from a scan by shuffles.
__global__ void compact(float* out, const float* in, int period) {
  __shared__ float kept[4][256];
  const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  const bool keep = threadIdx.x % period != 0;
  const unsigned votes = __ballot_sync(~0u, keep);
  if (keep) kept[warp][4 * __popc(votes & ((1u << lane) - 1))] = in[threadIdx.x];
  int end = threadIdx.x % period;
  for (int delta = 1; delta < 32; delta *= 2) {
    const int before = __shfl_up_sync(~0u, end, delta);
    if (lane >= delta) end += before;
  }
  __syncwarp();
  out[threadIdx.x] = kept[warp][end] + kept[warp][__shfl_xor_sync(~0u, end, 5) * 2 % 256];
}
