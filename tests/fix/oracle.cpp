// This runs two versions of a kernel on the CPU, one block each, and exits 1 if they ever differ.
// It is compiled with sanitizers, so a misaligned or out-of-bounds access ends it too.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __align__(n) __attribute__((aligned(n)))

struct __align__(8) float2 { float x, y; };
struct float3 { float x, y, z; };
struct __align__(16) float4 { float x, y, z, w; };
struct __align__(16) double4 { double x, y, z, w; };
static float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static float atomicAdd(float* p, float x) { return (*p += x) - x; }  // no test contends for it

static size_t __cvta_generic_to_shared(const void* p) { return (size_t)p; }

static thread_local struct { unsigned x, y; } threadIdx;
static pthread_barrier_t barrier;
static void __syncthreads() { pthread_barrier_wait(&barrier); }

// The kernels' `extern __shared__` arrays are this.
namespace before { __align__(128) char dynamic[DYNAMIC_BYTES] asm("_ZN6before4poolE"); }
namespace after { __align__(128) char dynamic[DYNAMIC_BYTES] asm("_ZN5after4poolE"); }

namespace before {
#include "before.cu"
}
#include "undefine.h"
namespace after {
#include "after.cu"
}

static __align__(32) float in[8192], out[2][8192];
static bool differs;

static void* run(void* number) {
  threadIdx = {(unsigned)(size_t)number % WIDTH_X, (unsigned)(size_t)number / WIDTH_X};
  for (int a = 0; a < 4; ++a)
    for (int b = 0; b < 8; ++b) {
      { using namespace before; float* result = out[0]; LAUNCH; }
      __syncthreads();
      { using namespace after; float* result = out[1]; LAUNCH; }
      __syncthreads();
      if (!number && memcmp(out[0], out[1], sizeof out[0])) {
        printf("the outputs differ for a = %d, b = %d\n", a, b);
        differs = true;
      }
      __syncthreads();
    }
  return nullptr;
}

int main() {
  for (unsigned i = 0; i < 8192; ++i) in[i] = i * 2654435761u >> 20;
  pthread_t threads[THREADS];
  pthread_barrier_init(&barrier, nullptr, THREADS);
  for (size_t t = 0; t < THREADS; ++t) pthread_create(&threads[t], nullptr, run, (void*)t);
  for (pthread_t each : threads) pthread_join(each, nullptr);
  return differs;
}
