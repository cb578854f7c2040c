// What the tables of one process image need in order to keep its accounts.
#pragma once

#include <string>
#include <string_view>

#include "tools/ledger/ledger.h"
#include "tools/ledger/resource.h"
#include "tools/replay/segments.h"

namespace gputrace {

using ResourceTable = Resource::Table;

struct Context {
  Account& AccountOf(std::string_view resource) const {
    return ledger.processes[process].accounts[std::string(resource)];
  }

  Account::TallyId TallyFor(Account& account, StackId stack, What what, bool inherited,
                            std::string_view name) const {
    return account.TallyFor(ledger.stacks.PathOf(stack), stack, what, inherited, name);
  }

  // For something `held` that has a size, a stack and a time, and is counted in `account`.
  Item ItemOf(const Account& account, Account::TallyId tally, uint64_t key,
              const auto& held) const {
    for (const auto& [resource, own] : ledger.processes[process].accounts) {
      if (&own != &account) continue;
      return {resource, key,   held.size, own.tallies[tally].what, {}, held.stack,
              false,    false, held.since};
    }
    return {};
  }

  Ledger& ledger;
  Segments& segments;
  const Time& now;
  ProcessId process;
};

}  // namespace gputrace
