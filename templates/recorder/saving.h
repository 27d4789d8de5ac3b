// Saving recorded launches to the capture, before the call that made them returns.
//
// A kernel may be waiting for the host or for a later kernel. So if it takes too long, the program
// goes on, and it is saved at the end of a later call.
#pragma once

#include <chrono>

#include "launches.h"

namespace swizgen {

using Clock = std::chrono::steady_clock;

constexpr auto launch_timeout = std::chrono::seconds(2);

inline void save_launch(const Launch& launch, const std::optional<Arguments>& arguments) {
  const Sanitizer_LaunchData& data = launch.data;
  const Module& module = *launch.kernel->module;
  int static_bytes = 1;
  DRIVER(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, data.function);
  const auto& users = module.shared_users;
  const bool has_shared = static_bytes || !arguments || arguments->shared_bytes ||
                          std::count(users.begin(), users.end(), launch.kernel->symbol);
  if (has_shared && !state->capture.has(module.file))
    state->capture.write(module.file, module.cubin);

  std::vector<std::string> values;
  const bool has_values = arguments && arguments->values;
  if (has_values) {
    for (const auto& bytes : *arguments->values) values.push_back(json::string(json::hex(bytes)));
  }
  const std::string arch = locked([&] { return state->contexts[data.context].arch; });
  state->capture.write(
      launch.kernel->id + ".launch",
      json::object({
          {"time", to_string(Clock::now().time_since_epoch().count())},
          {"arch", json::string(arch)},
          {"cubin", has_shared ? json::string(module.file) : "null"},
          {"grid", json::sizes(data.gridDim_x, data.gridDim_y, data.gridDim_z)},
          {"block", json::sizes(data.blockDim_x, data.blockDim_y, data.blockDim_z)},
          {"cluster", json::sizes(data.clusterDim_x, data.clusterDim_y, data.clusterDim_z)},
          {"shared_bytes", arguments ? to_string(arguments->shared_bytes) : "null"},
          {"arguments", has_values ? json::array(values) : "null"},
      }));
}

// Returns the functions that hold the requests' instructions: the kernel, and any that it called.
inline std::vector<std::string> locate_functions(const Kernel& kernel,
                                                 const std::vector<Request>& requests) {
  std::vector<std::string> found;
  std::vector<u64> unplaced;
  for (const Request& request : requests) unplaced.push_back(request.pc);
  const auto place = [&](const std::string& symbol) {
    uint64_t start, size;
    if (unplaced.empty() || !kernel.module->is_loaded) return;
    if (sanitizerGetFunctionPcAndSize(kernel.module->handle, symbol.c_str(), &start, &size)) return;
    const auto end =
        std::remove_if(unplaced.begin(), unplaced.end(), [&](u64 pc) { return pc - start < size; });
    if (end == unplaced.end()) return;
    unplaced.erase(end, unplaced.end());
    found.push_back(json::array({json::string(symbol), to_string(start), to_string(size)}));
  };
  place(kernel.symbol);
  for (const std::string& symbol : kernel.module->functions) place(symbol);
  return found;
}

// Copies on a stream of its own, since the default stream would wait for the program's.
inline SanitizerResult read_buffer(const Batch& batch, Buffer& header,
                                   std::vector<Request>& requests) {
  CUstream stream;
  if (DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING)) return SANITIZER_ERROR_UNKNOWN;
  Buffer* buffer = batch.buffer;
  Sanitizer_StreamHandle handle;
  SanitizerResult status = sanitizerGetStreamHandle(batch.context, stream, &handle);
  if (!status) status = sanitizerMemcpyDeviceToHost(&header, buffer, sizeof header, handle);
  if (!status && header.used) {
    requests.resize(std::min(header.used, state->capacity));
    status = sanitizerMemcpyDeviceToHost(requests.data(), buffer + 1,
                                         requests.size() * sizeof(Request), handle);
  }
  DRIVER(cuStreamDestroy, stream);
  return status;
}

// Saves a batch if it finishes by the deadline, and otherwise keeps it for later.
inline void save_batch(Batch batch, Clock::time_point deadline) {
  const ContextScope scope(batch.context);
  CUresult status;
  while ((status = DRIVER(cuEventQuery, batch.finished)) == CUDA_ERROR_NOT_READY) {
    if (Clock::now() >= deadline) {
      const Lock lock(state->mutex);
      state->unfinished.push_back(std::move(batch));
      state->has_unfinished = true;
      return;
    }
    usleep(100);
  }
  DRIVER(cuEventDestroy, batch.finished);
  const auto header = std::make_unique<Buffer>();
  std::vector<Request> all;
  std::string failure;
  if (status) {
    failure = "the GPU failed with " + error_name(status);
  } else if (const auto copied = read_buffer(batch, *header, all)) {
    failure = "its requests could not be read: " + describe(copied);
  }
  for (size_t number = 0; number < batch.launches.size(); ++number) {
    const Kernel& kernel = *batch.launches[number].kernel;
    if (!failure.empty()) {
      save_failure(kernel, failure);
      continue;
    }
    std::vector<Request> own;
    std::copy_if(all.begin(), all.end(), std::back_inserter(own),
                 [&](const Request& x) { return x.launch == number; });
    if (state->capture.write(kernel.id + ".requests",
                             {(const char*)own.data(), own.size() * sizeof(Request)})) {
      state->capture.write(kernel.id + ".result",
                           json::object({
                               {"dropped", to_string(header->dropped[number])},
                               {"functions", json::array(locate_functions(kernel, own))},
                           }));
    }
  }
  const Lock lock(state->mutex);
  state->contexts[batch.context].spare_buffers.push_back(batch.buffer);
}

inline void save_unfinished(Clock::time_point deadline) {
  if (!state->has_unfinished.exchange(false)) return;
  for (Batch& batch : locked([] { return std::exchange(state->unfinished, {}); })) {
    save_batch(std::move(batch), deadline);
  }
}

inline std::optional<Arguments> find_node(const Launch& launch) {
  const Lock lock(state->mutex);
  const FirstNodes& nodes = state->graphs[launch.graph];
  const auto found = nodes.find(launch.data.function);
  return found == nodes.end() ? std::nullopt : std::optional(found->second);
}

inline void save_begun(Sanitizer_CallbackId id, const Sanitizer_CallbackData& call) {
  const std::unique_ptr<std::vector<Batch>> batches(std::exchange(begun, nullptr));
  for (Batch& batch : *batches) {
    const ContextScope scope(batch.context);
    for (const Launch& launch : batch.launches) {
      const CUfunction function = launch.data.function;
      save_launch(launch, launch.graph ? find_node(launch)
                                       : read_launch(id, call.functionParams, function));
    }
    CUresult status = *static_cast<const CUresult*>(call.functionReturnValue);
    if (!status) status = DRIVER(cuEventCreate, &batch.finished, CU_EVENT_DISABLE_TIMING);
    if (!status) status = DRIVER(cuEventRecord, batch.finished, batch.stream);
    if (!status) {
      save_batch(std::move(batch), Clock::now() + launch_timeout);
      continue;
    }
    for (const Launch& launch : batch.launches) {
      save_failure(*launch.kernel, "its launch failed with " + error_name(status));
    }
  }
}

}  // namespace swizgen
