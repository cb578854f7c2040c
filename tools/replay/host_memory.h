// The monitor's view of host memory in one place, during replay.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "tools/replay/saved/ledger.h"

namespace gputrace {

class HostMemoryTable {
 public:
  HostMemoryTable(Ledger& ledger, const Time& now, size_t place)
      : ledger_(ledger), now_(now), place_(place) {}

  void Begin(ProcessId id, bool forked, std::optional<ProcessId> replaced);

  void Observe(ProcessId id, const format::Sample& record);
  void Observe(ProcessId id, const format::Pages& record);
  void Observe(ProcessId id, const format::MallocArenas& record);
  void Observe(ProcessId id, const format::Cgroup& record);
  void Observe(const format::HostMemory& record);
  void Observe(const format::OomKill& record);
  void Observe(const format::ToldToStop& record);

  size_t place() const { return place_; }
  void ForgetPeaks() const;

  // For a checkpoint of version 1.
  void ForgetSources(ProcessId id);
  void AddSource(ProcessId id, size_t tally, MemorySource source);
  void Restore(const format::FoldedScope& record, Time now);

  void Transfer(Archive& a);

 private:
  struct Running {
    format::Sample sample;
    format::Pages pages;
    Time pages_read = 0;
    Time shared_grew = 0;
    uint64_t shared_part = 0;  // Its proportional size, less what others have taken over since.
    uint64_t copied = 0;
    Time next_survey = 0;
    // From a resource and a tally to an index into its sources.
    absl::flat_hash_map<std::pair<std::string_view, size_t>, size_t> sources;
  };

  struct Scope {
    MemoryScope* result = nullptr;
    size_t index = 0;  // In the ledger.
    MemoryMoment before_last;
    std::optional<MemoryMoment> folded_peak;
  };

  Scope& ScopeAt(std::string_view path);
  void Survey(Process& process, Running& running) const;
  void ShareOut(Running& running, const format::Pages& record);
  void AddShares(const MemoryScope& scope, MemoryMoment& moment) const;

  Ledger& ledger_;
  const Time& now_;
  size_t place_;
  std::map<ProcessId, Running> running_;
  std::map<std::string, Scope, std::less<>> scopes_;
};

}  // namespace gputrace
