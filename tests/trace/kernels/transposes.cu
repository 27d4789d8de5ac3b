#include <cuda_fp16.h>

#define TILE_DIM 32
#define BLOCK_ROWS 8

template <typename T, int PAD>
__global__ void transpose(T* out, const T* in, int width, int height) {
  __shared__ T tile[TILE_DIM][TILE_DIM + PAD];
  int x = blockIdx.x * TILE_DIM + threadIdx.x;
  int y = blockIdx.y * TILE_DIM + threadIdx.y;
  for (int j = 0; j < TILE_DIM; j += BLOCK_ROWS)
    if (x < width && y + j < height) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * width + x];
  __syncthreads();
  x = blockIdx.y * TILE_DIM + threadIdx.x;
  y = blockIdx.x * TILE_DIM + threadIdx.y;
  for (int j = 0; j < TILE_DIM; j += BLOCK_ROWS)
    if (x < height && y + j < width) out[(y + j) * height + x] = tile[threadIdx.x][threadIdx.y + j];
}

template __global__ void transpose<float, 0>(float*, const float*, int, int);
template __global__ void transpose<float, 1>(float*, const float*, int, int);
template __global__ void transpose<double, 0>(double*, const double*, int, int);
template __global__ void transpose<__half, 0>(__half*, const __half*, int, int);
template __global__ void transpose<unsigned char, 1>(unsigned char*, const unsigned char*, int, int);

// The sides are arguments, so the indices take real divisions.
__global__ void transpose_small(float* out, const float* in, int rows, int cols) {
  extern __shared__ float matrix[];
  for (int i = threadIdx.x; i < rows * cols; i += blockDim.x) matrix[i] = in[i];
  __syncthreads();
  for (int i = threadIdx.x; i < rows * cols; i += blockDim.x) out[i] = matrix[i % rows * cols + i / rows];
}

__global__ void deinterleave(float* out, const float* in, size_t count, size_t channels) {
  __shared__ float pixels[2048];
  for (size_t i = threadIdx.x; i < count * channels; i += blockDim.x) pixels[i] = in[i];
  __syncthreads();
  for (size_t i = threadIdx.x; i < count * channels; i += blockDim.x) {
    out[i] = pixels[i % count * channels + i / count];
  }
}

__global__ void transpose_vectors(float4* out, const float4* in) {
  __shared__ __align__(16) float tile[32][32];
  const int row = threadIdx.x / 8, col = threadIdx.x % 8 * 4;
  *reinterpret_cast<float4*>(&tile[row][col]) = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = make_float4(tile[col][row], tile[col + 1][row], tile[col + 2][row], tile[col + 3][row]);
}
