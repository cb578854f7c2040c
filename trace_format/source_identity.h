// How a `code` record tells which file the interpreter had loaded.
#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <string_view>

#include "trace_format/layout.h"

namespace gputrace::format {

// A larger file is neither summed nor quoted.
inline constexpr size_t kMaxSourceSize = 4 << 20;

// Changes whenever the file does, since nobody can set `ctime`. The device is left out: each host
// numbers a network file system in its own way.
inline uint64_t StampOf(const struct stat& file) {
  const auto words =
      std::to_array<int64_t>({static_cast<int64_t>(file.st_ino), file.st_size, file.st_mtim.tv_sec,
                              file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec});
  return Checksum(words.data(), sizeof words);
}

// 64-bit FNV-1a, which takes its bytes in pieces of any size.
struct ContentSum {
  ContentSum& Add(std::string_view bytes) {
    for (const char byte : bytes) value = (value ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
    return *this;
  }
  uint64_t value = 0xcbf29ce484222325;
};

}  // namespace gputrace::format
