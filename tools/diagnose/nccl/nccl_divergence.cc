#include "tools/diagnose/nccl/nccl_divergence.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/words/wording.h"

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

std::string Cure(const Cause& cause, bool same_line) {
  if (!same_line || &cause == &causes::kOtherOperation) {
    return "Have every rank make the same calls in the same order: move collectives out of "
           "branches that depend on the rank or its data, and give all ranks as many batches.";
  }
  if (&cause == &causes::kOtherCount)
    return "Give the tensor one size on all ranks: pad it, or exchange the sizes first.";
  return &cause == &causes::kOtherDatatype
             ? "Give the tensor one dtype on all ranks."
             : "Pass the same source or destination rank on all ranks.";
}

// An extra call that looks like its neighbours shifts all that follow, and shows only later.
void AddPrivateLine(const Blame& blame, const Camp& odd, const Camp& usual, Finding& finding) {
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
  if (lines.size() != 1 || lines.contains(SiteKey(odd.site))) return;
  const auto& [site, calls] = lines.begin()->second;
  finding.evidence.push_back(
      {fmt::format("This may be what shifted it: it made {} from a line that the others never did",
                   Count(calls, "collective")),
       site});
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

Finding ExplainDivergence(const Blame& blame, const CommunicatorNames& names, NcclParties parties,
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
  const std::string at = names.Position(parties, agreement.differs);
  finding.summary =
      fmt::format("{} {} {} {}{} (communicator {}, {} in)", Capitalised(Ranks(finding.ranks)),
                  has_usual ? "broke step" : "disagree", agreement.exact() ? "at" : "by", at,
                  !agreement.exact() ? "" : fmt::format(": the {} differs", cause.name), names.id(),
                  Duration(finding.time));
  if (!agreement.exact()) {
    finding.evidence.push_back({fmt::format(
        "The first difference is in {}s {} to {}. The trace was folded, and no longer has each.",
        NounOf(parties[0].channel), Count(agreement.agreed + 1), Count(agreement.differs))});
  }

  for (const Camp& camp : camps) {
    if (&camp != &usual && finding.holders.size() + 1 >= kCampsListed) continue;
    const std::string call = names.Describe(camp.point->call);
    if (visible) {
      finding.evidence.push_back(
          {fmt::format("{}{} called {}", agreement.exact() ? "" : "At the last of those, ",
                       agreement.exact() ? Capitalised(Ranks(camp.ranks)) : Ranks(camp.ranks),
                       call),
           camp.site});
    }
    AddSide(blame, {camp.speaker->seat.process, visible ? camp.point->call.stack : 0},
            visible ? call : "calls that were folded away", camp.ranks, finding);
  }
  if (camps.size() > kCampsListed) {
    finding.evidence.push_back({fmt::format("The other ranks made {} besides.",
                                            Count(camps.size() - kCampsListed, "different call"))});
  }
  const bool pair = parties[0].channel >= SendsTo(0);
  if (!pair) AddPrivateLine(blame, odd, usual, finding);
  const std::string before =
      agreement.agreed == 0 ? ""
                            : fmt::format("The {} before it matched. ",
                                          agreement.agreed == 1 ? "one" : Count(agreement.agreed));
  finding.evidence.push_back(
      {before + (finding.severity == Severity::kWarning
                     ? "The job ended well, but NCCL's results are undefined from here on."
                     : "NCCL hangs on this, or mixes up data: the network is not at fault.")});
  finding.advice = {pair ? "Receive each message with the size and dtype that it was sent with, "
                           "and in the order in which it was sent."
                         : Cure(cause, visible && SiteKey(odd.site) == SiteKey(usual.site))};
  return finding;
}

Finding ExplainConflict(const Blame& blame, const CommunicatorNames& names) {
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
    const std::string claim = of_size ? fmt::format("as one of {}", Count(member.size, "rank"))
                                      : fmt::format("as its rank {}", member.rank);
    const std::string who =
        ranks.size() == camp.size() ? Capitalised(Ranks(ranks)) : Count(camp.size(), "process");
    AddSide(blame, {camp[0].process, static_cast<StackId>(member.stack)}, "init " + claim, ranks,
            finding);
    finding.evidence.push_back(
        {fmt::format("{} joined {}", who, claim), finding.holders.back().site});
  }
  finding.summary =
      fmt::format("Communicator {} could not form: {} ({} in)", names.id(),
                  of_size ? "its ranks disagree on its size" : "one rank was claimed twice",
                  Duration(finding.time));
  finding.advice = {"Give every process the same world size, and a rank of its own."};
  return finding;
}

}  // namespace gputrace
