#include "tools/replay/replay.h"

#include <algorithm>

#include "tools/read/checkpoint.h"
#include "tools/read/merge.h"
#include "tools/read/run_clock.h"
#include "tools/replay/monitor_records.h"
#include "tools/replay/process_records.h"
#include "tools/replay/restoration.h"
#include "tools/replay/stretch.h"

namespace gputrace {
namespace {

// Keeps one host's time, and hands each record of the stretch to the rules for its writer.
class HostReplay {
 public:
  HostReplay(std::span<const TraceFile> files, RunClock clock, const ReplayOptions& options,
             Ledger& ledger)
      : files_(files), clock_(clock), ledger_(ledger), host_(files, clock, options, ledger, now_) {}

  NcclSources& nccl_sources() { return host_.nccl().sources(); }

  void Begin(size_t file) {
    if (Advance(files_[file].header.start_time)) host_.Begin(file);
  }

  template <typename Record>
  void Handle(const RecordPlace& at, const Record& record) {
    const HostBooks::Writer& writer = host_.WriterOf(at.file);
    if (writer.place == nullptr || !Advance(at.time)) return;
    if (writer.image == nullptr) {
      if constexpr (requires(MonitorRecords rules) { rules.Apply(record); })
        MonitorRecords(host_, *writer.place).Apply(record);
    } else if constexpr (requires(ProcessRecords rules) { rules.Apply(record); }) {
      Ending& ending = ledger_.processes[writer.process].ending;
      if (ending.traced_on()) ending.time = now_;
      ProcessRecords(host_, at).Apply(record);
    }
  }

  // These are no sign of life, so that a job is judged the same without them.
  void Handle(const RecordPlace& at, const format::MarkRecord auto& record) {
    Image* image = host_.WriterOf(at.file).image;
    if (image != nullptr && Advance(at.time)) image->marks().Add(at.tid, record);
  }

  // A summary is stamped just after the last of what it sums up.
  void Handle(const RecordPlace& at, const format::FoldedRecord auto& record) {
    const HostBooks::Writer& writer = host_.WriterOf(at.file);
    if (writer.place == nullptr) return;
    if (!Advance(at.time - std::min<uint64_t>(at.time, 1)) && writer.image == nullptr) return;
    Restoration(ledger_, host_.segments(), writer.place->memory, writer.image, clock_(at.time))
        .Apply(record);
  }

  void End(size_t file, const Damage& damage) { host_.End(file, damage); }

  void Finish() {
    host_.ShowUnfinished();
    if (next_bound_ == ledger_.stretch.from) BeginStretch();
    if (cut_short_) ledger_.end = ledger_.stretch.to;
    host_.Finish(cut_short_);
  }

 private:
  // False once the stretch is over.
  bool Advance(uint64_t time) {
    const Time next = std::max(now_, clock_(time));
    if (next >= next_bound_) [[unlikely]] {
      if (next_bound_ == ledger_.stretch.from) BeginStretch();
      cut_short_ = next > ledger_.stretch.to;
      if (cut_short_) return false;
    }
    now_ = next;
    ledger_.end = std::max(ledger_.end, now_);
    return true;
  }

  void BeginStretch() {
    next_bound_ = ledger_.stretch.to;
    if (ledger_.stretch.from != 0) host_.ForgetPast();
  }

  std::span<const TraceFile> files_;
  RunClock clock_;
  Ledger& ledger_;
  Time now_ = 0;
  Time next_bound_ = ledger_.stretch.from;
  bool cut_short_ = false;
  HostBooks host_;
};

// Reports choose among equal stacks by their order, and a fold drops the records that set it.
void OrderHeapSources(Ledger& ledger) {
  for (Process& process : ledger.processes) {
    std::ranges::stable_sort(process.heap.sources, {}, [](const HeapSource& source) {
      return source.held.empty() ? INT64_MAX : source.held.points()[0].time;
    });
  }
}

Ledger ReplayOnce(const Trace& trace, const ReplayOptions& options) {
  Ledger ledger;
  NcclSources nccl_sources;
  ledger.stretch = options.stretch;
  NoteFolded(trace, ledger);
  ForEachClock(trace.files, [&](std::span<const TraceFile> files) {
    HostReplay host(files, RunClock(trace, files[0].header), options, ledger);
    Merge(files, host).Run();
    host.Finish();
    nccl_sources.merge(host.nccl_sources());
  });
  JoinNccl(nccl_sources, ledger);
  ForgetEarlierFailures(ledger);
  OrderHeapSources(ledger);
  return ledger;
}

}  // namespace

Ledger Replay(const Trace& trace, const ReplayOptions& options) {
  constexpr int kMostTries = 16;
  Ledger ledger = ReplayOnce(trace, options);
  std::optional<Trace> again;
  for (int tries = 1; tries < kMostTries && options.watcher == nullptr; ++tries) {
    if (!LacksBytes(ledger) || !(again = ReopenIfFolded(again ? *again : trace))) break;
    ledger = ReplayOnce(*again, options);
  }
  return ledger;
}

}  // namespace gputrace
