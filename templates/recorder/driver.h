// Calls to the CUDA driver, and the arguments of a launch as the driver was given them.
// The driver may be called from a callback of its own API, and from no other.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <sanitizer.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace swizgen {

// The program may have loaded the driver privately, so it is not linked. cuda.h renames some
// functions by macros, which are expanded before the name is quoted.
#define SWIZGEN_QUOTE(name) #name
#define DRIVER(name, ...)                                                           \
  [&] {                                                                             \
    static const auto entry = (decltype(&name))find_in_driver(SWIZGEN_QUOTE(name)); \
    return entry ? entry(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED;                   \
  }()

inline void* find_in_driver(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver ? dlsym(driver, name) : nullptr;
}

inline std::string error_name(CUresult status) {
  const char* name = nullptr;
  DRIVER(cuGetErrorName, status, &name);
  return name ? name : "an unknown error";
}

// While this lives its context is current, and calls do not disturb a graph that is being captured.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) {
    DRIVER(cuThreadExchangeStreamCaptureMode, &mode_);
    pushed_ = !DRIVER(cuCtxPushCurrent, context);
  }
  ~ContextScope() {
    CUcontext popped;
    if (pushed_) DRIVER(cuCtxPopCurrent, &popped);
    DRIVER(cuThreadExchangeStreamCaptureMode, &mode_);
  }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool pushed_;
};

struct Arguments {
  unsigned shared_bytes;                           // dynamic
  std::optional<std::vector<std::string>> values;  // the bytes of each parameter
};

// A launch has a pointer to each argument, or else all of them in one buffer among its `extra`.
inline Arguments copy_arguments(CUfunction function, unsigned shared_bytes, void** pointers,
                                void** extra) {
  const char* packed = nullptr;
  size_t packed_bytes = 0;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = static_cast<const char*>(extra[1]);
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) packed_bytes = *static_cast<size_t*>(extra[1]);
  }
  std::vector<std::string> values;
  for (size_t k = 0, offset, size;; ++k) {
    const CUresult status = DRIVER(cuFuncGetParamInfo, function, k, &offset, &size);
    if (status == CUDA_ERROR_INVALID_VALUE) return {shared_bytes, values};  // past the last
    if (status || (!pointers && offset + size > packed_bytes)) return {shared_bytes, {}};
    values.emplace_back(pointers ? static_cast<const char*>(pointers[k]) : packed + offset, size);
  }
}

// These mirror the parameters of cuLaunchKernel and cuLaunchKernelEx. The API's own header for them
// compiles only with the cuda.h of its own version. A cooperative launch has no `extra`.
struct LaunchParameters {
  CUfunction function;
  unsigned grid[3], block[3], shared_bytes;
  CUstream stream;
  void **pointers, **extra;
};

struct LaunchExParameters {
  const CUlaunchConfig* config;
  CUfunction function;
  void **pointers, **extra;
};

// Returns nothing unless the call is one that launches a kernel.
inline std::optional<Arguments> read_launch(Sanitizer_CallbackId id, const void* parameters,
                                            CUfunction function) {
  switch (id) {
    case SANITIZER_CBID_DRIVER_API_cuLaunchKernel:
    case SANITIZER_CBID_DRIVER_API_cuLaunchKernel_ptsz: {
      const auto* call = static_cast<const LaunchParameters*>(parameters);
      return copy_arguments(function, call->shared_bytes, call->pointers, call->extra);
    }
    case SANITIZER_CBID_DRIVER_API_cuLaunchKernelEx:
    case SANITIZER_CBID_DRIVER_API_cuLaunchKernelEx_ptsz: {
      const auto* call = static_cast<const LaunchExParameters*>(parameters);
      const unsigned shared_bytes = call->config->sharedMemBytes;
      return copy_arguments(function, shared_bytes, call->pointers, call->extra);
    }
    case SANITIZER_CBID_DRIVER_API_cuLaunchCooperativeKernel:
    case SANITIZER_CBID_DRIVER_API_cuLaunchCooperativeKernel_ptsz: {
      const auto* call = static_cast<const LaunchParameters*>(parameters);
      return copy_arguments(function, call->shared_bytes, call->pointers, nullptr);
    }
    default:
      return {};
  }
}

using FirstNodes = std::map<CUfunction, Arguments>;  // the arguments of each kernel's first node

// A graph may be destroyed before it is launched, so this is done when it is instantiated.
inline void read_graph(CUgraph graph, FirstNodes& found) {
  size_t count = 0;
  if (DRIVER(cuGraphGetNodes, graph, nullptr, &count) || !count) return;
  std::vector<CUgraphNode> nodes(count);
  if (DRIVER(cuGraphGetNodes, graph, nodes.data(), &count)) return;
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type;
    if (DRIVER(cuGraphNodeGetType, node, &type)) continue;
    if (CUgraph child; type == CU_GRAPH_NODE_TYPE_GRAPH) {
      if (!DRIVER(cuGraphChildGraphNodeGetGraph, node, &child)) read_graph(child, found);
    } else if (CUDA_KERNEL_NODE_PARAMS launch{}; type == CU_GRAPH_NODE_TYPE_KERNEL) {
      if (DRIVER(cuGraphKernelNodeGetParams, node, &launch)) continue;
      if (!launch.func && DRIVER(cuKernelGetFunction, &launch.func, launch.kern)) continue;
      if (found.count(launch.func)) continue;
      found[launch.func] =
          copy_arguments(launch.func, launch.sharedMemBytes, launch.kernelParams, launch.extra);
    }
  }
}

// Returns the graph whose arguments a call may have changed, or null.
inline CUgraphExec find_updated_graph(Sanitizer_CallbackId id, const void* parameters) {
  switch (id) {
    case SANITIZER_CBID_DRIVER_API_cuGraphExecUpdate:
    case SANITIZER_CBID_DRIVER_API_cuGraphExecUpdate_v2:
    case SANITIZER_CBID_DRIVER_API_cuGraphExecNodeSetParams:
    case SANITIZER_CBID_DRIVER_API_cuGraphExecKernelNodeSetParams:
    case SANITIZER_CBID_DRIVER_API_cuGraphExecKernelNodeSetParams_v2:
    case SANITIZER_CBID_DRIVER_API_cuGraphExecChildGraphNodeSetParams:
      return *static_cast<const CUgraphExec*>(parameters);  // it is the first parameter of each
    default:
      return nullptr;
  }
}

}  // namespace swizgen
