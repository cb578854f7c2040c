// The parts of a pack. docs/pack-format.md is the specification.
//
//   | PackHeader | ChunkHeader zstd frame | ChunkHeader zstd frame | ... | kEnd | kSummary | ... |
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "trace_format/layout.h"
#include "trace_format/varint.h"

namespace gputrace::pack {

inline constexpr std::array<char, 8> kMagic = {'G', 'P', 'U', 'T', 'P', 'A', 'C', 'K'};
inline constexpr uint32_t kVersion = 2;
inline constexpr std::string_view kSuffix = ".gtpack";
inline constexpr uint32_t kChunkMagic = 0x6b684387;

// A reader refuses larger ones, so that no pack can ask for more memory.
inline constexpr uint32_t kMaxDataSize = 4 << 20;
inline constexpr uint32_t kMaxPayloadSize = 16 << 20;

struct PackHeader {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kVersion;
  uint32_t files = 0;
  uint64_t wall_time = 0;  // When the latest of them began.
  uint64_t run = 0;        // The checksum of the run's name, which the packs of its hosts share.
  uint64_t checksum = 0;   // Of everything above.

  uint64_t ExpectedChecksum() const {
    return format::Checksum(this, offsetof(PackHeader, checksum));
  }
};
static_assert(sizeof(PackHeader) == 40);

enum class Kind : uint32_t { kFile = 1, kData, kGap, kLibrary, kLines, kEnd, kWithheld, kSummary };

struct ChunkHeader {
  uint32_t magic = kChunkMagic;
  Kind kind = Kind::kEnd;
  uint32_t file = 0;  // Counts the pack's files from 0.
  uint32_t size = 0;  // With `offset`, the bytes of that file which a kData chunk holds.
  uint64_t offset = 0;
  uint64_t sum = 0;     // Of the zstd frame that follows.
  uint32_t stored = 0;  // Its size.
  uint32_t check = 0;   // Of everything above, so that a reader can find its way after damage.

  uint32_t ExpectedCheck() const {
    return static_cast<uint32_t>(format::Checksum(this, offsetof(ChunkHeader, check)) >> 32);
  }
};
static_assert(sizeof(ChunkHeader) == 40);

// Payloads are made of varints and counted strings.

inline void PutNumber(std::string& out, uint64_t number) {
  std::array<char, format::kMaxVarintSize> bytes = {};
  out.append(bytes.data(), format::PutVarint(bytes.data(), number));
}

inline void PutText(std::string& out, std::string_view text) {
  PutNumber(out, text.size());
  out += text;
}

// Past the end, or past anything malformed, it gives zeros and empty strings and is not ok.
class Payload {
 public:
  explicit Payload(std::string_view bytes) : rest_(bytes) {}
  bool ok() const { return ok_; }
  bool more() const { return ok_ && !rest_.empty(); }

  uint64_t Number() {
    uint64_t number = 0;
    ok_ = ok_ && format::TakeVarint(rest_, number);
    return ok_ ? number : 0;
  }

  std::string_view Bytes(uint64_t size) {
    ok_ = ok_ && size <= rest_.size();
    const std::string_view bytes = rest_.substr(0, ok_ ? size : 0);
    rest_.remove_prefix(bytes.size());
    return bytes;
  }

  std::string_view Text() { return Bytes(Number()); }

 private:
  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace gputrace::pack
