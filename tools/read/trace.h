// Finds the files of a trace from what the user typed.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "trace_format/layout.h"

namespace gputrace {

struct FoldedPart;
struct SavedNames;

// A file that is not on disk by itself. See TraceBytes.
class StoredBytes {
 public:
  virtual ~StoredBytes() = default;
  virtual std::string Read(uint64_t offset, size_t size) const = 0;
  virtual uint64_t SkipHole(uint64_t offset) const = 0;
};

struct TraceFile {
  std::filesystem::path path;
  format::FileHeader header;
  std::shared_ptr<const StoredBytes> stored;  // Null unless it is in a pack or a spool.
  bool packed = false;
  std::optional<bool> running;               // Whether its writer was, when it was packed.
  std::shared_ptr<const FoldedPart> folded;  // Null unless a checkpoint has its beginning.
};

struct Trace {
  std::vector<std::string> names;           // Of the runs and files that were taken.
  std::vector<TraceFile> files;             // In the order in which they were started.
  std::vector<std::string> gaps;            // Files that were left out or salvaged.
  std::shared_ptr<SavedNames> saved_names;  // What its packs say of the job's own files, or null.
  std::string host;                         // If set, only its part of each folder was taken.
};

// Each of `places` is a run, a file, a pack, or a folder of runs, of which the newest is taken. An
// error is one sentence for the user.
// With a `host`, only that host's part of each folder counts.
absl::StatusOr<Trace> OpenTrace(const std::vector<std::string>& places, std::string_view host = {});

// Equal for copies of one file. Files of one clock are in its order.
using FileIdentity = std::tuple<uint64_t, uint64_t, uint32_t>;
inline FileIdentity IdentityOf(const format::FileHeader& header) {
  return {header.boot, header.start_time, header.pid};
}

// An error completes "<path> ...". It is kUnimplemented for a newer format, and kUnavailable for a
// file that has no header yet.
absl::StatusOr<format::FileHeader> ReadHeader(const std::filesystem::path& path);
absl::StatusOr<format::FileHeader> ParseHeader(std::string_view bytes);

}  // namespace gputrace
