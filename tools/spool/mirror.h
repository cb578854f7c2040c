// Brings the copy of a spool up to date. It writes only what has changed, in an order in which the
// copy is a readable trace wherever it is stopped.
#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tools/read/segment_copier.h"
#include "tools/system/file.h"

namespace gputrace {

class Mirror {
 public:
  Mirror(std::filesystem::path spool, std::filesystem::path run, const std::string& place);

  // Returns 0, or the errno of the first thing that could not be copied; EAGAIN if a fold came in
  // between. The next update does what this one could not.
  int Update();

  // The copy has been moved there.
  void Follow(std::filesystem::path run) { run_ = std::move(run); }

  // The files that the last update copied whole, and whose writers had ended by then.
  std::set<std::string> Settled() const;

  // Grows while an update gets on. Any thread may ask.
  uint64_t progress() const { return progress_.load(); }

 private:
  using Range = std::pair<uint64_t, uint64_t>;  // An offset and a size.
  // An inode, and when its contents last changed.
  using Stamp = std::tuple<uint64_t, int64_t, int64_t>;

  // What the copy of one file holds.
  struct Copy {
    std::string header;
    uint64_t end = sizeof(format::FileHeader);
    std::map<uint64_t, format::SegmentHeader> open;  // Its unsealed segments.
    uint64_t last_start = 0;                         // That of its last segment.
    std::vector<Range> holes;
    uint64_t unfreed_from = 0;  // The size of the holes when the copy was last written anew.
    std::optional<Stamp> settled;
  };

  static Stamp StampOf(const std::filesystem::path& path);
  bool Refolded() const;
  int CopyCheckpoint();
  int CopyFile(const std::string& name, Copy& copy);
  int CopyRecords(const TraceFile& file, const std::filesystem::path& target, Copy& copy);
  int FreeHoles(const TraceFile& file, Copy& copy);
  int Write(const File& out, uint64_t offset, std::string_view bytes);

  std::filesystem::path spool_;
  std::filesystem::path run_;
  std::string checkpoint_name_;
  Stamp checkpoint_;
  uint64_t folded_until_ = 0;
  std::map<std::string, Copy> copies_;
  std::atomic<uint64_t> progress_ = 0;
};

}  // namespace gputrace
