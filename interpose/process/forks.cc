#include "interpose/process/forks.h"

#include "interpose/log/recording.h"

// pthread_atfork, with the choice of the library whose destructors remove the handlers.
extern "C" int RegisterForkHandlers(void (*before)(), void (*in_parent)(), void (*in_child)(),
                                    void* library) asm("__register_atfork");

namespace gputrace::interpose {

namespace {

std::atomic<uint32_t> forks;
std::atomic<bool> has_fork_handlers;

}  // namespace

void InstallForkHandlers() {
  has_fork_handlers.store(RegisterForkHandlers(BeforeFork, AfterFork, AfterFork, nullptr) == 0);
}

bool HasForkHandlers() { return has_fork_handlers.load(); }

void BeforeFork() {
  if (!MayBeTraced()) return;
  const uint32_t number = forks.fetch_add(1) + 1;
  if (Recording recording; recording) recording.Write(format::Fork{number});
  thread_state.fork_number = number;
}

void AfterFork() {
  FindRole();  // A dormant child would not notice otherwise.
  thread_state.fork_number = 0;
}

}  // namespace gputrace::interpose
