#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda;

template <int SKEW>
__global__ void matmul_wmma(const half* A, const half* B, float* C, int K) {
  __shared__ __align__(32) half As[32][64 + SKEW], Bs[64][32 + SKEW];
  __shared__ __align__(32) float Cs[32][32];
  const int warp = threadIdx.x / 32, row = warp / 2 * 16, col = warp % 2 * 16;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
  wmma::fill_fragment(c, 0.0f);
  for (int k0 = 0; k0 < K; k0 += 64) {
    for (int i = threadIdx.x; i < 32 * 64; i += blockDim.x) {
      As[i / 64][i % 64] = A[i / 64 * K + k0 + i % 64];
      Bs[i / 32][i % 32] = B[(k0 + i / 32) * 32 + i % 32];
    }
    __syncthreads();
    for (int k = 0; k < 64; k += 16) {
      wmma::load_matrix_sync(a, &As[row][k], 64 + SKEW);
      wmma::load_matrix_sync(b, &Bs[k][col], 32 + SKEW);
      wmma::mma_sync(c, a, b, c);
    }
    __syncthreads();
  }
  wmma::store_matrix_sync(&Cs[row][col], c, 32, wmma::mem_row_major);
  __syncthreads();
  for (int i = threadIdx.x; i < 32 * 32; i += blockDim.x) C[i] = Cs[i / 32][i % 32];
}
template __global__ void matmul_wmma<0>(const half*, const half*, float*, int);
template __global__ void matmul_wmma<8>(const half*, const half*, float*, int);

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ void copy_async(void* to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from));
}

template <int D>
struct Stages {
  half q[2][64][D], k[2][8][D];
};

// Scores of 64 queries against 8 keys, double-buffered.
template <int D>
__global__ void scores_mma(const half* Q, const half* K, float4* out, int depth) {
  __shared__ __align__(16) Stages<D> smem;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto fetch = [&](int stage, int d) {
    for (int i = threadIdx.x * 8; i < 64 * D; i += 128 * 8) {
      copy_async(&smem.q[stage][i / D][i % D], Q + i / D * depth + d + i % D);
      if (i < 8 * D) copy_async(&smem.k[stage][i / D][i % D], K + i / D * depth + d + i % D);
    }
    asm volatile("cp.async.commit_group;");
  };
  float4 c = {};
  fetch(0, 0);
  for (int d = 0, stage = 0; d < depth; d += D, stage ^= 1) {
    asm volatile("cp.async.wait_group 0;");
    __syncthreads();
    if (d + D < depth) fetch(stage ^ 1, d + D);
    for (int k = 0; k < D; k += 16) {
      unsigned a[4], b[2];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
                   : "r"(shared_address(&smem.q[stage][warp * 16 + lane % 16][k + lane / 16 * 8])));
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                   : "=r"(b[0]), "=r"(b[1])
                   : "r"(shared_address(&smem.k[stage][lane % 8][k + lane / 8 * 8])));
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                   : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    }
  }
  out[threadIdx.x] = c;
}
template __global__ void scores_mma<32>(const half*, const half*, float4*, int);
template __global__ void scores_mma<64>(const half*, const half*, float4*, int);
#endif

__global__ void epilogue_stmatrix(const uint4* fragments, uint4* out) {
#if __CUDA_ARCH__ >= 900
  __shared__ __align__(16) half tile[64][64];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int col = 0; col < 64; col += 16) {
    const uint4 f = fragments[col * 8 + threadIdx.x];
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
        shared_address(&tile[warp * 16 + lane % 16][col + lane / 16 * 8])), "r"(f.x), "r"(f.y), "r"(f.z), "r"(f.w) : "memory");
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 64 * 8; i += 128) out[i] = *reinterpret_cast<const uint4*>(&tile[i / 8][i % 8 * 8]);
#endif
}
