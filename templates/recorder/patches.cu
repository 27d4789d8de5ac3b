// The Compute Sanitizer API calls these functions before each shared-memory instruction.
// They gather the lanes that run it together into one request, and count it in a hash table.

#include "buffer.h"

using namespace swizgen;

namespace {

constexpr int success = 0;  // SANITIZER_PATCH_SUCCESS
constexpr u32 line_bytes = 128;

// This is the finalizer of SplitMix64.
__device__ __forceinline__ u64 mix(u64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// Counts a request. Returns where to store it if it is new and fits, and otherwise null.
__device__ __forceinline__ Request* count_request(Buffer* buffer, u32 launch, u64 hash) {
  const u64 slots = buffer->slot_count;
  for (u64 at = __umul64hi(hash, slots);; at = at + 1 < slots ? at + 1 : 0) {
    volatile Slot* slot = buffer->slots + at;
    u64 found = slot->hash, number = 0;
    if (!found) {
      if (*(volatile u64*)&buffer->used >= buffer->capacity) break;
      found = atomicCAS((u64*)&slot->hash, 0, hash);
      if (!found) slot->number = atomicAdd(&buffer->used, 1) + 1;
    }
    if (found && found != hash) continue;
    while (!number) number = slot->number;  // another warp may be about to write it
    if (number > buffer->capacity) break;
    Request* request = buffer->requests + number - 1;
    atomicAdd(&request->repeats, 1);
    return found ? nullptr : request;
  }
  atomicAdd(&buffer->dropped[launch], 1);
  return nullptr;
}

// Returns the number of this launch in the buffer, or -1 for a node that is only counted.
__device__ __forceinline__ int find_launch(const Buffer* buffer) {
  u64 grid_id;
  asm("mov.u64 %0, %%gridid;" : "=l"(grid_id));
  int launch = 0;
  for (; buffer->grid_ids[launch]; ++launch) {
    if (buffer->grid_ids[launch] == grid_id + 1) return launch;
  }
  return launch ? -1 : 0;
}

__device__ __forceinline__ int record(Buffer* buffer, u64 pc, u32 address, u64 source,
                                      bool remote) {
  if (!buffer) return success;  // this launch is only counted
  const u64 block = ((u64)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int launch = block < buffer->blocks ? find_launch(buffer) : -1;
  if (launch < 0) return success;

  const u32 mask = __match_any_sync(__activemask(), pc), leader = __ffs(mask) - 1;
  const u32 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const u32 lane = thread % 32, warp = thread / 32;
  // Whole lines make no difference to the cost, and without them most blocks' requests are equal.
  const u32 sourced = __ballot_sync(mask, source);
  const u32 origin = __shfl_sync(mask, (u32)source, __ffs(sourced ? sourced : mask) - 1);
  const u32 offset = source ? (u32)source - origin / line_bytes * line_bytes : 0;

  const u64 own = mix(mix((u64)offset << 32 | address) + lane + 1);
  u64 hash = mix(mix(pc) + ((u64)sourced << 32 | (launch * 32 + warp) * 2 + remote));
  for (u32 rest = mask; rest; rest &= rest - 1) hash += __shfl_sync(mask, own, __ffs(rest) - 1);

  Request* request = lane == leader ? count_request(buffer, launch, hash | 1) : nullptr;
  request = (Request*)__shfl_sync(mask, (u64)request, leader);
  if (request) {
    request->pc = pc, request->launch = launch, request->warp = warp;
    request->mask = mask, request->sourced = sourced, request->remote = remote;
    request->addresses[lane] = address, request->sources[lane] = offset;
  }
  __syncwarp(mask);
  return success;
}

}  // namespace

// NVRTC drops a function that nothing calls, unless it is marked as used.
#define PATCH extern "C" __device__ __noinline__ __attribute__((used)) int

PATCH swizgen_shared(Buffer* buffer, u64 pc, u64 address, u32, u32, u64) {
  return record(buffer, pc, address, 0, false);
}

PATCH swizgen_remote(Buffer* buffer, u64 pc, u64 address, u32, u32, u64) {
  return record(buffer, pc, address, 0, true);
}

PATCH swizgen_matrix(Buffer* buffer, u64 pc, u32 address, u32, u32, u32, u64) {
  return record(buffer, pc, address, 0, false);
}

PATCH swizgen_copy(Buffer* buffer, u64 pc, u64 source, u32 address, u32) {
  return record(buffer, pc, address, source, false);
}
