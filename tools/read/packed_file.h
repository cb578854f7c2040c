// One file of a pack, read from its chunks.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tools/read/pack_layout.h"
#include "tools/read/trace.h"
#include "tools/system/file.h"

namespace gputrace::pack {

struct Chunk {
  ChunkHeader header;
  uint64_t at = 0;  // Where its frame lies in the pack.
};

// Empty if the frame is not all there, or not as it was written.
std::optional<std::string> ReadFrame(const File& pack, const Chunk& chunk);
std::optional<std::string> Decompress(std::string_view frame);

// It keeps no fd, and all packed files together keep a bounded amount of what they have read.
class PackedFile final : public StoredBytes {
 public:
  PackedFile(std::filesystem::path pack, const format::FileHeader& header);

  // False for a chunk that is too large, or does not come after the last.
  bool Add(const Chunk& chunk);

  // The summary of its host, in pieces. Its bytes are empty unless they are all sound.
  void AddToSummary(const Chunk& chunk) { summary_.push_back(chunk); }
  std::string ReadSummary() const;

  std::string Read(uint64_t offset, size_t size) const override;
  uint64_t SkipHole(uint64_t offset) const override;

 private:
  std::vector<Chunk>::const_iterator FirstPast(uint64_t offset) const;
  const std::string& BytesOf(const Chunk& chunk) const;

  std::filesystem::path pack_;
  format::FileHeader header_;
  std::vector<Chunk> chunks_;
  std::vector<Chunk> summary_;
  uint64_t size_ = sizeof header_;
  uint64_t id_;
};

}  // namespace gputrace::pack
