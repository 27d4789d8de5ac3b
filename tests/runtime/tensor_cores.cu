// Runs an emitted fp16 or bf16 matmul through its C++ launch function, on exactly sized allocations.
// Inputs are small whole numbers, so each result is exact until it is rounded. It prints the kernel
// that each call took. With --profile there is one call each way round.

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

static void check(int m, int n, int k, int way, int skew = 0) {
  const bool a_turned = way & 1, b_turned = way & 2;
  Array a(m * k, skew), b(k * n, 0), bias(n, 1), out(m * n, skew);
  const k::Arguments p{a.device, b.device, bias.device, out.device, m, n, k,
                       a_turned ? m : k, a_turned, b_turned ? k : n, b_turned, true};
  const char* chosen = nullptr;
  cudaError_t status = k::launch(p, nullptr, &chosen);
  std::vector<HALF> found(m * n);
  if (!status) status = cudaMemcpy(found.data(), out.device, m * n * sizeof(HALF), cudaMemcpyDefault);
  for (int i = 0; i < m * n; ++i) {
    const int row = i / n, col = i % n;
    float total = bias.values[col];
    for (int j = 0; j < k; ++j) {
      total += a.values[a_turned ? j * m + row : row * k + j] * b.values[b_turned ? col * k + j : j * n + col];
    }
    if (status || float(found[i]) != float(HALF(total < 0 ? 0.f : total))) {
      std::printf("%dx%dx%d, way %d: wrong at %d (%s)\n", m, n, k, way, i, cudaGetErrorName(status));
      std::exit(1);
    }
  }
  std::printf("ran %s\n", chosen);
}

int main(int argc, char** argv) {
  const bool profile = argc > 1 && std::strcmp(argv[1], "--profile") == 0;
  for (int way = 0; way < 4; ++way) {
    if (profile) {
      check(128, 128, 128, way);
      continue;
    }
    check(8, 8, 8, way), check(8, 8, 8, way, 1), check(3, 129, 131, way), check(5, 8, 0, way);
    check(136, 120, 840, way), check(144, 2896, 592, way), check(136, 2888, 584, way);
    check(656, 6032, 16, way), check(520, 6024, 8, way);
  }
}
