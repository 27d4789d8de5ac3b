// Runs the families that compute through their C++ launch functions, on exactly sized allocations.
// Inputs are small whole numbers, so every result is exact. --one-block is for the profiler.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "kernels.inc"  // includes the kernels, and defines RUN_ALL

static bool one_block;

static void require(bool holds, const char* name, const char* what) {
  if (holds) return;
  std::printf("%s: %s\n", name, what);
  std::exit(1);
}

// `skew` elements into an allocation that ends where it does.
template <class T>
struct Array {
  std::vector<T> host;
  T *base, *device;

  explicit Array(size_t count, size_t skew = 0) : host(count) {
    for (T& value : host) value = std::rand() % 9 - 4;
    cudaMalloc(&base, (skew + count) * sizeof(T));
    cudaMemcpy(device = base + skew, host.data(), count * sizeof(T), cudaMemcpyHostToDevice);
  }
  ~Array() { cudaFree(base); }

  bool equals(const std::vector<T>& expected) {
    const auto status = cudaMemcpy(host.data(), device, host.size() * sizeof(T), cudaMemcpyDefault);
    return status == cudaSuccess && host == expected;
  }
};

// With an `entry`, one block of that is launched, and not what the launch function would choose.
template <class Arguments>
void matmul(const char* name, int m, int n, int k, bool a_turned, bool b_turned, int skew,
            void (*entry)(Arguments) = nullptr) {
  Array<float> a(m * k, skew), b(k * n), bias(n), out(m * n, skew);
  std::vector<float> expected(m * n);
  for (int i = 0; i < m * n; ++i) {
    const int row = i / n, col = i % n;
    float total = bias.host[col];
    for (int j = 0; j < k; ++j) {
      total += a.host[a_turned ? j * m + row : row * k + j] * b.host[b_turned ? col * k + j : j * n + col];
    }
    expected[i] = total < 0 ? 0 : total;
  }
  Arguments p{a.device, b.device, bias.device, out.device, m, n, k,
              a_turned ? m : k, a_turned, b_turned ? k : n, b_turned, true};
  const Array<float> workspace(1 << 16);
  if (a_turned) p.workspace = workspace.device, p.workspace_bytes = 4 << 16;
  if (entry) entry<<<1, 128>>>(p);
  require((entry || launch(p) == cudaSuccess) && out.equals(expected), name, "wrong result");
}

template <class Arguments>
void matmuls(const char* name, int slice, void (*large)(Arguments)) {
  matmul<Arguments>(name, 128, 128, slice, false, false, 0, large);
  for (int way = 0; way < 4 && !one_block; ++way) {
    matmul<Arguments>(name, 132, 20, 3 * slice + 4, way & 1, way & 2, 0);
    matmul<Arguments>(name, 3, 129, 2 * slice + 1, way & 1, way & 2, 0);
    matmul<Arguments>(name, 4, 4, 4, way & 1, way & 2, 1);
    matmul<Arguments>(name, 5, 12, 40000, way & 1, way & 2, 0);
  }
}

template <class Arguments>
void convolve(const char* name, int tall, int wide, int batch, int height, int width, int skew) {
  Array<float> x(batch * height * width, skew), w(tall * wide), out(x.host.size());
  std::vector<float> expected(x.host.size());
  for (int i = 0; i < batch * height * width; ++i) {
    for (int tap = 0; tap < tall * wide; ++tap) {
      const int down = tall / 2 - tap / wide, across = wide / 2 - tap % wide;
      const int y = i / width % height + down, z = i % width + across;
      if (y < 0 || y >= height || z < 0 || z >= width) continue;
      expected[i] += w.host[tap] * x.host[i + down * width + across];
    }
  }
  const Arguments p{x.device, w.device, out.device, batch, height, width};
  require(launch(p) == cudaSuccess && out.equals(expected), name, "wrong result");
}

template <class Arguments>
void convolves(const char* name, int tall, int wide) {
  convolve<Arguments>(name, tall, wide, 1, 16, 128, 0);
  if (one_block) return;
  convolve<Arguments>(name, tall, wide, 2, 17, 132, 0);
  convolve<Arguments>(name, tall, wide, 2, 19, 131, 0);
  convolve<Arguments>(name, tall, wide, 1, 1, 4, 1);
}

template <class Arguments, class In, class Out>
void sums(const char* name, int most_blocks, const In*, Out*) {
  for (int count : {100, 0, 1, 70001}) {
    for (int skew : {0, 1}) {
      Array<In> x(count, skew);
      Array<Out> out(1), partials(most_blocks);
      Out total = 0;
      for (In value : x.host) total += value;
      const Arguments p{x.device, out.device, partials.device, count};
      require(launch(p) == cudaSuccess && out.equals({total}), name, "wrong result");
      if (one_block) return;
    }
  }
  require(launch(Arguments{nullptr, nullptr, nullptr, -1}) == cudaErrorInvalidValue, name, "size");
}

int main(int argc, char** argv) {
  one_block = argc > 1 && std::strcmp(argv[1], "--one-block") == 0;
#define DONE(k) std::printf("%s ok\n", #k);
#define matmul_RUN(k) matmuls<k::Arguments>(#k, k::rows, k::k##_multiply_101); DONE(k)
#define convolve2d_RUN(k) convolves<k::Arguments>(#k, k::tall, k::wide); DONE(k)
#define sum_RUN(k) sums<k::Arguments>(#k, k::most_blocks, k::Arguments{}.x, k::Arguments{}.out); DONE(k)
  RUN_ALL
}
