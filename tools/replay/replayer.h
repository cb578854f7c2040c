// Records to ledger, in as many steps as one likes.
//
//   Replayer ------------------- Ledger: all that reports may read
//    '- HostReplay               one for each clock; merges its files in time order
//        |- SegmentReader        one for each file: how far it has been read
//        |- Place                one for each container: Family, HostMemoryTable
//        |- Segments, Cards, Disks      what the host's processes share
//        '- Image                one for each process that may still hold something
//            |- Definitions      what the ids of its file stand for
//            |- FdTable, AddressSpace, HandleTable, HeapBlocks, LockedMemory, DeviceMemory
//            '- Episodes, MarkTable, NcclProcess
//
// Say that a process opens fd 7. Its `acquire` names a call, whose Resource row names the FdTable.
// That keeps the fd, and adds one to the tally of its stack in the ledger. The `release` names only
// the number, by which the table finds the tally again. A fold is all of this saving itself: each
// part has a Transfer (saved/archive.h), and a later replay loads that and goes on.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "tools/ledger/ledger.h"
#include "tools/read/trace.h"

namespace gputrace {

class HostReplay;

struct ReplayOptions {
  // Keep each fd, mapping and segment that is left at the end, and not only their sums.
  bool with_items = false;
  // Whether the writer of a file is still running, if that can be known from here.
  std::function<std::optional<bool>(const format::FileHeader&)> is_running;
  Stretch stretch;
  size_t mark_detail = 0;  // As in MarkTable.
  // If set, only the files that it chooses are read, and those of the images that they inherit
  // from.
  std::function<bool(const format::FileHeader&)> only;
  // Is told of all that goes on in PyTorch's caches. What a checkpoint holds comes first.
  std::function<void(const CacheEvent&)> on_cache;
};

class Replayer {
 public:
  explicit Replayer(Trace trace, ReplayOptions options = {});
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  ~Replayer();

  // Takes in the records that are stamped before `until` and were not taken yet, also from files
  // that are new. One that is written after a later one was taken counts as stamped with that.
  // If the trace has been folded meanwhile it starts over, and takes at least the whole checkpoint.
  void Advance(Time until = INT64_MAX);

  // As of the last advance, with accounts still open, and nothing yet of what only an end tells.
  const Ledger& ledger() const { return ledger_; }
  const Trace& trace() const { return trace_; }
  // Ids of processes and of stacks hold while this stays the same. Times hold across a fold.
  uint64_t starts() const { return starts_; }

  // The ledger's time for one on the clock of a file, whose host must be in the trace.
  Time TimeOf(const format::FileHeader& header, uint64_t time) const;
  // Empty until its file has begun.
  std::optional<ProcessId> ProcessOf(const format::FileHeader& header) const;
  // All that a process holds now, in no order, but for locks.
  std::vector<Item> ItemsOf(ProcessId process) const;

  // Takes all the rest of the files that it knows, and closes the accounts. Nothing can follow.
  Ledger Finish();
  // The same for a replay of the whole run that is to go on. It costs what is held and what is left
  // to take, and tells as much as a trace that is folded up to here.
  Ledger Peek();

  // For a fold, which has one.
  HostReplay& host() { return *hosts_.begin()->second; }

 private:
  void StartOver();
  void Pass(Time until, bool last);
  bool LacksBytes() const;
  bool ReopenIfOvertaken();

  Trace trace_;
  ReplayOptions options_;
  Ledger ledger_;
  uint64_t starts_ = 0;
  std::map<uint64_t, std::unique_ptr<HostReplay>> hosts_;  // By boot.
};

inline Ledger Replay(const Trace& trace, const ReplayOptions& options = {}) {
  return Replayer(trace, options).Finish();
}

}  // namespace gputrace
