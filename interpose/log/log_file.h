// One process image's trace file, written through a shared mapping with no fd.
#pragma once

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <string_view>

#include "interpose/state/log.h"
#include "interpose/system/files.h"
#include "trace_format/layout.h"

namespace gputrace::interpose {

// A window is mapped past the end of the file, which then grows by path. That takes no fd and no
// further mapping, so it goes on working at the process's limits.
//
// Only CountLost and `error` are thread-safe. For the rest, signals must be
// blocked, and the caller holds a MappedAccess.
class LogFile {
 public:
  // For a process with one thread. Returns 0 or -errno.
  long Create(std::string_view folder, const format::FileHeader& header);

  // Whether Allocate(size) would have to leave the current window.
  bool NeedsWindow(uint32_t size) const;

  // Unmaps the windows that are done with, unless `in_use` says that a writer is still in one.
  // Returns whether it did say so.
  bool DropWindows(bool current_too, bool (*in_use)(const char* start, const char* end));

  // An empty segment, or null. After an error of the file itself, always null.
  format::SegmentHeader* Allocate(uint32_t size);

  // The error when the size budget has no room. Unless the log has stopped, try again shortly.
  static constexpr int kOverBudget = ENOBUFS;

  // Gives back address space that the program's new limit would count.
  void FitAddressLimit();

  // Tells of a Loss in the file's header, and gives it a new one if it has none. It opens the file.
  void MarkLost();

  void Stop(format::Stop why, int error);

  // A forked child lets go of its parent's file. With `still_written`, private memory takes the
  // windows' place, for a hook that the fork interrupted.
  void Abandon(bool still_written);

  void CountLost();
  int error() const { return error_.load(); }  // Why Allocate last failed.
  const char* path() const { return path_.c_str(); }

 private:
  struct Window {
    char* start = nullptr;
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  long Map(const File& file, uint64_t offset, uint64_t size) const;
  long MapWindow(const File& file);
  long Grow(uint64_t needed);
  long GrowTo(uint64_t size);
  bool FindTruncated() const;

  Path path_;
  std::atomic<format::FileHeader*> header_ = nullptr;
  std::atomic<int> counting_ = 0;  // Threads in CountLost, which hold neither lane nor lock.
  // A FileHeader, as it was first written. One of its own would put the whole log in the data.
  std::array<char, sizeof(format::FileHeader)> first_header_ = {};
  Window window_;
  std::array<Window, 8> old_windows_;
  uint64_t end_ = 0;
  uint64_t file_size_ = 0;
  uint64_t resident_from_ = 0;
  std::atomic<int> error_ = 0;
};

}  // namespace gputrace::interpose
