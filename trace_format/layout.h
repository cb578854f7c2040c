// The fixed-size parts of a trace file. docs/trace-format.md is the specification.
//
//   | FileHeader | SegmentHeader records... unused | SegmentHeader records... unused | zeros |
//   0            256                                ^ a multiple of kSegmentAlignment
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace gputrace::format {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::array<char, 8> kFileMagic = {'G', 'P', 'U', 'T', 'R', 'A', 'C', 'E'};
inline constexpr uint32_t kVersion = 2;
inline constexpr std::string_view kTraceSuffix = ".gtrace";

inline constexpr uint32_t kSegmentMagic = 0x67655387;
inline constexpr uint32_t kSegmentAlignment = 64;
inline constexpr uint32_t kMaxSegmentSize = 1 << 20;

// Every step is invertible, so damage within one word always changes the result. Never zero.
inline uint64_t Checksum(const void* data, size_t size) {
  constexpr uint64_t kMultiplier = 0x9e3779b97f4a7c15;
  const auto* bytes = static_cast<const char*>(data);
  uint64_t sum = size;
  uint64_t word = 0;
  for (; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
    memcpy(&word, bytes, sizeof word);
    sum = (std::rotl(sum, 27) ^ word) * kMultiplier;
  }
  word = 0;
  if (size > 0) memcpy(&word, bytes, size);
  sum = (std::rotl(sum, 27) ^ word) * kMultiplier;
  return sum == 0 ? 1 : sum;
}

enum class Writer : uint32_t { kProcess = 1, kMonitor = 2, kCheckpoint = 3 };

// Why a process stopped recording before it ended.
enum class Stop : uint32_t {
  kNone,
  kCannotGrow,
  // The size budget was used up.
  kNotFolded,
  kOutranFolding,
  kTooMuchHeld,
  kCannotFree,
  // The trace had its share of what its file system has free.
  kLittleSpace,
  kFewInodes,
  kTruncated = 16,  // Someone cut the file. Recording goes on in another.
  kSandboxed,       // The program's seccomp filter forbids a call that recording takes.
};

struct FileHeader {
  std::array<char, 8> magic = kFileMagic;
  uint32_t version = kVersion;
  Writer writer = Writer::kProcess;
  uint64_t boot = 0;           // Files that share it share a monotonic clock.
  uint64_t pid_namespace = 0;  // Its inode number.
  uint32_t pid = 0;
  uint32_t parent_pid = 0;
  uint64_t start_time = 0;  // CLOCK_MONOTONIC in nanoseconds, as is every time in a trace.
  uint64_t wall_time = 0;   // CLOCK_REALTIME at start_time.
  // A forked child names the Fork record that it came from: the file, and the record's number.
  uint64_t fork_start_time = 0;
  uint32_t fork_pid = 0;
  uint32_t fork_number = 0;
  std::array<char, 72> host = {};
  uint64_t checksum = 0;  // Of everything above.

  // These change while the file is written.
  uint64_t end = 0;  // Where the next segment will go.
  uint64_t lost_records = 0;
  Stop stop = Stop::kNone;
  uint32_t stop_error = 0;  // An errno value.
  uint64_t reclaimed = 0;   // A fold has freed segments before this offset.
  std::array<char, 72> reserved = {};

  uint64_t ExpectedChecksum() const { return Checksum(this, offsetof(FileHeader, checksum)); }
};
static_assert(sizeof(FileHeader) == 256);

struct SegmentHeader {
  uint32_t magic = kSegmentMagic;
  uint32_t size = 0;        // With this header.
  uint64_t start_time = 0;  // Never decreases along the file.
  uint32_t check = 0;       // Of everything above, so that a reader can find its way after damage.
  uint32_t committed = 0;   // Bytes of whole records; advanced by a release store.
  uint64_t seal = 0;        // The checksum of those bytes once no more will come; until then zero.

  uint32_t ExpectedCheck() const {
    return static_cast<uint32_t>(Checksum(this, offsetof(SegmentHeader, check)) >> 32);
  }
};
static_assert(sizeof(SegmentHeader) == 32);

constexpr uint64_t AlignUp(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

}  // namespace gputrace::format
