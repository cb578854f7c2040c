// A set of aligned addresses, at one bit for each word of the heaps that they lie in.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>

#include "absl/container/node_hash_map.h"
#include "tools/inspect/memory.h"

namespace gputrace::inspect {

class AddressSet {
 public:
  // False if it was there.
  bool Insert(Address address) {
    auto bit = ChunkOf(address)[address % kChunkSize / kWord];
    if (bit) return false;
    bit = true;
    return true;
  }
  bool Contains(Address address) { return ChunkOf(address)[address % kChunkSize / kWord]; }
  void Erase(Address address) { ChunkOf(address)[address % kChunkSize / kWord] = false; }

  uint64_t bytes() const { return chunks_.size() * (sizeof(Chunk) + 5 * kWord); }

 private:
  static constexpr uint64_t kChunkSize = 32 << 10;
  using Chunk = std::bitset<kChunkSize / kWord>;

  Chunk& ChunkOf(Address address) {
    const uint64_t number = address / kChunkSize;
    auto& [known, chunk] = recent_[number % recent_.size()];
    if (chunk == nullptr || known != number) {
      known = number;
      chunk = &chunks_[number];
    }
    return *chunk;
  }

  absl::node_hash_map<uint64_t, Chunk> chunks_;
  std::array<std::pair<uint64_t, Chunk*>, 256> recent_ = {};
};

}  // namespace gputrace::inspect
