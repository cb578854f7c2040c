#include <algorithm>
#include <map>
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

std::optional<uint64_t> LocalRank(const Process& process) {
  const auto found = process.environment.find("LOCAL_RANK");
  if (found == process.environment.end()) return std::nullopt;
  return strtoull(found->second.c_str(), nullptr, 10);
}

// Who has a context on which card.
class CardContexts {
 public:
  explicit CardContexts(const Ledger& ledger) : ledger_(ledger) {}

  void Add(ProcessId id) {
    const Process& process = ledger_.processes[id];
    for (const CardUse& use : process.cards) {
      if (!use.context) continue;
      users_[use.card].insert(id);
      used_on_[process.host].insert(use.card);
    }
  }

  const std::map<CardId, std::set<ProcessId>>& users() const { return users_; }

  // Ranks may share a card on purpose, and one rank may use several. A stray is on a shared card
  // although it has one to itself, or although the one of its local rank stands empty with all the
  // rest. The process must have been added, and all that share a card or its host with it.
  bool IsStray(ProcessId id, CardId card) const {
    const Process& process = ledger_.processes[id];
    const CardUse* use = UseOf(process, card);
    if (use == nullptr || !use->context || use->imported || !HasCompany(id, card)) return false;
    const auto local_rank = LocalRank(process);
    if (local_rank == use->ordinal) return false;
    const bool has_own = std::ranges::any_of(process.cards, [&](const CardUse& other) {
      return other.context && !HasCompany(id, other.card);
    });
    return has_own || (local_rank && *local_rank < process.visible_devices && use->ordinal == 0 &&
                       used_on_.at(process.host).size() == 1);
  }

 private:
  // Whether another process had a context on the card while this one lived.
  bool HasCompany(ProcessId id, CardId card) const {
    return std::ranges::any_of(users_.at(card), [&](ProcessId other) {
      return other != id && Overlap(ledger_.processes[id], ledger_.processes[other]);
    });
  }

  const Ledger& ledger_;
  std::map<CardId, std::set<ProcessId>> users_;
  std::map<std::string, std::set<CardId>> used_on_;  // By host.
};

}  // namespace

bool IsOfOwnThread(const Ledger& ledger, StackId stack) {
  return ledger.stacks.stacks[stack].thread_start != 0;
}

bool IsStray(const Blame& blame, ProcessId id, CardId card) {
  CardContexts contexts(blame.ledger());
  for (const ProcessId other : blame.index().ProcessesOn(blame.process(id).host))
    contexts.Add(other);
  for (const CardUse& use : blame.process(id).cards) {
    for (const ProcessId other : blame.index().UsersOf(use.card)) contexts.Add(other);
  }
  return contexts.IsStray(id, card);
}

std::vector<Finding> DiagnoseStrayContexts(const Blame& blame) {
  const Ledger& ledger = blame.ledger();
  std::vector<Finding> findings;
  CardContexts contexts(ledger);
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) contexts.Add(id);
  for (const auto& [card, users] : contexts.users()) {
    std::vector<Holding> strays;
    for (const ProcessId id : users) {
      if (!contexts.IsStray(id, card)) continue;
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
