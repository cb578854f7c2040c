#include "tools/replay/stretch.h"

#include "tools/ledger/nccl.h"

namespace gputrace {
namespace {

void Restart(Series& series, Time time) {
  if (series.empty()) return;
  const uint64_t last = series.points().back().value;
  series = {};
  series.Add(time, last);
}

void MarkEarlier(NcclTotals& totals) {
  for (auto& [key, total] : totals) {
    total.earlier_calls = total.calls;
    total.earlier_bytes = total.bytes;
  }
}

}  // namespace

void ForgetPast(Ledger& ledger, ProcessId id) {
  Process& process = ledger.processes[id];
  const Time now = ledger.stretch.from;
  if (ledger.nccl != nullptr && ledger.nccl->logs.contains(id)) {
    for (auto& [number, member] : ledger.nccl->logs[id].members) MarkEarlier(member.totals);
    MarkEarlier(ledger.nccl->logs[id].other_totals);
  }
  process.peak_memory.reset();
  process.misuses.clear();
  // Until its accounts are closed, an ended process can still get records, such as a fold's
  // summary.
  const auto closed = [](const auto& entry) { return entry.second.closed(); };
  if (std::erase_if(process.accounts, closed) != 0) {
    process.heap.sources.clear();
    process.items_at_end.clear();
  }
  for (auto& [resource, account] : process.accounts) account.Restart(now);
  Restart(process.turnover, now);
  Restart(process.heap.in_use, now);
  for (HeapSource& source : process.heap.sources) {
    Restart(source.held, now);
    source = {source.stack, std::move(source.held)};
  }
}

void ForgetEarlierFailures(Ledger& ledger) {
  std::erase_if(ledger.failures,
                [&](const Failure& failure) { return failure.last_time < ledger.stretch.from; });
}

Series Narrowed(const Series& whole, Stretch stretch) {
  Series part;
  if (!whole.empty() && whole.points().front().time < stretch.from)
    part.Add(stretch.from, whole.At(stretch.from));
  for (const Series::Point& point : whole.points()) {
    if (!stretch.Holds(point.time)) continue;
    for (const uint64_t value : {point.low, point.high, point.value}) part.Add(point.time, value);
  }
  return part;
}

void Narrow(Tally& tally, Stretch stretch) {
  tally.before = tally.course.At(stretch.from);
  tally.course = tally.course.Between(stretch.from, stretch.to);
  tally.peak = tally.course.Highest();
}

void Narrow(Process& process, Stretch stretch) {
  const bool goes_on = process.ending.time > stretch.to;
  if (goes_on) process.ending = {Ending::How::kRunning, 0, stretch.to};
  if (process.teardown > stretch.to) process.teardown.reset();
  std::erase_if(process.misuses, [&](const Misuse& m) { return m.last_time < stretch.from; });
  for (auto& [resource, account] : process.accounts) {
    Amount live;
    for (Tally& tally : account.tallies) {
      // The heap's have no course.
      if (goes_on && (tally.since > stretch.to || !tally.course.Floors().empty()))
        tally.live = tally.course.At(stretch.to);
      live = {live.count + tally.live.count, live.bytes + tally.live.bytes};
      Narrow(tally, stretch);
    }
    account.live = live;
  }
  process.turnover = Narrowed(process.turnover, stretch);
  process.heap.in_use = Narrowed(process.heap.in_use, stretch);
  for (HeapSource& source : process.heap.sources) {
    source.held = Narrowed(source.held, stretch);
    if (goes_on) source.left = source.held.At(stretch.to);
  }
}

}  // namespace gputrace
