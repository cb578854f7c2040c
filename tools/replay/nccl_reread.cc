#include "tools/replay/nccl_reread.h"

#include <set>

#include "tools/ledger/nccl_channels.h"

namespace gputrace {
namespace {

// Each round narrows the search this many times, so a few rounds reach any call of any trace.
constexpr uint64_t kProbes = 256;
constexpr int kRounds = 8;

using Positions = std::set<uint64_t>;

struct Request {
  Positions positions;
  std::vector<NcclParty> parties;  // The first is read, and the others made the same calls.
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
  for (const NcclParty& party : parties)
    alike[{party.calls->length(), party.calls->hash()}].parties.push_back(party);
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
  Rereader(Ledger& ledger, ProcessId process, RunClock clock, const Requests& requests)
      : ledger_(ledger), clock_(clock), definitions_(ledger.stacks, scratch_) {
    scratch_.directory = ledger.processes[process].directory;
    book_.watch = [&](uint64_t number, NcclChannel channel, const NcclSequence::Point& point) {
      const auto request = requests.find({number, channel});
      if (request != requests.end() && request->second.positions.contains(point.position))
        Deliver(request->second, point);
    };
  }

  bool found() const { return found_; }

  void Begin(size_t) {}
  void End(size_t, const Damage&) {}

  template <typename Record>
  void Handle(const RecordPlace& at, const Record& record) {
    if constexpr (format::NcclRecord<Record>) {
      book_.Add(at.tid, at.time, record);
    } else if constexpr (requires { definitions_.Add(record); }) {
      definitions_.Add(record);
    }
  }

 private:
  void Deliver(const Request& request, NcclSequence::Point point) {
    point.time = clock_(point.time);
    point.call.stack = definitions_.Stack(point.call.stack);
    for (const auto& [seat, channel, calls] : request.parties) {
      NcclMember& member = ledger_.nccl->logs[seat.process].members[seat.member->number];
      found_ |= member.channels[channel].Insert(point);
      point.borrowed = true;
    }
  }

  Ledger& ledger_;
  RunClock clock_;
  Process scratch_;
  Definitions definitions_;
  NcclLogger book_;
  bool found_ = false;
};

}  // namespace

void RereadNccl(const NcclSources& sources, Ledger& ledger) {
  bool found = true;
  for (int round = 0; round < kRounds && found; ++round) {
    std::map<ProcessId, Requests> plan;
    for (const Communicator& communicator : ledger.nccl->communicators)
      ForEachChannel(ledger, communicator, [&](NcclParties parties) { Plan(parties, plan); });
    found = false;
    for (const auto& [process, requests] : plan) {
      const NcclSource& source = sources.at(process);
      Rereader rereader(ledger, process, source.clock, requests);
      Merge(std::span(&source.file, 1), rereader).Run();
      found |= rereader.found();
    }
  }
}

}  // namespace gputrace
