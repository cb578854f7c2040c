#include "tools/diagnose/nccl/nccl_lineup.h"

#include <algorithm>
#include <map>

#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

using State = LineupCall::State;

// Enough to see the rhythm of a step before, and whether one rank is a call ahead after.
constexpr ptrdiff_t kBefore = 4;
constexpr ptrdiff_t kAfter = 3;

// The channel in which the ranks part at `position`: by their calls, or else by how far they got.
std::vector<NcclParty> PartiesAt(const Blame& blame, const CommunicatorNames& names,
                                 const Finding& finding) {
  const uint64_t position = finding.parting->position;
  std::vector<NcclParty> best;
  int best_fit = 0;
  ForEachChannel(blame.ledger(), names.communicator(), [&](NcclParties parties) {
    const auto stops = [&](const NcclParty& party) { return party.calls->length() < position; };
    const auto blamed = [&](const NcclParty& party) {
      return finding.ranks.contains(names.RankOf(party.seat));
    };
    if (std::ranges::all_of(parties, stops)) return;
    const int parts = FirstDivergence(parties).differs == position ? 4
                      : std::ranges::any_of(parties, stops)        ? 2
                                                                   : 0;
    const int fit = parts + (parts != 0 && std::ranges::any_of(parties, blamed) ? 1 : 0);
    if (fit > best_fit) best.assign(parties.begin(), parties.end());
    best_fit = std::max(best_fit, fit);
  });
  return best;
}

std::vector<uint64_t> PositionsAround(const NcclSequence& longest, uint64_t position) {
  const auto points = longest.points();
  const auto at = std::ranges::lower_bound(points, position, {}, &NcclSequence::Point::position);
  std::set<uint64_t> positions = {position};
  for (auto point = at - std::min(at - points.begin(), kBefore);
       point != at + std::min(points.end() - at, kAfter + 1); ++point)
    positions.insert(point->position);
  return {positions.begin(), positions.end()};
}

// 0 for a call that was not made, and 1 for one that is no longer known.
std::vector<uint64_t> SignaturesOf(const NcclSequence& calls,
                                   const std::vector<uint64_t>& positions) {
  std::vector<uint64_t> signatures;
  for (const uint64_t position : positions) {
    const NcclSequence::Point* point = calls.At(position);
    signatures.push_back(point != nullptr ? point->call.Signature() | 2
                                          : position <= calls.length());
  }
  return signatures;
}

std::string FateOf(const Ledger& ledger, ProcessId id) {
  const NcclLog& log = ledger.nccl->logs.at(id);
  const std::string fate = Describe(ledger.processes[id].ending);
  return log.entries.empty() ? fate : fate + ", in " + log.functions.at(log.entries[0].call);
}

LineupCall CallOf(const Blame& blame, const CommunicatorNames& names, const NcclParty& party,
                  uint64_t position) {
  const NcclSequence::Point* point = party.calls->At(position);
  if (point == nullptr)
    return {position > party.calls->length() ? State::kNotMade : State::kUnknown};
  const Act act = {party.seat.process, point->borrowed ? 0 : point->call.stack};
  return {State::kMatches,
          Holder{.resource = resources::kNcclComm,
                 .process = act.process,
                 .what = names.Describe(point->call),
                 .site = blame.SiteOf(act),
                 .stack = act.stack},
          point->borrowed ? std::nullopt : std::optional(static_cast<Time>(point->time))};
}

std::optional<Lineup> LineupOf(const Blame& blame, const Finding& finding) {
  const CommunicatorNames names(blame.ledger(), finding.parting->communicator - 1);
  const std::vector<NcclParty> parties = PartiesAt(blame, names, finding);
  if (parties.empty()) return std::nullopt;
  Lineup lineup = {.communicator = names.id(),
                   .noun = std::string(NounOf(parties[0].channel)),
                   .parted = finding.parting->position};
  lineup.positions = PositionsAround(*Longest(parties).calls, lineup.parted);

  std::map<std::pair<bool, std::vector<uint64_t>>, LineupColumn> alike;
  for (const NcclParty& party : parties) {
    const bool blamed = finding.ranks.contains(names.RankOf(party.seat));
    LineupColumn& column = alike[{blamed, SignaturesOf(*party.calls, lineup.positions)}];
    column.ranks.insert(names.RankOf(party.seat));
    if (!column.calls.empty()) continue;
    column.blamed = blamed;
    column.fate = FateOf(blame.ledger(), party.seat.process);
    for (const uint64_t position : lineup.positions)
      column.calls.push_back(CallOf(blame, names, party, position));
  }
  const auto usual = std::ranges::max_element(alike, {}, [](const auto& entry) {
    return std::pair(!entry.second.blamed, entry.second.ranks.size());
  });
  const std::vector<uint64_t>& expected = usual->first.second;
  lineup.columns = {usual->second};
  for (auto& [key, column] : alike) {
    if (&column == &usual->second) continue;
    for (size_t i = 0; i < expected.size(); ++i) {
      if (key.second[i] > 1 && expected[i] > 1 && key.second[i] != expected[i])
        column.calls[i].state = State::kDiffers;
    }
    lineup.columns.push_back(std::move(column));
  }
  std::ranges::stable_sort(
      lineup.columns.begin() + 1, lineup.columns.end(), {},
      [](const LineupColumn& column) { return std::pair(!column.blamed, *column.ranks.begin()); });
  return lineup;
}

}  // namespace

std::vector<Lineup> LineupsOf(const Blame& blame, const std::vector<Finding>& findings) {
  std::vector<Lineup> lineups;
  for (size_t index = 0; index < findings.size(); ++index) {
    const Finding& finding = findings[index];
    if (finding.parting == nullptr || finding.parting->position == 0) continue;
    if (std::optional<Lineup> lineup = LineupOf(blame, finding)) {
      lineup->finding = index;
      lineups.push_back(*std::move(lineup));
    }
  }
  return lineups;
}

}  // namespace gputrace
