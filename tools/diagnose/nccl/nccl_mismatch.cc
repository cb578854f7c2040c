// One rank out of step soon holds up every communicator of its job. This finds the one that began
// it.
#include <algorithm>
#include <numeric>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/hang/facts.h"
#include "tools/diagnose/nccl/facts.h"
#include "tools/diagnose/nccl/nccl_standoff.h"

namespace gputrace {
namespace {

struct Divergence {
  size_t communicator = 0;
  std::vector<NcclParty> parties;  // Empty if its ranks disagree on who they are.
  NcclAgreement agreement;
  Time time = 0;
};

// The trouble among processes that communicators link.
struct Job {
  std::optional<Divergence> divergence;  // The earliest.
  std::vector<const Standoff*> standoffs;
  std::set<size_t> troubled;  // Communicators.
};

class Links {
 public:
  explicit Links(size_t processes) : leaders_(processes) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
  }
  ProcessId LeaderOf(ProcessId id) {
    while (leaders_[id] != id) id = leaders_[id] = leaders_[leaders_[id]];
    return id;
  }
  void Join(ProcessId a, ProcessId b) { leaders_[LeaderOf(a)] = LeaderOf(b); }

 private:
  std::vector<ProcessId> leaders_;
};

void Examine(const Blame& blame, const Fates& fates, size_t index,
             std::vector<Divergence>& divergences, std::vector<Standoff>& standoffs) {
  const CommunicatorNames names(blame.ledger(), index);
  const Communicator& communicator = names.communicator();
  const auto keep = [&](std::optional<Standoff> standoff) {
    if (standoff) standoffs.push_back(*std::move(standoff));
  };
  // One that formed in spite of a conflict is several, made from one id.
  if (!communicator.formed && communicator.conflicting) {
    return divergences.push_back(
        {.communicator = index, .time = static_cast<Time>(communicator.seats[0].member->began)});
  }
  if (!communicator.formed) return keep(FindAbsentees(blame, fates, names));
  ForEachChannel(blame.ledger(), communicator, [&](NcclParties parties) {
    const NcclAgreement agreement = FirstDivergence(parties);
    if (agreement.differs == 0) return keep(FindStandoff(blame, fates, names, parties));
    divergences.push_back(
        {index, {parties.begin(), parties.end()}, agreement, TimeOfDivergence(parties, agreement)});
  });
}

// A rank that is late only since it waits for another is not to blame. Returns the standoffs from
// `first` to the one whose laggard waits for nobody, or until one comes up again.
std::vector<const Standoff*> FollowWaits(const Fates& fates, const Job& job,
                                         const Standoff* first) {
  std::map<ProcessId, std::pair<Time, const Standoff*>> longest_waits;
  for (const Standoff* standoff : job.standoffs) {
    if (standoff->level()) continue;
    for (const Stance& waiter : standoff->waiters) {
      auto& longest = longest_waits[waiter.seat.process];
      if (const Time waited = fates.Waited(waiter);
          waited >= std::max(kLeastWait, longest.first + 1))
        longest = {waited, standoff};
    }
  }
  std::vector<const Standoff*> chain = {first};
  while (std::ranges::count(chain, chain.back()) == 1) {
    const Standoff& last = *chain.back();
    const auto held_up = [&](const Stance& laggard) {
      const Standoff* elsewhere = longest_waits[laggard.seat.process].second;
      return elsewhere != nullptr && elsewhere != &last && !fates.Struck(laggard.seat.process);
    };
    if (last.laggards.empty() || last.finished() || !std::ranges::all_of(last.laggards, held_up)) {
      break;
    }
    const Standoff* next = longest_waits[last.laggards[0].seat.process].second;
    // One that died has stopped waiting, unless it was the waiting that it died of.
    const auto waiter = std::ranges::find(next->waiters, last.laggards[0].seat.process,
                                          [](const Stance& stance) { return stance.seat.process; });
    if (last.verdict == Verdict::kDied && !fates.GaveUp(*waiter)) break;
    chain.push_back(next);
  }
  return chain;
}

std::optional<Finding> JudgeWaits(const Blame& blame, const Fates& fates, const Job& job) {
  const auto gravity = [](const Standoff* standoff) {
    return std::tuple(standoff->verdict, standoff->level(), standoff->waiters[0].since);
  };
  const Standoff* gravest = *std::ranges::min_element(job.standoffs, {}, gravity);
  const std::vector<const Standoff*> chain = FollowWaits(fates, job, gravest);
  const auto again = std::ranges::find(chain, chain.back());
  const bool circle = again + 1 != chain.end();
  Standoff root = *chain.back();
  // An init blocks until every rank is in it, so a circle of those never ends.
  const bool deadlock =
      circle && std::all_of(again, chain.end(), [&](const Standoff* standoff) {
        return standoff->init() && fates.Waited(standoff->waiters[0]) >= kPatience;
      });
  if (deadlock || gravest->verdict <= Verdict::kStuck) {
    if (!root.laggards.empty()) root.verdict = std::min(root.verdict, Verdict::kStuck);
  } else if (gravest->verdict == Verdict::kNothing) {
    return std::nullopt;
  } else {
    root.verdict = std::min(root.verdict, Verdict::kLongWait);
  }
  return JudgeStandoff(blame, fates, root, circle ? *(again + 1) : nullptr);
}

std::optional<Finding> JudgeJob(const Blame& blame, const Fates& fates, const Job& job) {
  if (!job.divergence) return JudgeWaits(blame, fates, job);
  const auto& [communicator, parties, agreement, time] = *job.divergence;
  const CommunicatorNames names(blame.ledger(), communicator);
  return parties.empty() ? JudgeConflict(blame, names)
                         : JudgeDivergence(blame, names, parties, agreement);
}

}  // namespace

std::vector<Finding> DiagnoseCollectives(const Blame& blame) {
  const Ledger& ledger = blame.ledger();
  if (ledger.nccl == nullptr) return {};
  const std::vector<Communicator>& communicators = ledger.nccl->communicators;
  const Fates fates(blame);
  std::vector<Divergence> divergences;
  std::vector<Standoff> standoffs;
  Links links(ledger.processes.size());
  for (size_t index = 0; index < communicators.size(); ++index) {
    Examine(blame, fates, index, divergences, standoffs);
    for (const NcclSeat& seat : communicators[index].seats)
      links.Join(seat.process, communicators[index].seats[0].process);
  }
  for (const Standoff& standoff : standoffs) {
    for (const Stance& laggard : standoff.laggards)
      links.Join(laggard.seat.process, standoff.waiters[0].seat.process);
  }

  std::map<ProcessId, Job> jobs;
  const auto job_of = [&](size_t communicator) -> Job& {
    Job& job = jobs[links.LeaderOf(communicators[communicator].seats[0].process)];
    job.troubled.insert(communicator);
    return job;
  };
  for (const Standoff& standoff : standoffs)
    job_of(standoff.communicator).standoffs.push_back(&standoff);
  for (Divergence& divergence : divergences) {
    std::optional<Divergence>& earliest = job_of(divergence.communicator).divergence;
    if (!earliest || divergence.time < earliest->time) earliest = std::move(divergence);
  }

  std::vector<Finding> findings;
  for (const auto& [leader, job] : jobs) {
    std::optional<Finding> finding = JudgeJob(blame, fates, job);
    if (!finding) continue;
    finding->parting->other_communicators = job.troubled.size() - 1;
    if (!finding->holders.empty()) finding->identity = {.site = SiteKey(finding->holders[0].site)};
    finding->waits = WaitsOfRanks(blame, *finding);
    findings.push_back(*std::move(finding));
  }
  return findings;
}

}  // namespace gputrace
