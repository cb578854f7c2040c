#include "tools/diagnose/nccl/nccl_standoff.h"

#include <algorithm>

#include "tools/diagnose/nccl/facts.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

using Point = NcclSequence::Point;

// Whether the last call in its trace is the last that it made.
bool TracedToTheEnd(const Process& process) {
  return process.whole() && process.ending.how != Ending::How::kDisarmed;
}

Stance StanceAt(const CommunicatorNames& names, const NcclSeat& seat, const Point* point) {
  if (point == nullptr) {
    return {seat, names.RankOf(seat), static_cast<Time>(seat.member->began),
            static_cast<StackId>(seat.member->stack)};
  }
  return {seat, names.RankOf(seat), static_cast<Time>(point->time), point->call.stack, point};
}

Stance LastStance(const CommunicatorNames& names, const NcclParty& party) {
  const auto points = party.calls->points();
  return StanceAt(names, party.seat, points.empty() ? nullptr : &points.back());
}

// A borrowed point has another rank's time, so its own next one bounds its wait.
std::vector<Stance> WaitersAfter(const CommunicatorNames& names, NcclParties parties,
                                 uint64_t length) {
  std::vector<Stance> waiters;
  for (const NcclParty& party : parties) {
    const auto later = party.calls->After(length);
    const auto own = std::ranges::find(later, false, &Point::borrowed);
    if (own == later.end()) continue;
    waiters.push_back(StanceAt(names, party.seat, later.data()));
    waiters.back().since = static_cast<Time>(own->time);
  }
  return waiters;
}

// Keeps in `standoff` the laggards with the gravest verdict.
void Accuse(const Fates& fates, const Stance& laggard, Standoff& standoff) {
  const Verdict verdict = fates.Judge(laggard, standoff.waiters[0]);
  if (verdict < standoff.verdict) standoff.laggards.clear();
  standoff.verdict = std::min(standoff.verdict, verdict);
  if (verdict == standoff.verdict) standoff.laggards.push_back(laggard);
}

// The host runs ahead of its GPU, so a rank can die with as many calls made as any other.
std::optional<Standoff> FindStruck(const Fates& fates, const CommunicatorNames& names,
                                   NcclParties parties) {
  Standoff standoff = {.verdict = Verdict::kDied};
  for (const NcclParty& party : parties) {
    (fates.Struck(party.seat.process) ? standoff.laggards : standoff.waiters)
        .push_back(LastStance(names, party));
  }
  std::erase_if(standoff.laggards, [&](const Stance& dead) {
    return standoff.waiters.empty() || !fates.Bereaved(dead, standoff.waiters[0]);
  });
  return standoff.laggards.empty() ? std::nullopt : std::optional(standoff);
}

// A launcher's shell and a rank's workers have its number too.
std::map<int, ProcessId> ProcessesOfRanks(const Ledger& ledger, const Process& like) {
  std::map<int, ProcessId> processes;
  const auto fitness = [&](ProcessId id) {
    const Process& process = ledger.processes[id];
    return std::tuple(ledger.nccl->logs.contains(id), process.command == like.command,
                      !process.successor);
  };
  const auto attempt = [](const Process& process) {
    const auto found = process.environment.find("TORCHELASTIC_RESTART_COUNT");
    return found != process.environment.end() ? found->second : "";
  };
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Process& process = ledger.processes[id];
    if (!process.rank || attempt(process) != attempt(like)) continue;
    const auto [entry, added] = processes.try_emplace(*process.rank, id);
    if (fitness(id) > fitness(entry->second)) entry->second = id;
  }
  return processes;
}

// As a job does that shrinks its communicator, or makes another, and ends well.
bool Recovered(const Blame& blame, const Stance& waiter) {
  const NcclMember& newest =
      blame.ledger().nccl->logs.at(waiter.seat.process).members.rbegin()->second;
  return newest.phase == NcclPhase::kReady && static_cast<Time>(newest.began) > waiter.since &&
         blame.EndedWell(waiter.seat.process);
}

bool IsPrivateLine(const Blame& blame, const Standoff& standoff) {
  if (standoff.init() || standoff.parties[0].channel != kCollectives) return false;
  std::vector<NcclSeat> seats;
  for (const Stance& laggard : standoff.laggards) seats.push_back(laggard.seat);
  const Stance& waiter = standoff.waiters[0];
  return !SitesOf(blame, seats)
              .contains(SiteKey(blame.SiteOf({waiter.seat.process, waiter.stack})));
}

void AddSides(const Blame& blame, const Waiting& facts, Finding& finding) {
  const Standoff& standoff = facts.standoff;
  const CommunicatorNames names(blame.ledger(), standoff.communicator);
  const auto add = [&](const std::vector<Stance>& side, bool blamed) {
    for (const Stance& stance : side) {
      if (blamed) finding.processes.insert(stance.seat.process);
      // Those that wait for ranks of which there is no trace only stand in for them.
      if (blamed && !standoff.laggards.empty()) finding.ranks.insert(stance.rank);
    }
    if (side.empty() || (&side == &standoff.waiters && standoff.level())) return;
    AddSide(blame, {side[0].seat.process, side[0].stack}, CallOf(blame.ledger(), names, side[0]),
            RanksOf(side), finding);
  };
  if (facts.extra) add(standoff.waiters, true);
  add(standoff.laggards, !facts.extra);
  const bool even = facts.private_line && standoff.waiters.size() == standoff.laggards.size();
  if (!facts.extra) add(standoff.waiters, even || standoff.laggards.empty());
}

}  // namespace

std::set<int> RanksOf(const std::vector<Stance>& stances) {
  std::set<int> ranks;
  for (const Stance& stance : stances) ranks.insert(stance.rank);
  return ranks;
}

Finding JudgeStandoff(const Blame& blame, const Fates& fates, const Standoff& standoff,
                      const Standoff* circle) {
  const Stance& waiter = standoff.waiters[0];
  const bool died = standoff.verdict == Verdict::kDied;
  Finding finding = {
      .cause = died                                   ? &causes::kRankDied
               : standoff.init() || standoff.splits() ? &causes::kInit
                                                      : &causes::kMissingRank,
      .severity = standoff.verdict <= Verdict::kStuck ? Severity::kError : Severity::kNote,
      .parting = std::make_shared<Parting>(
          Parting{standoff.communicator + 1, Less(standoff.position, 1), standoff.position}),
      .time = waiter.since};
  Waiting facts = {standoff, fates.Waited(waiter), fates.GaveUp(waiter)};
  if (circle != nullptr) facts.circle = *circle;
  if (!standoff.laggards.empty()) {
    const Time end = blame.process(standoff.laggards[0].seat.process).ending.time;
    finding.parting->last_progress = std::min(standoff.laggards[0].since, end);
    if (died) finding.time = end;
    facts.extra = standoff.finished() && !standoff.init() &&
                  standoff.waiters.size() < standoff.laggards.size();
    facts.private_line = standoff.finished() && IsPrivateLine(blame, standoff);
    facts.recovered = finding.severity == Severity::kError &&
                      std::ranges::all_of(standoff.waiters, [&](const Stance& each) {
                        return Recovered(blame, each);
                      });
  }
  if (facts.recovered) finding.severity = Severity::kNote;
  AddSides(blame, facts, finding);
  finding.own_cure = standoff.finished() || circle != nullptr;
  finding.facts.Set(std::move(facts));
  return finding;
}

std::optional<Standoff> FindStandoff(const Blame& blame, const Fates& fates,
                                     const CommunicatorNames& names, NcclParties parties) {
  const uint64_t most = Longest(parties).calls->length();
  std::map<uint64_t, std::vector<const NcclParty*>> behind;
  for (const NcclParty& party : parties) {
    if (party.calls->length() < most && party.seat.member->trust == NcclTrust::kAll &&
        TracedToTheEnd(blame.process(party.seat.process))) {
      behind[party.calls->length()].push_back(&party);
    }
  }
  std::optional<Standoff> gravest;
  for (const auto& [length, laggards] : behind) {
    Standoff standoff = {.position = length + 1, .waiters = WaitersAfter(names, parties, length)};
    if (standoff.waiters.empty()) continue;
    fates.Order(standoff.waiters);
    for (const NcclParty* party : laggards) Accuse(fates, LastStance(names, *party), standoff);
    const bool counts =
        standoff.verdict != Verdict::kNothing || fates.Waited(standoff.waiters[0]) >= kLeastWait;
    if (counts && (!gravest || standoff.verdict < gravest->verdict)) gravest = std::move(standoff);
  }
  if (parties[0].channel == kCollectives && (!gravest || gravest->verdict > Verdict::kStuck)) {
    if (auto struck = FindStruck(fates, names, parties)) gravest = std::move(struck);
  }
  if (gravest) {
    gravest->communicator = names.id() - 1;
    gravest->parties.assign(parties.begin(), parties.end());
  }
  return gravest;
}

std::optional<Standoff> FindAbsentees(const Blame& blame, const Fates& fates,
                                      const CommunicatorNames& names) {
  const Communicator& communicator = names.communicator();
  if (communicator.seats.size() >= communicator.size) return std::nullopt;
  const Process& first = blame.process(communicator.seats[0].process);
  Standoff standoff = {.communicator = names.id() - 1};
  // Only in a communicator of the whole job do an absent rank's two numbers surely agree.
  bool whole_job = WorldSizeOf(first) == communicator.size;
  std::set<uint64_t> present;
  for (const NcclSeat& seat : communicator.seats) {
    present.insert(seat.member->rank);
    whole_job &= blame.process(seat.process).rank == static_cast<int>(seat.member->rank);
    if (seat.member->phase == NcclPhase::kJoining)
      standoff.waiters.push_back(StanceAt(names, seat, nullptr));
  }
  if (standoff.waiters.empty()) return std::nullopt;
  fates.Order(standoff.waiters);
  const Stance& waiter = standoff.waiters[0];
  for (const auto& [rank, id] :
       whole_job ? ProcessesOfRanks(blame.ledger(), first) : std::map<int, ProcessId>()) {
    const Process& process = blame.process(id);
    if (static_cast<uint64_t>(rank) >= communicator.size || present.contains(rank) ||
        !TracedToTheEnd(process) || process.began_mid_life) {
      continue;
    }
    // Ranks start together, so on another host it is measured from the same age.
    const Time age = waiter.since - blame.process(waiter.seat.process).start;
    Accuse(fates, {{id}, rank, process.start + age}, standoff);
  }
  if (standoff.laggards.empty() && (fates.GaveUp(waiter) || fates.Waited(waiter) >= kLongWait))
    standoff.verdict = Verdict::kLongWait;
  const bool counts = standoff.verdict != Verdict::kNothing || fates.Waited(waiter) >= kLeastWait;
  return counts ? std::optional(standoff) : std::nullopt;
}

}  // namespace gputrace
