// One attach: its run, its monitor, and the processes that it has told to record.
#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tools/attach/lease.h"
#include "tools/attach/remote_mailbox.h"
#include "tools/monitor/monitor.h"

namespace gputrace {

class Attachment {
 public:
  Attachment(std::string library, const std::atomic<bool>& cancelled)
      : library_(std::move(library)), cancelled_(cancelled) {}
  // Leaves no folder behind if nothing was recorded.
  ~Attachment();
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;

  // Makes a run in `runs`, and tells the process to record into it from its next hooked call.
  absl::Status Begin(pid_t pid, const std::filesystem::path& runs);

  // The same for its descendants. Returns why those that are left out are.
  std::vector<absl::Status> AddChildren(pid_t pid);

  // Watches for a moment. Returns the refusals of processes that could not obey.
  std::vector<absl::Status> Step();

  // Whether a process is recording, or may yet begin to.
  bool Busy();

  // Disarms them all.
  void End();

  const std::filesystem::path& run() const { return run_; }
  size_t processes() const { return told_; }
  bool HasRecords() const;

 private:
  absl::Status MakeRun(pid_t pid, const std::filesystem::path& runs);
  absl::Status CheckReach(pid_t pid) const;
  absl::StatusOr<RemoteMailbox> MailboxOf(pid_t pid) const;
  absl::Status Add(pid_t pid);

  std::string library_;
  const std::atomic<bool>& cancelled_;
  std::filesystem::path run_;
  std::vector<std::filesystem::path> made_;  // Folders and files, outermost first.
  std::unique_ptr<Monitor> monitor_;
  std::optional<Lease> lease_;
  std::map<pid_t, RemoteMailbox> unanswered_;
  size_t told_ = 0;
};

// The run of a process that has been recording since it began.
std::optional<std::filesystem::path> RunRecordedBy(pid_t pid);

}  // namespace gputrace
