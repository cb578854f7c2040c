// Writes a pack.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "tools/read/trace.h"
#include "tools/system/file.h"

namespace gputrace::pack {

struct Packed {
  uint64_t trace_size = 0;
  uint64_t size = 0;
  std::vector<std::string> unnamed;  // The libraries that could not be read, as sentences.
};

// Fills the empty file `out`, which is also found at `path`. `locks` are let go once the trace's
// files have been read. An error is a phrase.
absl::StatusOr<Packed> WritePack(const Trace& trace, std::string_view run, const File& out,
                                 const std::filesystem::path& path, std::vector<File> locks);

}  // namespace gputrace::pack
