struct Complex {
  float re, im;
};

template <int LOG>
__global__ void fft_radix2(float2* data) {
  constexpr int N = 1 << LOG;
  __shared__ float2 points[N];
  for (int i = threadIdx.x; i < N; i += N / 2) points[__brev(i) >> (32 - LOG)] = data[i];
  for (int half = 1; half < N; half *= 2) {
    __syncthreads();
    const int k = threadIdx.x % half, i = threadIdx.x / half * 2 * half + k;
    float s, c;
    sincosf(-3.14159265f * k / half, &s, &c);
    const float2 a = points[i], b = points[i + half];
    const float2 t = {c * b.x - s * b.y, c * b.y + s * b.x};
    points[i] = {a.x + t.x, a.y + t.y};
    points[i + half] = {a.x - t.x, a.y - t.y};
  }
  __syncthreads();
  for (int i = threadIdx.x; i < N; i += N / 2) data[i] = points[i];
}
template __global__ void fft_radix2<9>(float2*);

// It swaps two buffers by their pointers, and its structs are only 4-byte aligned.
__global__ void fft_stockham(Complex* data, int n) {
  __shared__ Complex ping[256], pong[256];
  Complex *from = ping, *to = pong;
  const int j = threadIdx.x;
  from[j] = data[j], from[j + n / 2] = data[j + n / 2];
  for (int span = 1; span < n; span *= 2) {
    __syncthreads();
    float s, c;
    __sincosf(-3.14159265f * (j & (span - 1)) / span, &s, &c);
    const Complex a = from[j], b = from[j + n / 2];
    const Complex t = {c * b.re - s * b.im, c * b.im + s * b.re};
    const int at = (j & ~(span - 1)) * 2 + (j & (span - 1));
    to[at] = {a.re + t.re, a.im + t.im};
    to[at + span] = {a.re - t.re, a.im - t.im};
    Complex* const spare = from;
    from = to, to = spare;
  }
  __syncthreads();
  data[j] = from[j], data[j + n / 2] = from[j + n / 2];
}

__global__ void hadamard(float* data) {
  __shared__ float s[1024];
  for (int i = threadIdx.x; i < 1024; i += 256) s[i] = data[i];
#pragma unroll
  for (int stride = 256; stride > 0; stride >>= 2) {
    __syncthreads();
    const int low = threadIdx.x & (stride - 1), i = (threadIdx.x - low) * 4 + low;
    const float a = s[i], b = s[i + stride], c = s[i + 2 * stride], d = s[i + 3 * stride];
    s[i] = a + b + c + d, s[i + stride] = a - b + c - d;
    s[i + 2 * stride] = a + b - c - d, s[i + 3 * stride] = a - b - c + d;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 1024; i += 256) data[i] = s[i];
}
