// The library that the CUDA driver loads into each process, through CUDA_INJECTION64_PATH.
// It subscribes to the Compute Sanitizer API, and hands each event to the part that deals with it.

#include <pthread.h>

#include <cstdlib>

#include "saving.h"

namespace swizgen {
namespace {

void forget_graph(CUgraphExec graph) {
  locked([&] { state->graphs.erase(graph); });
}

void on_call_returning(Sanitizer_CallbackId id, const Sanitizer_CallbackData& call) {
  is_calling_driver = true;
  if (const CUgraphExec updated = find_updated_graph(id, call.functionParams))
    forget_graph(updated);
  if (const auto data = std::exchange(instantiated, {}); data.graphExec) {
    create_setup_stream(call.context);
    FirstNodes nodes;
    read_graph(data.graph, nodes);
    locked([&] { state->graphs[data.graphExec] = std::move(nodes); });
  }
  save_unfinished(Clock::time_point::min());
  if (begun) save_begun(id, call);
  is_calling_driver = false;
}

void on_process_exit() {
  is_calling_driver = true;
  save_unfinished(Clock::now() + launch_timeout);
}

// The API's destructors free what it has on the GPU, which in a fork is still the parent's. So a
// child that calls exit ends before any handler that it inherited.
void on_fork() {
  state->is_fork = true;
  on_exit([](int status, void*) { fflush(nullptr), _exit(status); }, nullptr);
}

template <class Data>
const Data& as(const void* data) {
  return *static_cast<const Data*>(data);
}

void dispatch(Sanitizer_CallbackDomain domain, Sanitizer_CallbackId id, const void* data) {
  if (domain == SANITIZER_CB_DOMAIN_DRIVER_API) {
    const auto& call = as<Sanitizer_CallbackData>(data);
    if (call.callbackSite == SANITIZER_API_EXIT && !is_calling_driver) on_call_returning(id, call);
  } else if (domain == SANITIZER_CB_DOMAIN_LAUNCH) {
    if (id == SANITIZER_CBID_LAUNCH_BEGIN) on_launch(as<Sanitizer_LaunchData>(data), nullptr);
  } else if (domain == SANITIZER_CB_DOMAIN_GRAPHS) {
    if (id == SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN) {
      const auto& node = as<Sanitizer_GraphNodeLaunchData>(data);
      if (node.nodeType == CU_GRAPH_NODE_TYPE_KERNEL && !node.isGraphUpload) {
        on_launch(node.launchData, node.graphExec);
      }
    } else if (id == SANITIZER_CBID_GRAPHS_GRAPHEXEC_CREATED) {
      instantiated = as<Sanitizer_GraphExecData>(data);
    } else if (id == SANITIZER_CBID_GRAPHS_GRAPHEXEC_DESTROYING) {
      forget_graph(as<Sanitizer_GraphExecData>(data).graphExec);
    }
  } else if (id == SANITIZER_CBID_RESOURCE_MODULE_LOADED) {
    on_module_loaded(as<Sanitizer_ResourceModuleData>(data));
  } else if (id == SANITIZER_CBID_RESOURCE_MODULE_UNLOAD_STARTING) {
    on_module_unloading(as<Sanitizer_ResourceModuleData>(data).module);
  } else if (id == SANITIZER_CBID_RESOURCE_CONTEXT_CREATION_STARTING) {
    on_context_creating(as<Sanitizer_ResourceContextData>(data));
  } else if (id == SANITIZER_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
    on_context_destroying(as<Sanitizer_ResourceContextData>(data).context);
  }
}

void on_event(void*, Sanitizer_CallbackDomain domain, Sanitizer_CallbackId id, const void* data) {
  if (state->is_fork) return;
  try {
    dispatch(domain, id, data);
  } catch (const std::exception& error) {  // it must not unwind through the driver
    is_calling_driver = false;
    state->capture.report(std::string("the recorder failed: ") + error.what());
  }
}

void subscribe() {
  Sanitizer_SubscriberHandle subscriber;
  SanitizerResult status = sanitizerSubscribe(&subscriber, on_event, nullptr);
  for (const auto domain : {SANITIZER_CB_DOMAIN_DRIVER_API, SANITIZER_CB_DOMAIN_RESOURCE,
                            SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CB_DOMAIN_GRAPHS}) {
    if (!status) status = sanitizerEnableDomain(1, subscriber, domain);
  }
  if (status) state->capture.report("the Compute Sanitizer API did not start: " + describe(status));
  atexit(on_process_exit);
  pthread_atfork(nullptr, nullptr, on_fork);
}

}  // namespace
}  // namespace swizgen

// The driver calls this from cuInit. swizgen/record/running.py sets the variables.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  using namespace swizgen;
  const char* folder = getenv("SWIZGEN_RECORD_FOLDER");
  const char* blocks = getenv("SWIZGEN_RECORD_BLOCKS");
  const char* bytes = getenv("SWIZGEN_RECORD_BUFFER");
  if (state || !folder || !blocks || !bytes) return 1;
  const u64 capacity = strtoull(bytes, nullptr, 10) / (sizeof(Request) + 2 * sizeof(Slot));
  state = new State{Capture(folder), strtoull(blocks, nullptr, 10), capacity};
  if (const char* pattern = getenv("SWIZGEN_RECORD_KERNEL"); pattern && *pattern) {
    if (regcomp(&state->filter.emplace(), pattern, REG_EXTENDED | REG_NOSUB)) state->filter.reset();
  }
  subscribe();
  return 1;
}
