// Joins the processes' logs into communicators. A log keeps few of a sequence's early calls. Where
// the ones that it lacks decide a diagnosis, the files may still have them.
#include <set>

#include "tools/ledger/nccl_channels.h"
#include "tools/replay/nccl_process.h"

namespace gputrace {
namespace {

// Each round narrows the search this many times, so a few rounds reach any call of any trace.
constexpr uint64_t kProbes = 256;
constexpr int kRounds = 8;
// On each side of a divergence. More than a report shows, and far fewer than were probed.
constexpr ptrdiff_t kPointsLent = 8;

using Positions = std::set<uint64_t>;

struct Request {
  Positions positions;
  std::vector<NcclParty> parties;  // The first is read, and the others made the same calls.
  std::shared_ptr<std::vector<NcclParty>> speakers;  // The channel's first of each such group.
  NcclSequence found;
};

using Requests = std::map<std::pair<uint64_t, NcclChannel>, Request>;  // By number and channel.

Positions Lacking(NcclParties parties) {
  Positions positions;
  if (const auto [agreed, differs] = FirstDivergence(parties); differs != 0) {
    const uint64_t step = (differs - agreed + kProbes - 1) / kProbes;
    for (uint64_t i = 0; i < kProbes && i * step < differs - agreed; ++i)
      positions.insert(differs - i * step);
    return positions;
  }
  for (const NcclParty& party : parties) positions.insert(party.calls->length());
  if (positions.size() == 1) return {};
  positions.insert(*positions.begin() + 1);
  positions.erase(0);
  return positions;
}

void Plan(NcclParties parties, std::map<ProcessId, Requests>& plan) {
  const Positions wanted = Lacking(parties);
  if (wanted.empty()) return;
  std::map<std::pair<uint64_t, uint64_t>, Request> alike;
  const auto speakers = std::make_shared<std::vector<NcclParty>>();
  for (const NcclParty& party : parties) {
    Request& request = alike[{party.calls->length(), party.calls->hash()}];
    if (request.parties.empty()) speakers->push_back(party);
    request.parties.push_back(party);
    request.speakers = speakers;
  }
  for (auto& [end, request] : alike) {
    const NcclParty first = request.parties[0];
    for (const uint64_t position : wanted) {
      if (position <= end.first && first.calls->At(position) == nullptr)
        request.positions.insert(position);
    }
    if (!request.positions.empty())
      plan[first.seat.process][{first.seat.member->number, first.channel}] = std::move(request);
  }
}

class Rereader {
 public:
  Rereader(const NcclSource& source, Requests& requests) : source_(source) {
    logger_.watch = [&](uint64_t number, NcclChannel channel, const NcclSequence::Point& point) {
      const auto request = requests.find({number, channel});
      if (request != requests.end() && request->second.positions.contains(point.position))
        request->second.found.Insert(point);
    };
  }

  void Begin(size_t) {}
  void End(size_t, const Damage&) {}

  template <typename Record>
  void Handle(const RecordPlace& at, const Record& record) {
    if constexpr (format::NcclRecord<Record>)
      logger_.Add(at.tid, source_.clock(at.time), InLedger(record, source_.stacks, source_.clock));
  }

 private:
  const NcclSource& source_;
  NcclLog log_ = source_.folded;
  NcclLogger logger_{log_};
};

NcclSequence& CallsOf(const NcclParty& party, Ledger& ledger) {
  NcclLog& log = ledger.nccl->logs[party.seat.process];
  return log.members[party.seat.member->number].channels[party.channel];
}

// Once all speakers have theirs: gives the others the points that matter of those that were found.
void Lend(const Request& request, Ledger& ledger) {
  if (request.parties.size() == 1) return;
  std::span points = request.found.points();
  if (const uint64_t differs = FirstDivergence(*request.speakers).differs; differs != 0) {
    const auto at = std::ranges::lower_bound(points, differs, {}, &NcclSequence::Point::position);
    points = {at - std::min(at - points.begin(), kPointsLent),
              at + std::min(points.end() - at, kPointsLent)};
  }
  for (const NcclParty& party : std::span(request.parties).subspan(1)) {
    NcclSequence& calls = CallsOf(party, ledger);
    for (NcclSequence::Point point : points) {
      point.borrowed = true;
      calls.Insert(point);
    }
  }
}

// Adds points until every channel shows its first divergence, or else its first unmatched call,
// unless those have been folded away. Of ranks with the same calls it reads only one.
void RereadNccl(const NcclSources& sources, Ledger& ledger) {
  bool found = true;
  for (int round = 0; round < kRounds && found; ++round) {
    std::map<ProcessId, Requests> plan;
    for (const Communicator& communicator : ledger.nccl->communicators)
      ForEachChannel(ledger, communicator, [&](NcclParties parties) { Plan(parties, plan); });
    found = false;
    for (auto& [process, requests] : plan) {
      if (!sources.contains(process)) continue;
      const NcclSource& source = sources.at(process);
      Rereader rereader(source, requests);
      Merge(std::span(&source.file, 1), rereader).Run();
      for (const auto& [key, request] : requests) {
        for (const NcclSequence::Point& point : request.found.points())
          found |= CallsOf(request.parties[0], ledger).Insert(point);
      }
    }
    for (const auto& [process, requests] : plan) {
      for (const auto& [key, request] : requests) Lend(request, ledger);
    }
  }
}

void Settle(Communicator& communicator) {
  std::vector<NcclSeat>& seats = communicator.seats;
  const auto rank = [](const NcclSeat& seat) {
    return std::pair(seat.member->size == 0, seat.member->rank);
  };
  std::ranges::stable_sort(seats, {}, rank);
  // A rank may try again with the same id.
  for (size_t i = seats.size(); i-- > 1;) {
    if (seats[i - 1].member->phase == NcclPhase::kFailed &&
        seats[i - 1].process == seats[i].process && rank(seats[i - 1]) == rank(seats[i])) {
      seats.erase(seats.begin() + static_cast<ptrdiff_t>(i - 1));
    }
  }
  communicator.size = seats[0].member->size;
  for (size_t i = 0; i < seats.size(); ++i) {
    const NcclMember& member = *seats[i].member;
    communicator.formed |= member.phase == NcclPhase::kReady || !member.totals.empty();
    if (i == 0 || member.size == 0) continue;
    communicator.conflicting |=
        member.size != communicator.size || member.rank == seats[i - 1].member->rank;
  }
}

}  // namespace

void JoinNccl(const NcclSources& sources, Ledger& ledger) {
  if (ledger.nccl == nullptr) return;
  std::vector<Communicator>& communicators = ledger.nccl->communicators;
  absl::flat_hash_map<uint64_t, size_t> by_lineage;
  for (const auto& [process, log] : ledger.nccl->logs) {
    for (const auto& [number, member] : log.members) {
      const size_t index =
          member.lineage == 0
              ? communicators.size()
              : by_lineage.try_emplace(member.lineage, communicators.size()).first->second;
      if (index == communicators.size()) communicators.emplace_back();
      communicators[index].seats.push_back({process, &member});
    }
  }
  for (Communicator& communicator : communicators) Settle(communicator);
  std::ranges::stable_sort(communicators, {}, [](const Communicator& communicator) {
    return communicator.seats[0].member->began;
  });
  RereadNccl(sources, ledger);
}

}  // namespace gputrace
