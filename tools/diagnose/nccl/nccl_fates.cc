#include <algorithm>
#include <csignal>

#include "tools/diagnose/nccl/nccl_standoff.h"
#include "tools/ledger/place_scopes.h"

namespace gputrace {
namespace {

using How = Ending::How;

constexpr int kSignalStatus = 128;  // Plus the signal, by the shell's convention.
// Ends on one host are seen a little late, and across hosts are only estimated.
constexpr Time kSlack = 200 * kMillisecond;
constexpr Time kSlackAcrossHosts = 2 * kSecond;

int SignalOf(const Ending& ending) {
  if (ending.how == How::kSignalled) return ending.code;
  return ending.how == How::kExited ? std::max(ending.code - kSignalStatus, 0) : 0;
}

bool IsCancellation(const Ending& ending) {
  const int signal = SignalOf(ending);
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
}

std::optional<Time> ToldToStop(const Ledger& ledger, const Process& process) {
  for (const MemoryScope& scope : ScopesOf(ledger, process.memory.place)) {
    if (scope.told_to_stop && scope.Holds(process.memory)) return scope.told_to_stop;
  }
  return std::nullopt;
}

bool IsWatched(const Ledger& ledger, const Process& process) {
  return process.memory.place < ledger.monitors.size() &&
         ledger.monitors[process.memory.place].started;
}

bool Leaves(const NcclMember* member) {
  return member != nullptr &&
         (member->ending == NcclAction::kDestroy || member->ending == NcclAction::kFinalize);
}

}  // namespace

Fates::Fates(const Blame& blame) : blame_(blame) {
  ends_.reserve(blame.ledger().processes.size());
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) ends_.push_back(EndOf(id));
  for (const Failure& failure : blame.ledger().failures) {
    if (failure.superseded || failure.shortage == Shortage::kShmName || blame.Survived(failure) ||
        blame.WentOn(failure))
      continue;
    std::optional<Time>& last = ends_[failure.process].own_failure;
    last = std::max(last.value_or(0), failure.last_time);
  }
}

Fates::End Fates::EndOf(ProcessId id) const {
  const Process& process = blame_.process(id);
  const Ending& ending = process.ending;
  // However a process ends once its job has been told to stop, that is why.
  std::optional<Time> stop = ToldToStop(blame_.ledger(), process);
  for (auto parent = process.parent; parent; parent = blame_.process(*parent).parent) {
    const Ending& above = blame_.process(*parent).ending;
    if (IsCancellation(above)) stop = std::min(stop.value_or(above.time), above.time);
  }
  const Time time = std::min(process.work_end(), ending.time);
  // A scheduler also stops a job because a rank has just been killed.
  const Time slack = ending.how == How::kSignalled && ending.code != SIGABRT ? 0 : kSlack;
  if (stop && *stop >= process.start && *stop <= time + slack)
    return {Fate::kCancelled, std::min(*stop, time)};
  if (!ending.over() || ending.exit_lost) return {Fate::kAlive, time};
  if (IsCancellation(ending)) return {Fate::kCancelled, time};
  if (ending.how == How::kVanished) return {Fate::kVanished, time};
  return {ending.failed() ? Fate::kFailed : Fate::kFinished, time};
}

Time Fates::Waited(const Stance& waiter) const {
  const NcclMember& member = *waiter.seat.member;
  const Process& process = blame_.process(waiter.seat.process);
  const End& end = ends_[waiter.seat.process];
  Time until = end.time;
  // A rank that has run out of work waits as it shuts down.
  if (end.fate != Fate::kFinished && process.ending.time > until && !process.ending.over())
    until = process.ending.time;
  if (member.ending == NcclAction::kAbort) until = std::min(until, static_cast<Time>(member.ended));
  return std::max<Time>(until - waiter.since, 0);
}

// A watchdog that times out aborts the communicator, or the process.
bool Fates::GaveUp(const Stance& waiter) const {
  const End& end = ends_[waiter.seat.process];
  const NcclMember& member = *waiter.seat.member;
  const Time waited = Waited(waiter);
  if (waited < kLeastWait || end.own_failure.value_or(-1) >= waiter.since) return false;
  if (member.ending == NcclAction::kAbort) {
    const auto aborted = static_cast<Time>(member.ended);
    if (aborted + (end.fate == Fate::kCancelled ? kPatience : 0) < end.time) return true;
  }
  if (end.fate != Fate::kFailed) return false;
  const int signal = SignalOf(blame_.process(waiter.seat.process).ending);
  return signal == SIGABRT || signal == SIGALRM || (signal == 0 && waited >= kLongWait);
}

bool Fates::Struck(ProcessId id) const {
  const int signal = SignalOf(blame_.process(id).ending);
  return ends_[id].fate == Fate::kFailed &&
         (signal == SIGKILL || signal == SIGSEGV || signal == SIGBUS || signal == SIGILL ||
          signal == SIGFPE);
}

void Fates::Order(std::vector<Stance>& waiters) const {
  const auto telling = std::ranges::max_element(waiters, {}, [&](const Stance& waiter) {
    return std::tuple(GaveUp(waiter), waiter.point == nullptr || !waiter.point->borrowed,
                      Waited(waiter));
  });
  if (telling != waiters.end()) std::rotate(waiters.begin(), telling, telling + 1);
}

// How long after `laggard_end` the waiter was still waiting. Hosts' clocks may disagree, so there
// each side measures from its own last call.
Time Fates::Outlived(const Stance& waiter, const Stance& laggard, Time laggard_end) const {
  if (blame_.process(waiter.seat.process).host == blame_.process(laggard.seat.process).host)
    return waiter.since + Waited(waiter) - laggard_end;
  return Waited(waiter) - (laggard_end - laggard.since);
}

// Each host's monitor sees a process for the last time at a beat of its own.
Time Fates::Patience(const Process& a, const Process& b) const {
  return kPatience + (a.host == b.host ? 0 : blame_.ledger().longest_sample_interval);
}

Verdict Fates::Judge(const Stance& laggard, const Stance& waiter) const {
  const End& end = ends_[laggard.seat.process];
  const Process& behind = blame_.process(laggard.seat.process);
  const Process& ahead = blame_.process(waiter.seat.process);
  const Fate waiters_fate = ends_[waiter.seat.process].fate;
  const Time slack = behind.host == ahead.host ? kSlack : kSlackAcrossHosts;
  const Time outlived = Outlived(waiter, laggard, end.time);
  const bool gave_up = GaveUp(waiter);
  const Time patience = Patience(behind, ahead);

  if (end.fate == Fate::kFailed && outlived > -slack) {
    // Launchers end the other ranks with SIGTERM, and only a user sends SIGINT.
    const bool together =
        (behind.ending.how == ahead.ending.how && behind.ending.code == ahead.ending.code) ||
        SignalOf(ahead.ending) == SIGINT || waiters_fate == Fate::kVanished ||
        ahead.ending.how == How::kUnknown;
    if (!together || outlived >= patience) return Verdict::kDied;
  }
  const bool leaves = Leaves(laggard.seat.member);
  if (end.fate == Fate::kFinished || leaves) {
    const Time left = leaves ? static_cast<Time>(laggard.seat.member->ended) : end.time;
    const Time since_left = std::min(Outlived(waiter, laggard, left), Waited(waiter));
    if (gave_up || (since_left >= kPatience && waiters_fate != Fate::kFinished) ||
        (ahead.ending.how == How::kRunning && end.fate == Fate::kFinished &&
         since_left >= kLeastWait)) {
      return Verdict::kLeft;
    }
    const bool finished = end.fate == Fate::kFinished && waiters_fate == Fate::kFinished;
    return finished ? Verdict::kUnmatched : Verdict::kNothing;
  }
  // Without a monitor, a process that vanished may have lived long after its last record.
  const bool seen_to_end = end.fate != Fate::kVanished || IsWatched(blame_.ledger(), behind);
  if (end.fate != Fate::kAlive && seen_to_end && outlived >= patience &&
      (gave_up || end.fate == Fate::kVanished))
    return Verdict::kDied;
  if (gave_up && (end.fate == Fate::kAlive || !seen_to_end || outlived <= slack))
    return Verdict::kStuck;
  return Waited(waiter) >= kLongWait ? Verdict::kLongWait : Verdict::kNothing;
}

bool Fates::Bereaved(const Stance& dead, const Stance& other) const {
  const Process& killed = blame_.process(dead.seat.process);
  const Process& survivor = blame_.process(other.seat.process);
  const End& end = ends_[other.seat.process];
  if (dead.seat.member->ended != 0 || end.fate == Fate::kFinished ||
      SignalOf(survivor.ending) == SIGINT) {
    return false;
  }
  const bool same_host = killed.host == survivor.host;
  const Time later = same_host
                         ? end.time - ends_[dead.seat.process].time
                         : end.time - other.since - (ends_[dead.seat.process].time - dead.since);
  if (survivor.ending.how == How::kRunning) return true;
  const bool together = end.fate == Fate::kVanished || end.fate == Fate::kAlive ||
                        SignalOf(survivor.ending) == SignalOf(killed.ending);
  return together ? later >= Patience(killed, survivor)
                  : later > -(same_host ? kSlack : kSlackAcrossHosts);
}

}  // namespace gputrace
