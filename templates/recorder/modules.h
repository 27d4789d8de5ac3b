// Patching each module as it loads, and forgetting modules and contexts when they go.
#pragma once

#include <cxxabi.h>
#include <elf.h>

#include <algorithm>

#include "state.h"

namespace swizgen {

constexpr std::pair<Sanitizer_InstructionId, const char*> patches[] = {
    {SANITIZER_INSTRUCTION_SHARED_MEMORY_ACCESS, "swizgen_shared"},
    {SANITIZER_INSTRUCTION_REMOTE_SHARED_MEMORY_ACCESS, "swizgen_remote"},
    {SANITIZER_INSTRUCTION_MATRIX_MEMORY_ACCESS, "swizgen_matrix"},
    {SANITIZER_INSTRUCTION_MEMCPY_ASYNC, "swizgen_copy"},
};

inline bool is_wanted(const std::string& symbol) {
  if (!state->filter) return true;
  const auto matches = [](const char* name) {
    return !regexec(&*state->filter, name, 0, nullptr, 0);
  };
  char* demangled = abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr);
  const bool found = matches(symbol.c_str()) || (demangled && matches(demangled));
  free(demangled);
  return found;
}

// Returns what follows `prefix` in the names of sections. The driver has just loaded this cubin, so
// they are in bounds.
inline std::vector<std::string> list_sections(const std::string& cubin, std::string_view prefix) {
  std::vector<std::string> names;
  if (cubin.compare(0, SELFMAG, ELFMAG)) return names;
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(cubin.data());
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(cubin.data() + header->e_shoff);
  const u64 count = header->e_shnum ? header->e_shnum : sections[0].sh_size;
  const u32 strings = header->e_shstrndx == SHN_XINDEX ? sections[0].sh_link : header->e_shstrndx;
  for (u64 k = 0; k < count; ++k) {
    const std::string_view name = cubin.data() + sections[strings].sh_offset + sections[k].sh_name;
    if (name.substr(0, prefix.size()) == prefix) names.emplace_back(name.substr(prefix.size()));
  }
  return names;
}

inline SanitizerResult patch_module(CUcontext context, CUmodule module) {
  const Lock patching(state->patching);
  const Context known = locked([&] { return state->contexts[context]; });
  if (!known.has_patches) {
    const std::string path = state->capture.path(known.arch + ".patches");
    if (const auto status = sanitizerAddPatchesFromFile(path.c_str(), context)) return status;
    const Lock lock(state->mutex);
    state->contexts[context].has_patches = true;
  }
  for (const auto& [instruction, function] : patches) {
    if (const auto status = sanitizerPatchInstructions(instruction, module, function))
      return status;
  }
  return sanitizerPatchModule(module);
}

inline void on_module_loaded(const Sanitizer_ResourceModuleData& data) {
  const auto module = std::make_shared<Module>();
  module->handle = data.module;
  if (data.pCubin) module->cubin.assign(data.pCubin, data.cubinSize);
  module->functions = list_sections(module->cubin, ".text.");
  module->shared_users = list_sections(module->cubin, ".nv.shared.");
  if (std::none_of(module->functions.begin(), module->functions.end(), is_wanted)) return;
  module->file = digest(module->cubin) + ".cubin";
  if (const auto status = patch_module(data.context, data.module)) {
    module->failure = "its module could not be patched: " + describe(status);
  }
  const Lock lock(state->mutex);
  state->modules[data.module] = module;
}

// The driver reuses handles, so all that is known by them must go.
inline void on_module_unloading(CUmodule handle) {
  const Lock lock(state->mutex);
  if (auto node = state->modules.extract(handle)) node.mapped()->is_loaded = false;
  for (auto at = state->kernels.begin(); at != state->kernels.end();) {
    at = at->second->module->handle == handle ? state->kernels.erase(at) : std::next(at);
  }
}

inline void on_context_creating(const Sanitizer_ResourceContextData& data) {
  int major = 0, minor = 0;  // these two calls only read a table, so they are safe in any callback
  DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, data.device);
  DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, data.device);
  const Lock lock(state->mutex);
  state->contexts[data.context] = {"sm_" + to_string(major) + to_string(minor), false, {}};
}

inline void on_context_destroying(CUcontext context) {
  const Lock lock(state->mutex);
  state->contexts.erase(context);
  auto& batches = state->unfinished;
  const auto is_gone = [&](const Batch& batch) { return batch.context == context; };
  batches.erase(std::remove_if(batches.begin(), batches.end(), is_gone), batches.end());
}

}  // namespace swizgen
