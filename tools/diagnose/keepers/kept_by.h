// Which variable keeps what a holder holds, from the looks that the monitor took. docs/keepers.md
// gives the rules.
#pragma once

#include <memory>
#include <optional>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct KeptBy {
  // Why its growth is no leak.
  enum class Acquittal { kNone, kBounded, kResult };

  // multiprocessing's queues have the greatest int for none.
  bool bounded() const {
    return keeper.bound > 0U && keeper.bound < uint64_t{INT32_MAX} && keeper.length > 0U;
  }

  inspect::Keeper keeper;
  std::optional<Site> site;  // The line that adds to it.
  Time seen = 0;
  uint64_t share =
      0;  // Of this holder's, when it was seen: bytes or a count, as the resource has it.
  uint64_t total = 0;  // The same, from every line.
  bool estimated = false;
  bool outdated = false;    // The holder gained much more after it was seen.
  bool of_library = false;  // The variable is a package's, even if the path to it is the user's.
  Acquittal acquittal = Acquittal::kNone;
  uint64_t when_full = 0;  // `total` at its bound.
};

// Under which a look files what the stack holds. Empty if no Python object can refer to that.
std::optional<LineKey> LineKeyOf(const Blame& blame, ResourceId resource, StackId stack);

// In bytes or in number, as a look weighs it.
uint64_t WeightOf(ResourceId resource, const Amount& amount);

// Whether its holders hold things that a variable may keep.
bool IsAboutKeeping(const Finding& finding);

// Gives the holders of a finding their keepers.
void AddKeepers(const Blame& blame, Finding& finding);

// Whether both are known, and are one variable of one process.
bool HaveSameKeeper(const Holder& a, const Holder& b);

// Why keepers are missing from the findings, as sentences.
std::vector<std::string> GapsOfLooks(const Ledger& ledger, const std::vector<Finding>& findings);

}  // namespace gputrace
