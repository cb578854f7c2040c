// How a checkpoint's summaries enter the books of host memory.
#include "tools/replay/host_memory.h"

namespace gputrace {

void HostMemoryTable::ForgetSources(ProcessId id) {
  ledger_.processes[id].memory.sources.clear();
  if (const auto running = running_.find(id); running != running_.end())
    running->second.sources.clear();
}

void HostMemoryTable::AddSource(ProcessId id, const Account& account, size_t tally,
                                MemorySource source) {
  std::vector<MemorySource>& sources = ledger_.processes[id].memory.sources;
  if (const auto running = running_.find(id); running != running_.end())
    running->second.sources[{&account, tally}] = sources.size();
  sources.push_back(std::move(source));
}

// Beside thinned samples another reading may seem to be the peak, so the true one is marked.
void HostMemoryTable::Restore(const format::FoldedScope& record, Time now) {
  Scope& scope = ScopeAt(record.path);
  if (record.series.bytes.empty()) {
    scope.folded_peak = scope.result->last;
    return;
  }
  scope.result->job = Series::Restore(record.series.bytes, now);
  if (scope.folded_peak) scope.result->peak = *std::exchange(scope.folded_peak, std::nullopt);
}

}  // namespace gputrace
