#ifndef RADIUS
#define RADIUS 3
#endif

__constant__ float weights[2 * RADIUS + 1];

__global__ void stencil_1d(const float* in, float* out) {
  __shared__ float window[256 + 2 * RADIUS];
  const int global = blockIdx.x * blockDim.x + threadIdx.x + RADIUS, local = threadIdx.x + RADIUS;
  window[local] = in[global];
  if (threadIdx.x < RADIUS) {
    window[local - RADIUS] = in[global - RADIUS];
    window[local + 256] = in[global + 256];
  }
  __syncthreads();
  float total = 0;
  for (int d = -RADIUS; d <= RADIUS; ++d) total += weights[d + RADIUS] * window[local + d];
  out[global] = total;
}

__global__ void jacobi(const double* in, double* out, int nx, int ny) {
  __shared__ double u[18][18];
  const int tx = threadIdx.x + 1, ty = threadIdx.y + 1;
  const int x = blockIdx.x * 16 + tx, y = blockIdx.y * 16 + ty;
  u[ty][tx] = in[y * nx + x];
  if (tx == 1) u[ty][0] = in[y * nx + x - 1];
  else if (tx == 16) u[ty][17] = in[y * nx + x + 1];
  if (ty == 1) u[0][tx] = in[(y - 1) * nx + x];
  else if (ty == 16) u[17][tx] = in[(y + 1) * nx + x];
  __syncthreads();
  if (x < nx - 1 && y < ny - 1) out[y * nx + x] = (u[ty - 1][tx] + u[ty + 1][tx] + u[ty][tx - 1] + u[ty][tx + 1]) / 4;
}

__global__ void sobel(const unsigned char* image, unsigned char* edges, int width, int height) {
  __shared__ unsigned char patch[10][66];
  for (int i = threadIdx.y * 64 + threadIdx.x; i < 10 * 66; i += 64 * 8) {
    const int y = min(max(int(blockIdx.y * 8) + i / 66 - 1, 0), height - 1);
    const int x = min(max(int(blockIdx.x * 64) + i % 66 - 1, 0), width - 1);
    patch[i / 66][i % 66] = image[y * width + x];
  }
  __syncthreads();
  const int x = threadIdx.x, y = threadIdx.y;
  const int gx = patch[y][x + 2] + 2 * patch[y + 1][x + 2] + patch[y + 2][x + 2] - patch[y][x] - 2 * patch[y + 1][x] - patch[y + 2][x];
  const int gy = patch[y + 2][x] + 2 * patch[y + 2][x + 1] + patch[y + 2][x + 2] - patch[y][x] - 2 * patch[y][x + 1] - patch[y][x + 2];
  edges[(blockIdx.y * 8 + y) * width + blockIdx.x * 64 + x] = min(abs(gx) + abs(gy), 255);
}

// Lanes leave the loops at different turns, and the table is walked by its diagonals.
__global__ void align_strings(int* scores, int n, int penalty) {
  __shared__ int table[33][33];
  const int t = threadIdx.x;
  for (int row = 0; row <= n; ++row) table[row][t + 1] = scores[row * 33 + t];
  table[t][0] = -t * penalty;
  __syncthreads();
  for (int diagonal = 0; diagonal < 2 * n - 1; ++diagonal) {
    const int col = t + 1, row = diagonal - t + 1;
    if (row >= 1 && row <= n) {
      table[row][col] = max(table[row - 1][col - 1] + table[row][col], max(table[row][col - 1], table[row - 1][col]) - penalty);
    }
    __syncthreads();
  }
  for (int row = 0; row <= t; ++row) {
    if ((row + t) % 7 == 6) continue;
    if (row * t > 400) break;
    scores[row * 33 + t] = table[t - row][row];
  }
}

// Three floats to a body, in a switch on the axis and through a function that is not inlined.
__noinline__ __device__ float pull(const float3* bodies, int count, int step, float3 me) {
  float total = 0;
  for (int j = 0; j < count; ++j) total += (bodies[j * step].x - me.x) * (bodies[j * step].z - me.z);
  return total;
}

__global__ void bodies(const float3* in, float* out, int count) {
  __shared__ float3 near[128];
  near[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  float total = pull(threadIdx.x % 3 ? near : in, count, threadIdx.x % 8, in[threadIdx.x]);
  switch (threadIdx.x % 6) {
    case 0: total += near[threadIdx.x].x; break;
    case 1: total *= near[threadIdx.x / 2].y; break;
    case 2: total -= near[127 - threadIdx.x].z; break;
    case 3: total = fmaxf(total, near[threadIdx.x * 32 % 128].x); break;
    case 4: total = __expf(total) + near[threadIdx.x * 16 % 128].y; break;
  }
  out[threadIdx.x] = total;
}
