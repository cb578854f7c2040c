#include "tools/replay/stretch.h"

namespace gputrace {
namespace {

void Restart(Series& series, Time time) {
  if (series.empty()) return;
  const uint64_t last = series.points().back().value;
  series = {};
  series.Add(time, last);
}

}  // namespace

void ForgetPast(Process& process, Time now) {
  process.peak_memory.reset();
  process.misuses.clear();
  // Until its books are closed, an ended process can still get records, such as a fold's summary.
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

}  // namespace gputrace
