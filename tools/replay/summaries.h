// Hosts are independent until NCCL joins them, so each can be replayed elsewhere: by `pack`, or on
// another thread. What comes of that is a summary (HostReplay::Summarize), which the one replay
// that has the ledger loads in place of the host's records.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <span>
#include <string>

#include "tools/read/run_clock.h"
#include "tools/replay/replayer.h"

namespace gputrace {

using HostFiles = std::span<const TraceFile>;

// Those of a trace's hosts, in order.
class Summaries {
 public:
  // A smaller host takes about as long to save and load as to replay.
  static constexpr uint64_t kLeastBytesForThread = 1 << 20;

  // A summary is of all the records, and has only the usual detail.
  static bool Suffice(const ReplayOptions& options);

  // The trace must outlive it.
  explicit Summaries(const Trace& trace);

  // Empty if the caller is to replay that host's records.
  std::string Next();

 private:
  RunStart start_;
  std::deque<HostFiles> waiting_;
  size_t threads_ = 1;
  std::deque<std::future<std::string>> begun_;
};

// Gives `keep` a summary of each host that used NCCL. The ledger's communicators are not joined.
Ledger SummarizeRanks(const Trace& trace,
                      const std::function<void(HostFiles, const std::string&)>& keep);

}  // namespace gputrace
