// Tells each file how much of it a checkpoint stands for.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "tools/read/trace.h"
#include "trace_format/records/folded.h"

namespace gputrace {

// A reader holds a checkpoint in memory, and a pack can make a few bytes stand for any length. This
// is room for some ten million live resources.
inline constexpr uint64_t kLargestCheckpoint = 512 << 20;

// A place in a file that several threads write. Before it lie all segments up to `resume`, except
// that of those in `open`, only so many bytes of records do.
struct Frontier {
  uint64_t resume = sizeof(format::FileHeader);
  std::map<uint64_t, uint64_t> open;  // By offset.
};

// How to read a file of which a checkpoint has the beginning.
struct FoldedPart {
  TraceFile kept;  // The checkpoint's segments for it, as a file of their own.
  format::Remainder remainder = format::Remainder::kOnDisk;
  Frontier from;
  uint64_t not_before = 0;  // A record that was committed after the fold counts as stamped then.
  uint64_t damaged_bytes = 0;
  uint64_t torn_bytes = 0;
  bool in_state = false;  // The checkpoint's state has begun its writer, and no segment is kept.
  std::string state;      // Only for the checkpoint itself, from version 2 on.
};

// Gives each file of `trace` its folded part, and adds those that are only in a checkpoint, in
// order. Files that a checkpoint has dropped go, but may still be on disk, and are returned. False
// in `sound` means that a checkpoint is damaged.
struct Unfolded {
  std::vector<TraceFile> dropped;
  bool sound = true;
};
Unfolded Unfold(Trace& trace);

// With which the names of its place's files begin.
std::string PlaceOf(const format::FileHeader& header);

// Whether a checkpoint is all there is of it.
inline bool IsAllFolded(const TraceFile& file) {
  return file.folded && file.folded->remainder != format::Remainder::kOnDisk;
}

// Their checksums, which every fold changes.
std::set<uint64_t> CheckpointsOf(const Trace& trace);

// The same trace opened again, if it has been folded since. A reader that found a file's records
// gone was overtaken by that fold.
std::optional<Trace> ReopenIfFolded(const Trace& trace);

}  // namespace gputrace
