// Ranks that made a call which others never made. By itself that is no fault: a call only enqueues
// work, and a healthy job that is cancelled ends this way too. What tells is how each side ended.
#pragma once

#include <optional>

#include "tools/diagnose/nccl/nccl_wording.h"

namespace gputrace {

// One rank of a standoff.
struct Stance {
  NcclSeat seat;  // With no member, for one that never joined.
  int rank = 0;
  Time since = 0;  // When a waiter made the call, or a laggard its last before it.
  StackId stack = 0;
  const NcclSequence::Point* point = nullptr;  // That call, if it is known and not an init.
};

std::set<int> RanksOf(const std::vector<Stance>& stances);

// In the order in which they are to blame.
enum class Verdict {
  kDied,       // It was gone while the others still needed it.
  kLeft,       // It finished, with calls of the others unmatched.
  kStuck,      // It was alive when another gave up on it.
  kUnmatched,  // It finished, and so did the others.
  kLongWait,   // The job was cancelled or goes on, after a long wait for it.
  kNothing,
};

struct Standoff {
  bool init() const { return parties.empty(); }
  bool splits() const { return !init() && parties[0].channel == kSplits; }
  bool finished() const { return verdict == Verdict::kLeft || verdict == Verdict::kUnmatched; }
  // A rank was struck down with as many calls made as any other.
  bool level() const { return !init() && position == 0; }

  size_t communicator = 0;
  std::vector<NcclParty> parties;  // Empty for an init.
  uint64_t position = 0;           // Of the first call that the laggards lack.
  Verdict verdict = Verdict::kNothing;
  std::vector<Stance> waiters;  // The first tells most.
  std::vector<Stance> laggards;
};

// How processes ended, as far as their communicators are concerned.
class Fates {
 public:
  explicit Fates(const Blame& blame);

  // From its call until it was stopped, aborted the communicator, or was last seen.
  Time Waited(const Stance& waiter) const;
  bool GaveUp(const Stance& waiter) const;
  // By a signal that no time-out or cancellation sends.
  bool Struck(ProcessId id) const;

  // Puts first the waiter that tells most.
  void Order(std::vector<Stance>& waiters) const;
  Verdict Judge(const Stance& laggard, const Stance& waiter) const;

  // Whether `other` lost a rank that was not behind it.
  bool Bereaved(const Stance& dead, const Stance& other) const;

 private:
  enum class Fate { kAlive, kCancelled, kFinished, kFailed, kVanished };
  struct End {
    Fate fate = Fate::kAlive;
    Time time = 0;
    std::optional<Time> own_failure;  // The last that it did not get past.
  };

  End EndOf(ProcessId id) const;
  Time Patience(const Process& a, const Process& b) const;
  Time Outlived(const Stance& waiter, const Stance& laggard, Time laggard_end) const;

  const Blame& blame_;
  std::vector<End> ends_;
};

// Less than this is no wait: ranks run a step or two apart.
inline constexpr Time kLeastWait = kSecond;
// A cancelled job's ranks end within this of each other, on any number of hosts.
inline constexpr Time kPatience = 5 * kSecond;
// Worth a note. One rank may well take this long to save a checkpoint.
inline constexpr Time kLongWait = 30 * kSecond;

// Nothing if no rank waited or died.
std::optional<Standoff> FindStandoff(const Blame& blame, const Fates& fates,
                                     const CommunicatorNames& names, NcclParties parties);

// For a communicator that never formed. It has no laggards if no process can be named for them.
std::optional<Standoff> FindAbsentees(const Blame& blame, const Fates& fates,
                                      const CommunicatorNames& names);

}  // namespace gputrace
