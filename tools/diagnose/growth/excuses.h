// Growth is a warning unless the trace shows an innocent reason for it.
#pragma once

#include <optional>
#include <string_view>

#include "tools/diagnose/blame.h"
#include "tools/diagnose/growth/judge.h"

namespace gputrace {

// What one line of one process was found to be gaining.
struct Suspect {
  ProcessId process = 0;
  ResourceId resource;
  StackId stack = 0;  // The one that gained most, or 0 if none is known.
  Growth growth;
  Amount held;
  uint64_t released = 0;    // How many the same code gave back.
  uint64_t all_gained = 0;  // If it grows in bytes: by all the process's lines of this resource.
  // The user's own loop calls a library, and nothing ever gives back what that takes.
  bool lost = false;
};

enum class Excuse {
  kNone,
  kBrief,
  kOneStep,
  kEventPool,
  kHelper,
  kLargerSteps,
  kWoundDown,
  kJoined,
  kTurnsOver,
  kModel,
  kGivenBack,
  kStopped,
};

Excuse ExcuseFor(const Blame& blame, const Suspect& suspect);

// Nothing if it is not worth a word.
std::optional<Severity> SeverityOf(const Blame& blame, const Suspect& suspect, Excuse excuse);

// Whether so many bytes, gained in that way, matter neither now nor at their rate.
bool IsHarmless(uint64_t bytes, const Growth& growth);

// Whether a leak could be under way in so short a run, and pass for its start-up.
bool IsTooBriefToTell(Time run);

}  // namespace gputrace
