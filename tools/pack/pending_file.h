// A file that gets its name only once it is complete. It is private to its owner.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "tools/system/file.h"

namespace gputrace::pack {

// Errors are phrases. Without Commit, it leaves nothing behind.
class PendingFile {
 public:
  explicit PendingFile(std::filesystem::path target) : target_(std::move(target)) {}
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  // Makes the folders that it needs, and waits for any other process that is writing the target.
  absl::Status Begin();
  absl::Status Commit();

  const File& file() const { return file_; }
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
  File file_;
};

}  // namespace gputrace::pack
