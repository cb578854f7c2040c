// Folds the old records of one place into its checkpoint, and frees their room. A kill at any point
// leaves a trace that reads the same.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "tools/read/trace.h"
#include "trace_format/budget.h"
#include "trace_format/spool.h"

namespace gputrace {

struct FoldOptions {
  uint64_t until = UINT64_MAX;  // Records that are stamped before this are folded.
  // Whether the writer of a file is known to be gone.
  std::function<bool(const TraceFile&)> has_ended;
  // The checkpoint is made to suit it.
  uint64_t budget = format::kDefaultMaxSize;
  // If this is less, as on a disk that has got tight, it keeps only as much as would suit this.
  uint64_t aim = format::kNoMaxSize;
  // Called between the steps that change the folder, which is where a kill could matter.
  std::function<void()> between_steps = [] {};
};

struct FoldResult {
  bool punched = true;  // Otherwise the file system cannot free a part of a file.
};

// `place` is as in the names of the files. The error is one sentence for the user. It is
// kResourceExhausted if what must be kept is too large, and kAborted if the run was moved aside.
absl::StatusOr<FoldResult> Fold(const std::filesystem::path& run, const std::string& place,
                                const FoldOptions& options);

struct DiskUse {
  uint64_t bytes = 0;
  uint64_t checkpoint_bytes = 0;
  uint64_t process_files = 0;
};

// As `du` counts it.
DiskUse DiskUseOf(const std::filesystem::path& run, const std::string& place);

}  // namespace gputrace
