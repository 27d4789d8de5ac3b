#include <cstdio>

#define TILE 32

__global__ void transpose(float* out, const float* in, int n) {
  __shared__ float tile[TILE][TILE];
  const int left = blockIdx.x * TILE, top = blockIdx.y * TILE, x = threadIdx.x;
  for (int y = threadIdx.y; y < TILE; y += blockDim.y) {
    if (top + y < n && left + x < n) tile[y][x] = in[(top + y) * n + left + x];
  }
  __syncthreads();
  for (int y = threadIdx.y; y < TILE; y += blockDim.y) {
    if (left + y < n && top + x < n) out[(left + y) * n + top + x] = tile[x][y];
  }
}

#ifndef __CUDACC_RTC__  // so that the kernel can be traced where there is no nvcc
int main() {
  const int n = 4096;
  float *in, *out;
  if (cudaMallocManaged(&in, n * n * sizeof *in) || cudaMallocManaged(&out, n * n * sizeof *out)) return 1;
  for (int i = 0; i < n * n; ++i) in[i] = i;
  transpose<<<dim3(n / TILE, n / TILE), dim3(TILE, 8)>>>(out, in, n);
  if (cudaDeviceSynchronize()) return 1;
  std::printf("out[0][1] = %g\n", out[1]);
}
#endif
