// How host memory is saved, and how the summaries in a checkpoint of version 1 enter it.
#include "tools/replay/host_memory.h"

namespace gputrace {

void HostMemoryTable::Transfer(Archive& a) {
  a.Each(running_, [&](ProcessId& id, Running& r) {
    Time to_survey = std::max<Time>(r.next_survey - a.now(), 0);
    a(ProcessRef(id), r.sample, r.pages, r.pages_read, r.shared_grew, r.shared_part, r.copied,
      Length(to_survey));
    r.next_survey = a.now() + to_survey;
    if (!a.Require(true)) return;
    a.Each(r.sources, [&](auto& key, size_t& index) {
      a(key, Below(index, ledger_.processes[id].memory.sources.size()));
    });
  });
  const auto transfer_scope = [&](std::string& path) {
    a(path);
    Scope& scope = ScopeAt(path);
    a(*scope.result, scope.before_last);
  };
  a.Keys(scopes_, transfer_scope, [](const auto& entry) { return entry.second.index; });
}

void HostMemoryTable::ForgetSources(ProcessId id) {
  ledger_.processes[id].memory.sources.clear();
  if (const auto running = running_.find(id); running != running_.end())
    running->second.sources.clear();
}

void HostMemoryTable::AddSource(ProcessId id, size_t tally, MemorySource source) {
  std::vector<MemorySource>& sources = ledger_.processes[id].memory.sources;
  if (const auto running = running_.find(id); running != running_.end())
    running->second.sources[{source.resource, tally}] = sources.size();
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
