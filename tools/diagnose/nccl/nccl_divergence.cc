// Ranks that made different calls where they had to make the same.

#include <algorithm>

#include "tools/diagnose/nccl/facts.h"

namespace gputrace {
namespace {

using Point = NcclSequence::Point;

constexpr size_t kCampsListed = 3;

// The ranks that had made the same calls, up to the first at which some differ.
struct Camp {
  const Point* point = nullptr;
  const NcclParty* speaker = nullptr;  // Whose point it is.
  std::vector<NcclSeat> seats;
  std::set<int> ranks;
  Site site;
  std::set<std::string> sites;
};

// The smallest first.
std::vector<Camp> CampsAt(const Blame& blame, const CommunicatorNames& names, NcclParties parties,
                          uint64_t position) {
  std::map<uint64_t, Camp> by_hash;
  for (const NcclParty& party : parties) {
    const Point* point = party.calls->At(position);
    if (point == nullptr) continue;
    Camp& camp = by_hash[point->hash];
    if (camp.point == nullptr || (camp.point->borrowed && !point->borrowed)) {
      camp.point = point;
      camp.speaker = &party;
    }
    camp.seats.push_back(party.seat);
    camp.ranks.insert(names.RankOf(party.seat));
  }
  std::vector<Camp> camps;
  for (auto& [hash, camp] : by_hash) {
    camp.site = blame.SiteOf({camp.speaker->seat.process, camp.point->call.stack});
    camp.sites = SitesOf(blame, camp.seats);
    camps.push_back(std::move(camp));
  }
  std::ranges::sort(camps, {},
                    [](const Camp& camp) { return std::pair(camp.seats.size(), camp.ranks); });
  return camps;
}

// Of two camps of one size, the usual one is at a line that the other runs too, or repeats a call
// that the line has made before.
int Usualness(const Camp& camp, const Camp& other) {
  const auto repeats = [&](const Point& earlier) {
    return earlier.position < camp.point->position &&
           earlier.call.Signature() == camp.point->call.Signature();
  };
  if (SiteKey(camp.site) != SiteKey(other.site)) return other.sites.contains(SiteKey(camp.site));
  return std::ranges::any_of(camp.speaker->calls->points(), repeats);
}

// Puts the usual camp last, and returns whether there is one.
bool FindUsual(std::vector<Camp>& camps) {
  Camp& last = camps.back();
  Camp& next = camps[camps.size() - 2];
  if (last.seats.size() > next.seats.size()) return true;
  const int lead = camps.size() == 2 ? Usualness(last, next) - Usualness(next, last) : 0;
  if (lead < 0) std::swap(last, next);
  return lead != 0;
}

const Cause& CauseOf(const NcclCall& a, const NcclCall& b) {
  if (a.operation != b.operation && !a.point_to_point()) return causes::kOtherOperation;
  if (a.datatype != b.datatype && (a.count == b.count || a.Bytes() == b.Bytes()))
    return causes::kOtherDatatype;
  if (a.Bytes() != b.Bytes()) return causes::kOtherCount;
  return a.peer != b.peer ? causes::kOtherRoot : causes::kOtherOperation;
}

// An extra call that looks like its neighbours shifts all that follow, and shows only later.
std::optional<std::pair<Site, uint64_t>> PrivateLine(const Blame& blame, const Camp& odd,
                                                     const Camp& usual) {
  std::map<std::string, std::pair<Site, uint64_t>> lines;
  const NcclSeat& seat = odd.speaker->seat;
  for (const auto& [key, total] : seat.member->totals) {
    const Site site = blame.SiteOf({seat.process, key.second});
    if (NcclCall{.operation = total.operation}.point_to_point() ||
        usual.sites.contains(SiteKey(site)) || key.second == 0) {
      continue;
    }
    lines.try_emplace(SiteKey(site), site, 0).first->second.second += total.calls;
  }
  // With many, the ranks simply run different code.
  if (lines.size() != 1 || lines.contains(SiteKey(odd.site))) return std::nullopt;
  return lines.begin()->second;
}

Finding BeginMismatch(const Blame& blame, const CommunicatorNames& names, const Cause& cause) {
  const bool harmless = std::ranges::all_of(names.communicator().seats, [&](const NcclSeat& seat) {
    return blame.EndedWell(seat.process);
  });
  Finding finding = {.cause = &cause, .severity = harmless ? Severity::kWarning : Severity::kError};
  finding.parting = std::make_shared<Parting>(Parting{names.id()});
  return finding;
}

}  // namespace

Time TimeOfDivergence(NcclParties parties, NcclAgreement agreement) {
  uint64_t time = INT64_MAX;
  for (const NcclParty& party : parties) {
    if (const Point* point = party.calls->At(agreement.differs)) time = std::min(time, point->time);
  }
  return static_cast<Time>(time);
}

Finding JudgeDivergence(const Blame& blame, const CommunicatorNames& names, NcclParties parties,
                        NcclAgreement agreement) {
  std::vector<Camp> camps = CampsAt(blame, names, parties, agreement.differs);
  const bool has_usual = FindUsual(camps);
  const Camp& odd = camps.front();
  const Camp& usual = camps.back();
  const bool visible = odd.point->call.Signature() != usual.point->call.Signature();
  const Cause& cause =
      visible ? CauseOf(odd.point->call, usual.point->call) : causes::kOtherOperation;
  Finding finding = BeginMismatch(blame, names, cause);
  finding.parting->agreed = agreement.agreed;
  finding.parting->position = agreement.differs;
  finding.time = finding.parting->last_progress = static_cast<Time>(odd.point->time);
  for (const Camp& camp : std::span(camps).first(camps.size() - (has_usual ? 1 : 0))) {
    finding.ranks.insert(camp.ranks.begin(), camp.ranks.end());
    for (const NcclSeat& seat : camp.seats) finding.processes.insert(seat.process);
  }
  for (const Camp& camp : camps) {
    if (&camp != &usual && finding.holders.size() + 1 >= kCampsListed) continue;
    AddSide(blame, {camp.speaker->seat.process, visible ? camp.point->call.stack : 0},
            visible ? names.Describe(camp.point->call) : "calls that were folded away", camp.ranks,
            finding);
  }
  const bool pair = parties[0].channel >= SendsTo(0);
  finding.facts.Set(Disagreement{{parties.begin(), parties.end()},
                                 agreement,
                                 finding.ranks,
                                 camps.size(),
                                 has_usual,
                                 visible,
                                 visible && SameSite(odd.site, usual.site),
                                 pair ? std::nullopt : PrivateLine(blame, odd, usual)});
  return finding;
}

Finding JudgeConflict(const Blame& blame, const CommunicatorNames& names) {
  std::map<uint64_t, std::vector<NcclSeat>> by_size;
  std::map<uint64_t, std::vector<NcclSeat>> by_rank;
  for (const NcclSeat& seat : names.communicator().seats) {
    by_size[seat.member->size].push_back(seat);
    by_rank[seat.member->rank].push_back(seat);
  }
  const bool of_size = by_size.size() > 1;
  std::vector<std::vector<NcclSeat>> camps;
  for (const auto& [value, seats] : of_size ? by_size : by_rank) {
    if (of_size || seats.size() > 1) camps.push_back(seats);
  }
  std::ranges::stable_sort(camps, {}, [](const auto& seats) { return seats.size(); });
  const bool has_usual = of_size && camps.back().size() > camps[camps.size() - 2].size();

  Finding finding = BeginMismatch(blame, names, causes::kInit);
  finding.time = static_cast<Time>(camps[0][0].member->began);
  Conflict facts = {of_size};
  for (const std::vector<NcclSeat>& camp : camps) {
    std::set<int> ranks;
    for (const NcclSeat& seat : camp) {
      ranks.insert(names.RankOf(seat));
      if (has_usual && &camp == &camps.back()) continue;
      finding.processes.insert(seat.process);
      finding.ranks.insert(names.RankOf(seat));
    }
    if (&camp != &camps.back() && finding.holders.size() + 1 >= kCampsListed) continue;
    const NcclMember& member = *camp[0].member;
    AddSide(blame, {camp[0].process, static_cast<StackId>(member.stack)},
            "init " + ClaimOf(member, of_size), ranks, finding);
    facts.camps.push_back(camp);
  }
  finding.facts.Set(std::move(facts));
  return finding;
}

}  // namespace gputrace
