#include "tools/ledger/nccl_channels.h"

#include <algorithm>
#include <array>

namespace gputrace {
namespace {

// A loss in the middle shifts every later call. One at the end leaves those before it sound.
bool Comparable(const Ledger& ledger, const NcclSeat& seat) {
  return seat.member->trust != NcclTrust::kNone && !ledger.processes[seat.process].has_holes();
}

bool CapturedMessages(const NcclMember& member) {
  return std::ranges::any_of(member.totals, [](const auto& entry) {
    return entry.second.captured != 0 &&
           NcclCall{.operation = entry.second.operation}.point_to_point();
  });
}

// A checkpoint may have left empty messages out of one side's count.
bool CountedAlike(const NcclMember& a, const NcclMember& b) {
  return (a.empties & b.empties & format::kNcclEmptiesCounted) != 0 ||
         ((a.empties | b.empties) & format::kNcclEmptiesMade) == 0;
}

NcclParty PartyOf(const NcclSeat& seat, NcclChannel channel) {
  return {seat, channel, &seat.member->Sequence(channel)};
}

void ForEachPair(const std::vector<NcclSeat>& seats,
                 const std::function<void(NcclParties)>& visit) {
  std::map<uint64_t, NcclSeat> by_rank;
  for (const NcclSeat& seat : seats) {
    if (seat.member->size != 0 && !CapturedMessages(*seat.member))
      by_rank[seat.member->rank] = seat;
  }
  for (const auto& [rank, seat] : by_rank) {
    for (const auto& [channel, calls] : seat.member->channels) {
      const auto peer = by_rank.find(channel / 2 - 1);
      if (channel < SendsTo(0) || peer == by_rank.end() ||
          !CountedAlike(*seat.member, *peer->second.member))
        continue;
      if (channel == SendsTo(peer->first)) {
        visit(std::array{PartyOf(seat, channel), PartyOf(peer->second, ReceivesFrom(rank))});
      } else if (!peer->second.member->channels.contains(SendsTo(rank))) {
        visit(std::array{PartyOf(peer->second, SendsTo(rank)), PartyOf(seat, channel)});
      }
    }
  }
}

}  // namespace

bool CapturesDiffer(const Communicator& communicator) {
  return std::ranges::any_of(communicator.seats, [&](const NcclSeat& seat) {
    return seat.member->captured != communicator.seats[0].member->captured;
  });
}

void ForEachChannel(const Ledger& ledger, const Communicator& communicator,
                    const std::function<void(NcclParties)>& visit) {
  if (communicator.conflicting) return;
  std::vector<NcclSeat> seats = communicator.seats;
  std::erase_if(seats, [&](const NcclSeat& seat) { return !Comparable(ledger, seat); });
  for (const NcclChannel channel : {kCollectives, kSplits}) {
    if (seats.size() < 2 || (channel == kCollectives && CapturesDiffer(communicator))) continue;
    std::vector<NcclParty> parties;
    parties.reserve(seats.size());
    for (const NcclSeat& seat : seats) parties.push_back(PartyOf(seat, channel));
    visit(parties);
  }
  ForEachPair(seats, visit);
}

const NcclParty& Longest(NcclParties parties) {
  return *std::ranges::max_element(parties, {},
                                   [](const NcclParty& party) { return party.calls->length(); });
}

// Of two that differ, at least one differs from the longest, and no later.
NcclAgreement FirstDivergence(NcclParties parties) {
  const NcclSequence& longest = *Longest(parties).calls;
  NcclAgreement first;
  for (const NcclParty& party : parties) {
    const NcclAgreement own = Compare(*party.calls, longest);
    if (own.differs == 0) continue;
    first = first.differs == 0 ? own
                               : NcclAgreement{std::min(first.agreed, own.agreed),
                                               std::min(first.differs, own.differs)};
  }
  return first;
}

}  // namespace gputrace
