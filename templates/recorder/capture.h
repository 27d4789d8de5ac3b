// The capture: a folder that all the program's processes write, and swizgen/record/capture.py
// reads. Each file is complete as soon as it has its name, so that a crash loses nothing.
//
//   HASH.cubin    a module
//   ID.counts     a kernel's Counts, mapped into each process that launches it
//   ID.symbol     its symbol
//   ID.launch     JSON: the launch that was recorded
//   ID.requests   that launch's distinct Requests
//   ID.result     JSON: how many were dropped, and where its code was; or why there are none
//   errors        failures of the recorder, a line each
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "buffer.h"

namespace swizgen {

struct Counts {
  std::atomic<u64> launches;
  std::atomic<u64> blocks;   // over all launches
  std::atomic<u64> claimed;  // set by the one process that records it
};

namespace json {

inline std::string hex(std::string_view bytes) {
  std::string text;
  for (unsigned char byte : bytes)
    text += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  return text;
}

inline std::string string(std::string_view value) {
  std::string text = "\"";
  for (char c : value) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    text += is_plain ? std::string(1, c) : "\\u00" + hex({&c, 1});
  }
  return text + '"';
}

inline std::string join(const std::vector<std::string>& items) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + item;
  return text;
}

inline std::string array(const std::vector<std::string>& items) { return '[' + join(items) + ']'; }

inline std::string sizes(u32 x, u32 y, u32 z) {
  return array({std::to_string(x), std::to_string(y), std::to_string(z)});
}

inline std::string object(const std::vector<std::pair<const char*, std::string>>& members) {
  std::vector<std::string> items;
  for (const auto& [key, value] : members) items.push_back(string(key) + ": " + value);
  return '{' + join(items) + '}';
}

}  // namespace json

class Capture {
 public:
  explicit Capture(std::string folder) : folder_(std::move(folder)) {}

  std::string path(const std::string& name) const { return folder_ + '/' + name; }

  bool has(const std::string& name) const { return !access(path(name).c_str(), F_OK); }

  bool write(const std::string& name, std::string_view content) const {
    const std::string partial = path(std::to_string(syscall(SYS_gettid)) + ".partial");
    if (put(partial, "we", content) && !rename(partial.c_str(), path(name).c_str())) return true;
    const std::string cause = strerror(errno);
    unlink(partial.c_str());
    report("cannot write to the temporary folder: " + cause);
    return false;
  }

  // The program's own streams are left alone: swizgen prints this after it.
  void report(const std::string& error) const { put(path("errors"), "ae", error + '\n'); }

  // Returns null if it cannot be mapped.
  Counts* map_counts(const std::string& id) const {
    const int file = open(path(id + ".counts").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void* counts = MAP_FAILED;
    // On a full disk, a page that has not been allocated would kill the program with SIGBUS.
    if (file >= 0 && !(errno = posix_fallocate(file, 0, sizeof(Counts)))) {
      counts = mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (counts == MAP_FAILED) report(std::string("cannot count a kernel: ") + strerror(errno));
    if (file >= 0) close(file);
    return counts == MAP_FAILED ? nullptr : static_cast<Counts*>(counts);
  }

 private:
  static bool put(const std::string& path, const char* mode, std::string_view content) {
    FILE* file = fopen(path.c_str(), mode);
    if (!file) return false;
    const bool is_whole = fwrite(content.data(), 1, content.size(), file) == content.size();
    return !fclose(file) && is_whole;
  }

  std::string folder_;
};

}  // namespace swizgen
