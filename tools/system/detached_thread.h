// A thread for work that may hang for ever, such as a call to NVML or to a file server.
#pragma once

#include <pthread.h>

#include <array>
#include <csignal>
#include <functional>
#include <memory>

namespace gputrace {

// One of these that a thread raises while it is blocked kills the process, past any handler.
inline constexpr std::array kFaults = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};

// It gets no signals but its faults. Returns false where std::thread would throw, as when the job
// has used up the user's threads.
inline bool StartDetachedThread(std::function<void()> work) {
  using Work = std::function<void()>;
  const auto run = [](void* given) -> void* {
    (*std::unique_ptr<Work>(static_cast<Work*>(given)))();
    return nullptr;
  };
  sigset_t all;
  sigset_t given;
  sigfillset(&all);
  for (const int fault : kFaults) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &given);
  auto owned = std::make_unique<Work>(std::move(work));
  pthread_t thread = {};
  const bool started = pthread_create(&thread, nullptr, run, owned.get()) == 0;
  if (started) {
    std::ignore = owned.release();
    pthread_detach(thread);
  }
  pthread_sigmask(SIG_SETMASK, &given, nullptr);
  return started;
}

}  // namespace gputrace
