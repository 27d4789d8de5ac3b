template <int TILE>
__global__ void matmul_tiled(const float* A, const float* B, float* C, int n) {
  __shared__ float As[TILE][TILE], Bs[TILE][TILE];
  const int tx = threadIdx.x, ty = threadIdx.y;
  const int row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
  float total = 0;
  for (int t = 0; t < n / TILE; ++t) {
    As[ty][tx] = A[row * n + t * TILE + tx];
    Bs[ty][tx] = B[(t * TILE + ty) * n + col];
    __syncthreads();
    for (int k = 0; k < TILE; ++k) total += As[ty][k] * Bs[k][tx];
    __syncthreads();
  }
  C[row * n + col] = total;
}
template __global__ void matmul_tiled<16>(const float*, const float*, float*, int);
template __global__ void matmul_tiled<32>(const float*, const float*, float*, int);

namespace blas {

struct Problem {
  const float *a, *b;
  float* c;
  int m, n, k;
  float alpha;
};

__global__ void __launch_bounds__(256) matmul_blocked(Problem p) {
  constexpr int BM = 128, BN = 128, BK = 8, TM = 8, TN = 8;
  __shared__ float As[BK * BM], Bs[BK * BN];
  const int thread_row = threadIdx.x / (BN / TN), thread_col = threadIdx.x % (BN / TN);
  const int a_row = threadIdx.x / 2, a_col = threadIdx.x % 2 * 4;
  const int b_row = threadIdx.x / 32, b_col = threadIdx.x % 32 * 4;
  float results[TM][TN] = {}, from_a[TM], from_b[TN];
  for (int k0 = 0; k0 < p.k; k0 += BK) {
    for (int i = 0; i < 4; ++i) {
      As[(a_col + i) * BM + a_row] = p.a[(blockIdx.y * BM + a_row) * p.k + k0 + a_col + i];
      Bs[b_row * BN + b_col + i] = p.b[(k0 + b_row) * p.n + blockIdx.x * BN + b_col + i];
    }
    __syncthreads();
    for (int k = 0; k < BK; ++k) {
      for (int i = 0; i < TM; ++i) from_a[i] = As[k * BM + thread_row * TM + i];
      for (int j = 0; j < TN; ++j) from_b[j] = Bs[k * BN + thread_col * TN + j];
      for (int i = 0; i < TM; ++i)
        for (int j = 0; j < TN; ++j) results[i][j] += from_a[i] * from_b[j];
    }
    __syncthreads();
  }
  for (int i = 0; i < TM; ++i)
    for (int j = 0; j < TN; ++j)
      p.c[(blockIdx.y * BM + thread_row * TM + i) * p.n + blockIdx.x * BN + thread_col * TN + j] = p.alpha * results[i][j];
}

}  // namespace blas

// Two arrays of different types are cut from one allocation.
__global__ void matvec(const float* matrix, const double* x, double* y, int rows, int cols) {
  extern __shared__ __align__(16) unsigned char raw[];
  double* vector = reinterpret_cast<double*>(raw);
  float* block = reinterpret_cast<float*>(vector + cols);
  for (int i = threadIdx.x; i < cols; i += blockDim.x) vector[i] = x[i];
  for (int i = threadIdx.x; i < rows * cols; i += blockDim.x) block[i] = matrix[i];
  __syncthreads();
  double total = 0;
  for (int j = 0; j < cols; ++j) total += block[threadIdx.x * cols + j] * vector[j];
  y[threadIdx.x] = total;
}
