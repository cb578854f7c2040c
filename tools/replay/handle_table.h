// The resources of one process image that have no rules of their own: a key, and perhaps a size.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/replay/context.h"
#include "tools/replay/definitions.h"

namespace gputrace {

class HandleTable {
 public:
  explicit HandleTable(const Context& context) : context_(context) {}

  void Acquire(CallInfo& call, StackId stack, const format::Acquire& record);

  // There is a `stack` only if the library doubted that the handle was live.
  void Release(CallInfo& call, StackId stack, const format::Release& record);

  // A call to destroy `key` failed, so that trying again is no misuse.
  void Refused(uint64_t key);

  void AddItems(std::vector<Item>& items) const;

  // From a checkpoint.
  void Restore(Misuse misuse) {
    std::vector<Misuse>& all = context_.ledger.processes[context_.process].misuses;
    misuses_[{misuse.call, context_.ledger.stacks.PathOf(misuse.stack)}] = all.size();
    all.push_back(std::move(misuse));
  }

  void Transfer(Archive& a);

 private:
  struct Handle {
    Account::TallyId tally = 0;
    StackId stack = 0;
    uint64_t size = 0;
    Time since = 0;
  };
  using Handles = absl::flat_hash_map<std::pair<Account*, uint64_t>, Handle>;

  struct Destroyed {
    uint64_t key = 0;
    Account* account = nullptr;
    Account::TallyId tally = 0;
    bool refused = false;
    Time time = 0;
  };

  Account& AccountOf(CallInfo& call) const;
  void Drop(Handles::iterator handle);
  Destroyed& LastAt(uint64_t key);
  void ReleaseUnheld(const CallInfo& call, StackId stack, uint64_t key);
  void Note(Misuse misuse);

  Context context_;
  Handles handles_;
  std::vector<Destroyed> destroyed_;  // By the hash of the key; a newer one displaces an older.
  std::map<std::pair<std::string, uint64_t>, size_t> misuses_;  // By call and path.
};

}  // namespace gputrace
