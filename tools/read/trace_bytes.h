// The bytes of a TraceFile, wherever they lie. Only this may read them: a packed file's `path` is
// just its name.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "tools/read/trace.h"
#include "tools/system/file.h"

namespace gputrace {

// It holds an fd while it lives, and a run can have more files than a process may open.
class TraceBytes {
 public:
  explicit TraceBytes(const TraceFile& file)
      : stored_(file.stored.get()), file_(stored_ == nullptr ? File(file.path) : File()) {}

  // Shorter at the end of the file. A hole reads as zeros.
  //
  // A live writer stores records, and then the `committed` or `end` that counts them, by a release.
  // The kernel copies those out by plain loads, and a system call is no barrier on Arm. With the
  // fence, what a read finds is no older than what an earlier read was told is there.
  std::string Read(uint64_t offset, size_t size) const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return stored_ != nullptr ? stored_->Read(offset, size) : file_.Read(offset, size);
  }

  // An offset from `offset` on, before which there are only zeros. A copy may have filled the
  // holes, so this saves time and tells nothing else.
  uint64_t SkipHole(uint64_t offset) const {
    return stored_ != nullptr ? stored_->SkipHole(offset) : file_.SkipHole(offset);
  }

 private:
  const StoredBytes* stored_;
  File file_;
};

}  // namespace gputrace
