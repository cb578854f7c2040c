// What the tables of one process image need in order to keep its accounts.
#pragma once

#include <string>
#include <string_view>

#include "tools/ledger/ledger.h"
#include "tools/ledger/resource.h"
#include "tools/replay/saved/ledger.h"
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

  // For an Archive: one of this process's accounts or none, and a tally in it.
  void Transfer(Archive& a, Account*& account, Account::TallyId& tally) const {
    std::string resource(account != nullptr ? NameOf(*account) : "");
    a(resource);
    if (resource.empty()) return;
    account = &AccountOf(resource);
    a(Below(tally, account->tallies.size()));
  }

  std::string_view NameOf(const Account& account) const {
    for (const auto& [resource, own] : ledger.processes[process].accounts) {
      if (&own == &account) return resource;
    }
    return {};
  }

  // For something `held` that has a size, a stack and a time, and is counted in `account`.
  Item ItemOf(const Account& account, Account::TallyId tally, uint64_t key,
              const auto& held) const {
    return {.resource = std::string(NameOf(account)),
            .key = key,
            .size = held.size,
            .what = account.tallies[tally].what,
            .stack = held.stack,
            .since = held.since};
  }

  Ledger& ledger;
  Segments& segments;
  const Time& now;
  ProcessId process;
  ProcessId first_of_host;  // No process before this one is of its host.
};

}  // namespace gputrace
