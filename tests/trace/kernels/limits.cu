// Kernels that `trace` can follow only in part, or only with help.
#include <cstdio>

__global__ void histogram(const int* in, int* out) {
  __shared__ int bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[in[threadIdx.x] & 255], 2);
  __syncthreads();
  out[threadIdx.x] = bins[threadIdx.x * 2 % 256];
}

__global__ void swap_if(int* data) {
  __shared__ int keys[512];
  keys[threadIdx.x] = data[threadIdx.x], keys[threadIdx.x + 256] = data[threadIdx.x + 256];
  __syncthreads();
  for (int turns = data[0]; turns > 0; --turns) {
    keys[threadIdx.x + 256] += keys[threadIdx.x ^ turns & 1];
    __syncthreads();
  }
  data[threadIdx.x] = keys[threadIdx.x * 2];
}

__global__ void early_exit(int* data) {
  __shared__ int s[256];
  if (data[threadIdx.x] < 0) return;
  s[threadIdx.x] = 1;
  __syncwarp();
  data[threadIdx.x] = s[threadIdx.x ^ 1];
}

__global__ void by_bytes(float* data) {
  __shared__ float s[256];
  s[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = s[__vabsdiffu4(threadIdx.x, 100)];
}

__global__ void float_atomics(float* data) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, data[threadIdx.x]);
  __syncthreads();
  *data = total;
}

struct Settings {
  bool on;
  short strides[2];
  struct {
    long long count;
  } inner;
};

__global__ void strided(float* data, Settings settings, int count, float scale) {
  extern __shared__ float s[];
  if (settings.on && scale > 0.5f) s[threadIdx.x * settings.strides[1]] = *data;
  for (long long i = 0; i < settings.inner.count; ++i) {
    __syncthreads();
    data[i] = s[threadIdx.x + count];
  }
}

// A long loop that no shared access depends on, and then one that an address does depend on.
__global__ void long_loops(float* data, int first, int second) {
  __shared__ float s[1024];
  float total = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < first; i += gridDim.x * blockDim.x) total += data[i];
  unsigned state = 1;
#pragma unroll 1
  for (int i = 0; i < second; ++i) state = state * 3 % 7;
  s[threadIdx.x * state] = total;
  __syncthreads();
  *data = s[blockIdx.y * threadIdx.x];
}

__global__ void talkative(int* data, int n) {
  __shared__ int s[64];
  if (n < 0) __trap();
  if (data[0] == 7) __trap();
  if (threadIdx.x == 0) printf("%d\n", data[1]);
  s[threadIdx.x * 2] = n;
  __syncthreads();
  *data = *reinterpret_cast<volatile int*>(reinterpret_cast<char*>(s) + n);
}

// Each is stored to once, by its own line.
__shared__ short outside[7];
extern __shared__ __align__(16) char rest[];

__noinline__ __device__ void called() {
  __shared__ int inner[5];
  static_cast<volatile int*>(inner)[4] = 1;
}

__global__ void many_arrays() {
  __shared__ char a[13];
  __shared__ double b[3][3];
  __shared__ __align__(128) float c[3];
  __shared__ float d;
  *static_cast<volatile float*>(&d) = 1;
  static_cast<volatile float*>(c)[2] = 1;
  static_cast<volatile char*>(a)[12] = 1;
  static_cast<volatile double*>(b[2])[1] = 1;
  static_cast<volatile short*>(outside)[6] = 1;
  static_cast<volatile char*>(rest)[5] = 1;
  called();
}

namespace one {
__global__ void twin(int*) {}
}  // namespace one
namespace two {
__global__ void twin(int*) {}
__global__ void twin(float*) {}
}  // namespace two

__global__ void namesakes(float* data) {
  {
    __shared__ float s[64][16];
    s[threadIdx.x][threadIdx.y] = *data;
    __syncthreads();
    data[1] = s[threadIdx.y][0];
  }
  __shared__ float s[32][32], col[32][32];
  s[threadIdx.x][threadIdx.y] = col[threadIdx.x][threadIdx.y] = data[2];
  __syncthreads();
  data[3] = s[1][threadIdx.x] + col[2][threadIdx.x];
}

__global__ void __launch_bounds__(64) sometimes_vectors(float4* data, float beta) {
  __shared__ __align__(16) float s[32][32];
  s[threadIdx.x][threadIdx.y] = data->x;
  __syncthreads();
  if (beta != 0) data[threadIdx.x] = *reinterpret_cast<float4*>(&s[threadIdx.x][0]);
}

// It is named as an instruction is, and must not be taken for a function that others call.
extern "C" __global__ void add(int* data) {
  __shared__ int own[8];
  own[*data] = 1;
  __syncthreads();
  *data = own[1];
}

__global__ void overruns(float* data) {
  __shared__ float t[128];
  t[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = t[threadIdx.x ^ 1];
}

__global__ void only_if_long(float* data, int n) {
  __shared__ __align__(16) float t[32][32];
  t[threadIdx.x][0] = data[threadIdx.x];
  __syncthreads();
  if (n > 64) reinterpret_cast<float4*>(data)[threadIdx.x] = *reinterpret_cast<float4*>(&t[threadIdx.x][0]);
}

__global__ void three_taps(float* data) {
  __shared__ float w[3];
  if (threadIdx.x < 3) w[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = w[0] * data[threadIdx.x + 32] + w[1] * data[threadIdx.x + 64] + w[2];
}
