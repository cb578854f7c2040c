#include "tools/replay/replayer.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "tools/ledger/place_scopes.h"
#include "tools/read/checkpoint.h"
#include "tools/read/merge.h"
#include "tools/replay/host_replay.h"
#include "tools/replay/stretch.h"
#include "tools/replay/summaries.h"

namespace gputrace {
namespace {

// A reader that is overtaken this often gives what it has.
constexpr int kMostTries = 16;

// An image inherits from the one that forked it, or from the one that had its pid before an exec.
std::vector<TraceFile> Chosen(std::span<const TraceFile> files,
                              const std::function<bool(const format::FileHeader&)>& only) {
  std::vector<TraceFile> chosen;
  std::set<std::pair<uint64_t, uint32_t>> origins;  // By namespace and pid.
  for (const TraceFile& file : std::views::reverse(files)) {
    const format::FileHeader& header = file.header;
    const bool origin = origins.erase({header.pid_namespace, header.pid}) != 0;
    if (!origin && header.writer != format::Writer::kCheckpoint && !only(header)) continue;
    origins.emplace(header.pid_namespace, header.fork_pid != 0 ? header.fork_pid : header.pid);
    chosen.push_back(file);
  }
  std::ranges::reverse(chosen);
  return chosen;
}

// Reports choose among equal stacks by their order, and a fold of version 1 dropped the records
// that set it.
void OrderHeapSources(Ledger& ledger) {
  for (Process& process : ledger.processes) {
    std::ranges::stable_sort(process.heap.sources, {}, [](const HeapSource& source) {
      return source.held.empty() ? INT64_MAX : source.held.points()[0].time;
    });
  }
}

}  // namespace

Replayer::Replayer(Trace trace, ReplayOptions options)
    : trace_(std::move(trace)), options_(std::move(options)) {
  StartOver();
}

Replayer::~Replayer() = default;

void Replayer::StartOver() {
  ++starts_;
  hosts_.clear();
  ledger_ = {.stretch = options_.stretch};
}

// The last pass finishes each host before the next, so that only one's images take memory.
void Replayer::Pass(Time until, bool last) {
  const RunStart start(trace_);
  std::optional<Summaries> summaries;
  if (last && hosts_.empty() && Summaries::Suffice(options_)) summaries.emplace(trace_);
  ForEachClock(trace_.files, [&](std::span<const TraceFile> files) {
    const RunClock clock(start, files[0].header);
    std::unique_ptr<HostReplay>& host = hosts_[files[0].header.boot];
    if (host == nullptr) host = std::make_unique<HostReplay>(clock, options_, ledger_);
    uint64_t end = clock.OfHost(until);
    for (const TraceFile& file : files) {
      if (file.header.writer != format::Writer::kCheckpoint) continue;
      const Time folded = clock(file.header.start_time);
      ledger_.folded.until = std::max(ledger_.folded.until.value_or(0), folded);
      end = std::max(end, file.header.start_time + 3);  // Past its summaries.
    }
    options_.only ? host->Update(Chosen(files, options_.only), last) : host->Update(files, last);
    const std::string summary = summaries ? summaries->Next() : "";
    summary.empty() ? host->Take(end) : host->LoadSummary(summary);
    if (last) host->Finish();
  });
}

// Which is also how a fold during a pass shows.
bool Replayer::LacksBytes() const {
  return std::ranges::any_of(hosts_, [](const auto& host) { return host.second->LacksBytes(); });
}

bool Replayer::ReopenIfOvertaken() {
  auto again = LacksBytes() ? ReopenIfFolded(trace_) : std::nullopt;
  if (!again) return false;
  trace_ = *std::move(again);
  StartOver();
  return true;
}

void Replayer::Advance(Time until) {
  if (auto again = OpenTrace(trace_.names, trace_.host); again.ok() && !trace_.names.empty()) {
    bool same = CheckpointsOf(*again) == CheckpointsOf(trace_);
    // A file from before the first that was known moves the run's start.
    const RunStart start(*again);
    ForEachClock(again->files, [&](std::span<const TraceFile> files) {
      const auto host = hosts_.find(files[0].header.boot);
      same &= host == hosts_.end() || host->second->clock() == RunClock(start, files[0].header);
    });
    trace_ = *std::move(again);
    if (!same) StartOver();
  }
  int tries = 0;
  do Pass(until, false);
  while (++tries < kMostTries && ReopenIfOvertaken());
}

Ledger Replayer::Finish() {
  int tries = 0;
  do Pass(INT64_MAX, true);
  while (++tries < kMostTries && ReopenIfOvertaken());
  NcclSources nccl_sources;
  for (const auto& [boot, host] : hosts_) {
    host->Finish();  // Its files may have gone since an earlier pass.
    nccl_sources.merge(host->nccl_sources());
  }
  JoinNccl(nccl_sources, ledger_);
  ForgetEarlierFailures(ledger_);
  OrderHeapSources(ledger_);
  SortScopesByPlace(ledger_);
  ledger_.folded.divided = ledger_.folded.until && ledger_.stretch.Divides(*ledger_.folded.until);
  return std::move(ledger_);
}

Ledger Replayer::Peek() {
  Trace saved;
  for (const auto& [boot, host] : hosts_)
    std::ranges::move(host->Save(), std::back_inserter(saved.files));
  std::erase_if(saved.files, [](const TraceFile& file) {
    return file.folded && file.folded->remainder == format::Remainder::kDropped;
  });
  std::ranges::stable_sort(saved.files, {},
                           [](const TraceFile& file) { return IdentityOf(file.header); });
  Replayer rest(hosts_.empty() ? trace_ : saved, options_);
  Ledger ledger = rest.Finish();
  if (const auto again = rest.LacksBytes() ? ReopenIfFolded(trace_) : std::nullopt)
    return Replay(*again, options_);
  ledger.folded.until = ledger_.folded.until;
  return ledger;
}

Time Replayer::TimeOf(const format::FileHeader& header, uint64_t time) const {
  const auto first = std::ranges::find(trace_.files, header.boot,
                                       [](const TraceFile& file) { return file.header.boot; });
  return first != trace_.files.end() ? RunClock(RunStart(trace_), first->header)(time) : 0;
}

std::optional<ProcessId> Replayer::ProcessOf(const format::FileHeader& header) const {
  const auto host = hosts_.find(header.boot);
  return host != hosts_.end() ? host->second->ProcessOf(header) : std::nullopt;
}

std::vector<Item> Replayer::ItemsOf(ProcessId process) const {
  for (const auto& [boot, host] : hosts_) {
    if (const Image* image = host->ImageOf(process)) return image->Items();
  }
  return {};
}

}  // namespace gputrace
