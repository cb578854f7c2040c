// The limits that a process's resources count against, and how near each is.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct Ceiling {
  double share() const { return static_cast<double>(level) / static_cast<double>(limit); }

  std::string name;   // "the fd limit"
  std::string scope;  // Equal for all that count against this very limit, in whichever process.
  bool in_bytes = false;
  uint64_t level = 0;  // Of all that counts against it, whoever holds it.
  uint64_t limit = 0;  // Never 0.
};

// The known limits of a resource, with what the process held when the trace last showed it. There
// may be none, as for handles, or several: /dev/shm has bytes and inodes.
std::vector<Ceiling> CeilingsOf(const Blame& blame, ProcessId id, ResourceId resource);

// The same when the process held `held`, leaving out the limits that `tally` does not count
// against.
std::vector<Ceiling> CeilingsOf(const Blame& blame, ProcessId id, ResourceId resource, Amount held,
                                const Tally& tally);

}  // namespace gputrace
