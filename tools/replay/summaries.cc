#include "tools/replay/summaries.h"

#include <sched.h>

#include "tools/read/bytes_read.h"
#include "tools/read/pack_summary.h"
#include "tools/replay/host_replay.h"

namespace gputrace {
namespace {

// Each holds a host's replay in memory, and a login node is shared.
constexpr size_t kMostReplayThreads = 8;

uint64_t BytesToReplay(HostFiles files) {
  uint64_t bytes = 0;
  for (const TraceFile& file : files) {
    const uint64_t end = file.header.end;
    if (!IsAllFolded(file))
      bytes += end - std::min(end, file.folded ? file.folded->from.resume : 0);
  }
  return bytes;
}

bool IsWorthThread(HostFiles files) {
  return BytesToReplay(files) >= Summaries::kLeastBytesForThread;
}

size_t ThreadsFor(size_t hosts) {
  cpu_set_t cores;
  if (hosts < 2 || sched_getaffinity(0, sizeof cores, &cores) != 0) return 1;
  return std::min<size_t>(CPU_COUNT(&cores), kMostReplayThreads);
}

// Returns whether it knew all the records. A summary would hide those that it did not.
bool TakeAll(HostReplay& host, HostFiles files) {
  const uint64_t unknown = host.ledger().unknown_records;
  host.Update(files, true);
  host.Take();
  return host.ledger().unknown_records == unknown;
}

std::string ReplayApart(HostFiles files, RunClock clock) {
  const ReplayOptions options = {.with_items = true};
  Ledger ledger;
  HostReplay host(clock, options, ledger);
  // Missing bytes may mean that a fold has overtaken it, which the Replayer has to see.
  return TakeAll(host, files) && !host.LacksBytes() ? host.Summarize() : "";
}

}  // namespace

bool Summaries::Suffice(const ReplayOptions& options) {
  return options.stretch.whole() && options.mark_detail == 0 && !options.only && !options.on_cache;
}

Summaries::Summaries(const Trace& trace) : start_(trace) {
  ForEachClock(trace.files, [&](HostFiles files) { waiting_.push_back(files); });
  threads_ = ThreadsFor(std::ranges::count_if(waiting_, IsWorthThread));
}

std::string Summaries::Next() {
  for (; !waiting_.empty() && begun_.size() < threads_; waiting_.pop_front()) {
    const HostFiles files = waiting_.front();
    const bool apart = threads_ > 1 && IsWorthThread(files);
    const auto find = [files, apart, clock = RunClock(start_, files[0].header)] {
      std::string summary = pack::SummaryOf(files);
      if (summary.empty()) return apart ? ReplayApart(files, clock) : summary;
      trace_bytes_read += BytesToReplay(files);
      return summary;
    };
    // Given both, the work is deferred if no thread can be started.
    using enum std::launch;
    begun_.push_back(std::async(apart ? async | deferred : deferred, find));
  }
  std::string summary = begun_.front().get();
  begun_.pop_front();
  return summary;
}

Ledger SummarizeRanks(const Trace& trace,
                      const std::function<void(HostFiles, const std::string&)>& keep) {
  const ReplayOptions options = {.with_items = true};
  const RunStart start(trace);
  Ledger ledger;
  ForEachClock(trace.files, [&](HostFiles files) {
    HostReplay host(RunClock(start, files[0].header), options, ledger);
    if (TakeAll(host, files) && !host.nccl_sources().empty()) keep(files, host.Summarize());
    host.Finish();
  });
  return ledger;
}

}  // namespace gputrace
