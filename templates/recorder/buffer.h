// The device buffer that the patches fill and the recorder reads.
// swizgen/record/capture.py reads `Request` from disk, and must agree with it.
#pragma once

namespace swizgen {

using u32 = unsigned;
using u64 = unsigned long long;

constexpr u32 max_launches = 4096;  // that one launch of a graph can record

// One warp-wide request. Those that are equal are stored once, and counted in `repeats`.
struct Request {
  u64 pc;
  u64 repeats;
  unsigned short launch;
  unsigned short warp;
  u32 mask;     // the active lanes
  u32 sourced;  // the lanes that give a source
  u32 remote;   // whether it accesses another block of the cluster
  u32 addresses[32];
  u32 sources[32];  // of a cp.async, modulo 2^32, from the line that its first lane reads
};

// A slot of the hash table that finds a request. Both fields are 0 until they are written.
struct Slot {
  u64 hash;
  u64 number;  // of its request, from 1
};

struct Settings {
  u64 blocks;    // how many of each launch's blocks to record
  u64 capacity;  // in requests
  u64 slot_count;
  Request* requests;
  Slot* slots;
};

// Its requests and slots follow it.
struct Buffer : Settings {
  u64 used;                   // this passes `capacity` when the buffer is full
  u64 dropped[max_launches];  // each launch's requests that did not fit
  // All the nodes of a graph are given one buffer, and find their launch here: its %gridid plus 1.
  // The list ends at a 0. For a plain launch it is empty.
  u64 grid_ids[max_launches + 1];
};

}  // namespace swizgen
