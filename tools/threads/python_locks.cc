#include "tools/threads/python_locks.h"

#include <algorithm>
#include <set>

#include "tools/inspect/objects.h"

namespace gputrace::inspect {
namespace {

constexpr uint64_t kMostSlotsRead = 512;

// A lock on a frame's stack. `exit` is what a `with` statement keeps there to release it.
struct LockInUse {
  Address lock = 0;
  Address exit = 0;
};

class LockFinder {
 public:
  explicit LockFinder(const Interpreter& python) : python_(python), reader_(python, deadline_) {}

  // The pthread_t that a Thread.join on the stack is for, or 0.
  uint64_t Joined(const PythonThread& thread) {
    for (const Address frame :
         std::span(thread.frames).first(std::min<size_t>(thread.frames.size(), 2))) {
      const SourceLine code = DescribeCode(python_, CodeOf(python_, frame));
      if (!code.file.ends_with("/threading.py") || !code.function.ends_with("join")) continue;
      return python_.Number(reader_.Attribute(Slot(frame, 0), "_ident")).value_or(0);
    }
    return 0;
  }

  std::vector<LockInUse> LocksOf(const PythonThread& thread) {
    std::vector<LockInUse> locks;
    for (const Address frame : thread.frames) AddLocks(frame, locks);
    return locks;
  }

  // A lock is a semaphore, or a byte whose waiters keep its address just before their own.
  bool IsBehind(Address lock, Address futex) const {
    const Address state = python_.At(lock, python_body::kLockState);
    return python_.memory().Read(state) == futex || python_.memory().Read(futex - kWord) == state;
  }

  uint64_t OwnerOf(Address lock) {
    return Is(lock, "_thread.RLock") ? python_.Field(lock, python_body::kLockOwner) : 0;
  }

 private:
  Address Slot(Address frame, uint64_t index) const {
    return python_.memory().Read(frame + python_.heap().variables.slots + index * kWord) &
           ~kReferenceTags;
  }

  bool Is(Address object, std::string_view name) {
    const Type* type = reader_.types().Of(object);
    return type != nullptr && type->Is(name);
  }
  bool IsLock(Address object) { return Is(object, "_thread.lock") || Is(object, "_thread.RLock"); }

  // Before 3.14 a running frame does not say where its stack ends. What lies beyond has been freed.
  void AddLocks(Address frame, std::vector<LockInUse>& locks) {
    const PythonVariablesLayout& layout = python_.heap().variables;
    Memory& memory = python_.memory();
    const Address code = CodeOf(python_, frame);
    if (code == 0) return;
    const uint64_t first = reader_.VariableNames(code).size();
    uint64_t end = first + memory.Read<uint32_t>(code + layout.stack_size);
    if (const Address top = memory.Read(frame + layout.stack_top);
        python_.minor() >= 14 && top != 0)
      end = std::min(end, (top - frame - layout.slots) / kWord);
    for (uint64_t i = 0; i < std::min(end, kMostSlotsRead); ++i) {
      const Address object = Slot(frame, i);
      if (IsLock(object)) {
        // Since 3.14 the method and its object lie side by side.
        const bool held = python_.minor() >= 14 && i > first &&
                          Is(Slot(frame, i - 1), "method_descriptor") &&
                          NameOfDescriptor(Slot(frame, i - 1)) == "__exit__";
        locks.push_back({object, held ? frame + i : 0});
      } else if (Is(object, "builtin_function_or_method")) {
        const Address self = python_.Field(object, python_body::kMethodSelf);
        const Address name = memory.Read(python_.Field(object, python_body::kMethodDefinition));
        if (IsLock(self))
          locks.push_back(
              {self, i >= first && memory.CString(name, 16) == "__exit__" ? object : 0});
      }
    }
  }

  std::string NameOfDescriptor(Address descriptor) {
    return python_.Text(reader_.Attribute(descriptor, "__name__"));
  }

  const Interpreter& python_;
  Deadline deadline_;
  ObjectReader reader_;
};

}  // namespace

std::map<pid_t, LockHolder> FindLockHolders(Remote& remote,
                                            const std::map<pid_t, PythonThread>& threads,
                                            const std::map<pid_t, Address>& futexes) {
  LockFinder finder(*remote.python());
  std::map<pid_t, std::vector<LockInUse>> in_use;
  for (const auto& [id, thread] : threads) in_use[id] = finder.LocksOf(thread);
  std::map<pid_t, LockHolder> holders;
  std::map<pid_t, Address> awaited;
  for (const auto& [waiter, futex] : futexes) {
    if (const pid_t joined = remote.IdOfThread(finder.Joined(threads.at(waiter))))
      holders[waiter] = {joined, true};
    for (const auto& [lock, exit] : in_use[waiter]) {
      if (!holders.contains(waiter) && finder.IsBehind(lock, futex)) awaited[waiter] = lock;
    }
  }
  for (const auto& [waiter, lock] : awaited) {
    std::vector<pid_t> candidates;
    for (const auto& [id, locks] : in_use) {
      std::set<Address> statements;
      for (const LockInUse& use : locks) {
        if (use.lock == lock && use.exit != 0) statements.insert(use.exit);
      }
      // One that is entering a statement has that on its stack already.
      const bool entering = awaited.contains(id) && awaited.at(id) == lock;
      if (statements.size() > (entering ? 1 : 0)) candidates.push_back(id);
    }
    const pid_t owner = remote.IdOfThread(finder.OwnerOf(lock));
    // A slot that is out of use may point to another thread's statement.
    if (owner != 0 || candidates.size() == 1)
      holders[waiter] = {owner != 0 ? owner : candidates[0]};
  }
  return holders;
}

}  // namespace gputrace::inspect
