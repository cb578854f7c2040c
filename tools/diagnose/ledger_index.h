// Finds a process's failures and its neighbours without a look at those of every other host.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/ledger/ledger.h"

namespace gputrace {

// Each list is in the ledger's order.
class LedgerIndex {
 public:
  explicit LedgerIndex(const Ledger& ledger) {
    for (const Failure& failure : ledger.failures) failures_[failure.process].push_back(&failure);
    for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
      on_host_[ledger.processes[id].host].push_back(id);
      for (const CardUse& use : ledger.processes[id].cards) on_card_[use.card].push_back(id);
    }
  }

  std::span<const Failure* const> FailuresOf(ProcessId id) const { return In(failures_, id); }
  std::span<const ProcessId> ProcessesOn(const std::string& host) const {
    return In(on_host_, host);
  }
  std::span<const ProcessId> UsersOf(CardId card) const { return In(on_card_, card); }

 private:
  template <typename Key, typename Value>
  using Lists = absl::flat_hash_map<Key, std::vector<Value>>;

  template <typename Key, typename Value>
  static std::span<const Value> In(const Lists<Key, Value>& lists, const Key& key) {
    const auto found = lists.find(key);
    return found != lists.end() ? found->second : std::span<const Value>();
  }

  Lists<ProcessId, const Failure*> failures_;
  Lists<std::string, ProcessId> on_host_;
  Lists<CardId, ProcessId> on_card_;
};

}  // namespace gputrace
