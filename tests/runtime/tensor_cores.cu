// Runs an emitted fp16 or bf16 matmul through its C++ launch function, on exactly sized allocations.
// Inputs are small whole numbers, so each result is exact until it is rounded. It prints each call's
// arguments and the kernel that it took. With --profile there are two calls each way round.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "k.cu"

struct Array {
  std::vector<float> values;
  HALF *base, *device;

  Array(size_t count, size_t skew) : values(count) {
    for (float& value : values) value = std::rand() % 9 - 4;
    const std::vector<HALF> converted(values.begin(), values.end());
    cudaMalloc(&base, (skew + count) * sizeof(HALF));
    cudaMemcpy(device = base + skew, converted.data(), count * sizeof(HALF), cudaMemcpyHostToDevice);
  }
  ~Array() { cudaFree(base); }
};

// With a `batch`, A is one, and B is broadcast. Without, it sets only the fields that version 0.1 had.
static void check(int m, int n, int k, int way, int skew = 0, int batch = 0, int workspace_bytes = 0) {
  const bool a_turned = way & 1, b_turned = way & 2;
  const int matrices = batch ? batch : 1;
  Array a(matrices * m * k, skew), b(k * n, 0), bias(n, 1), out(matrices * m * n, skew);
  const Array workspace(workspace_bytes / sizeof(HALF), 0);
  k::Arguments p{a.device, b.device, bias.device, out.device, m, n, k,
                 a_turned ? m : k, a_turned, b_turned ? k : n, b_turned, true};
  if (batch) p.batch = batch, p.a_batch_stride = m * k;
  if (workspace_bytes) p.workspace = workspace.device, p.workspace_bytes = workspace_bytes;
  const char* chosen = nullptr;
  cudaError_t status = k::launch(p, nullptr, &chosen);
  std::vector<HALF> found(matrices * m * n);
  if (!status) status = cudaMemcpy(found.data(), out.device, found.size() * sizeof(HALF), cudaMemcpyDefault);
  for (int i = 0; i < matrices * m * n; i += m * n < 1 << 22 ? 1 : 61) {
    const int row = i / n % m, col = i % n;
    const float* const matrix = a.values.data() + i / (m * n) * m * k;
    float total = bias.values[col];
    for (int j = 0; j < k; ++j) {
      total += matrix[a_turned ? j * m + row : row * k + j] * b.values[b_turned ? col * k + j : j * n + col];
    }
    if (status || float(found[i]) != float(HALF(total < 0 ? 0.f : total))) {
      std::printf("%dx%dx%d, way %d: wrong at %d (%s)\n", m, n, k, way, i, cudaGetErrorName(status));
      std::exit(1);
    }
  }
  std::printf("ran %s m=%d n=%d k=%d a_pitch=%lld a_by_columns=%d b_pitch=%lld b_by_columns=%d a_skew=%d out_skew=%d "
              "batch=%d a_batch_stride=%lld workspace_bytes=%d\n", chosen, m, n, k, p.a_pitch, a_turned, p.b_pitch,
              b_turned, 2 * skew, 2 * skew, batch, p.a_batch_stride, workspace_bytes);
}

int main(int argc, char** argv) {
  const bool profile = argc > 1 && std::strcmp(argv[1], "--profile") == 0;
  for (int way = 0; way < 4; ++way) {
    if (profile) {
      check(128, 128, 64, way), check(4096, 4096, 64, way);
      continue;
    }
    check(8, 8, 8, way), check(8, 8, 8, way, 1), check(3, 129, 131, way), check(5, 8, 0, way);
    check(136, 120, 840, way), check(144, 2896, 592, way), check(656, 6032, 16, way);
    check(24, 72, 200, way, 0, 3), check(16, 64, 40000, way), check(16, 64, 40000, way, 0, 2, 1 << 21);
  }
}
