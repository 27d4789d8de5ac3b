// The addresses of these kernels pass through memory or floating point. Each ends by storing to
// `probe[index]`, and tests/dependent.py computes that index for each thread.
#include <cuda/barrier>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#define KERNEL extern "C" __global__ void

__device__ __forceinline__ void mark(unsigned index) {
  volatile __shared__ char probe[4096];
  probe[index % 4096] = 1;
}

KERNEL gathered(const int* first, const unsigned char* second) {
  mark(second[first[threadIdx.x]] * 16);
}

__constant__ short table[64];
KERNEL from_constant(int shift) { mark(table[(threadIdx.x + shift) % 64]); }

KERNEL local_array(const int* keys) {
  int sums[16] = {};
  for (int k = 0; k < 8; ++k) sums[keys[8 * threadIdx.x + k] % 16] += k;
  mark(sums[keys[8 * threadIdx.x] % 16] + 32 * sums[threadIdx.x % 16]);
}

KERNEL __launch_bounds__(1024, 1) spilled(int rounds) {
  unsigned state[80];
#pragma unroll
  for (int k = 0; k < 80; ++k) state[k] = threadIdx.x * (2 * k + 1);
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int k = 0; k < 80; ++k) state[k] = state[k] * 5 + state[(k + 1) % 80];
  }
  mark(state[0] >> 3);
}

// The warps take different paths, so only the barriers put their stores before their loads.
KERNEL named_barriers(int rounds) {
  __shared__ int slot[64];
  const int t = threadIdx.x;
  int total = 0;
  for (int round = 0; round < rounds; ++round) {
    if (t < 64) {
      asm volatile("bar.sync 1, 128;" ::: "memory");
      total += slot[63 - t];
      if (round + 1 < rounds) asm volatile("bar.arrive 2, 128;" ::: "memory");
    } else {
      if (round) asm volatile("bar.sync 2, 128;" ::: "memory");
      slot[t - 64] = t * (round + 1);
      asm volatile("bar.arrive 1, 128;" ::: "memory");
    }
  }
  mark(total);
}

#if __CUDA_ARCH__ >= 900  // before that, an mbarrier is a loop around atomics
KERNEL mbarriers(const int* in, int rounds) {
  __shared__ int slot[64];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> full, empty;
  const int t = threadIdx.x;
  if (t == 0) init(&full, 128), init(&empty, 128);
  __syncthreads();
  int total = 0;
  for (int round = 0; round < rounds; ++round) {
    if (t < 64) {
      (void)empty.arrive();
      full.arrive_and_wait();
      total += slot[63 - t];
    } else {
      empty.arrive_and_wait();
      slot[t - 64] = in[64 * round + t - 64];
      (void)full.arrive();
    }
  }
  mark(total);
}

KERNEL __cluster_dims__(2, 1, 1) clustered() {
  unsigned rank, blocks;
  asm("mov.u32 %0, %%cluster_ctarank; mov.u32 %1, %%cluster_nctarank;" : "=r"(rank), "=r"(blocks));
  mark(threadIdx.x * (rank + blocks));
}
#endif

KERNEL copied_async(const int4* in) {
  __shared__ int4 staged[128];
  __pipeline_memcpy_async(staged + threadIdx.x, in + threadIdx.x, 16, threadIdx.x % 2 * 8);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  mark(staged[127 - threadIdx.x].x + staged[127 - threadIdx.x].w);
}

KERNEL counted(const unsigned char* bins) {
  __shared__ int counts[256];
  counts[threadIdx.x] = counts[threadIdx.x + 128] = 0;
  __syncthreads();
  atomicAdd(&counts[bins[threadIdx.x]], threadIdx.x);
  const int odd = __syncthreads_count(bins[threadIdx.x] % 2);
  mark(counts[threadIdx.x] + odd);
}

// Each warp has its own bins, so that no other can make it try again.
KERNEL wide_atomics(const unsigned char* bins) {
  __shared__ float sums[4][64];
  __shared__ unsigned long long totals[4][64];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, bin = bins[threadIdx.x] % 64;
  for (int k = lane; k < 64; k += 32) sums[warp][k] = totals[warp][k] = 0;
  __syncthreads();
  atomicAdd(&sums[warp][bin], 0.5f * lane);
  atomicAdd(&totals[warp][bin], 3ull << 31);
  __syncthreads();
  mark(int(sums[warp][lane]) + (totals[warp][lane] >> 32));
}

KERNEL binned(const float* x, const __half* y, double scale) {
  const float value = x[threadIdx.x];
  const int bin = floorf(value / 0.3f) + sqrtf(value * 100) + __half2int_rn(y[threadIdx.x] * y[0]);
  mark(value > 0.5f ? bin : int(bin * scale / 7));
}
