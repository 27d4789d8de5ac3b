// Counting every launch, and giving a buffer to each kernel's first.
#pragma once

#include "modules.h"

namespace swizgen {

// Spare slots, for the warps that all find at once that the buffer is not yet full.
constexpr u64 racing_warps = 1 << 16;

inline std::shared_ptr<Kernel> find_kernel(const Sanitizer_LaunchData& data) {
  const Lock lock(state->mutex);
  auto& kernel = state->kernels[data.function];
  if (kernel) return kernel;
  kernel = std::make_shared<Kernel>();
  kernel->symbol = data.functionName ? data.functionName : "";
  if (const auto found = state->modules.find(data.module); found != state->modules.end()) {
    kernel->module = found->second;
  } else {
    kernel->module = std::make_shared<Module>();
    kernel->module->handle = data.module;
    kernel->module->failure = "the driver did not show its module";
  }
  if (is_wanted(kernel->symbol)) {
    kernel->id = digest(kernel->module->file + kernel->symbol);
    auto& counts = state->counts[kernel->id];
    if (!counts && state->capture.write(kernel->id + ".symbol", kernel->symbol)) {
      counts = state->capture.map_counts(kernel->id);
    }
    kernel->counts = counts;
  }
  return kernel;
}

inline void save_failure(const Kernel& kernel, const std::string& failure) {
  state->capture.write(kernel.id + ".result", json::object({{"failure", json::string(failure)}}));
}

// Gives a batch a buffer that is empty by the time that `stream` gets to the launch.
inline SanitizerResult take_buffer(Batch& batch, Sanitizer_StreamHandle stream) {
  const u64 capacity = state->capacity, slot_count = 2 * capacity + racing_warps;
  const u64 bytes = sizeof(Buffer) + capacity * sizeof(Request) + slot_count * sizeof(Slot);
  if (const Lock lock(state->mutex); !state->contexts[batch.context].spare_buffers.empty()) {
    batch.buffer = state->contexts[batch.context].spare_buffers.back();
    state->contexts[batch.context].spare_buffers.pop_back();
  }
  if (!batch.buffer) {
    if (const auto status = sanitizerAlloc(batch.context, (void**)&batch.buffer, bytes))
      return status;
  }
  Request* requests = reinterpret_cast<Request*>(batch.buffer + 1);
  Settings settings{state->blocks, capacity, slot_count, requests, (Slot*)(requests + capacity)};
  if (const auto status = sanitizerMemset(batch.buffer, 0, bytes, stream)) return status;
  return sanitizerMemcpyHostToDeviceAsync(batch.buffer, &settings, sizeof settings, stream);
}

// No stream can be created during a launch, so this is done when a graph is instantiated.
inline void create_setup_stream(CUcontext context) {
  if (!context || locked([&] { return state->contexts[context].setup_stream; })) return;
  const ContextScope scope(context);
  CUstream stream;
  Sanitizer_StreamHandle handle;
  if (DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING)) return;
  if (sanitizerGetStreamHandle(context, stream, &handle)) return;
  locked([&] { state->contexts[context].setup_stream = handle; });
}

// Returns the batch that this thread's current call has begun in a context, if there is one.
inline Batch* find_batch(CUcontext context) {
  if (!begun) return nullptr;
  for (Batch& batch : *begun) {
    if (batch.context == context) return &batch;
  }
  return nullptr;
}

inline SanitizerResult begin_recording(const Launch& launch) {
  const Sanitizer_LaunchData& data = launch.data;
  // A graph's branches run on other streams, which do not wait for what is enqueued now. So its
  // buffer is set up at once, if possible on a stream that is not behind the program's work.
  Sanitizer_StreamHandle stream = data.hStream;
  if (launch.graph) {
    stream = locked([&] { return state->contexts[data.context].setup_stream; });
    if (!stream) stream = data.hApiStream;
  }
  if (!find_batch(data.context)) {
    Batch batch{data.context, launch.graph ? data.apiStream : data.stream};
    if (const auto status = take_buffer(batch, stream)) return status;
    if (!begun) begun = new std::vector<Batch>;
    begun->push_back(batch);
  }
  Batch& batch = *find_batch(data.context);
  if (u64 id = data.gridId + 1; launch.graph) {
    u64* entry = batch.buffer->grid_ids + batch.launches.size();
    if (const auto status = sanitizerMemcpyHostToDeviceAsync(entry, &id, sizeof id, stream))
      return status;
    if (const auto status = sanitizerStreamSynchronize(stream)) return status;
  }
  batch.launches.push_back(launch);
  return SANITIZER_SUCCESS;
}

inline void on_launch(const Sanitizer_LaunchData& data, CUgraphExec graph) {
  const auto kernel = find_kernel(data);
  if (Counts* counts = kernel->counts) {
    ++counts->launches;
    counts->blocks += (u64)data.gridDim_x * data.gridDim_y * data.gridDim_z;
    const Batch* batch = find_batch(data.context);
    const bool has_room = !batch || (graph && batch->launches.size() < max_launches);
    if (has_room && !counts->claimed.exchange(true)) {
      if (!kernel->module->failure.empty()) {
        save_failure(*kernel, kernel->module->failure);
      } else if (const auto status = begin_recording({kernel, data, graph})) {
        save_failure(*kernel, "there was no buffer for it: " + describe(status));
      }
    }
  }
  // A graph keeps what it was last given, so a launch that is only counted is given null.
  if (!kernel->module->failure.empty()) return;
  const Batch* batch = find_batch(data.context);
  const bool is_recorded = batch && (graph || batch->launches.back().data.gridId == data.gridId);
  const Buffer* buffer = is_recorded ? batch->buffer : nullptr;
  if (const auto status =
          sanitizerSetLaunchCallbackData(data.hLaunch, data.function, data.hStream, buffer)) {
    state->capture.report("cannot pass a buffer to " + kernel->symbol + ": " + describe(status));
  }
}

}  // namespace swizgen
