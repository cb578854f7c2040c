#include <algorithm>
#include <set>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/gpu/facts.h"

namespace gputrace {
namespace {

bool Overlap(const Process& a, const Process& b) {
  const auto ended_before = [](const Process& first, const Process& second) {
    return first.ending.over() && first.ending.time < second.start;
  };
  return !ended_before(a, b) && !ended_before(b, a);
}

// How many other processes had a context on the card while this one lived.
size_t Company(const Ledger& ledger, ProcessId id, CardId card) {
  const Process& own = ledger.processes[id];
  return std::ranges::count_if(ledger.processes, [&](const Process& other) {
    const CardUse* use = UseOf(other, card);
    return &other != &own && use != nullptr && use->context && Overlap(own, other);
  });
}

std::optional<uint64_t> LocalRank(const Process& process) {
  const auto found = process.environment.find("LOCAL_RANK");
  if (found == process.environment.end()) return std::nullopt;
  return strtoull(found->second.c_str(), nullptr, 10);
}

size_t CardsUsedOn(const Ledger& ledger, const std::string& host) {
  std::set<CardId> used;
  for (const Process& process : ledger.processes) {
    for (const CardUse& use : process.cards) {
      if (use.context && process.host == host) used.insert(use.card);
    }
  }
  return used.size();
}

}  // namespace

bool IsOfOwnThread(const Ledger& ledger, StackId stack) {
  return ledger.stacks.stacks[stack].thread_start != 0;
}

// Ranks may share a card on purpose, and one rank may use several. A stray is on a shared card
// although it has one to itself, or although the one of its local rank stands empty with all the
// rest.
bool IsStray(const Ledger& ledger, ProcessId id, CardId card) {
  const Process& process = ledger.processes[id];
  const CardUse* use = UseOf(process, card);
  if (use == nullptr || !use->context || use->imported || Company(ledger, id, card) == 0)
    return false;
  const auto local_rank = LocalRank(process);
  if (local_rank == use->ordinal) return false;
  const bool has_own = std::ranges::any_of(process.cards, [&](const CardUse& other) {
    return other.context && Company(ledger, id, other.card) == 0;
  });
  return has_own || (local_rank && *local_rank < process.visible_devices && use->ordinal == 0 &&
                     CardsUsedOn(ledger, process.host) == 1);
}

std::vector<Finding> DiagnoseStrayContexts(const Blame& blame) {
  const Ledger& ledger = blame.ledger();
  std::vector<Finding> findings;
  for (CardId card = 0; card < ledger.cards.size(); ++card) {
    std::vector<Holding> strays;

    for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
      if (!IsStray(ledger, id, card)) continue;
      const CardUse& use = *UseOf(blame.process(id), card);
      strays.push_back(
          {.process = id, .stack = *use.context, .what = "context", .amount = {1, use.peak_bytes}});
    }
    if (strays.empty()) continue;
    std::vector<Holder> holders = blame.Holders(resources::kContext, strays, Order::kByBytes);
    const uint64_t ordinal = UseOf(blame.process(holders[0].process), card)->ordinal;
    Finding finding = {.cause = &causes::kWrongDevice, .severity = Severity::kWarning};
    finding.facts.Set(
        StrayContexts{ordinal, TotalOf(strays), IsOfOwnThread(ledger, holders[0].stack)});
    for (const Holding& stray : strays) blame.Involve(finding, stray.process);
    blame.Accuse(finding, std::move(holders));
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace gputrace
