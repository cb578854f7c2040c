// Keeps one process's marks and scopes in the ledger, and thins them as they come.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/replay/context.h"

namespace gputrace {

class MarkTable {
 public:
  explicit MarkTable(const Context& context)
      : ledger_(context.ledger), id_(context.process), now_(context.now) {}

  // Of each series it keeps up to `detail` that are evenly spaced, and the latest `detail` / 4. All
  // processes that have marks share that, down to what suffices for a report.
  void set_detail(size_t detail) { detail_ = detail; }

  // The ledger's failures before this one are those of other hosts.
  void set_first_failure(size_t first) { first_failure_ = first; }

  void Add(uint64_t tid, const format::Mark& record);
  void Add(uint64_t tid, const format::ScopeBegin& record);
  void Add(uint64_t tid, const format::ScopeEnd& record);

  // What is left then is the same however often the trace was folded.
  void ThinAll();

  void Transfer(Archive& a);

 private:
  std::vector<MarkSeries>& all() const { return ledger_.processes[id_].marks; }
  void Append(std::string_view name, Occurrence occurrence);
  size_t Detail() const;
  std::vector<Time> Moments() const;
  void Thin(MarkSeries& series, const std::vector<Time>& moments);
  void DropRareSeries();
  void Reindex();

  Ledger& ledger_;
  ProcessId id_;
  const Time& now_;
  size_t detail_ = 0;
  size_t first_failure_ = 0;
  std::array<absl::flat_hash_map<std::string, size_t>, 2>
      indexes_;                                 // By unit: of marks, and of scopes.
  absl::flat_hash_map<uint64_t, size_t> open_;  // The series of each scope.
  std::vector<size_t> thinned_sizes_;           // By series.
  size_t series_after_drop_ = 0;
  std::string unit_;
};

}  // namespace gputrace
