#include "tools/replay/nccl_host.h"

#include <algorithm>

#include "tools/replay/nccl_reread.h"

namespace gputrace {
namespace {

// Gives a book's summary the ledger's stacks and times.
class Translation {
 public:
  Translation(Definitions& definitions, RunClock clock, Time from, NcclLog& log)
      : definitions_(definitions), clock_(clock), from_(from), log_(log) {}

  void Run() {
    for (auto& [number, member] : log_.members) {
      Translate(member, member.began);
      if (member.ended != 0) member.ended = std::max<Time>(clock_(member.ended), 1);
      Translate(member.totals);
      for (auto& [channel, sequence] : member.channels) {
        for (NcclSequence::Point& point : sequence.points()) {
          point.time = clock_(point.time);
          point.call.stack = definitions_.Stack(point.call.stack);
        }
      }
    }
    Translate(log_.other_totals);
    for (NcclFailure& failure : log_.failures) {
      Translate(failure, failure.at);
      failure.entered = clock_(failure.entered);
      if (static_cast<Time>(failure.at) < from_) continue;
      definitions_.Call(failure.call).failures += failure.repeats;
      if (failure.asynchronous != 0) definitions_.Call(failure.call).others += failure.repeats;
    }
    for (format::NcclKeptEntry& entry : log_.entries) Translate(entry, entry.entered);
  }

 private:
  void Translate(auto& made, uint64_t& time) {
    log_.functions[made.call] = definitions_.Call(made.call).function;
    made.stack = definitions_.Stack(made.stack);
    time = clock_(time);
  }

  // A file may define one stack twice.
  void Translate(NcclTotals& totals) {
    NcclTotals translated;
    for (const auto& [key, total] : totals) {
      definitions_.Call(key.first).others += total.InStretch().calls;
      translated[{key.first, definitions_.Stack(key.second)}] += total;
    }
    totals = std::move(translated);
  }

  Definitions& definitions_;
  RunClock clock_;
  Time from_;
  NcclLog& log_;
};

void MarkEarlier(NcclLog& log) {
  const auto mark = [](NcclTotals& totals) {
    for (auto& [key, total] : totals) {
      total.earlier_calls = total.calls;
      total.earlier_bytes = total.bytes;
    }
  };
  for (auto& [number, member] : log.members) mark(member.totals);
  mark(log.other_totals);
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

void NcclHost::End(size_t file, const TraceFile& source, ProcessId process,
                   Definitions& definitions) {
  const std::unique_ptr<User> user = std::move(users_[file]);
  if (user == nullptr) return;
  if (ledger_.nccl == nullptr) ledger_.nccl = std::make_shared<NcclLedger>();
  NcclLog& log = ledger_.nccl->logs[process] = std::move(user->book.Summary());
  log.made_segments = user->made_segments;
  Translation(definitions, clock_, ledger_.stretch.from, log).Run();
  sources_.try_emplace(process, NcclSource{source, clock_});
}

void NcclHost::ForgetCalls() {
  for (const auto& user : users_) {
    if (user != nullptr) MarkEarlier(user->book.Summary());
  }
  for (const auto& [process, source] : sources_) MarkEarlier(ledger_.nccl->logs[process]);
}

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
