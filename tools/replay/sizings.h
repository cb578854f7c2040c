// The calls of one host that are giving pages to a segment. Such a call takes room for as long as
// it runs, which no segment shows until it has returned, and none at all if it fails.
#pragma once

#include <optional>
#include <vector>

#include "tools/replay/saved/ledger.h"

namespace gputrace {

struct Sizing {
  void Transfer(Archive& a) { a(act, device, inode, wanted, Began(began), failed); }

  Act act;
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t wanted = 0;  // The most that the segment can hold meanwhile.
  Time began = 0;
  std::optional<Time> failed;
};

class Sizings {
 public:
  Sizings(const Ledger& ledger, const Time& now) : ledger_(ledger), now_(now) {}

  void Observe(Act act, const format::Shm& record);

  // The others that were under way during the call of `act` that has just been refused. One for
  // each segment.
  std::vector<Sizing> RivalsOf(Act act, uint64_t device) const;

  void Transfer(Archive& a);

 private:
  std::optional<Time> EndOf(const Sizing& sizing) const;
  void ForgetOld();

  const Ledger& ledger_;
  const Time& now_;
  std::vector<Sizing> sizings_;  // Oldest first. What succeeds is its segment's from then on.
};

}  // namespace gputrace
