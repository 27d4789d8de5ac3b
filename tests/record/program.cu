// A program to record. Each argument names a part to run. Every kernel checks its own result.

#include <cooperative_groups.h>
#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#define CHECK(call) \
  if (cudaError_t status = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(status)), exit(9)

__device__ int wrong;
__device__ __align__(128) uint4 matrix[64 * 12];

struct Options {
  int first;
  short second, third;
};

// 32 stores of 1 wavefront, and 32 loads of 32.
__global__ void transpose(Options options, double scale) {
  __shared__ float tile[32][32];
  for (int y = threadIdx.y; y < 32; y += 8) tile[y][threadIdx.x] = options.first + y;
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8) wrong |= tile[threadIdx.x][y] != options.first + threadIdx.x;
}

// One warp stores and loads with a stride, so each takes that many wavefronts. `id` only names it.
template <int id>
__global__ void strided(int stride) {
  extern __shared__ int words[];
  words[threadIdx.x * stride] = threadIdx.x;
  __syncthreads();
  if (words[(threadIdx.x ^ 1) * stride] != (threadIdx.x ^ 1)) wrong = 1;
}

// A 64x96 fp16 tile with pad:8, which Nsight Compute counts as 288 wavefronts for the copies.
__global__ void padded_copy() {
  __shared__ uint4 tile[64][13];
  for (int k = threadIdx.x; k < 64 * 12; k += 128) {
    const unsigned target = __cvta_generic_to_shared(&tile[k / 12][k % 12]);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(matrix + k));
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
  unsigned word, row = __cvta_generic_to_shared(tile[threadIdx.x % 8]);
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(word) : "r"(row));
  if (word) wrong = 1;
}

// Four lanes share each counter.
__global__ void atomics() {
  __shared__ unsigned counts[8];
  __shared__ unsigned long long wide[8];
  __shared__ float sums[8];
  const int at = threadIdx.x % 8;
  if (threadIdx.x < 8) counts[at] = wide[at] = sums[at] = 0;
  __syncthreads();
  atomicAdd(counts + at, 1);
  atomicCAS(wide + at, 0, 5);
  atomicAdd(sums + at, 0.5f);
  __syncthreads();
  if (counts[at] != 4 || wide[at] != 5 || sums[at] != 2) wrong = 1;
}

// The pointer may be to either space, so the accesses are generic.
__device__ __noinline__ int exchange(int* words) {
  words[threadIdx.x * 2] = threadIdx.x;
  __syncthreads();
  return words[(threadIdx.x ^ 1) * 2];
}

__global__ void generic(int* elsewhere) {
  __shared__ int words[64];
  if (exchange(elsewhere ? elsewhere : words) != (threadIdx.x ^ 1)) wrong = 1;
}

// Each of its requests is different.
__global__ void scattered(int rounds) {
  __shared__ volatile int words[4096];
  unsigned state = threadIdx.x;
  for (int k = 0; k < rounds; ++k) words[(state = state * 1664525 + 1013904223) >> 20] = k;
}

__global__ void no_shared_memory() { wrong |= threadIdx.x > 32; }

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
__global__ void __cluster_dims__(2) neighbours() {
  __shared__ int words[32];
  const auto cluster = cooperative_groups::this_cluster();
  words[threadIdx.x] = cluster.block_rank();
  cluster.sync();
  if (cluster.map_shared_rank(words, cluster.block_rank() ^ 1)[threadIdx.x] == cluster.block_rank()) wrong = 1;
  cluster.sync();
}

__global__ void bulk_copy() {
  __shared__ uint4 tile[8];
  const unsigned source = __cvta_generic_to_shared(tile);
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128;" ::"l"(matrix), "r"(source));
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}
#endif

__global__ void wait_for_host(volatile int* flag) {
  __shared__ volatile int words[64];
  while (!*flag) {}
  words[threadIdx.x * 2] = 1;
}

__global__ void fault(int* nowhere) {
  __shared__ volatile int word;
  *nowhere = word;
}

template <int id>
void launch(int stride, int blocks = 1, cudaStream_t stream = 0) {
  strided<id><<<blocks, 32, 4096, stream>>>(stride);
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void run_graph() {
  const cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch<1>(2, 1, stream), launch<2>(4, 3, stream), launch<1>(8, 1, stream);
  launch<3>(16, 1, new_stream());  // this runs now, in the middle of the capture
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphDestroy(graph));
  for (int k = 0; k < 3; ++k) {
    CHECK(cudaGraphLaunch(executable, stream));
    if (k == 0) launch<4>(32, 1, stream);  // the next replay must not write to this one's buffer
  }
}

// Each kernel is a root, so they run on different streams. One is replaced after the first launch.
void run_branches() {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaGraphNode_t node;
  int stride = 1;
  void* arguments[] = {&stride};
  cudaKernelNodeParams launch{nullptr, 1, 32, 4096, arguments};
  CHECK(cudaGraphCreate(&graph, 0));
  for (auto kernel : {strided<5>, strided<6>, strided<7>}) {
    launch.func = (void*)kernel, stride *= 2;
    CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch));
  }
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphLaunch(executable, new_stream()));
  launch.func = (void*)strided<8>, stride *= 2;
  CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &launch));
  CHECK(cudaGraphLaunch(executable, new_stream()));
}

template <int id>
void run_thread() {
  const cudaStream_t stream = id % 2 ? new_stream() : cudaStreamPerThread;
  for (int k = 0; k < 50; ++k) launch<id>(1 << id % 4, 1, stream), launch<9>(2, 1, stream);
  CHECK(cudaStreamSynchronize(stream));
}

void run(const std::string& part, const char* program) {
  if (part == "kernels") {
    for (int k = 0; k < 5; ++k) transpose<<<dim3(2, 3), dim3(32, 8)>>>({7 + k, 8, 9}, 0.5);
    launch<0>(1), launch<0>(32);
    padded_copy<<<1, 128>>>(), atomics<<<1, 32>>>(), generic<<<1, 32>>>(nullptr);
    no_shared_memory<<<1, 32>>>();
  } else if (part == "hopper") {
    neighbours<<<2, 32>>>(), bulk_copy<<<1, 1>>>();
  } else if (part == "scattered") {
    scattered<<<1, 32>>>(5000);
  } else if (part == "graph") {
    run_graph();
  } else if (part == "branches") {
    run_branches();
  } else if (part == "threads") {
    std::thread threads[] = {std::thread(run_thread<10>), std::thread(run_thread<11>),
                             std::thread(run_thread<12>), std::thread(run_thread<13>)};
    for (auto& thread : threads) thread.join();
  } else if (part == "child") {
    if (!fork()) execl(program, program, "kernels", "graph", nullptr);
    if (!fork()) _exit(0);
    while (wait(nullptr) > 0) {}
  } else if (part == "fork") {
    if (!fork()) exit(0);  // unlike _exit, this runs the libraries' destructors
    wait(nullptr);
  } else if (part == "wait") {
    int* flag;
    CHECK(cudaMallocHost(&flag, sizeof *flag));
    *flag = 0;
    wait_for_host<<<1, 32>>>(flag);
    *(volatile int*)flag = 1;
  } else if (part == "reset") {
    CHECK(cudaDeviceReset());
  } else if (part == "fault") {
    fault<<<1, 1>>>(nullptr);
  } else if (part == "kill") {
    raise(SIGKILL);
  }
}

int main(int count, char** parts) {
  for (int k = 1; k < count; ++k) run(parts[k], parts[0]);
  int found;
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpyFromSymbol(&found, wrong, sizeof found));
  puts(found ? "wrong" : "right");
}
