// Reads a file's segments in order, past damage. Those that a checkpoint has for it come first.
// A file that is still being written is read in passes, each of which gives what the last left.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "tools/read/checkpoint.h"
#include "tools/read/trace_bytes.h"

namespace gputrace {

struct Damage {
  uint64_t damaged_bytes = 0;  // In the middle: what follows may lack its releases.
  uint64_t torn_bytes = 0;     // Missing from the end.
  uint64_t unknown_records = 0;
};

struct LoadedSegment {
  uint64_t start_time = 0;
  std::string records;
  bool torn = false;
  bool sealed = false;
  uint64_t offset = 0;  // 0 for one of a checkpoint's.
  // So many bytes of `records` were taken before, and the rest count as stamped no earlier than
  // this.
  uint64_t folded = 0;
  uint64_t not_before = 0;
};

// It keeps no fd between calls, since a run can have more files than a process may open.
class SegmentReader {
 public:
  explicit SegmentReader(TraceFile file);

  std::optional<LoadedSegment> Next();

  // The next pass is to give the segment again, of which so many bytes of records were `taken`.
  void PutBack(const LoadedSegment& segment, uint64_t taken);
  void EndPass();
  // Before a pass, with the header as it is by then.
  void Update(const format::FileHeader& header);
  // No more can come, so later passes need not look.
  void Close() { closed_ = true; }

  const TraceFile& file() const { return file_; }
  // Between passes.
  Frontier frontier() const { return {offset_, due_}; }
  bool closed() const { return closed_; }
  uint64_t offset() const { return offset_; }
  Damage& damage() { return damage_; }

 private:
  std::optional<LoadedSegment> NextIn(const TraceFile& file);
  void SkipKept();
  std::optional<LoadedSegment> NextOpen();
  std::optional<format::SegmentHeader> FindHeader(const TraceBytes& bytes, uint64_t end);
  std::optional<LoadedSegment> Load(const TraceBytes& bytes, uint64_t offset,
                                    const format::SegmentHeader& header);

  TraceFile file_;
  bool in_kept_;
  bool closed_ = false;
  uint64_t offset_ = sizeof(format::FileHeader);
  // Open segments, as in Frontier: those that this pass has yet to give, and those for the next.
  std::map<uint64_t, uint64_t> due_;
  std::map<uint64_t, uint64_t> put_back_;
  Damage damage_;
};

}  // namespace gputrace
