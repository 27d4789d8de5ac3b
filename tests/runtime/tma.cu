// Uses an emitted header as a kernel author would: encode, load, wait, and read through offset().

#include <cuda.h>

#include <cstdio>

#include "tile.cuh"

constexpr int height = 100, width = 200, top = 48, left = 96;

__global__ void count_wrong(const __grid_constant__ CUtensorMap map, int skew, int* wrong) {
  alignas(tile::alignment) __shared__ float storage[tile::size + 32];
  __shared__ unsigned long long barrier;
  const unsigned signal = __cvta_generic_to_shared(&barrier);
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(signal));
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(signal),
               "n"(tile::tma::load_bytes));
  tile::tma::load(storage + skew, &map, &barrier, left, top);
  asm volatile("{ .reg .pred p; wait: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra wait; }"
               :
               : "r"(signal)
               : "memory");
  *wrong = 0;
  for (int row = 0; row < tile::rows; ++row)
    for (int col = 0; col < tile::cols; ++col)
      *wrong += storage[tile::offset(row, col)] != (top + row) * width + left + col;
}

int main() {
  float* matrix;
  int* wrong;
  cudaMallocManaged(&matrix, sizeof(float) * height * width);
  cudaMallocManaged(&wrong, sizeof(int));
  for (int i = 0; i < height * width; ++i) matrix[i] = i;
  *wrong = -1;
  CUtensorMap map;
  if (tile::tma::encode(&map, matrix, height, width, sizeof(float) * width)) return 1;
  count_wrong<<<1, 1>>>(map, 0, wrong);
  if (cudaDeviceSynchronize()) return 2;
  printf("wrong %d\n", *wrong);
  count_wrong<<<1, 1>>>(map, 32, wrong);
  printf("misaligned %s\n", cudaDeviceSynchronize() ? "trapped" : "passed");
}
