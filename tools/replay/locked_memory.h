// The memory that one process image has locked. Locks do not nest, and a fork inherits none.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "tools/replay/context.h"

namespace gputrace {

class LockedMemory {
 public:
  explicit LockedMemory(const Context& context) : context_(context) {}

  void Lock(StackId stack, const format::Acquire& record);
  void Unlock(const format::Release& record);

  void Describe(Scene& scene) const;

  void Transfer(Archive& a);

 private:
  struct Range {
    uint64_t end = 0;
    Account::TallyId tally = 0;
  };

  void Cut(uint64_t start, uint64_t end);

  Context context_;
  std::map<uint64_t, Range> ranges_;  // By start; they never overlap.
  std::map<uint64_t, std::pair<uint64_t, Account::TallyId>> segments_;  // With their sizes.
  std::optional<LockOfEverything> everything_;
};

}  // namespace gputrace
