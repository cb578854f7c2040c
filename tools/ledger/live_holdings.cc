#include "tools/ledger/live_holdings.h"

#include <algorithm>
#include <iterator>

#include "trace_format/limited.h"

namespace gputrace {

const Account* FindAccount(const Process& process, ResourceId resource) {
  const auto found = process.accounts.find(resource->name);
  return found != process.accounts.end() ? &found->second : nullptr;
}

std::vector<std::pair<ResourceId, const Account&>> AccountsOf(const Process& process) {
  std::vector<std::pair<ResourceId, const Account&>> accounts;
  for (const auto& [name, account] : process.accounts) accounts.emplace_back(name, account);
  return accounts;
}

std::vector<Holding> HoldingsOf(const Ledger& ledger, ProcessId id, ResourceId resource,
                                HeldAt at) {
  std::vector<Holding> holdings;
  const Account* account = FindAccount(ledger.processes[id], resource);
  if (account == nullptr) return holdings;
  for (const Tally& tally : account->tallies) {
    holdings.push_back({.process = id,
                        .stack = tally.stack,
                        .what = tally.what,
                        .inherited = tally.inherited,
                        .amount = at == HeldAt::kPeak  ? account->AtPeak(tally)
                                  : at == HeldAt::kEnd ? tally.live
                                                       : tally.Gained(),
                        .example = tally.example});
  }
  return holdings;
}

std::vector<Holding> LiveHoldings(const Ledger& ledger, ProcessId id, std::string_view resource) {
  std::vector<Holding> holdings;
  const Account* account = FindAccount(ledger.processes[id], ResourceId(resource));
  if (account == nullptr) return holdings;
  for (const Tally& tally : account->tallies) {
    if (tally.live.count == 0) continue;
    holdings.push_back(
        {.process = id, .stack = tally.stack, .what = tally.what, .amount = tally.live});
  }
  return holdings;
}

std::vector<Holding> LiveTasks(const Ledger& ledger, ProcessId id, ProcessId first_of_host) {
  std::vector<Holding> holdings;
  for (ProcessId other = first_of_host; other < ledger.processes.size(); ++other) {
    const Process& process = ledger.processes[other];
    if (process.ending.over() || process.host != ledger.processes[id].host) continue;
    std::ranges::move(LiveHoldings(ledger, other, format::kThread), std::back_inserter(holdings));
    holdings.push_back({.process = process.parent.value_or(other),
                        .stack = process.started_by,
                        .what = process.parent ? kChildProcess : "process",
                        .amount = {1}});
  }
  return holdings;
}

}  // namespace gputrace
