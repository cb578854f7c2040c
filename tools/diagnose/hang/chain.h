// Who waits for whom at one moment, across threads, workers, ranks and hosts.
//
//     rank 0, in all_reduce -> rank 1, in its DataLoader -> a worker, in recv
//
// A collective needs every rank, so one that is stuck holds it up. Any other wait is ended by any
// of those who could end it, so one that moves is enough.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "tools/diagnose/hang/stands.h"

namespace gputrace {

// A stall as the rest of the trace bears it out.
struct Stillness {
  Time length() const { return until - since; }

  const Stall* stall = nullptr;
  Time since = 0;
  Time until = 0;
};

std::vector<Stillness> StillnessesOf(const Process& process);

struct Stop {
  ProcessId process = 0;
  const Stall* stall = nullptr;  // These two are null if nothing was read of the process.
  const ThreadStack* thread = nullptr;
  Time still = 0;  // 0 if it moves.
};

struct Chain {
  enum class End {
    kMoves,  // Or rests of its own accord, as a server does.
    kStuck,
    kCircle,   // The first `circle` stops wait for each other.
    kMeeting,  // Every rank waits in a collective, or for its GPU.
  };

  End end = End::kMoves;
  std::vector<Stop> stops;  // From the end back to the start.
  size_t circle = 0;
  bool needed = false;            // A collective or a DataLoader is held up.
  std::vector<Stop> ranks;        // The last stop of each other rank.
  std::vector<Stop> bystanders;   // Other threads of the user's, which wait as well.
  std::optional<ProcessId> lost;  // A worker or a rank that the end waits for, and that is gone.
};

class Chains {
 public:
  Chains(const Blame& blame, Stands& stands, Time moment);

  Chain From(ProcessId id);
  // Its main thread, stalled or as last glimpsed.
  Stop StopOf(ProcessId id) const;

 private:
  struct Lead {
    Stop to;
    bool certain = false;  // It waits for this very one, and not just for something that it may do.
  };
  struct Step {
    const ThreadStack* thread;
    bool certain;  // Of the lead that came here.
  };

  std::optional<Chain> Follow(const Lead& lead, bool needed);
  Chain Onward(const Stop& stop, const Stand& stand, bool needed);
  Chain ToOtherRanks(const Stop& stop);
  Chain EndAt(const Stop& stop, const Stand& stand, bool needed);
  bool AwaitsWordFrom(ProcessId id, const Process& writer);
  std::vector<Lead> LeadsOf(const Stop& stop, const Stand& stand);
  void AddThreads(const Stop& beside, const Stand& waiter, std::vector<Lead>& leads);
  void AddProcess(ProcessId id, bool certain, std::vector<Lead>& leads);
  std::vector<ProcessId> PeersOf(ProcessId id) const;
  const std::vector<ProcessId>& ChildrenOf(std::optional<ProcessId> id) const;
  bool IsThere(ProcessId id) const;
  bool MeetsRanks(ProcessId id, const Stand& stand) const;

  const Blame& blame_;
  Stands& stands_;
  Time moment_;
  std::map<std::optional<ProcessId>, std::vector<ProcessId>> children_;  // As their last images.
  std::map<std::pair<size_t, uint32_t>, ProcessId> by_pid_;              // And by place.
  std::vector<Step> path_;
  std::set<const ThreadStack*> visited_;
  bool among_ranks_ = false;
};

}  // namespace gputrace
