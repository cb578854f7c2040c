// The library's one signal handler. A store to a mapped file raises SIGBUS if the file was
// truncated or its page cannot be given room, and only a handler keeps that from killing the
// program.
//
// What the kernel holds is the program's own action, *wrapped*: the same mask and nearly the same
// flags, with one of our entries as its handler. Each entry stands for one action of the program:
//
//   the program sets     {Report, SA_RESETHAND}
//   the kernel holds     {Entry<3>, SA_SIGINFO}      slot 3: Report, and the flags that differ
//   the program is told  {Report, SA_RESETHAND}
//
// So the kernel alone knows which action is in force. That keeps threads that race, and a vfork
// child with this memory but actions of its own, right without a lock. Code that gets past the
// hooks and finds an entry may call it or put it back, and it still means what it did.
#pragma once

#include <csignal>
#include <cstdint>

namespace gputrace::interpose {

// As rt_sigaction takes it.
struct KernelAction {
  uintptr_t handler = 0;
  unsigned long flags = 0;
  uintptr_t restorer = 0;
  uint64_t mask = 0;

  bool operator==(const KernelAction&) const = default;
};

// Call before a file is mapped, and once none is.
void GuardBus();
void StopGuardingBus();
bool BusIsGuarded();

// Wraps an action that was set past the hooks.
void KeepBusGuarded();

// For the mask of an action, of any signal, that is about to be set.
void NoticeHandlerMask(uintptr_t handler, uint64_t mask);

// What to give the kernel for the program's action, and to tell the program of the kernel's.
void WrapBusAction(struct sigaction& action);
void WrapBusAction(KernelAction& action);
void UnwrapBusAction(struct sigaction& action);
void UnwrapBusAction(KernelAction& action);

// A new program inherits an ignored signal, but not a handler. While one of these lives, a SIGBUS
// that the program ignores is really ignored.
class StartingProgram {
 public:
  StartingProgram();
  ~StartingProgram();
  StartingProgram(const StartingProgram&) = delete;
  StartingProgram& operator=(const StartingProgram&) = delete;

 private:
  bool unwrapped_ = false;
  bool counted_ = false;
};

}  // namespace gputrace::interpose
