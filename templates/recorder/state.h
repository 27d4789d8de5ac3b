// What the recorder knows of its process.
//
// The driver holds locks of its own during most callbacks, so `State::mutex` is never held across a
// call to the driver or to the Compute Sanitizer API.
#pragma once

#include <regex.h>

#include <memory>
#include <mutex>
#include <unordered_map>

#include "capture.h"
#include "driver.h"

namespace swizgen {

using Lock = std::lock_guard<std::mutex>;
using std::to_string;

struct Module {
  CUmodule handle;
  std::string cubin;
  std::string file;  // its name in the capture
  std::vector<std::string> functions;
  std::vector<std::string> shared_users;  // the functions that declare shared memory
  std::string failure;                    // why it is not patched
  std::atomic<bool> is_loaded{true};
};

struct Kernel {
  std::shared_ptr<Module> module;
  std::string id, symbol;
  Counts* counts = nullptr;  // null if it is left out
};

struct Launch {
  std::shared_ptr<Kernel> kernel;
  Sanitizer_LaunchData data;
  CUgraphExec graph;  // null for a plain launch
};

// The launches that one call makes in one context. They share a buffer.
struct Batch {
  CUcontext context;
  CUstream stream;
  Buffer* buffer = nullptr;
  std::vector<Launch> launches;
  CUevent finished = nullptr;
};

struct Context {
  std::string arch;
  bool has_patches = false;
  std::vector<Buffer*> spare_buffers;
  Sanitizer_StreamHandle setup_stream = nullptr;  // once it has a graph
};

struct State {
  Capture capture;
  u64 blocks, capacity;
  std::optional<regex_t> filter;
  bool is_fork = false;  // a child that has not called exec, and so cannot use CUDA

  std::mutex patching;  // the API requires that only one thread patches
  std::mutex mutex;     // for all below
  std::unordered_map<CUcontext, Context> contexts;
  std::unordered_map<CUmodule, std::shared_ptr<Module>> modules;
  std::unordered_map<CUfunction, std::shared_ptr<Kernel>> kernels;
  std::unordered_map<std::string, Counts*> counts;  // by id, so that a reloaded module maps no more
  std::unordered_map<CUgraphExec, FirstNodes> graphs;
  std::vector<Batch> unfinished;
  std::atomic<bool> has_unfinished{false};
};

// None of these has a destructor, since the driver still calls back while a process exits.
inline State* state;
inline thread_local std::vector<Batch>* begun;             // during this thread's current call
inline thread_local Sanitizer_GraphExecData instantiated;  // likewise
inline thread_local bool is_calling_driver;

template <class Action>
auto locked(Action action) {
  const Lock lock(state->mutex);
  return action();
}

inline std::string describe(SanitizerResult status) {
  const char* name = nullptr;
  sanitizerGetResultString(status, &name);
  return name ? name : "an unknown error";
}

inline std::string digest(std::string_view content) {
  return to_string(std::hash<std::string_view>{}(content));
}

}  // namespace swizgen
