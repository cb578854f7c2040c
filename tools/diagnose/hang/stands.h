// What each thread waits for. The kernel knows a futex or a pipe, and the frames know the rest.
#pragma once

#include <map>
#include <string>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct Stand {
  Awaited awaited = Awaited::kUnknown;
  std::string detail;     // As in Waiter.
  bool python = false;    // It has Python frames.
  bool own_code = false;  // The user's code runs in this very thread, and did not only start it.
  bool for_children = false;  // Child processes could end the wait.
  bool for_autograd = false;
};

class Stands {
 public:
  explicit Stands(const Blame& blame) : blame_(blame) {}

  const Stand& Of(ProcessId id, const ThreadStack& thread);
  Waiter WaiterOf(ProcessId id, const ThreadStack& thread);

 private:
  const Blame& blame_;
  std::map<std::tuple<StackId, format::Wait, bool, bool, bool, std::string>, Stand> known_;
};

// "waits for a lock"; or for `several`, "wait for a lock".
std::string Describe(Awaited awaited, const std::string& detail, bool several);

}  // namespace gputrace
